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

local OPTIONS = { keepdim = check.default(check.boolean, false) }
local VARIANCE_OPTIONS = tables.merge(OPTIONS, { correction = check.default(check.count, 1) })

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

--- A result or its gradient, in the form that broadcasts against the input.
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

local METHODS = {
  sum = function(x, a)
    return promotion.cast(ops.sum(x, a), dtypes.is_float[x._dtype] and x._dtype or "int64")
  end,
  mean = function(x, a)
    return promotion.cast(mean(x, a), promotion.float(x._dtype))
  end,
  max = ops.max,
  min = ops.min,
  argmax = ops.argmax,
  argmin = ops.argmin,
  any = function(x, a)
    return ops.sum(promotion.cast(x, "bool"), a):ne(0)
  end,
  all = function(x, a)
    return ops.sum(ops.logical_not(x), a):eq(0)
  end,
}

for name, reduce in pairs(METHODS) do
  Tensor[name] = function(self, axes, options)
    return reduce(self, { axes = axes_of(name, self, axes), keepdim = check.options(name, options, OPTIONS).keepdim })
  end
end

---@class lt.VarianceOptions: lt.ReduceOptions
---@field correction? integer what is taken from the count before dividing; 1 by default

local function variance(caller, x, axes, options)
  axes, options = axes_of(caller, x, axes), check.options(caller, options, VARIANCE_OPTIONS)
  local deviations = promotion.cast(x, "float32") - mean(x, { axes = axes, keepdim = true })
  local freedom = size.wrap(dims.max(count_terms(x, axes) - options.correction, 0))
  return ops.sum(deviations * deviations, { axes = axes, keepdim = options.keepdim }) / freedom
end

--- The variance.
---@param axes? integer|integer[]
---@param options? lt.VarianceOptions
---@return lt.Tensor
function Tensor:var(axes, options)
  return promotion.cast(variance("var", self, axes, options), promotion.float(self._dtype))
end

--- The standard deviation.
---@param axes? integer|integer[]
---@param options? lt.VarianceOptions
---@return lt.Tensor
function Tensor:std(axes, options)
  return promotion.cast(variance("std", self, axes, options):sqrt(), promotion.float(self._dtype))
end
