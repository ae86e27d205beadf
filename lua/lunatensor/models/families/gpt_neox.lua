--- GPT-NeoX (Black et al., 2022), which Pythia is: attention and the MLP may run side by side.

local Attention = require("lunatensor.models.blocks.attention")
local MLP = require("lunatensor.models.blocks.mlp")
local activations = require("lunatensor.models.blocks.activations")
local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local inputs = require("lunatensor.models.inputs")
local nn = require("lunatensor.nn")
local positions = require("lunatensor.models.blocks.positions")
local readouts = require("lunatensor.models.blocks.readouts")
local rotary = require("lunatensor.models.blocks.rotary")
local stack = require("lunatensor.models.blocks.stack")
local tables = require("lunatensor.util.tables")

local function layer_norm(config)
  return nn.LayerNorm(config.hidden_size, { eps = config.layer_norm_eps })
end

local Block = nn.module("GPTNeoXBlock")

function Block:init(config, layer)
  self.parallel = config.use_parallel_residual
  self.input_layernorm, self.post_attention_layernorm = layer_norm(config), layer_norm(config)
  self.attention = Attention(config, {
    names = { fused = "query_key_value", output = "dense" },
    layer = layer,
    bias = config.attention_bias,
    interleaved = true,
    dropout = config.attention_dropout,
  })
  self.mlp = MLP(config, { names = { up = "dense_h_to_4h", down = "dense_4h_to_h" } })
  self.dropout = nn.Dropout(config.hidden_dropout)
end

function Block:forward(x, context)
  local attended = x + self.dropout(self.attention(self.input_layernorm(x), context))
  return attended + self.dropout(self.mlp(self.post_attention_layernorm(self.parallel and x or attended)))
end

local Backbone = nn.module("GPTNeoXModel")

function Backbone:init(config)
  self.embed_in, self.emb_dropout =
    nn.Embedding(config.vocab_size, config.hidden_size), nn.Dropout(config.hidden_dropout)
  self.layers = stack.layers(config.num_hidden_layers, Block, config)
  self.final_layer_norm = layer_norm(config)
  self.rotary = rotary.new(config.rotary_settings)
end

function Backbone:forward(given)
  local x, context = inputs.embed(given, self.embed_in, { causal = true })
  context.rotate = self.rotary(positions.ids(given, context))
  return { last_hidden_state = self.final_layer_norm(stack.run(self.layers, self.emb_dropout(x), context)) }
end

local function derive(config, label)
  local width = math.floor(config.hidden_size / config.num_attention_heads)
  local defaults = { theta = config.rotary_emb_base or 1e4, share = config.rotary_pct or 0.25 }
  return { is_causal = true, rotary_settings = rotary.settings(config, width, label, defaults) }
end

---@type lt.Family
return {
  name = "GPTNeoX",
  prefix = "gpt_neox",
  Backbone = Backbone,
  words = "embed_in",
  accepts_segments = true,
  config = {
    fields = tables.merge(rotary.FIELDS, {
      vocab_size = 50432,
      hidden_size = 6144,
      intermediate_size = 24576,
      num_hidden_layers = 44,
      num_attention_heads = 64,
      hidden_act = activations.kind("gelu"),
      max_position_embeddings = 2048,
      layer_norm_eps = 1e-5,
      rotary_emb_base = configs.optional(check.positive),
      rotary_pct = configs.optional(check.positive),
      use_parallel_residual = true,
      attention_bias = true,
      attention_dropout = check.default(check.fraction, 0),
      hidden_dropout = check.default(check.fraction, 0),
      classifier_dropout = 0.1,
      tie_word_embeddings = false,
      bos_token_id = configs.token(0),
      eos_token_id = configs.token(2),
    }),
    derive = derive,
  },
  heads = tables.merge(
    readouts.DECODER_HEADS,
    { causal_lm = { readout = readouts.linear("embed_out", { bias = false }) } }
  ),
  shard_rules = function(config)
    return {
      { pattern = "%.query_key_value%.", axis = 1, unit = 3 * config.head_dim },
      { pattern = "%.dense%.weight", axis = 2, unit = config.head_dim },
      { pattern = "%.dense_h_to_4h%.", axis = 1 },
      { pattern = "%.dense_4h_to_h%.weight", axis = 2 },
    }
  end,
}
