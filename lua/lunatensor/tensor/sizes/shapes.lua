--- Shapes and strides, as lists of dims. They are shared between tensors, so never change one in place.

local check = require("lunatensor.util.check")
local dims = require("lunatensor.tensor.sizes.dims")
local errors = require("lunatensor.util.errors")
local size = require("lunatensor.tensor.sizes.size")
local tables = require("lunatensor.util.tables")

---@alias lt.Shape lt.Dim[]

local shapes = {}

shapes.MAX_RANK = 8

local SIZES = check.list_of(size.kind)

--- "[2, 3]"
---@param shape lt.Shape
---@return string
function shapes.text(shape)
  return "[" .. table.concat(tables.map(shape, dims.text), ", ") .. "]"
end

--- Raises unless a tensor can have this shape.
---@param caller string
---@param shape lt.Shape
---@return lt.Shape
function shapes.validate(caller, shape)
  if #shape > shapes.MAX_RANK then errors.raise("%s: a tensor has at most 8 axes, not %d", caller, #shape) end
  local estimate = 1.0
  for _, dim in ipairs(shape) do
    if not dims.require_at_most(0, dim) then errors.raise("%s: %s has a negative size", caller, shapes.text(shape)) end
    estimate = estimate * (type(dim) == "number" and math.max(dim, 1) or 1)
  end
  if estimate > 2 ^ 46 then errors.raise("%s: %s has more than 2^46 elements", caller, shapes.text(shape)) end
  return shape
end

--- A user's list of integers and size objects, as dims of any sign.
---@param caller string
---@param list any
---@return lt.Shape
function shapes.sizes(caller, list)
  return check.argument(caller, "the shape", list, SIZES)
end

--- A user's shape, checked.
---@param caller string
---@param list any
---@return lt.Shape
function shapes.argument(caller, list)
  return shapes.validate(caller, shapes.sizes(caller, list))
end

--- A user's axis, which may count from the end, as a number from 1 to `rank`.
---@param caller string
---@param axis any
---@param rank integer
---@return integer
function shapes.axis(caller, axis, rank)
  axis = check.argument(caller, "the axis", axis, check.integer)
  if rank == 0 then errors.raise("%s: a 0-d tensor has no axis %d", caller, axis) end
  if axis == 0 or axis > rank or axis < -rank then
    errors.raise("%s: there is no axis %d: axes run from 1 to %d, or from -%d to -1", caller, axis, rank, rank)
  end
  return axis < 0 and rank + 1 + axis or axis
end

--- The product of sizes `first` to `last`; by default, of all.
---@param shape lt.Shape
---@param first? integer
---@param last? integer
---@return lt.Dim
function shapes.count(shape, first, last)
  local count = 1 ---@type lt.Dim
  for axis = first or 1, last or #shape do
    count = count * shape[axis]
  end
  return count
end

--- A copy in which the sizes in `...`, which may be none, stand in place of axis `axis`.
---@param shape any[]
---@param axis integer
---@param ... any
---@return any[]
function shapes.replace(shape, axis, ...)
  local copy = tables.slice(shape, 1, axis - 1)
  for i = 1, select("#", ...) do
    copy[#copy + 1] = select(i, ...)
  end
  for i = axis + 1, #shape do
    copy[#copy + 1] = shape[i]
  end
  return copy
end

--- Whether two shapes are provably the same. Adds no guard.
---@param a lt.Shape
---@param b lt.Shape
---@return boolean
function shapes.same(a, b)
  for axis = 1, math.max(#a, #b) do
    if a[axis] ~= b[axis] then return false end
  end
  return true
end

--- For an op that needs two shapes to be the same, and raises if this returns false.
---@param a lt.Shape
---@param b lt.Shape
---@return boolean
function shapes.require_same(a, b)
  if #a ~= #b then return false end
  for axis = 1, #a do
    if not dims.require_equal(a[axis], b[axis]) then return false end
  end
  return true
end

--- NumPy's broadcast of two shapes. Raises if there is none.
---@param caller string
---@param a lt.Shape
---@param b lt.Shape
---@return lt.Shape
function shapes.broadcast(caller, a, b)
  if a == b then return a end
  local shape, rank = {}, math.max(#a, #b)
  for axis = 1, rank do
    local left, right = a[axis - rank + #a] or 1, b[axis - rank + #b] or 1
    shape[axis] = dims.broadcast(left, right)
    if not shape[axis] then
      local message = "%s: cannot broadcast %s with %s: the sizes %s and %s differ, and neither is 1"
      errors.raise(message, caller, shapes.text(a), shapes.text(b), dims.text(left), dims.text(right))
    end
  end
  return shape
end

--- The strides of a dense tensor.
---@param shape lt.Shape
---@return lt.Dim[]
function shapes.dense_strides(shape)
  local strides, stride = {}, 1 ---@type lt.Dim[], lt.Dim
  for axis = #shape, 1, -1 do
    strides[axis] = stride
    stride = axis > 1 and stride * shape[axis] or stride
  end
  return strides
end

---@param x lt.Layout
---@return lt.Dim[]
function shapes.strides(x)
  return x._strides or shapes.dense_strides(x._shape)
end

--- nil if they are provably those of a dense tensor, else the strides: the form that `_strides` keeps.
---@param shape lt.Shape
---@param strides lt.Dim[]?
---@return lt.Dim[]?
function shapes.unless_dense(shape, strides)
  local expected = 1 ---@type lt.Dim
  for axis = strides and #shape or 0, 1, -1 do
    ---@cast strides -nil
    if shape[axis] ~= 1 and strides[axis] ~= expected then return strides end
    expected = axis > 1 and expected * shape[axis] or expected
  end
end

--- The strides with which `x` reads as the broadcast `shape`.
---@param x lt.Layout
---@param shape lt.Shape
---@return lt.Dim[]
function shapes.broadcast_strides(x, shape)
  local own, strides, added = shapes.strides(x), {}, #shape - #x._shape
  for axis = 1, #shape do
    local dim = x._shape[axis - added]
    if not dim or (dim == 1 and shape[axis] ~= 1) then
      strides[axis] = 0
    elseif dim == shape[axis] or type(dim) == "number" then
      strides[axis] = own[axis - added]
    else -- Only a guard relates the two sizes: this is 0 if the size turns out to be 1, and else the stride.
      strides[axis] = own[axis - added] * dims.min(dims.max(dim - 1, 0), 1)
    end
  end
  return strides
end

--- The strides with which `x` reads, in row-major order, as a `shape` of as many elements; nil if none provably do.
---@param x lt.Layout
---@param shape lt.Shape
---@return lt.Dim[]?
function shapes.view_strides(x, shape)
  local old, own = x._shape, x._strides
  if not own or shapes.count(old) == 0 then return shapes.dense_strides(shape) end
  local strides, new_axis, axis = {}, #shape, #old
  while axis > 0 do
    -- Takes a run of axes that are evenly spaced together, and then the new axes that cover just that run.
    local stride, run, covered = own[axis], old[axis], 1 ---@type lt.Dim, lt.Dim, lt.Dim
    axis = axis - 1
    while run ~= 1 and axis > 0 and (old[axis] == 1 or own[axis] == stride * run) do
      run, axis = run * old[axis], axis - 1
    end
    while new_axis > 0 and (covered ~= run or shape[new_axis] == 1) do
      strides[new_axis], covered, new_axis = stride * covered, covered * shape[new_axis], new_axis - 1
    end
    if covered ~= run then return nil end
  end
  return new_axis == 0 and strides or nil
end

return shapes
