--- The layer of BART and of Whisper, in an encoder or a decoder. Checkpoints of both give its parts the same names.

local Attention = require("lunatensor.models.blocks.attention")
local CrossAttention = require("lunatensor.models.blocks.cross_attention")
local activations = require("lunatensor.models.blocks.activations")
local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local nn = require("lunatensor.nn")

---@class lt.BartLayerOptions
---@field decodes? boolean it also attends to the encoder's output
---@field norm_first? boolean each norm comes before its sublayer, and not after the residual sum
---@field key_bias? boolean

---@class lt.BartLayer: lt.Module
local Layer = nn.module("BartLayer")

---@param config lt.Config
---@param layer integer
---@param options lt.BartLayerOptions
function Layer:init(config, layer, options)
  local width, inner = config.d_model, options.decodes and config.decoder_ffn_dim or config.encoder_ffn_dim
  local attention = {
    names = { query = "q_proj", key = "k_proj", value = "v_proj", output = "out_proj" },
    layer = layer,
    key_bias = options.key_bias,
    dropout = config.attention_dropout,
  }
  self.norm_first, self.activation = options.norm_first, activations.by_name[config.activation_function]
  self.self_attn, self.self_attn_layer_norm = Attention(config, attention), nn.LayerNorm(width)
  if options.decodes then
    self.encoder_attn, self.encoder_attn_layer_norm = CrossAttention(config, attention), nn.LayerNorm(width)
  end
  self.fc1, self.fc2, self.final_layer_norm = nn.Linear(width, inner), nn.Linear(inner, width), nn.LayerNorm(width)
  self.dropout, self.inner_dropout = nn.Dropout(config.dropout), nn.Dropout(config.activation_dropout)
end

---@param x lt.Tensor
---@param context lt.Context
---@return lt.Tensor
function Layer:forward(x, context)
  local function add(norm, sublayer)
    x = x + self.dropout(sublayer(self.norm_first and norm(x) or x, context))
    if not self.norm_first then x = norm(x) end
  end
  add(self.self_attn_layer_norm, self.self_attn)
  if self.encoder_attn then add(self.encoder_attn_layer_norm, self.encoder_attn) end
  add(self.final_layer_norm, function(y)
    return self.fc2(self.inner_dropout(self.activation(self.fc1(y))))
  end)
  return x
end

local bart_layer = { Layer = Layer }

--- The config fields that both families have.
bart_layer.FIELDS = {
  activation_function = activations.kind("gelu"),
  activation_dropout = check.default(check.fraction, 0),
  attention_dropout = check.default(check.fraction, 0),
  init_std = 0.02,
  scale_embedding = false,
  is_encoder_decoder = true,
}

--- A family's `derive`.
---@param config lt.Config
---@param label string
---@return table
function bart_layer.derive(config, label)
  if config.decoder_attention_heads ~= config.encoder_attention_heads then
    configs.refuse(label, "decoder_attention_heads", config.decoder_attention_heads, "as many as the encoder has")
  end
  return {
    num_decoder_layers = config.decoder_layers,
    intermediate_size = math.max(config.encoder_ffn_dim, config.decoder_ffn_dim),
  }
end

--- A family's `shard_rules`.
---@param config lt.Config
---@return lt.PlanRule[]
function bart_layer.shard_rules(config)
  return {
    { pattern = "%.[qkv]_proj%.", axis = 1, unit = config.head_dim },
    { pattern = "attn%.out_proj%.weight", axis = 2, unit = config.head_dim },
    { pattern = "%.fc1%.", axis = 1 },
    { pattern = "%.fc2%.weight", axis = 2 },
  }
end

--- A family's `deviation`.
---@param config lt.Config
---@return number
function bart_layer.deviation(config)
  return config.init_std
end

return bart_layer
