--- The config's `layer_types`, for families whose layers are not all alike.

local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local errors = require("lunatensor.util.errors")

local layer_types = {}

--- The kind of the field.
---@param names? string[] by default "full_attention" and "sliding_attention"
---@return lt.Kind
function layer_types.kind(names)
  return configs.optional(check.list_of(check.one_of(names or { "full_attention", "sliding_attention" })))
end

--- A list with an item for each layer: the config's field of that name, or else what `usual` gives for each layer.
---@generic T
---@param config lt.Config
---@param label string
---@param usual fun(layer: integer): T
---@param field? string "layer_types" by default
---@return T[]
function layer_types.list(config, label, usual, field)
  local given, list = config[field or "layer_types"], {}
  if given and #given < config.num_hidden_layers then
    errors.raise("%s: %s has %d items for %d layers", label, field or "layer_types", #given, config.num_hidden_layers)
  end
  for layer = 1, config.num_hidden_layers do
    list[layer] = given and given[layer] or usual(layer)
  end
  return list
end

return layer_types
