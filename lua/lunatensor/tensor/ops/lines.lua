--- The ops that treat each line along the axis `axis` by itself: softmax, running sums, sorting, and reading and
--- writing by index.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local dims = require("lunatensor.tensor.sizes.dims")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local operands = require("lunatensor.tensor.ops.operands")
local ops = require("lunatensor.tensor.ops")
local promotion = require("lunatensor.tensor.promotion")
local rules = require("lunatensor.tensor.ops.rules")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")
local views = require("lunatensor.tensor.views")

---@class lt.Tensor
local Tensor = class.Tensor

local lines = {}

--- The shard rule: any other axis can be split. The 1-d indices of `index_select` are replicated.
local function across_lines(a, ...)
  local labels = rules.labels(#(...)._shape, a.axis)
  local inputs = tables.map({ ... }, function(x)
    return #x._shape == #labels and labels or {}
  end)
  return { inputs = inputs, outputs = { labels, labels } }
end

--- The ops that run another C op when they have an attribute: name = { attribute, C op }.
local VARIANTS = { topk = { "smallest", "bottomk" }, lower_bound = { "right", "upper_bound" } }

local function define(name, shape, gradient, linear)
  local function lower(machine, a, inputs, results)
    local outputs = operands.allocate(machine, results)
    local variant = VARIANTS[name]
    local kernel = variant and a[variant[1]] and variant[2] or name
    machine:run(kernel, { inputs = inputs, outputs = outputs, integers = { a.axis - 1 } })
    return compat.unpack(outputs)
  end
  ops.define({ name = name, shape = shape, lower = lower, gradient = gradient, shard = across_lines, linear = linear })
end

local function float_shape(_, x)
  return x._shape, promotion.float(x._dtype)
end

local function by_backward(name)
  return function(call, grad)
    return ops[name](grad, call.outputs[1], call.attributes)
  end
end

local function by_mirror(name)
  return function(call, grad)
    return ops[name](grad, call.attributes)
  end
end

define("softmax", float_shape, by_backward("softmax_backward"))
define("softmax_backward", float_shape)
define("log_softmax", float_shape, by_backward("log_softmax_backward"))
define("log_softmax_backward", float_shape)

define("logsumexp", function(a, x)
  return shapes.replace(x._shape, a.axis, 1), promotion.float(x._dtype)
end, function(call, grad)
  return grad * ops.softmax(call.inputs[1], call.attributes)
end)

define("cumsum", function(_, x)
  return x._shape, dtypes.is_float[x._dtype] and x._dtype or "int64"
end, by_mirror("cumsum_backward"), { true })
define("cumsum_backward", float_shape, by_mirror("cumsum"), { true })

--- A factor's gradient is the product of the others. Dividing by the factor would give NaN for a zero.
define("prod", function(a, x)
  return shapes.replace(x._shape, a.axis, 1), dtypes.is_float[x._dtype] and x._dtype or "int64"
end, function(call, grad)
  local x, a = promotion.cast(call.inputs[1], "float32"), call.attributes
  local is_zero = x:eq(0)
  local nonzero, other_zeros = x:masked_fill(is_zero, 1), is_zero:sum(a.axis, { keepdim = true }) - is_zero
  -- A single other zero stays in as a factor, since second derivatives depend on it.
  local zeros = x:masked_fill(is_zero:logical_not(), 0)
  local factor = (zeros:sum(a.axis, { keepdim = true }) - zeros):masked_fill(other_zeros:gt(1), 0) + other_zeros:eq(0)
  return grad * ops.prod(nonzero, a) / nonzero * factor
end)

-- lower_bound(sorted, values): where each value would be inserted, before its equals or with `right` after them.
define("lower_bound", function(a, sorted, values)
  if not shapes.require_same(shapes.replace(sorted._shape, a.axis), shapes.replace(values._shape, a.axis)) then
    local message = "searchsorted: the values %s don't fit %s: only their last axes may differ"
    errors.raise(message, shapes.text(values._shape), shapes.text(sorted._shape))
  end
  return values._shape, "int64"
end, false)

local function check_indices(caller, indices, rank)
  if dtypes.is_float[indices._dtype] or indices._dtype == "bool" then
    errors.raise("%s: the indices must be integers, not %s: make them with the dtype 'int64'", caller, indices._dtype)
  end
  if #indices._shape ~= rank then
    errors.raise("%s: the indices must have rank %d, not the shape %s", caller, rank, shapes.text(indices._shape))
  end
end

local function scattered(name, call, grad, indices)
  local axis = call.attributes.axis
  return ops[name](grad, indices, { axis = axis, size = call.inputs[1]._shape[axis] })
end

--- An op that picks by index, and its backward, which adds at the indices. Each is the other's gradient.
local function define_pair(name, shape)
  local backward = name .. "_backward"
  define(name, shape, function(call, grad)
    return scattered(backward, call, grad, call.inputs[2])
  end, { true })
  define(backward, function(a, grad)
    return shapes.replace(grad._shape, a.axis, a.size), "float32"
  end, function(call, grad)
    return ops[name](grad, call.inputs[2], { axis = call.attributes.axis })
  end, { true })
end

define_pair("gather", function(a, x, indices)
  check_indices("gather", indices, #x._shape)
  if not shapes.require_same(shapes.replace(x._shape, a.axis), shapes.replace(indices._shape, a.axis)) then
    local message = "gather: the indices %s don't fit %s: only along axis %d may they be larger"
    errors.raise(message, shapes.text(indices._shape), shapes.text(x._shape), a.axis)
  end
  return indices._shape, x._dtype
end)

define_pair("index_select", function(a, x, indices)
  check_indices("index_select", indices, 1)
  return shapes.replace(x._shape, a.axis, indices._shape[1]), x._dtype
end)

local function define_scatter(name, gradient_of_target)
  define(name, function(a, x, indices, source)
    check_indices(name, indices, #x._shape)
    operands.expect_shape(name, "the source", source, indices._shape)
    if not shapes.require_same(shapes.replace(x._shape, a.axis), shapes.replace(indices._shape, a.axis)) then
      local message = "%s: the indices %s don't fit %s: only along axis %d may they be larger"
      errors.raise(message, name, shapes.text(indices._shape), shapes.text(x._shape), a.axis)
    end
    return x._shape, x._dtype
  end, function(call, grad)
    local indices, a = call.inputs[2], call.attributes
    return call.needs[1] and gradient_of_target(grad, indices, a), nil, call.needs[3] and ops.gather(grad, indices, a)
  end)
end

define_scatter("scatter", function(grad, indices, a)
  return ops.scatter(grad, indices, ops.zeros_like(indices), a)
end)
define_scatter("scatter_add", function(grad)
  return grad
end)

define("topk", function(a, x)
  if not (dims.require_at_most(0, a.k) and dims.require_at_most(a.k, x._shape[a.axis])) then
    local message = "topk: k must be from 0 to %s, the size of axis %d, not %s"
    errors.raise(message, dims.text(x._shape[a.axis]), a.axis, dims.text(a.k))
  end
  local shape = shapes.replace(x._shape, a.axis, a.k)
  return shape, x._dtype, shape, "int64"
end, function(call, grad)
  return scattered("gather_backward", call, grad, call.outputs[2])
end)

--- The attributes for a user's axis, which is the last by default.
---@param caller string
---@param x lt.Tensor
---@param axis any
---@return { axis: integer }
function lines.along(caller, x, axis)
  return { axis = shapes.axis(caller, axis == nil and -1 or axis, #class.expect(caller, x)._shape) }
end

local along = lines.along
lines.check_indices = check_indices

--- Each line along an axis as probabilities: exp(x) over the line's sum of them.
---@param axis? integer the last by default
---@return lt.Tensor
function Tensor:softmax(axis)
  return ops.softmax(self, along("softmax", self, axis))
end

--- The logarithm of the softmax, without its rounding to 0.
---@param axis? integer the last by default
---@return lt.Tensor
function Tensor:log_softmax(axis)
  return ops.log_softmax(self, along("log_softmax", self, axis))
end

--- The running sums along an axis.
---@param axis? integer the last by default
---@return lt.Tensor
function Tensor:cumsum(axis)
  return ops.cumsum(self, along("cumsum", self, axis))
end

--- log(sum(exp(x))) along an axis, without overflow.
---@param axis? integer the last by default
---@param options? lt.ReduceOptions
---@return lt.Tensor
function Tensor:logsumexp(axis, options)
  local attributes = along("logsumexp", self, axis)
  options = check.options("logsumexp", options, { keepdim = check.boolean })
  local y = ops.logsumexp(self, attributes)
  return options.keepdim and y or views.take_over(y:squeeze(attributes.axis))
end

--- The corner of `x` that a tensor of indices reaches, where that is smaller along other axes than `axis`.
---@param x lt.Tensor
---@param indices lt.Tensor
---@param axis? integer
---@return lt.Tensor
function lines.covered(x, indices, axis)
  for other, count in ipairs(indices._shape) do
    local length = x._shape[other]
    if other ~= axis and count ~= length and dims.require_at_most(count, length) then
      x = ops.slice(x, { axis = other, offset = 0, count = count })
    end
  end
  return x
end

--- For each index, the element that it names along the axis. The indices start at 0, and have this tensor's rank.
---@param axis integer
---@param indices lt.Tensor
---@return lt.Tensor
function Tensor:gather(axis, indices)
  local attributes = along("gather", self, check.argument("gather", "the axis", axis, check.integer))
  check_indices("gather", class.expect("gather", indices), #self._shape)
  return ops.gather(lines.covered(self, indices, attributes.axis), indices, attributes)
end

--- The slices along an axis that a 1-d tensor of indices names. They start at 0.
---@param axis integer
---@param indices lt.Tensor
---@return lt.Tensor
function Tensor:index_select(axis, indices)
  local attributes = along("index_select", self, check.argument("index_select", "the axis", axis, check.integer))
  return ops.index_select(self, class.expect("index_select", indices), attributes)
end

return lines
