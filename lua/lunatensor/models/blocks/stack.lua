--- What every stack of layers does: building them, running them, and the table of words before them.

local jobs = require("lunatensor.util.jobs")
local layer_outputs = require("lunatensor.models.layer_outputs")
local nn = require("lunatensor.nn")

local stack = {}

--- A list of `Layer(config, 1, ...)`, `Layer(config, 2, ...)` and so on.
---@param count integer
---@param Layer lt.Module|fun(config: lt.Config, layer: integer, ...: any): lt.Module
---@param config lt.Config
---@param ... any
---@return lt.Module[]
function stack.layers(count, Layer, config, ...)
  local layers = {}
  for layer = 1, count do
    layers[layer] = Layer(config, layer, ...)
    jobs.pause()
  end
  return layers
end

---@param layers lt.Module[]
---@param x lt.Tensor
---@param context lt.Context
---@return lt.Tensor
function stack.run(layers, x, context)
  for _, layer in ipairs(layers) do
    x = layer(layer_outputs.note(context, x), context)
  end
  return x
end

--- A table whose row for the padding token, if it has one, is not trained by look-ups.
---@param count integer
---@param width integer
---@param padding? integer
---@return lt.Embedding
function stack.padded_embedding(count, width, padding)
  return nn.Embedding(count, width, { padding_idx = padding and padding >= 0 and padding < count and padding or nil })
end

return stack
