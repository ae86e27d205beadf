--- Methods that put elements in order, and those that count and find elements.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local create = require("lunatensor.tensor.ops.create")
local dims = require("lunatensor.tensor.sizes.dims")
local errors = require("lunatensor.util.errors")
local join = require("lunatensor.tensor.ops.join")
local lines = require("lunatensor.tensor.ops.lines")
local memory = require("lunatensor.tensor.memory")
local operands = require("lunatensor.tensor.ops.operands")
local ops = require("lunatensor.tensor.ops")
local promotion = require("lunatensor.tensor.promotion")
local reduce = require("lunatensor.tensor.ops.reduce")
local shapes = require("lunatensor.tensor.sizes.shapes")
local size = require("lunatensor.tensor.sizes.size")
local tables = require("lunatensor.util.tables")

---@class lt.Tensor
local Tensor = class.Tensor

local ON = check.default(check.boolean, true)

---@class lt.TopkOptions
---@field largest? boolean false gives the smallest, the smallest first
---@field sorted? boolean accepted as in PyTorch; the result is always sorted

--- The `k` largest elements along an axis, the largest first, and their indices, which start at 0.
---@param k integer|lt.Size
---@param axis? integer the last by default
---@param options? lt.TopkOptions
---@return lt.Tensor values, lt.Tensor indices
function Tensor:topk(k, axis, options)
  axis, k = lines.along("topk", self, axis).axis, check.argument("topk", "k", k, size.kind)
  local largest = check.options("topk", options, { largest = ON, sorted = ON }).largest
  return ops.topk(self, { axis = axis, k = k, smallest = not largest or nil })
end

---@class lt.SortOptions
---@field descending? boolean the largest first
---@field stable? boolean accepted as in PyTorch; equal elements always keep their order

local function sort(caller, x, axis, options)
  axis = lines.along(caller, x, axis).axis
  local descending = check.options(caller, options, { descending = check.boolean, stable = ON }).descending
  return ops.topk(x, { axis = axis, k = x._shape[axis], smallest = not descending or nil })
end

--- The elements in rising order along an axis, with NaN last, and the indices, from 0, that they came from.
---@param axis? integer the last by default
---@param options? lt.SortOptions
---@return lt.Tensor values, lt.Tensor indices
function Tensor:sort(axis, options)
  return sort("sort", self, axis, options)
end

--- The indices, from 0, that would sort the elements along an axis.
---@param axis? integer the last by default
---@param options? lt.SortOptions
---@return lt.Tensor
function Tensor:argsort(axis, options)
  return (select(2, sort("argsort", self, axis, options)))
end

--- The reduced axes as one sorted last axis, its size, and the shape of the reduction's result.
local function sorted_lines(caller, x, attributes)
  local merged, shape = reduce.as_lines(x, attributes)
  local count = merged._shape[#merged._shape]
  if not dims.require_at_most(1, count) then
    errors.raise("%s: %s has no elements to choose from", caller, shapes.text(x._shape))
  end
  return merged:sort(), count, shape
end

--- `values`, but NaN for each sorted line that has one.
local function keep_nan(values, sorted)
  local largest = sorted:slice(-1, -1)
  return ops.where(largest:isnan(), largest, values)
end

--- The middle element, or the lower of the two in the middle; NaN if there is one.
---@param axes? integer|integer[] the axes to reduce; by default all
---@param options? lt.ReduceOptions
---@return lt.Tensor
function Tensor:median(axes, options)
  local sorted, count, shape = sorted_lines("median", self, (reduce.attributes("median", self, axes, options)))
  local middle = ops.slice(sorted, { axis = #sorted._shape, offset = dims.floor_div(count - 1, 2), count = 1 })
  return keep_nan(middle, sorted):reshape(shape)
end

--- Each takes the positions of the quantiles, which have fractions, and a function that reads whole positions.
local INTERPOLATIONS = {
  linear = function(at, read)
    local below = read(at:floor())
    return below + (read(at:ceil()) - below) * (at - at:floor())
  end,
  lower = function(at, read)
    return read(at:floor())
  end,
  higher = function(at, read)
    return read(at:ceil())
  end,
  nearest = function(at, read)
    return read(at:round())
  end,
  midpoint = function(at, read)
    return (read(at:floor()) + read(at:ceil())) / 2
  end,
}

---@class lt.QuantileOptions: lt.ReduceOptions
---@field interpolation? "linear"|"lower"|"higher"|"nearest"|"midpoint" between two elements; "linear" by default

local QUANTILE_OPTIONS = { interpolation = check.default(check.one_of(tables.sorted_keys(INTERPOLATIONS)), "linear") }
local FRACTIONS = check.either(check.fraction, check.list_of(check.fraction))

--- The value below which the fraction `q` of the elements lies. For a list of fractions, a new first axis runs
--- through them.
---@param q number|number[] from 0 to 1
---@param axes? integer|integer[] the axes to reduce; by default all
---@param options? lt.QuantileOptions
---@return lt.Tensor
function Tensor:quantile(q, axes, options)
  local attributes, given = reduce.attributes("quantile", self, axes, options, QUANTILE_OPTIONS)
  local fractions = memory.tensor(check.argument("quantile", "q", q, FRACTIONS))
  local sorted, count, shape = sorted_lines("quantile", promotion.cast(self, "float32"), attributes)
  local values = INTERPOLATIONS[given.interpolation](fractions:flatten() * size.wrap(count - 1), function(at)
    return sorted:index_select(-1, at:to("int64"):minimum(size.wrap(count - 1)))
  end)
  values = keep_nan(values, sorted):unsqueeze(1):transpose(1, -1)
  return promotion
    .cast(values, promotion.float(self._dtype))
    :reshape(tables.extend(tables.slice(fractions._shape, 1), shape))
end

---@class lt.SearchSortedOptions
---@field right? boolean a value goes after the elements that equal it, not before them

--- For each value, the index at which inserting it would keep this tensor's last axis in rising order.
---@param values lt.TensorLike of any shape if this is a vector; otherwise with the same leading axes
---@param options? lt.SearchSortedOptions
---@return lt.Tensor
function Tensor:searchsorted(values, options)
  local axis, pair = lines.along("searchsorted", self).axis, { self, values }
  local right = check.options("searchsorted", options, { right = check.boolean }).right or nil
  promotion.operands("searchsorted", pair, 2)
  local dtype = promotion.common(pair)
  local sorted, wanted = promotion.cast(self, dtype), promotion.cast(pair[2] --[[@as lt.Tensor]], dtype)
  if axis > 1 then return ops.lower_bound(sorted, wanted, { axis = axis, right = right }) end
  return ops.lower_bound(sorted, wanted:flatten(), { axis = 1, right = right }):reshape(wanted._shape)
end

--- The indices of a vector's elements that are true or not 0: the i-th is where the running count reaches i.
local function flat_nonzero(vector)
  local found = vector:ne(0)
  return found:cumsum():searchsorted(create.positions(found:sum():item()), { right = true })
end

--- The indices, from 0, of the elements that are true or not 0, as [count, rank]. It cannot be traced.
---@return lt.Tensor
function Tensor:nonzero()
  memory.refuse_trace("nonzero")
  local flat, shape = flat_nonzero(class.expect("nonzero", self):flatten()), self._shape
  local sizes, strides = memory.tensor(shape, "int64"), memory.tensor(shapes.dense_strides(shape), "int64")
  return flat:unsqueeze(2):floor_divide(strides) % sizes
end

---@class lt.UniqueOptions
---@field return_inverse? boolean also gives, in this tensor's shape, each element's index among the values
---@field return_counts? boolean also gives, last, how often each value occurs

--- The distinct values, in rising order. It cannot be traced.
---@param options? lt.UniqueOptions
---@return lt.Tensor values
---@return lt.Tensor ... the inverse and the counts, if they are asked for
function Tensor:unique(options)
  options = check.options("unique", options, { return_inverse = check.boolean, return_counts = check.boolean })
  memory.refuse_trace("unique")
  local sorted, order = class.expect("unique", self):flatten():sort()
  local starts_run = sorted:ne(sorted:roll(1)):logical_or(create.positions(sorted._shape[1]):eq(0))
  local starts = flat_nonzero(starts_run)
  local results = { sorted:index_select(1, starts) }
  if options.return_inverse then results[2] = order:scatter(1, order, starts_run:cumsum() - 1):reshape(self._shape) end
  if options.return_counts then
    results[#results + 1] = join.cat({ starts, create.full({ 1 }, sorted:size(1), "int64") }):slice(1, 2) - starts
  end
  return compat.unpack(results)
end

---@class lt.BincountOptions
---@field weights? lt.Tensor one for each element, summed in place of ones
---@field minlength? integer the least size of the result

--- How often each of 0, 1, 2, ... occurs in a vector of integers. It cannot be traced.
---@param options? lt.BincountOptions
---@return lt.Tensor
function Tensor:bincount(options)
  options = check.options("bincount", options, { weights = class.kind, minlength = check.default(check.count, 0) })
  memory.refuse_trace("bincount")
  lines.check_indices("bincount", class.expect("bincount", self), 1)
  if self:lt(0):any():item() then errors.raise("bincount: cannot count the negative number %d", self:min():item()) end
  local weights, length = options.weights, self:numel() > 0 and self:max():item() + 1 or 0
  if weights then operands.expect_shape("bincount", "the weights", weights, self._shape) end
  local counts = create.zeros({ math.max(length, options.minlength) }, weights and "float32" or "int64")
  return counts:scatter_add(1, self, weights and weights:to("float32") or 1)
end
