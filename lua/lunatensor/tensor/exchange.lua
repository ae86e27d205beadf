--- Tensors whose memory is shared with a host: the Lua half of src/bind/dlpack.c and pointer.c.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor")
local compat = require("lunatensor.util.compat")
local core = require("lunatensor.util.core")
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

-- The owners of memory that `from_pointer` has wrapped, each by a reference of ours to that memory. Views and paused
-- runs hold it in C, where the collector cannot see them, so an owner is let go once ours is the last reference.
---@type table<lt.Native, any>
local owners = {}

local function release_owners_after_collection()
  compat.finalizer(function()
    for native in pairs(owners) do
      if core.is_last_reference(native) then
        owners[native] = nil
        native:close()
      end
    end
    if next(owners) then release_owners_after_collection() end
  end)
end

local POINTER = check.kind("a light userdata or an FFI pointer", function(value)
  return type(value) == "cdata" or core.is_light_userdata(value)
end)

--- A `uint8` tensor over a host's memory, without a copy: for instance a file's contents, to give to `lt.load`. The
--- memory must stay valid and writable for as long as anything made from the tensor is in use.
---@param pointer any a light userdata, or a pointer of LuaJIT's FFI
---@param bytes integer how many there are at that address
---@param owner? any an object that keeps the memory valid, such as LÖVE's `Data`; it is held for that long
---@return lt.Tensor
function exchange.from_pointer(pointer, bytes, owner)
  check.argument("from_pointer", "the pointer", pointer, POINTER)
  bytes = check.argument("from_pointer", "the number of bytes", bytes, check.count)
  local address = type(pointer) == "cdata" and tonumber(require("ffi").cast("uintptr_t", pointer)) or pointer
  local native = core.wrap_pointer(address, bytes)
  if owner ~= nil then
    if not next(owners) then release_owners_after_collection() end
    owners[native:view("uint8", { 0 }, nil, 0)] = owner
  end
  return exchange.adopt(native, "uint8", { bytes }, { 1 })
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
