--- Methods that rearrange elements: splitting, repeating, padding, and the parts of a matrix.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local create = require("lunatensor.tensor.ops.create")
local dims = require("lunatensor.tensor.sizes.dims")
local errors = require("lunatensor.util.errors")
local join = require("lunatensor.tensor.ops.join")
local lines = require("lunatensor.tensor.ops.lines")
local memory = require("lunatensor.tensor.memory")
local ops = require("lunatensor.tensor.ops")
local shapes = require("lunatensor.tensor.sizes.shapes")
local size = require("lunatensor.tensor.sizes.size")
local tables = require("lunatensor.util.tables")

---@class lt.Tensor
local Tensor = class.Tensor

local SIZES = check.list_of(size.kind)

--- A user's axis, which is the first by default.
local function axis_of(caller, x, axis)
  return lines.along(caller, x, axis == nil and 1 or axis).axis
end

--- A user's item or list of items, as a list.
local function list_of(caller, name, given, kind)
  local accepted = check.argument(caller, name, given, check.either(kind, check.list_of(kind)))
  return tables.is_list(accepted) and accepted or { accepted }
end

local function narrow(x, axis, offset, count)
  return ops.slice(x, { axis = axis, offset = offset, count = count })
end

--- A new tensor in which the axes `first` to `last` are merged into one.
---@param first? integer 1 by default
---@param last? integer -1 by default
---@return lt.Tensor
function Tensor:flatten(first, last)
  local x = #class.expect("flatten", self)._shape == 0 and self:unsqueeze(1) or self
  first, last = axis_of("flatten", x, first), lines.along("flatten", x, last).axis
  if first > last then errors.raise("flatten: the first axis, %d, comes after the last, %d", first, last) end
  local shape = tables.extend(tables.slice(x._shape, 1, first - 1), { shapes.count(x._shape, first, last) })
  return x:reshape(tables.extend(shape, tables.slice(x._shape, last + 1)))
end

local function split_evenly(x, axis, count)
  local parts, offset, length = {}, 0, x._shape[axis]
  while not dims.at_most(length, offset + count) do
    parts[#parts + 1], offset = narrow(x, axis, offset, count), offset + count
  end
  return tables.extend(parts, { narrow(x, axis, offset, length - offset) })
end

--- A list of views that cover an axis: of the given sizes, or all of one size but for a smaller last one.
---@param sizes integer|lt.Size|(integer|lt.Size)[]
---@param axis? integer the first by default
---@return lt.Tensor[]
function Tensor:split(sizes, axis)
  axis = axis_of("split", self, axis)
  sizes = check.argument("split", "the size", sizes, check.either(size.kind, SIZES))
  if not tables.is_list(sizes) then
    if not dims.require_at_most(1, sizes) then
      errors.raise("split: the size must be positive, not %s", dims.text(sizes))
    end
    return split_evenly(self, axis, sizes)
  end
  local offsets = { 0 }
  for i, count in ipairs(sizes) do
    if not dims.require_at_most(0, count) then errors.raise("split: %s has a negative size", shapes.text(sizes)) end
    offsets[i + 1] = offsets[i] + count
  end
  if not dims.require_equal(offsets[#offsets], self._shape[axis]) then
    errors.raise(
      "split: the sizes %s don't add up to axis %d of %s",
      shapes.text(sizes),
      axis,
      shapes.text(self._shape)
    )
  end
  return tables.map(sizes, function(count, i)
    return narrow(self, axis, offsets[i], count)
  end)
end

--- A list of `count` equal views that cover an axis. If its size doesn't divide, the last is smaller, and there may be
--- fewer.
---@param count integer
---@param axis? integer the first by default
---@return lt.Tensor[]
function Tensor:chunk(count, axis)
  axis, count = axis_of("chunk", self, axis), check.argument("chunk", "the count", count, check.positive_integer)
  local parts = split_evenly(self, axis, dims.floor_div(self._shape[axis] + count - 1, count))
  for i = 2, dims.equal(self._shape[axis], 0) and count or 0 do
    parts[i] = narrow(self, axis, 0, 0)
  end
  return parts
end

--- A list with a view of each position of an axis, without that axis.
---@param axis? integer the first by default
---@return lt.Tensor[]
function Tensor:unbind(axis)
  axis = axis_of("unbind", self, axis)
  local parts = {}
  for i = 1, self:size(axis) do
    parts[i] = self:select(axis, i)
  end
  return parts
end

--- A new tensor with the order along some axes reversed.
---@param axes integer|integer[]
---@return lt.Tensor
function Tensor:flip(axes)
  local y, seen = class.expect("flip", self), {}
  for _, given in ipairs(list_of("flip", "the axes", axes, check.integer)) do
    local axis = axis_of("flip", self, given)
    if seen[axis] then errors.raise("flip: axis %d is named twice", axis) end
    local length = self._shape[axis]
    local backwards = ops.arange({ start = length - 1, step = -1, count = length, dtype = "int64" })
    y, seen[axis] = y:index_select(axis, backwards), true
  end
  return y == self and self:clone() or y
end

--- A new tensor with the elements shifted along some axes; those that leave at one end come in at the other.
---@param shifts integer|lt.Size|(integer|lt.Size)[] towards the end
---@param axes? integer|integer[] one for each shift; by default the tensor is rolled as if it were flat
---@return lt.Tensor
function Tensor:roll(shifts, axes)
  if axes == nil then return class.expect("roll", self):flatten():roll(shifts, 1):reshape(self._shape) end
  local amounts, named =
    list_of("roll", "the shifts", shifts, size.kind), list_of("roll", "the axes", axes, check.integer)
  if #amounts ~= #named or #named == 0 then
    errors.raise("roll: needs one axis for each shift, not %d for %d", #named, #amounts)
  end
  local y = self
  for i, given in ipairs(named) do
    local axis = axis_of("roll", self, given)
    local length = self._shape[axis]
    local wrapped = dims.mod(amounts[i], dims.max(length, 1))
    y = join.cat({ narrow(y, axis, length - wrapped, wrapped), narrow(y, axis, 0, length - wrapped) }, axis)
  end
  return y
end

--- Repeats a whole axis, or with `each` every position of it.
local function repeated(caller, x, axis, times, each)
  local length = x._shape[axis]
  if not dims.require_at_most(0, times) then errors.raise("%s: cannot repeat %s times", caller, dims.text(times)) end
  local wide = each and shapes.replace(x._shape, axis, length, times) or shapes.replace(x._shape, axis, times, length)
  return x:unsqueeze(each and axis + 1 or axis):expand(wide):reshape(shapes.replace(x._shape, axis, length * times))
end

--- A new tensor with the whole repeated along each axis.
---@param counts (integer|lt.Size)[] for the last axes; more of them than axes add leading ones
---@return lt.Tensor
function Tensor:tile(counts)
  local y, times = class.expect("tile", self), check.argument("tile", "the counts", counts, SIZES)
  while #y._shape < #times do
    y = y:unsqueeze(1)
  end
  local unchanged = y
  for i, count in ipairs(times) do
    if count ~= 1 then y = repeated("tile", y, #y._shape - #times + i, count) end
  end
  return y == unchanged and y:clone() or y
end

--- A new tensor with each position of an axis repeated. A tensor of counts cannot be traced.
---@param repeats integer|lt.Size|lt.Tensor one count for all, or a 1-d tensor with one for each position
---@param axis? integer by default the tensor is flattened first
---@return lt.Tensor
function Tensor:repeat_interleave(repeats, axis)
  local caller = "repeat_interleave"
  local x = axis == nil and class.expect(caller, self):flatten() or self
  axis = axis_of(caller, x, axis)
  local counts = check.argument(caller, "the repeats", repeats, check.either(size.kind, class.kind))
  if not class.is(counts) then return repeated(caller, x, axis, counts, true) end
  memory.refuse_trace(caller)
  if counts:numel() == 1 then counts = counts:flatten():expand({ x._shape[axis] }) end
  lines.check_indices(caller, counts, 1)
  if counts:size(1) ~= x:size(axis) or counts:lt(0):any():item() then
    errors.raise("%s: needs a count, 0 or more, for each of the %d positions of axis %d", caller, x:size(axis), axis)
  end
  return x:index_select(axis, counts:cumsum():searchsorted(create.positions(counts:sum():item()), { right = true }))
end

--- A new tensor with the windows of `length` positions along an axis, `step` apart. The axis counts the windows, and a
--- new last one runs through each.
---@param axis integer
---@param length integer|lt.Size
---@param step integer
---@return lt.Tensor
function Tensor:unfold(axis, length, step)
  axis = axis_of("unfold", self, check.argument("unfold", "the axis", axis, check.integer))
  local width = check.argument("unfold", "the length", length, size.kind)
  step = check.argument("unfold", "the step", step, check.positive_integer)
  if not (dims.require_at_most(0, width) and dims.require_at_most(width, self._shape[axis])) then
    errors.raise("unfold: axis %d of %s has no window of %s", axis, shapes.text(self._shape), dims.text(width))
  end
  local count = dims.floor_div(self._shape[axis] - width, step) + 1
  local indices = (create.positions(count):unsqueeze(2) * step + create.positions(width)):flatten()
  local windows = self:index_select(axis, indices):view(shapes.replace(self._shape, axis, count, width))
  for moved = axis + 1, #self._shape do
    windows = windows:transpose(moved, moved + 1)
  end
  return windows:clone()
end

--- For each mode of padding: the position that stands in for each of `at`, which may lie outside 0 to `last`; and how
--- much less than the axis's length the padding must be, if there is a limit.
local PADDINGS = {
  reflect = {
    margin = 1,
    source = function(at, last)
      return last - (last - at:abs()):abs()
    end,
  },
  replicate = {
    source = function(at, last)
      return at:clamp(0, last)
    end,
  },
  circular = {
    margin = 0,
    source = function(at, last)
      return at % (last + 1)
    end,
  },
}

--- The axis without the elements that negative amounts take away.
local function cropped(x, axis, before, after)
  local cut_first, cut_last = dims.max(-before, 0), dims.max(-after, 0)
  return narrow(x, axis, cut_first, x._shape[axis] - cut_first - cut_last)
end

local function pad_from_within(x, axis, before, after, mode)
  if mode == "circular" then -- As in PyTorch, what is taken away doesn't come round again.
    x, before, after = cropped(x, axis, before, after), dims.max(before, 0), dims.max(after, 0)
  end
  local length, padding = x._shape[axis], PADDINGS[mode]
  local needed = padding.margin and dims.max(before, after) + padding.margin or 1
  if not dims.require_at_most(needed, length) then
    local message = "pad: axis %d of %s is too short for a %s padding of %s and %s"
    errors.raise(message, axis, shapes.text(x._shape), mode, dims.text(before), dims.text(after))
  end
  local at = ops.arange({ start = -before, step = 1, count = before + length + after, dtype = "int64" })
  return x:index_select(axis, padding.source(at, size.wrap(length - 1)))
end

local function pad_with(x, axis, before, after, value)
  local function border(count)
    return count ~= 0 and value:expand(shapes.replace(x._shape, axis, count)) or nil
  end
  local parts = { border(dims.max(before, 0)) }
  parts[#parts + 1] = cropped(x, axis, before, after)
  parts[#parts + 1] = border(dims.max(after, 0))
  return join.cat(parts, axis)
end

---@class lt.PadOptions
---@field mode? "constant"|"reflect"|"replicate"|"circular" where the new elements come from; "constant" by default
---@field value? number|boolean the constant; 0 by default

local PAD_OPTIONS = {
  mode = check.default(check.one_of({ "constant", "reflect", "replicate", "circular" }), "constant"),
  value = check.any,
}

--- A new tensor with elements added before and after some axes. A negative amount takes elements away.
---@param amounts (integer|lt.Size)[] in pairs, before and after, for the last axis, then the last but one, and so on
---@param options? lt.PadOptions
---@return lt.Tensor
function Tensor:pad(amounts, options)
  local rank, pads = #class.expect("pad", self)._shape, check.argument("pad", "the amounts", amounts, SIZES)
  options = check.options("pad", options, PAD_OPTIONS)
  if #pads % 2 == 1 or #pads > 2 * rank then
    errors.raise("pad: needs a pair of amounts for each of at most %d axes, not %d amounts", rank, #pads)
  end
  local constant = options.mode == "constant"
    and create.full({}, create.held("pad", options.value or 0, self._dtype) --[[@as number]], self._dtype)
  if not constant and options.value ~= nil then errors.raise("pad: the mode '%s' takes no value", options.mode) end
  local y = self
  for i = 1, #pads, 2 do
    local axis, before, after = rank - math.floor(i / 2), pads[i], pads[i + 1]
    if not dims.require_at_most(dims.max(-before, 0) + dims.max(-after, 0), self._shape[axis]) then
      errors.raise("pad: axis %d of %s has fewer elements than are taken away", axis, shapes.text(self._shape))
    end
    if before ~= 0 or after ~= 0 then
      y = constant and pad_with(y, axis, before, after, constant)
        or pad_from_within(y, axis, before, after, options.mode)
    end
  end
  return y == self and self:clone() or y
end

local DIAGONAL = check.default(size.kind, 0)

--- `x` with zeros where comparing an element's diagonal (its column less its row) with the given one holds.
local function triangle(caller, x, diagonal, dropped)
  local shape = class.expect(caller, x)._shape
  if #shape < 2 then errors.raise("%s: expected at least two axes, not %s", caller, shapes.text(shape)) end
  local rows = create.positions(shape[#shape - 1])
    + size.wrap(check.argument(caller, "the diagonal", diagonal, DIAGONAL))
  return x:masked_fill(dropped(create.positions(shape[#shape]), rows:unsqueeze(2)), false)
end

--- The lower triangle of each matrix, with zeros above it.
---@param diagonal? integer|lt.Size the last one that is kept: 0 (the default) is the main one, and 1 the one above
---@return lt.Tensor
function Tensor:tril(diagonal)
  return triangle("tril", self, diagonal, ops.gt)
end

--- The upper triangle of each matrix, with zeros below it.
---@param diagonal? integer|lt.Size the first one that is kept: 0 (the default) is the main one, and 1 the one above
---@return lt.Tensor
function Tensor:triu(diagonal)
  return triangle("triu", self, diagonal, ops.lt)
end

--- Of a matrix, a copy of a diagonal; of a vector, the square matrix that has it as that diagonal.
---@param diagonal? integer|lt.Size 0 (the default) is the main one, 1 the one above, and -1 the one below
---@return lt.Tensor
function Tensor:diag(diagonal)
  local shape, offset = class.expect("diag", self)._shape, check.argument("diag", "the diagonal", diagonal, DIAGONAL)
  local top, left = dims.max(-offset, 0), dims.max(offset, 0)
  if #shape == 1 then
    local side, margins = self:axis(1), { left, top, top, left } --[[@as table]]
    local square = self:expand({ side, side }):masked_fill(create.eye(side, "bool"):logical_not(), false)
    return square:pad(margins)
  end
  if #shape ~= 2 then errors.raise("diag: expected a vector or a matrix, not %s", shapes.text(shape)) end
  local count = dims.max(dims.min(shape[1] - top, shape[2] - left), 0)
  local first = size.wrap(top * shape[2] + left)
  return self:flatten():index_select(1, create.positions(count) * size.wrap(shape[2] + 1) + first)
end
