--- What a model's layers remember while it decodes, as its family declares it.

local layouts = require("lunatensor.nn.state.layout")

local state = {}

--- The state of one attention layer, with the config's key heads.
---@param config lt.Config
---@param window? integer
---@return lt.LayerState
function state.attention(config, window)
  return { kind = "attention", heads = config.num_key_value_heads, width = config.head_dim, window = window }
end

--- The state of one cross-attention layer.
---@param config lt.Config
---@return lt.LayerState
function state.source(config)
  return { kind = "source", heads = config.num_key_value_heads, width = config.head_dim }
end

--- What a layer has if its family doesn't say.
local function usual(config)
  return { state.attention(config), config.is_encoder_decoder and state.source(config) or nil }
end

---@param family lt.Family
---@param config lt.Config
---@param precision lt.CachePrecision
---@param ranks? lt.Group
---@return lt.StateLayout
function state.layout(family, config, precision, ranks)
  local by_layer = {}
  for layer = 1, config.num_decoder_layers or config.num_hidden_layers do
    by_layer[layer] = (family.state or usual)(config, layer)
  end
  return layouts.new(by_layer, precision, ranks)
end

return state
