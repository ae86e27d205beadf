--- The pass that replaces ops which ONNX lacks by ones that it has.

local compat = require("lunatensor.util.compat")
local create = require("lunatensor.tensor.ops.create")
local decompositions = require("lunatensor.tensor.ops.decompositions")
local ops = require("lunatensor.tensor.ops")
local replay = require("lunatensor.graph.replay")
local shapes = require("lunatensor.tensor.sizes.shapes")
local size = require("lunatensor.tensor.sizes.size")
local tables = require("lunatensor.util.tables")
local views = require("lunatensor.tensor.views")

--- By op: its first output, from its attributes and inputs.
local FORMS = {}

for name in ("attention cross_entropy gelu gelu_tanh rms_norm rope silu"):gmatch("%S+") do
  FORMS[name] = decompositions[name]
end

function FORMS.expm1(_, x)
  return (x / 2):tanh() * (x:exp() + 1) -- Unlike exp(x) - 1, it keeps its digits near 0.
end

function FORMS.log1p(_, x)
  local rounded = x + 1
  return ops.where(rounded:eq(1):logical_or(x:eq(math.huge)), x, rounded:log() * (x / (rounded - 1)))
end

function FORMS.log2(_, x)
  return x:log() / math.log(2)
end

function FORMS.log10(_, x)
  return x:log() / math.log(10)
end

--- True for -0 too, whose reciprocal is minus infinity.
local function has_minus_sign(x)
  return x:lt(0):logical_or((1 / x):lt(0))
end

function FORMS.atan2(_, y, x)
  local half_turn = (1 - 2 * has_minus_sign(y)) * has_minus_sign(x) * math.pi
  return (y / x):atan():masked_fill(x:eq(0):logical_and(y:eq(0)), 0) + half_turn
end

function FORMS.lower_bound(a, sorted, values)
  local compare = a.right and ops.le or ops.lt
  return compare(sorted:unsqueeze(a.axis), values:unsqueeze(a.axis + 1)):sum(a.axis + 1)
end

--- Every expert computes every row, and each row keeps its own expert's result.
function FORMS.routed_linear(a, x, choices, ...)
  local result = ops.full({ shape = {}, value = 0, dtype = "float32" })
  for i, weight in ipairs({ ... }) do
    result = ops.where(choices:eq(i - 1):unsqueeze(-1), ops.linear(x, weight, a), result)
  end
  return result
end

function FORMS.sum_of_squares(_, x)
  return (x:to("float32") ^ 2):sum()
end

function FORMS.zeros_like(_, x)
  return ops.full({ shape = x._shape, value = 0, dtype = "float32" })
end

function FORMS.gather_backward(a, source, indices)
  local zeros = ops.full({ shape = shapes.replace(source._shape, a.axis, a.size), value = 0, dtype = "float32" })
  return ops.scatter_add(zeros, indices, source, { axis = a.axis })
end

local function flat(x)
  return ops.view(ops.copy(x), { shape = { shapes.count(x._shape) } })
end

--- The region's positions in the base are what the same chain of views picks from a count.
function FORMS.update(a, base, value)
  if #a.chain == 0 then return value end
  local positions = ops.view(create.arange(size.wrap(shapes.count(base._shape))), { shape = base._shape })
  local updated =
    ops.scatter(flat(base), flat(views.derive(positions, a.chain)), flat(value:to(base._dtype)), { axis = 1 })
  return ops.view(updated, { shape = base._shape })
end

--- An op's further outputs, which are for its backward, stay those of the op itself.
---@param graph lt.Graph
---@return lt.Graph
return function(graph)
  return replay.rebuild(graph, function(node, inputs, tensors)
    if not FORMS[node.op] then return nil end
    local outputs = replay.node(node, tables.slice(inputs, 1), tensors)
    outputs[1] = FORMS[node.op](node.attributes, compat.unpack(inputs)):to(node.dtype)
    return outputs
  end)
end
