--- The ops that see a tensor's elements in another arrangement, and the methods that ask about its shape.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local dims = require("lunatensor.tensor.sizes.dims")
local errors = require("lunatensor.util.errors")
local expression = require("lunatensor.tensor.sizes.expression")
local ops = require("lunatensor.tensor.ops")
local shapes = require("lunatensor.tensor.sizes.shapes")
local sharded_views = require("lunatensor.tensor.ops.sharded_views")
local size = require("lunatensor.tensor.sizes.size")
local tables = require("lunatensor.util.tables")
local views = require("lunatensor.tensor.views")

---@class lt.Tensor
local Tensor = class.Tensor

local function define(record)
  record.linear, record.distribute = { true }, sharded_views[record.name]
  ops.define(record)
end

local function check_window(caller, x, axis, offset, count)
  local length = x._shape[axis]
  if dims.require_at_most(0, offset) and dims.require_at_most(0, count) then
    if dims.require_at_most(offset + count, length) then return end
  end
  local first, last = dims.text(offset + 1), dims.text(offset + count)
  local positions = count == 1 and "position " .. first or "positions " .. first .. " to " .. last
  errors.raise("%s: axis %d of %s has no %s", caller, axis, shapes.text(x._shape), positions)
end

local function into_zeros(call, grad)
  local step = { op = call.op.name, attributes = call.attributes }
  return ops.update(ops.zeros_like(call.inputs[1]), grad, { chain = { step } })
end

local function swapped(list, attributes)
  local copy = tables.slice(list, 1)
  copy[attributes.first], copy[attributes.second] = list[attributes.second], list[attributes.first]
  return copy
end

local STEP = check.default(
  check.kind("a positive integer (flip reverses an axis)", function(step)
    return check.positive_integer.accept(step) and step < 2 ^ 31
  end),
  1
)

-- The `count` positions after the first `offset`; with a `step`, only every step-th of them.
define({
  name = "slice",
  shape = function(a, x)
    check_window("slice", x, a.axis, a.offset, a.count)
    local step = check.argument("slice", "the step", a.step, STEP)
    local count = step == 1 and a.count or dims.floor_div(a.count + step - 1, step)
    return shapes.replace(x._shape, a.axis, count), x._dtype
  end,
  strides = function(a, x)
    local strides = shapes.strides(x)
    return a.step and shapes.replace(strides, a.axis, strides[a.axis] * a.step) or strides, a.offset * strides[a.axis]
  end,
  gradient = into_zeros,
})

define({
  name = "select",
  shape = function(a, x)
    check_window("select", x, a.axis, a.offset, 1)
    return shapes.replace(x._shape, a.axis), x._dtype
  end,
  strides = function(a, x)
    return shapes.replace(shapes.strides(x), a.axis), a.offset * shapes.strides(x)[a.axis]
  end,
  gradient = into_zeros,
})

define({
  name = "transpose",
  shape = function(a, x)
    return swapped(x._shape, a), x._dtype
  end,
  strides = function(a, x)
    return swapped(shapes.strides(x), a), 0
  end,
  gradient = function(call, grad)
    return ops.transpose(grad, call.attributes)
  end,
})

define({
  name = "expand",
  shape = function(a, x)
    if not shapes.require_same(shapes.broadcast("expand", a.shape, x._shape), a.shape) then
      errors.raise("expand: %s does not broadcast to %s", shapes.text(x._shape), shapes.text(a.shape))
    end
    return a.shape, x._dtype
  end,
  strides = function(_, x, shape)
    return shapes.broadcast_strides(x, shape), 0
  end,
  gradient = function(_, grad)
    return grad
  end,
})

define({
  name = "view",
  shape = function(a, x)
    if not dims.require_equal(shapes.count(x._shape), shapes.count(a.shape)) then
      errors.raise("view: %s and %s have different numbers of elements", shapes.text(x._shape), shapes.text(a.shape))
    end
    return a.shape, x._dtype
  end,
  strides = function(_, x, shape)
    return shapes.view_strides(x, shape), 0
  end,
  gradient = function(call, grad)
    local shape = call.inputs[1]._shape
    return ops.view(shapes.view_strides(grad, shape) and grad or ops.copy(grad), { shape = shape })
  end,
})

local function axis_of(caller, x, axis)
  return shapes.axis(caller, axis, #class.expect(caller, x)._shape)
end

--- The sizes, as integers. Under a trace this ties the graph to them; `axis` doesn't.
---@return integer[]
function Tensor:shape()
  return tables.map(class.expect("shape", self)._shape, dims.pin)
end

--- One size, as an integer. Under a trace this ties the graph to it; `axis` doesn't.
---@param axis integer
---@return integer
function Tensor:size(axis)
  axis = axis_of("size", self, axis)
  return dims.pin(self._shape[axis])
end

--- One size, as a size object, which stays dynamic under a trace.
---@param axis integer
---@return lt.Size
function Tensor:axis(axis)
  axis = axis_of("axis", self, axis)
  return size.wrap(self._shape[axis])
end

--- The number of elements, as an integer. Under a trace this ties the graph to the sizes.
---@return integer
function Tensor:numel()
  return dims.pin(shapes.count(class.expect("numel", self)._shape))
end

--- The number of axes.
---@return integer
function Tensor:rank()
  return #class.expect("rank", self)._shape
end

--- The name of the elements' type, such as "float32".
---@return lt.Dtype
function Tensor:dtype()
  return class.expect("dtype", self)._dtype
end

--- A position, from 1 or from the end. A size object may be 0, since that is how an empty slice ends.
local function position_of(caller, position, length)
  if position == 0 then errors.raise("%s: there is no position 0: they count from 1, or from -1 at the end", caller) end
  position = check.argument(caller, "a position", position, size.kind)
  return dims.at_most(0, position) and position or length + position + 1
end

local function select_position(caller, x, axis, position)
  local offset = position_of(caller, position, x._shape[axis]) - 1
  check_window(caller, x, axis, offset, 1)
  return ops.select(x, { axis = axis, offset = offset })
end

local function slice_positions(caller, x, axis, first, last, step)
  local length = x._shape[axis]
  local offset = position_of(caller, first, length) - 1
  local count = (last == nil and length or position_of(caller, last, length)) - offset
  step = check.to_integer(check.argument(caller, "the step", step, STEP))
  check_window(caller, x, axis, offset, count)
  return ops.slice(x, { axis = axis, offset = offset, count = count, step = step > 1 and step or nil })
end

--- A view of positions `first` to `last` of an axis, both included.
---@param axis integer
---@param first integer|lt.Size
---@param last? integer|lt.Size by default, the end
---@param step? integer the distance between the positions that are taken; 1 by default
---@return lt.Tensor
function Tensor:slice(axis, first, last, step)
  return slice_positions("slice", self, axis_of("slice", self, axis), first, last, step)
end

--- A view of one position of an axis, without that axis.
---@param axis integer
---@param position integer|lt.Size
---@return lt.Tensor
function Tensor:select(axis, position)
  return select_position("select", self, axis_of("select", self, axis), position)
end

--- A view with two axes swapped.
---@param first integer
---@param second integer
---@return lt.Tensor
function Tensor:transpose(first, second)
  return ops.transpose(self, { first = axis_of("transpose", self, first), second = axis_of("transpose", self, second) })
end

--- A view whose axis i is this tensor's axis `order[i]`.
---@param order integer[]
---@return lt.Tensor
function Tensor:permute(order)
  local rank, present = #class.expect("permute", self)._shape, {}
  check.argument("permute", "the order", order, check.list)
  for axis = 1, rank do
    present[axis] = axis
  end
  for axis = 1, math.max(rank, #order) do
    local from = order[axis] and tables.find(present, shapes.axis("permute", order[axis], rank))
    if not from or from < axis then errors.raise("permute: the order must name each of the %d axes once", rank) end
    if from > axis then
      local swap = { first = axis, second = from }
      self, present = ops.transpose(self, swap), swapped(present, swap)
    end
  end
  return ops.view(self, { shape = self._shape })
end

--- A view in a shape to which it broadcasts. It cannot be written to.
---@param shape (integer|lt.Size)[]
---@return lt.Tensor
function Tensor:expand(shape)
  return ops.expand(class.expect("expand", self), { shape = shapes.argument("expand", shape) })
end

local function resolve_shape(caller, x, list)
  local shape, count = shapes.sizes(caller, list), shapes.count(class.expect(caller, x)._shape)
  local free = tables.find(list, -1)
  if free then
    shape[free] = 1
    local rest = shapes.count(shapes.validate(caller, shape))
    if not dims.require_at_most(1, rest) then errors.raise("%s: -1 cannot stand beside a size of 0", caller) end
    shape[free] = expression.quotient(count, rest) or dims.floor_div(count, rest)
  end
  if not dims.require_equal(shapes.count(shapes.validate(caller, shape)), count) then
    local wanted = shapes.text(free and shapes.replace(shape, free, -1) or shape)
    errors.raise("%s: the %s elements of %s don't fill %s", caller, dims.text(count), shapes.text(x._shape), wanted)
  end
  return shape
end

--- A view in another shape, in which one size may be -1. Raises if that would need a copy.
---@param shape (integer|lt.Size)[]
---@return lt.Tensor
function Tensor:view(shape)
  return ops.view(self, { shape = resolve_shape("view", self, shape) })
end

--- A new tensor in another shape, in which one size may be -1. It never shares elements with this one, though a graph
--- copies them only if it must.
---@param shape (integer|lt.Size)[]
---@return lt.Tensor
function Tensor:reshape(shape)
  shape = resolve_shape("reshape", self, shape)
  return views.take_over(ops.view(ops.copy(self), { shape = shape }))
end

--- A view with a new axis of size 1 at that place in the result.
---@param axis integer
---@return lt.Tensor
function Tensor:unsqueeze(axis)
  local shape = tables.slice(class.expect("unsqueeze", self)._shape, 1)
  table.insert(shape, shapes.axis("unsqueeze", axis, #shape + 1), 1)
  return ops.view(self, { shape = shape })
end

--- A view without an axis of size 1.
---@param axis integer
---@return lt.Tensor
function Tensor:squeeze(axis)
  axis = axis_of("squeeze", self, axis)
  if not dims.require_equal(self._shape[axis], 1) then
    errors.raise("squeeze: axis %d of %s must have the size 1", axis, shapes.text(self._shape))
  end
  return ops.select(self, { axis = axis, offset = 0 })
end

return { select = select_position, slice = slice_positions }
