--- The last few inputs of a layer at each token, as a causal convolution needs them. With a cache, the family declares
--- them as that layer's `recent` state, with a window of at least `count`.

local create = require("lunatensor.tensor.ops.create")
local join = require("lunatensor.tensor.ops.join")

--- `count` tensors like x. The last is x, and each before it is one token later, with zeros before a text's start.
---@param x lt.Tensor [batch, length, width]
---@param context lt.Context
---@param layer integer
---@param count integer
---@return lt.Tensor[]
return function(x, context, layer, count)
  if context.cached_layers then context.cached_layers[layer] = true end
  if context.cache and not context.past then return context.cache:recall(layer, x, count) end
  local all = context.cache and context.cache:extend_recent(layer, x) or x
  local padded, delayed = join.cat({ create.zeros({ x:axis(1), count - 1, x:axis(3) }), all }, 2), {}
  for i = 1, count do
    delayed[i] = padded:slice(2, context.past + i, context.length + context.past + (i - 1))
  end
  return delayed
end
