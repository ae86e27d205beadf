--- Layers that an adapter can change. Their class has `compute(x, weight, bias)`, which an adapter may call with
--- tensors of its own.

local scope = require("lunatensor.tensor.scope")

--- Gives a layer's result under some adapter, from its input and its plain result.
---@alias lt.Adapting fun(x: lt.Tensor, y: lt.Tensor, layer: lt.Module): lt.Tensor

local adaptable = {}

--- The `forward` for such a class.
---@param Class table
---@return fun(self: lt.Module, x: lt.Tensor): lt.Tensor
function adaptable.forward(Class)
  Class.adaptable_class = Class
  return function(self, x)
    local y = Class.compute(self, x, self.weight, self.bias)
    local adapt = scope.current().adapt or self.adapter
    return adapt and adapt(x, y, self) or y
  end
end

--- A layer of a subclass is not, since its own `forward` may never ask its adapter.
---@param layer lt.Module
---@return boolean
function adaptable.is(layer)
  return getmetatable(layer).adaptable_class == getmetatable(layer)
end

return adaptable
