--- How each op is said in ONNX's operator set 17. An op that isn't here, or in `decompose.lua`, cannot be exported.
---
--- A converter gets the builder, the node's attributes and the node. It returns the name of the result, and the dtype
--- that this has if it must still be rounded to the node's; or nothing, for a form of the op that it cannot say.

local Builder = require("lunatensor.graph.onnx.builder")
local dtypes = require("lunatensor.tensor.dtypes")
local recurrent = require("lunatensor.graph.onnx.recurrent")
local rules = require("lunatensor.tensor.ops.rules")
local tables = require("lunatensor.util.tables")

---@alias lt.OnnxConverter fun(b: lt.OnnxBuilder, a: table, node: lt.Node): string|string[]|nil, lt.Dtype?

---@type table<string, lt.OnnxConverter>
local converters = {}

--- The dtype in which an op computes: float32 if a float is involved, and else int64.
local function arithmetic(node)
  local is_float = dtypes.is_float[node.dtype]
  for _, value in ipairs(node.inputs) do
    is_float = is_float or (value and dtypes.is_float[value.dtype])
  end
  return is_float and "float32" or "int64"
end

local function operands(b, node, dtype)
  return tables.map(node.inputs, function(value)
    return value and b:operand(value, dtype)
  end)
end

local function from_zero(axes)
  return tables.map(axes, function(axis)
    return axis - 1
  end)
end

-- Elementwise ops.

--- `form` is an operator's name, or a function of the builder, the dtype and the operands.
local function elementwise(form, result_dtype)
  return function(b, _, node)
    local dtype = arithmetic(node)
    local x = operands(b, node, dtype)
    return type(form) == "string" and b:node(form, x) or form(b, dtype, x[1], x[2], x[3]), result_dtype or dtype
  end
end

local SAME_NAMES = "abs acos acosh add asin asinh atan atanh cos cosh div erf exp log mul neg pow sigmoid sign sin sinh "
  .. "softplus sqrt sub tan tanh"
for name in SAME_NAMES:gmatch("%S+") do
  converters[name] = elementwise((name:gsub("^.", string.upper)))
end

for name, operator in pairs({ eq = "Equal", lt = "Less", le = "LessOrEqual", gt = "Greater", ge = "GreaterOrEqual" }) do
  converters[name] = elementwise(operator, "bool")
end

for name, operator in pairs({ logical_and = "And", logical_or = "Or", logical_not = "Not" }) do
  converters[name] = function(b, _, node)
    return b:node(operator, operands(b, node, "bool"))
  end
end

for name, operator in pairs({ floor = "Floor", round = "Round" }) do
  converters[name] = elementwise(function(b, dtype, x)
    return dtype == "float32" and b:node(operator, { x }) or x
  end)
end

local function floor_divide(b, dtype, x, y)
  return dtype == "float32" and b:node("Floor", { b:node("Div", { x, y }) }) or b:floor_divide(x, y)
end

converters.minimum, converters.maximum, converters.floor_divide =
  elementwise("Min"), elementwise("Max"), elementwise(floor_divide)

--- Of floats ONNX has only C's remainder, with the dividend's sign. Adding the divisor turns that into Lua's.
converters.mod = elementwise(function(b, dtype, x, y)
  if dtype == "int64" then return b:node("Mod", { x, y }) end
  local remainder = b:node("Mod", { x, y }, { fmod = true })
  local signs = b:node("Mul", { b:node("Sign", { remainder }), b:node("Sign", { y }) })
  local differ = b:node("Less", { signs, b:scalar(0, dtype) })
  return b:node("Where", { differ, b:node("Add", { remainder, y }), remainder })
end)

converters.relu = elementwise(function(b, dtype, x)
  return dtype == "float32" and b:node("Relu", { x }) or b:node("Max", { x, b:scalar(0, dtype) })
end)

converters.rsqrt = elementwise(function(b, _, x)
  return b:node("Reciprocal", { b:node("Sqrt", { x }) })
end)

converters.clamp = elementwise(function(b, _, x, low, high)
  return b:node("Min", { b:node("Max", { x, low }), high })
end)

converters.ne = elementwise(function(b, _, x, y)
  return b:node("Not", { b:node("Equal", { x, y }) })
end, "bool")

converters.isfinite = elementwise(function(b, dtype, x)
  return b:node("Less", { b:node("Abs", { b:cast(x, dtype, "float32") }), b:scalar(math.huge, "float32") })
end, "bool")

function converters.where(b, _, node)
  local dtype, inputs = dtypes.is_float[node.dtype] and "float32" or "int64", node.inputs
  return b:node("Where", { b:operand(inputs[1], "bool"), b:operand(inputs[2], dtype), b:operand(inputs[3], dtype) }),
    dtype
end

-- New tensors, and copies.

function converters.copy(b, _, node)
  local x = node.inputs[1] --[[@as lt.Value]]
  return b.names[x], x.dtype ~= node.dtype and Builder.held(x.dtype) or nil
end

converters.detach = converters.copy

function converters.custom_gradient(b, a, node)
  return tables.map(tables.slice(node.inputs, 1, a.count), function(value)
    return b.names[value]
  end)
end

function converters.full(b, a, node)
  local dtype = arithmetic(node)
  local value = b:scalar(a.value, dtype)
  return #a.shape > 0 and b:node("Expand", { value, b:shape(a.shape) }) or value, dtype
end

function converters.arange(b, a, node)
  local dtype = arithmetic(node)
  local range = b:node("Range", { b:scalar(0, "int64"), b:scalar(a.count, "int64"), b:scalar(1, "int64") })
  range = b:cast(range, "int64", dtype)
  if a.step ~= 1 then range = b:node("Mul", { range, b:scalar(a.step, dtype) }) end
  return a.start ~= 0 and b:node("Add", { range, b:scalar(a.start, dtype) }) or range, dtype
end

function converters.cat(b, a, node)
  return b:node("Concat", operands(b, node, Builder.held(node.dtype)), { axis = a.axis - 1 })
end

-- Views, and picking by index.

--- `describe` gives the operator's further inputs, and its attributes.
local function rearranging(operator, describe)
  return function(b, a, node)
    local further, attributes = describe(b, a, node)
    return b:node(operator, tables.extend({ b.names[node.inputs[1]] }, further), attributes)
  end
end

converters.view = rearranging("Reshape", function(b, a)
  return { b:shape(a.shape) }, { allowzero = true }
end)

converters.expand = rearranging("Expand", function(b, a)
  return { b:shape(a.shape) }
end)

converters.slice = rearranging("Slice", function(b, a)
  return { b:size(a.offset), b:size(a.offset + a.count), b:size(a.axis - 1), b:size(a.step or 1) }
end)

converters.select = rearranging("Gather", function(b, a)
  return { b:scalar(a.offset, "int64") }, { axis = a.axis - 1 }
end)

converters.transpose = rearranging("Transpose", function(_, a, node)
  local order = rules.labels(#node.shape)
  order[a.first], order[a.second] = a.second, a.first
  return {}, { perm = from_zero(order) }
end)

local function indexed(b, a, node)
  return { b.names[node.inputs[2]] }, { axis = (a.axis or 1) - 1 }
end

converters.embedding, converters.index_select = rearranging("Gather", indexed), rearranging("Gather", indexed)
converters.gather = rearranging("GatherElements", indexed)

for name, reduction in pairs({ scatter = "none", scatter_add = "add" }) do
  converters[name] = function(b, a, node)
    local dtype, inputs = dtypes.is_float[node.dtype] and "float32" or "int64", node.inputs
    local given = { b:operand(inputs[1], dtype), b.names[inputs[2]], b:operand(inputs[3], dtype) }
    return b:node("ScatterElements", given, { axis = a.axis - 1, reduction = reduction }), dtype
  end
end

-- Reductions, and ops along one axis.

--- `describe` gives the operator's attributes, and any further input.
local function along(operator, describe)
  return function(b, a, node)
    local dtype = arithmetic(node)
    local attributes, further = describe(b, a)
    return b:node(operator, { b:operand(node.inputs[1], dtype), further }, attributes), dtype
  end
end

local function one_axis(_, a)
  return { axis = a.axis - 1 }
end

local function reduced_axes(_, a)
  local axes = a.axes or { a.axis }
  return { axes = #axes > 0 and from_zero(axes) or nil, keepdims = a.keepdim or a.axis ~= nil }
end

converters.softmax, converters.log_softmax = along("Softmax", one_axis), along("LogSoftmax", one_axis)
converters.max, converters.min = along("ReduceMax", reduced_axes), along("ReduceMin", reduced_axes)
converters.prod, converters.logsumexp = along("ReduceProd", reduced_axes), along("ReduceLogSumExp", reduced_axes)

converters.sum = along("ReduceSum", function(b, a)
  return { keepdims = a.keepdim or false, noop_with_empty_axes = true }, b:shape(from_zero(a.axes))
end)

converters.cumsum = along("CumSum", function(b, a)
  return nil, b:scalar(a.axis - 1, "int64")
end)

for name, operator in pairs({ argmax = "ArgMax", argmin = "ArgMin" }) do
  converters[name] = function(b, a, node)
    local x = b:operand(node.inputs[1], arithmetic(node))
    if #a.axes == 1 then return b:node(operator, { x }, { axis = a.axes[1] - 1, keepdims = a.keepdim or false }) end
    if #a.axes < #node.inputs[1].shape then return nil end
    return b:node("Reshape", { b:node(operator, { b:node("Reshape", { x, b:size(-1) }) }), b:shape(node.shape) })
  end
end

function converters.topk(b, a, node)
  local dtype, outputs = arithmetic(node), b:new_names(2)
  b:node(
    "TopK",
    { b:operand(node.inputs[1], dtype), b:size(a.k) },
    { axis = a.axis - 1, largest = not a.smallest },
    outputs
  )
  return outputs, dtype
end

-- Layers.

converters.matmul = elementwise("MatMul")

function converters.linear(b, a, node)
  local x = operands(b, node, "float32")
  local product = b:node("MatMul", { x[1], a.transposed and x[2] or b:node("Transpose", { x[2] }) })
  return x[3] and b:node("Add", { product, x[3] }) or product
end

function converters.layer_norm(b, a, node)
  local x, shape = operands(b, node, "float32"), node.shape
  local gain = x[2] or b:node("Expand", { b:scalar(1, "float32"), b:size(shape[#shape]) })
  return b:node("LayerNormalization", { x[1], gain, x[3] or nil }, { axis = -1, epsilon = a.epsilon })
end

local function window(a)
  local pads = { a.before[1], a.before[2], a.after[1], a.after[2] }
  return { kernel_shape = a.kernel, strides = a.stride, dilations = a.dilation, pads = pads }
end

function converters.max_pool(b, a, node)
  return b:node("MaxPool", operands(b, node, "float32"), window(a))
end

--- ONNX has no im2col. A convolution of each channel by itself with one-hot kernels picks the same elements.
function converters.patches(b, a, node)
  local image, count, identity = node.inputs[1].shape, a.kernel[1] * a.kernel[2], {}
  for i = 1, count * count do
    identity[i] = (i - 1) % (count + 1) == 0 and 1 or 0
  end
  local function reshape(x, shape)
    return b:node("Reshape", { x, b:shape(shape) }, { allowzero = true })
  end
  local channels = reshape(b:operand(node.inputs[1], "float32"), { image[1] * image[2], 1, image[3], image[4] })
  local one_hot = b:constant(identity, "float32", { count, 1, a.kernel[1], a.kernel[2] })
  local picked, shape = b:node("Conv", { channels, one_hot }, window(a)), node.shape
  return b:node("Transpose", { reshape(picked, { shape[2], shape[1], shape[3], shape[4] }) }, { perm = { 1, 0, 2, 3 } })
end

converters.lstm, converters.gru = recurrent.lstm, recurrent.gru

function converters.checked(b, a, node)
  local failures = b:cast(b:node("Not", { b:operand(node.inputs[2], "bool") }), "bool", "int64")
  return b:after(
    b.names[node.inputs[1]],
    b:assert_zero(b:node("ReduceSum", { failures }, { keepdims = false }), a.message)
  )
end

return converters
