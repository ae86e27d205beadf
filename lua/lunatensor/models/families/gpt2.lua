--- GPT-2 (Radford et al., 2019). Its weights are stored [in, out], with queries, keys and values in one.

local Attention = require("lunatensor.models.blocks.attention")
local MLP = require("lunatensor.models.blocks.mlp")
local activations = require("lunatensor.models.blocks.activations")
local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local inputs = require("lunatensor.models.inputs")
local nn = require("lunatensor.nn")
local positions = require("lunatensor.models.blocks.positions")
local readouts = require("lunatensor.models.blocks.readouts")
local stack = require("lunatensor.models.blocks.stack")
local tables = require("lunatensor.util.tables")

local function layer_norm(config)
  return nn.LayerNorm(config.hidden_size, { eps = config.layer_norm_epsilon })
end

local Block = nn.module("GPT2Block")

function Block:init(config, layer)
  local scale = config.scale_attn_weights and config.head_dim ^ -0.5 or 1
  self.ln_1 = layer_norm(config)
  self.attn = Attention(config, {
    names = { fused = "c_attn", output = "c_proj" },
    transposed = true,
    layer = layer,
    scale = config.scale_attn_by_inverse_layer_idx and scale / layer or scale,
    dropout = config.attn_pdrop,
  })
  self.ln_2 = layer_norm(config)
  self.mlp = MLP(config, { names = { up = "c_fc", down = "c_proj" }, transposed = true })
  self.dropout = nn.Dropout(config.resid_pdrop)
end

function Block:forward(x, context)
  x = x + self.dropout(self.attn(self.ln_1(x), context))
  return x + self.dropout(self.mlp(self.ln_2(x)))
end

local Backbone = nn.module("GPT2Model")

function Backbone:init(config, _, OtherBlock)
  self.wte = nn.Embedding(config.vocab_size, config.hidden_size)
  self.wpe = nn.Embedding(config.max_position_embeddings, config.hidden_size)
  self.drop = nn.Dropout(config.embd_pdrop)
  self.h = stack.layers(config.num_hidden_layers, OtherBlock or Block, config)
  self.ln_f = layer_norm(config)
end

function Backbone:forward(given)
  local x, context = inputs.embed(given, self.wte, { causal = true })
  x = self.drop(x + positions.learned(self.wpe, given, context))
  return { last_hidden_state = self.ln_f(stack.run(self.h, x, context)) }
end

---@type lt.Family|{ parts: table }
return {
  name = "GPT2",
  prefix = "transformer",
  Backbone = Backbone,
  words = "wte",
  accepts_segments = true,
  config = {
    fields = {
      vocab_size = 50257,
      n_positions = 1024,
      n_embd = 768,
      n_layer = 12,
      n_head = 12,
      n_inner = configs.optional(check.positive_integer),
      activation_function = activations.kind("gelu_new"),
      resid_pdrop = 0.1,
      embd_pdrop = 0.1,
      attn_pdrop = 0.1,
      layer_norm_epsilon = 1e-5,
      scale_attn_weights = true,
      scale_attn_by_inverse_layer_idx = false,
      bos_token_id = configs.token(50256),
      eos_token_id = configs.token(50256),
    },
    aliases = {
      hidden_size = "n_embd",
      max_position_embeddings = "n_positions",
      num_attention_heads = "n_head",
      num_hidden_layers = "n_layer",
    },
    derive = function(config)
      return {
        is_causal = true,
        intermediate_size = config.n_inner or (4 * config.n_embd),
        hidden_act = config.activation_function,
      }
    end,
  },
  heads = tables.merge(readouts.DECODER_HEADS, {
    causal_lm = tables.merge(readouts.DECODER_HEADS.causal_lm, { class = "LMHeadModel" }),
  }),
  shard_rules = function(config)
    return {
      { pattern = "attn%.c_attn%.", axis = -1, unit = config.head_dim, groups = 3 },
      { pattern = "attn%.c_proj%.weight", axis = 1, unit = config.head_dim },
      { pattern = "mlp%.c_fc%.", axis = -1 },
      { pattern = "mlp%.c_proj%.weight", axis = 1 },
    }
  end,
  deviation = function(config, name)
    return config.initializer_range / (name:find("c_proj") and math.sqrt(2 * config.n_layer) or 1)
  end,
  parts = { layer_norm = layer_norm },
}
