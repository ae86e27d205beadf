--- The ops that treat each line along the axis `axis` by itself: softmax, running sums, and picking by index.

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
local size = require("lunatensor.tensor.sizes.size")
local tables = require("lunatensor.util.tables")
local views = require("lunatensor.tensor.views")

---@class lt.Tensor
local Tensor = class.Tensor

--- Any axis but that one can be split. A list of indices, having another rank, is used whole.
local function across_lines(a, ...)
  local labels = rules.labels(#(...)._shape, a.axis)
  local inputs = tables.map({ ... }, function(x)
    return #x._shape == #labels and labels or {}
  end)
  return { inputs = inputs, outputs = { labels, labels } }
end

local function define(name, shape, gradient, linear)
  local function lower(machine, a, inputs, results)
    local outputs = operands.allocate(machine, results)
    machine:run(name, { inputs = inputs, outputs = outputs, integers = { a.axis - 1 } })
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
local function along(caller, x, axis)
  return { axis = shapes.axis(caller, axis == nil and -1 or axis, #class.expect(caller, x)._shape) }
end

for _, name in ipairs({ "softmax", "log_softmax", "cumsum" }) do
  Tensor[name] = function(self, axis)
    return ops[name](self, along(name, self, axis))
  end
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

--- The `k` largest elements along an axis, the largest first, and their indices, which start at 0.
---@param k integer|lt.Size
---@param axis? integer the last by default
---@return lt.Tensor values, lt.Tensor indices
function Tensor:topk(k, axis)
  return ops.topk(self, { axis = along("topk", self, axis).axis, k = check.argument("topk", "k", k, size.kind) })
end

--- A tensor of the indices' shape, with each index in place of its own position along the axis. They start at 0.
---@param axis integer
---@param indices lt.Tensor
---@return lt.Tensor
function Tensor:gather(axis, indices)
  local attributes = along("gather", self, check.argument("gather", "the axis", axis, check.integer))
  check_indices("gather", class.expect("gather", indices), #self._shape)
  for other, count in ipairs(indices._shape) do
    local length = self._shape[other]
    if other ~= attributes.axis and count ~= length and dims.require_at_most(count, length) then
      self = ops.slice(self, { axis = other, offset = 0, count = count })
    end
  end
  return ops.gather(self, indices, attributes)
end

--- The slices along an axis that a 1-d tensor of indices names. They start at 0.
---@param axis integer
---@param indices lt.Tensor
---@return lt.Tensor
function Tensor:index_select(axis, indices)
  local attributes = along("index_select", self, check.argument("index_select", "the axis", axis, check.integer))
  return ops.index_select(self, class.expect("index_select", indices), attributes)
end
