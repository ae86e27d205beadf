--- Llama (Touvron et al., 2023). Mistral, Phi-3, Qwen and SmolLM3 are this model with other configs.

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
local state = require("lunatensor.models.state")
local tables = require("lunatensor.util.tables")

local function rms_norm(config)
  return nn.RMSNorm(config.hidden_size, { eps = config.rms_norm_eps })
end

local Block = nn.module("LlamaBlock")

function Block:init(config, layer)
  local variant = config.block_variant
  self.input_layernorm = rms_norm(config)
  self.self_attn = Attention(config, {
    names = variant.attention_names or { query = "q_proj", key = "k_proj", value = "v_proj", output = "o_proj" },
    layer = layer,
    bias = variant.attention_bias or false,
    output_bias = variant.output_bias,
    head_norm = variant.head_norm,
    window = variant.window and variant.window(layer),
    rotation = variant.rotates and variant.rotates(layer) and "rotate",
    dropout = config.attention_dropout,
  })
  self.post_attention_layernorm = rms_norm(config)
  self.mlp = variant.mlp and variant.mlp(layer)
    or MLP(
      config,
      { names = { gate = "gate_proj", up = "up_proj", down = "down_proj" }, bias = variant.mlp_bias or false }
    )
  self.dropout = variant.dropout and nn.Dropout(variant.dropout)
end

function Block:forward(x, context)
  local function dropped(y)
    return self.dropout and self.dropout(y) or y
  end
  x = x + dropped(self.self_attn(self.input_layernorm(x), context))
  return x + dropped(self.mlp(self.post_attention_layernorm(x)))
end

local Backbone = nn.module("LlamaModel")

function Backbone:init(config)
  self.embed_tokens = stack.padded_embedding(config.vocab_size, config.hidden_size, config.pad_token_id)
  self.layers = stack.layers(config.num_hidden_layers, Block, config)
  self.norm = rms_norm(config)
  self.rotary = rotary.new(config.rotary_settings)
end

function Backbone:forward(given)
  local x, context = inputs.embed(given, self.embed_tokens, { causal = true })
  context.rotate = self.rotary(positions.ids(given, context))
  return { last_hidden_state = self.norm(stack.run(self.layers, x, context)) }
end

--- How a family's blocks differ from the plainest.
---@class lt.BlockVariant
---@field attention_bias? boolean
---@field output_bias? boolean
---@field mlp_bias? boolean
---@field head_norm? number
---@field window? fun(layer: integer): integer?
---@field rotates? fun(layer: integer): boolean
---@field rotary? lt.RotaryDefaults
---@field attention_names? table<string, string>
---@field mlp? fun(layer: integer): lt.Module? in place of the usual
---@field dropout? number on what each sublayer adds

--- The `derive` of a family with that variant.
---@param variant_of fun(config: lt.Config, label: string): lt.BlockVariant
local function derive(variant_of)
  return function(config, label)
    local width = config.head_dim or math.floor(config.hidden_size / config.num_attention_heads)
    local variant = variant_of(config, label)
    local settings = rotary.settings(config, width, label, variant.rotary)
    return { is_causal = true, head_dim = width, rotary_settings = settings, block_variant = variant }
  end
end

---@type lt.Family|{ parts: table }
return {
  name = "Llama",
  prefix = "model",
  Backbone = Backbone,
  words = "embed_tokens",
  accepts_segments = true,
  state = function(config, layer)
    local window = config.block_variant.window
    return { state.attention(config, window and window(layer)) }
  end,
  config = {
    fields = tables.merge(rotary.FIELDS, {
      vocab_size = 32000,
      hidden_size = 4096,
      intermediate_size = 11008,
      num_hidden_layers = 32,
      num_attention_heads = 32,
      num_key_value_heads = configs.optional(check.positive_integer),
      head_dim = configs.optional(check.positive_integer),
      hidden_act = activations.kind("silu"),
      max_position_embeddings = 2048,
      rms_norm_eps = 1e-6,
      attention_bias = configs.optional(check.boolean),
      mlp_bias = configs.optional(check.boolean),
      attention_dropout = 0.0,
      tie_word_embeddings = false,
      bos_token_id = configs.token(1),
      eos_token_id = configs.token(2),
    }),
    only = { is_causal = true },
    derive = derive(function(config)
      return { attention_bias = config.attention_bias, mlp_bias = config.mlp_bias }
    end),
  },
  heads = tables.merge(readouts.DECODER_HEADS, {
    token_classification = {
      readout = readouts.linear("score", { dropout = { "classifier_dropout", "hidden_dropout" } }),
    },
    question_answering = { readout = readouts.linear("qa_outputs"), prefix = "transformer" },
  }),
  shard_rules = function(config)
    local queries_of_a_key = math.floor(config.num_attention_heads / config.num_key_value_heads) * config.head_dim
    return {
      { pattern = "%.q_proj%.", axis = 1, unit = queries_of_a_key },
      { pattern = "%.[kv]_proj%.", axis = 1, unit = config.head_dim },
      { pattern = "%.o_proj%.weight", axis = 2, unit = queries_of_a_key },
      { pattern = "%.gate_proj%.", axis = 1 },
      { pattern = "%.up_proj%.", axis = 1 },
      { pattern = "%.down_proj%.weight", axis = 2 },
    }
  end,
  parts = { derive = derive },
}
