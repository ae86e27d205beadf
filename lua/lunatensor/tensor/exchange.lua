--- Tensors whose memory is shared with a host: the Lua half of src/bind/dlpack.c.

local class = require("lunatensor.tensor")
local errors = require("lunatensor.util.errors")
local scope = require("lunatensor.tensor.scope")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")
local views = require("lunatensor.tensor.views")

---@class lt.Tensor
---@field _shared? boolean a host has seen its memory, so new values must be written there

local exchange = {}

--- The axes in the order in which they lie in memory, the outermost first.
local function stored_order(strides)
  local axes = tables.map(strides, function(_, axis)
    return axis
  end)
  table.sort(axes, function(a, b)
    return strides[a] > strides[b] or (strides[a] == strides[b] and a < b)
  end)
  return axes
end

local function has_gaps(shape, strides, axes)
  local expected = 1
  for i = #axes, 1, -1 do
    if shape[i] > 1 and strides[axes[i]] ~= expected then return true end
    expected = expected * shape[i]
  end
  return false
end

--- Only a view may have strides, so the host's memory becomes a dense base, and the result a view of that.
local function as_view(native, dtype, shape, strides)
  local axes, order = stored_order(strides), {}
  local stored = tables.map(axes, function(axis)
    return strides[axis] == 0 and 1 or shape[axis]
  end)
  if has_gaps(stored, strides, axes) then
    local message = "lunatensor_push_tensor: with the strides %s, the elements of %s have gaps or overlap: "
      .. "push the whole buffer, and slice it in Lua"
    errors.raise(message, shapes.text(strides), shapes.text(shape))
  end
  for position, axis in ipairs(axes) do
    order[axis] = position
  end
  local base =
    class.new({ _shape = stored, _dtype = dtype, _native = native:view(dtype, stored, nil, 0), _shared = true })
  local view = base:permute(order)
  return shapes.same(view._shape, shape) and view or view:expand(shape)
end

--- The tensor for a host's memory.
---@param native lt.Native
---@param dtype lt.Dtype
---@param shape integer[]
---@param strides integer[]
---@return lt.Tensor
function exchange.adopt(native, dtype, shape, strides)
  if shapes.count(shape) == 0 or not shapes.unless_dense(shape, strides) then
    return class.new({ _shape = shape, _dtype = dtype, _native = native, _shared = true })
  end
  return errors.finally(scope.outside, function()
    native:close()
  end, as_view, native, dtype, shape, strides)
end

--- The memory that holds the elements of `x`, for a host.
---@param x any
---@return lt.Native
function exchange.native(x)
  local caller, current = "lunatensor_share_tensor", scope.current()
  class.expect(caller, x)
  if current.trace then current.trace:fail("%s: a tensor's elements cannot be read while tracing", caller) end
  x = views.read(current, x)
  if x._pieces then errors.raise("%s: the tensor is sharded, so it has no one buffer", caller) end
  if x._packing then errors.raise("%s: the tensor is a packed weight: share a clone of it", caller) end
  local owner = x._base or x
  owner._shared = true
  return x._native
end

return exchange
