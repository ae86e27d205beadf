--- Reductions over some axes. Their attributes are `axes`, in rising order, and `keepdim`.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local dims = require("lunatensor.tensor.sizes.dims")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local ops = require("lunatensor.tensor.ops")
local promotion = require("lunatensor.tensor.promotion")
local rules = require("lunatensor.tensor.ops.rules")
local shapes = require("lunatensor.tensor.sizes.shapes")
local size = require("lunatensor.tensor.sizes.size")
local tables = require("lunatensor.util.tables")

---@class lt.ReduceOptions
---@field keepdim? boolean the reduced axes stay, with size 1

---@class lt.Tensor
local Tensor = class.Tensor

local reduce = {}

local OPTIONS = { keepdim = check.default(check.boolean, false) }
local VARIANCE_OPTIONS = { correction = check.default(check.count, 1) }

--- A shape or a list of labels, with `kept` in place of each reduced axis, or without them if it is nil.
local function reduced(list, axes, kept)
  local result = {}
  for axis = 1, #list do
    if tables.find(axes, axis) then
      result[#result + 1] = kept
    else
      result[#result + 1] = list[axis]
    end
  end
  return result
end

local function result_shape(a, x)
  return reduced(x._shape, a.axes, a.keepdim and 1 or nil)
end

--- A result or its gradient with the reduced axes restored as size 1, so that it broadcasts against the input.
local function restored(call, y)
  local a = call.attributes
  return a.keepdim and y or ops.view(y, { shape = reduced(call.inputs[1]._shape, a.axes, 1) })
end

local function define(record)
  function record.lower(machine, a, inputs, results)
    local y = machine:allocate(results[1]._shape, results[1]._dtype)
    machine:run(record.name, { inputs = inputs, outputs = { machine:view(y, reduced(inputs[1]._shape, a.axes, 1)) } })
    return y
  end
  -- Only a sum can be split along a reduced axis: its ranks then have partial sums.
  function record.shard(a, x)
    local labels = rules.labels(#x._shape, compat.unpack(record.linear and {} or a.axes))
    return { inputs = { labels }, outputs = { a.keepdim and reduced(labels, a.axes, false) or reduced(labels, a.axes) } }
  end
  ops.define(record)
end

define({
  name = "sum",
  shape = function(a, x)
    return result_shape(a, x), dtypes.is_float[x._dtype] and "float32" or "int64"
  end,
  gradient = function(call, grad)
    return ops.expand(restored(call, grad), { shape = call.inputs[1]._shape })
  end,
  linear = { true },
})

local function choice_shape(name, dtype)
  return function(a, x)
    for _, axis in ipairs(a.axes) do
      if not dims.require_at_most(1, x._shape[axis]) then
        errors.raise("%s: axis %d of %s has no elements to choose from", name, axis, shapes.text(x._shape))
      end
    end
    return result_shape(a, x), dtype or x._dtype
  end
end

--- Equal extremes share the gradient.
local function extreme_gradient(call, grad)
  local chosen = ops.eq(call.inputs[1], restored(call, call.outputs[1]))
  return chosen * (restored(call, grad) / ops.sum(chosen, { axes = call.attributes.axes, keepdim = true }))
end

define({ name = "max", shape = choice_shape("max"), gradient = extreme_gradient })
define({ name = "min", shape = choice_shape("min"), gradient = extreme_gradient })
define({ name = "argmax", shape = choice_shape("argmax", "int64"), gradient = false })
define({ name = "argmin", shape = choice_shape("argmin", "int64"), gradient = false })

--- A user's axis, list of axes, or nil for all of them.
local function axes_of(caller, x, given)
  local rank, axes = #class.expect(caller, x)._shape, {}
  if given == nil then return rules.labels(rank) end
  if type(given) == "table" and not (tables.is_list(given) and #given > 0) then
    errors.raise("%s: the axes must be an integer or a list of some, with the options after them", caller)
  end
  for i, axis in ipairs(type(given) == "table" and given or { given }) do
    axis = shapes.axis(caller, axis, rank)
    if tables.find(axes, axis) then errors.raise("%s: axis %d is named twice", caller, axis) end
    axes[i] = axis
  end
  table.sort(axes)
  return axes
end

local function count_terms(x, axes)
  return shapes.count(tables.map(axes, function(axis)
    return x._shape[axis]
  end))
end

local function mean(x, a)
  return ops.sum(x, a) / size.wrap(count_terms(x, a.axes))
end

--- The attributes for a user's axes and options.
---@param caller string
---@param x lt.Tensor
---@param axes any
---@param options any
---@param schema? table<string, lt.Kind> the options that it has besides `keepdim`; they are returned second
---@return { axes: integer[], keepdim: boolean }, table
function reduce.attributes(caller, x, axes, options, schema)
  axes = axes_of(caller, x, axes)
  options = check.options(caller, options, schema and tables.merge(OPTIONS, schema) or OPTIONS)
  return { axes = axes, keepdim = options.keepdim }, options
end

--- For a reduction that is made of ops along one axis: `x` with the reduced axes merged into its last, and the shape
--- that the result must be given.
---@param x lt.Tensor
---@param a { axes: integer[], keepdim: boolean }
---@return lt.Tensor, lt.Shape
function reduce.as_lines(x, a)
  local moved = x:permute(tables.extend(reduced(rules.labels(#x._shape), a.axes), a.axes))
  local lines = #a.axes == 1 and moved
    or moved:reshape(tables.extend(reduced(x._shape, a.axes), { count_terms(x, a.axes) }))
  return lines, result_shape(a, x)
end

--- The sum of the elements. That of integers or bools is int64.
---@param axes? integer|integer[] the axes to reduce; by default all
---@param options? lt.ReduceOptions
---@return lt.Tensor
function Tensor:sum(axes, options)
  local a = reduce.attributes("sum", self, axes, options)
  return promotion.cast(ops.sum(self, a), dtypes.is_float[self._dtype] and self._dtype or "int64")
end

--- The mean of the elements.
---@param axes? integer|integer[] the axes to reduce; by default all
---@param options? lt.ReduceOptions
---@return lt.Tensor
function Tensor:mean(axes, options)
  return promotion.cast(mean(self, (reduce.attributes("mean", self, axes, options))), promotion.float(self._dtype))
end

--- The product of the elements. That of integers or bools is int64.
---@param axes? integer|integer[] the axes to reduce; by default all
---@param options? lt.ReduceOptions
---@return lt.Tensor
function Tensor:prod(axes, options)
  local a = reduce.attributes("prod", self, axes, options)
  local lines, shape = reduce.as_lines(self, a)
  return ops.prod(lines, { axis = #lines._shape }):reshape(shape)
end

--- The largest element, or NaN if there is one. `argmax` gives its index.
---@param axes? integer|integer[] the axes to reduce; by default all
---@param options? lt.ReduceOptions
---@return lt.Tensor
function Tensor:max(axes, options)
  return ops.max(self, (reduce.attributes("max", self, axes, options)))
end

--- The smallest element, or NaN if there is one. `argmin` gives its index.
---@param axes? integer|integer[] the axes to reduce; by default all
---@param options? lt.ReduceOptions
---@return lt.Tensor
function Tensor:min(axes, options)
  return ops.min(self, (reduce.attributes("min", self, axes, options)))
end

--- The index, from 0, of the first largest element. Over several axes it counts in row-major order.
---@param axes? integer|integer[] the axes to reduce; by default all
---@param options? lt.ReduceOptions
---@return lt.Tensor
function Tensor:argmax(axes, options)
  return ops.argmax(self, (reduce.attributes("argmax", self, axes, options)))
end

--- The index, from 0, of the first smallest element. Over several axes it counts in row-major order.
---@param axes? integer|integer[] the axes to reduce; by default all
---@param options? lt.ReduceOptions
---@return lt.Tensor
function Tensor:argmin(axes, options)
  return ops.argmin(self, (reduce.attributes("argmin", self, axes, options)))
end

--- Whether any element is true, or not 0.
---@param axes? integer|integer[] the axes to reduce; by default all
---@param options? lt.ReduceOptions
---@return lt.Tensor
function Tensor:any(axes, options)
  local a = reduce.attributes("any", self, axes, options)
  return ops.sum(promotion.cast(self, "bool"), a):ne(0)
end

--- Whether every element is true, or not 0.
---@param axes? integer|integer[] the axes to reduce; by default all
---@param options? lt.ReduceOptions
---@return lt.Tensor
function Tensor:all(axes, options)
  local a = reduce.attributes("all", self, axes, options)
  return ops.sum(ops.logical_not(self), a):eq(0)
end

---@class lt.VarianceOptions: lt.ReduceOptions
---@field correction? integer what is taken from the count before dividing; 1 by default

local function variance(caller, x, axes, given)
  local a, options = reduce.attributes(caller, x, axes, given, VARIANCE_OPTIONS)
  local deviations = promotion.cast(x, "float32") - mean(x, { axes = a.axes, keepdim = true })
  return ops.sum(deviations * deviations, a) / size.wrap(dims.max(count_terms(x, a.axes) - options.correction, 0))
end

--- The variance.
---@param axes? integer|integer[] the axes to reduce; by default all
---@param options? lt.VarianceOptions
---@return lt.Tensor
function Tensor:var(axes, options)
  return promotion.cast(variance("var", self, axes, options), promotion.float(self._dtype))
end

--- The standard deviation.
---@param axes? integer|integer[] the axes to reduce; by default all
---@param options? lt.VarianceOptions
---@return lt.Tensor
function Tensor:std(axes, options)
  return promotion.cast(variance("std", self, axes, options):sqrt(), promotion.float(self._dtype))
end

return reduce
