--- LFM2 (Liquid AI, 2025): most layers mix tokens by a short gated convolution, and the rest by attention.

local Attention = require("lunatensor.models.blocks.attention")
local MLP = require("lunatensor.models.blocks.mlp")
local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local inputs = require("lunatensor.models.inputs")
local layer_types = require("lunatensor.models.blocks.layer_types")
local nn = require("lunatensor.nn")
local positions = require("lunatensor.models.blocks.positions")
local readouts = require("lunatensor.models.blocks.readouts")
local recent = require("lunatensor.models.blocks.recent")
local rotary = require("lunatensor.models.blocks.rotary")
local stack = require("lunatensor.models.blocks.stack")
local state = require("lunatensor.models.state")
local tables = require("lunatensor.util.tables")

-- Each tap is an op of its own.
local MOST_TAPS = 64

local function rms_norm(config)
  return nn.RMSNorm(config.hidden_size, { eps = config.norm_eps })
end

local ShortConv = nn.module("Lfm2ShortConv")

function ShortConv:init(config, layer)
  local width, bias = config.hidden_size, config.conv_bias
  self.layer, self.taps = layer, config.conv_L_cache
  self.conv = nn.Conv1d(width, width, self.taps, { groups = width, bias = bias })
  self.in_proj, self.out_proj = nn.Linear(width, 3 * width, { bias = bias }), nn.Linear(width, width, { bias = bias })
end

--- The convolution is causal and depthwise: a sum of the last few inputs, each channel with its own weights.
function ShortConv:forward(x, context)
  local width, mask = x:axis(3), context.mask
  if mask then x = x * mask:slice(2, context.past + 1):ne(0):to("float32"):unsqueeze(3) end
  local parts = self.in_proj(x)
  local function part(i)
    return parts:slice(3, width * (i - 1) + 1, width * i)
  end
  local mixed, weights = self.conv.bias, self.conv.weight:select(2, 1)
  for tap, earlier in ipairs(recent(part(1) * part(3), context, self.layer, self.taps)) do
    local term = earlier * weights:select(2, tap)
    mixed = mixed and mixed + term or term
  end
  return self.out_proj(part(2) * mixed)
end

local Block = nn.module("Lfm2Block")

function Block:init(config, layer)
  if config.mixers[layer] == "conv" then
    self.conv = ShortConv(config, layer)
  else
    local names = { query = "q_proj", key = "k_proj", value = "v_proj", output = "out_proj" }
    names.query_norm, names.key_norm = "q_layernorm", "k_layernorm"
    self.self_attn =
      Attention(config, { names = names, layer = layer, bias = false, head_norm = config.norm_eps, dropout = 0 })
  end
  self.feed_forward =
    MLP(config, { names = { gate = "w1", up = "w3", down = "w2" }, bias = false, inner = config.mlp_width })
  self.operator_norm, self.ffn_norm = rms_norm(config), rms_norm(config)
end

function Block:forward(x, context)
  x = x + (self.conv or self.self_attn)(self.operator_norm(x), context)
  return x + self.feed_forward(self.ffn_norm(x))
end

local Backbone = nn.module("Lfm2Model")

function Backbone:init(config)
  self.embed_tokens = stack.padded_embedding(config.vocab_size, config.hidden_size, config.pad_token_id)
  self.layers = stack.layers(config.num_hidden_layers, Block, config)
  self.embedding_norm = rms_norm(config)
  self.rotary = rotary.new(config.rotary_settings)
end

function Backbone:forward(given)
  local x, context = inputs.embed(given, self.embed_tokens, { causal = true })
  context.rotate = self.rotary(positions.ids(given, context))
  return { last_hidden_state = self.embedding_norm(stack.run(self.layers, x, context)) }
end

local function mlp_width(config)
  local width = config.intermediate_size
  if not config.block_auto_adjust_ff_dim then return width end
  width = math.floor(2 * width / 3)
  if not config.block_ffn_dim_multiplier then return width end
  return math.ceil(math.floor(config.block_ffn_dim_multiplier * width) / config.block_multiple_of)
    * config.block_multiple_of
end

local function derive(config, label)
  local width = config.head_dim or math.floor(config.hidden_size / config.num_attention_heads)
  local mixers = layer_types.list(config, label, function(layer)
    return config.full_attn_idxs and not tables.find(config.full_attn_idxs, layer - 1) and "conv" or "full_attention"
  end)
  if not tables.find(mixers, "full_attention") then configs.refuse(label, "layer_types without attention", mixers) end
  if config.conv_L_cache > MOST_TAPS then configs.refuse(label, "conv_L_cache", config.conv_L_cache) end
  return {
    is_causal = true,
    hidden_act = "silu",
    mlp_width = mlp_width(config),
    mixers = mixers,
    rotary_settings = rotary.settings(config, width, label, { theta = config.rope_theta or 1e6 }),
  }
end

---@type lt.Family
return {
  name = "Lfm2",
  prefix = "model",
  Backbone = Backbone,
  words = "embed_tokens",
  state = function(config, layer)
    if config.mixers[layer] ~= "conv" then return { state.attention(config) } end
    return { { kind = "recent", heads = 1, width = config.hidden_size, window = config.conv_L_cache } }
  end,
  config = {
    fields = tables.merge(rotary.FIELDS, {
      vocab_size = 65536,
      hidden_size = 2560,
      intermediate_size = 12288,
      num_hidden_layers = 32,
      num_attention_heads = 32,
      num_key_value_heads = 8,
      head_dim = configs.optional(check.positive_integer),
      max_position_embeddings = 128000,
      norm_eps = 1e-5,
      conv_bias = false,
      conv_L_cache = 3,
      block_multiple_of = 256,
      block_ffn_dim_multiplier = configs.optional(check.positive, 1.0),
      block_auto_adjust_ff_dim = true,
      full_attn_idxs = configs.optional(check.list_of(check.count)),
      layer_types = layer_types.kind({ "full_attention", "conv" }),
      pad_token_id = configs.optional(check.integer, 0),
      bos_token_id = configs.token(1),
      eos_token_id = configs.token(2),
    }),
    aliases = { block_ff_dim = "intermediate_size", tie_embedding = "tie_word_embeddings" },
    derive = derive,
  },
  heads = { causal_lm = readouts.DECODER_HEADS.causal_lm },
  -- A convolution's state is whole on each rank, so its layer is too.
  shard_rules = function(config)
    local queries_of_a_key = math.floor(config.num_attention_heads / config.num_key_value_heads) * config.head_dim
    return {
      { pattern = "%.q_proj%.", axis = 1, unit = queries_of_a_key },
      { pattern = "%.[kv]_proj%.", axis = 1, unit = config.head_dim },
      { pattern = "attn%.out_proj%.weight", axis = 2, unit = queries_of_a_key },
      { pattern = "%.w[13]%.", axis = 1 },
      { pattern = "%.w2%.", axis = 2 },
    }
  end,
}
