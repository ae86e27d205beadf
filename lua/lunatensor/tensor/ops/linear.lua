--- The linear layer's product. Its weight is [outputs, inputs], or with `transposed` the other way round, as GPT-2
--- stores it; and plain or packed. The result is always float32.

local class = require("lunatensor.tensor.class")
local dims = require("lunatensor.tensor.sizes.dims")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local ops = require("lunatensor.tensor.ops")
local pack = require("lunatensor.tensor.ops.pack")
local rules = require("lunatensor.tensor.ops.rules")
local shapes = require("lunatensor.tensor.sizes.shapes")

local linear = {}

local function expect_floats(...)
  for _, x in ipairs({ ... }) do
    if x and not dtypes.is_float[x._dtype] then errors.raise("linear: expected floats, not %s", x._dtype) end
  end
end

--- Checks a layer's operands, and gives the shape of its result.
---@param x lt.Layout
---@param weight lt.Layout
---@param bias lt.Layout|false|nil
---@param transposed? boolean
---@return lt.Shape
function linear.shape(x, weight, bias, transposed)
  expect_floats(x, weight, bias)
  local rank, sizes = #x._shape, weight._shape
  if #sizes ~= 2 then errors.raise("linear: the weight must be a matrix, not %s", shapes.text(sizes)) end
  local outputs, inputs = sizes[transposed and 2 or 1], sizes[transposed and 1 or 2]
  if rank == 0 or not dims.require_equal(x._shape[rank], inputs) then
    local message = "linear: the weight %s takes %s features along the last axis, not %s"
    errors.raise(message, shapes.text(sizes), dims.text(inputs), shapes.text(x._shape))
  end
  if bias and not shapes.require_same(bias._shape, { outputs }) then
    errors.raise("linear: the bias must be [%s], not %s", dims.text(outputs), shapes.text(bias._shape))
  end
  return shapes.replace(x._shape, rank, outputs)
end

--- Whether the product uses the transpose of what was packed, as a backward pass does.
local function runs_backwards(packing, transposed)
  return packing and packing.transposed ~= (transposed or false)
end

--- The C op that can use this weight.
---@param weight lt.Layout
---@param transposed? boolean
---@return string
function linear.kernel(weight, transposed)
  return runs_backwards(weight._packing, transposed) and "linear_transposed" or "linear"
end

--- A key for fusion: weights with equal keys can be multiplied in one instruction. nil if this one cannot be fused.
---@param packing lt.Packing?
---@param transposed? boolean
---@return string?
function linear.kind(packing, transposed)
  if runs_backwards(packing, transposed) then return nil end
  return (packing and packing.format or "plain") .. (transposed and ", transposed" or "")
end

--- Starts an instruction for one of the ops of src/ops/linear.c.
---@param machine lt.Machine
---@param x lt.Layout
---@param activation integer
---@return lt.Instruction
function linear.instruction(machine, x, activation)
  return { inputs = { machine:rows(x, "float32"), false }, outputs = {}, integers = { activation } }
end

--- Adds a weight and its bias to the instruction.
---@param machine lt.Machine
---@param instruction lt.Instruction
---@param weight lt.Layout
---@param bias lt.Layout|false|nil
---@param transposed? boolean
function linear.add_weight(machine, instruction, weight, bias, transposed)
  table.insert(instruction.inputs, pack.turned(machine, weight, transposed and not weight._packing))
  table.insert(instruction.inputs, bias and machine:dense(bias, "float32") or false)
  table.insert(instruction.integers, pack.code(weight))
end

local function lower(machine, a, inputs, results)
  local y, instruction = machine:allocate(results[1]._shape, "float32"), linear.instruction(machine, inputs[1], 0)
  linear.add_weight(machine, instruction, inputs[2], inputs[3], a.transposed)
  instruction.outputs[1] = y
  machine:run(linear.kernel(inputs[2], a.transposed), instruction)
  return y
end

--- The sums over all axes but the last.
local function column_sums(grad)
  if #grad._shape == 1 then return grad end
  local rank = #grad._shape
  local flat = { shapes.count(grad._shape, 1, rank - 1), grad._shape[rank] }
  return ops.view(shapes.view_strides(grad, flat) and grad or ops.copy(grad), { shape = flat }):sum(1)
end

local function gradient(call, grad)
  local x, weight, transposed = call.inputs[1], call.inputs[2], call.attributes.transposed
  return call.needs[1] and ops.linear(grad, weight, { transposed = not transposed }),
    call.needs[2] and (transposed and ops.outer_sum(x, grad) or ops.outer_sum(grad, x)),
    call.needs[3] and column_sums(grad)
end

local function labelled(x, last)
  return shapes.replace(rules.labels(#x._shape), #x._shape, last)
end

-- linear(x, weight, bias?, { transposed? })
ops.define({
  name = "linear",
  shape = function(a, x, weight, bias)
    return linear.shape(x, weight, bias, a.transposed), "float32"
  end,
  lower = lower,
  gradient = gradient,
  shard = function(a, x)
    local weight = a.transposed and { "in", "out" } or { "out", "in" }
    return { inputs = { labelled(x, "in"), weight, { "out" } }, outputs = { labelled(x, "out") } }
  end,
  linear = { true },
  once = { [3] = true },
  packed = { [2] = true },
  flops = function(_, x, weight)
    return 2 * shapes.count(x._shape, 1, #x._shape - 1) * shapes.count(weight._shape)
  end,
})

local function as_matrix(machine, x)
  local rank = #x._shape
  return machine:reshape(machine:rows(x, "float32"), { shapes.count(x._shape, 1, rank - 1), x._shape[rank] })
end

--- The product of outer_sum, plus an addend that may be missing.
---@param machine lt.Machine
---@param left lt.Layout
---@param right lt.Layout
---@param addend lt.Layout|false|nil
---@return lt.Layout
function linear.lower_outer_sum(machine, left, right, addend)
  local a, b = pack.turned(machine, as_matrix(machine, left), true), as_matrix(machine, right)
  local sum = machine:allocate({ a._shape[1], b._shape[2] }, "float32")
  local overwrites = addend and { { sum, addend } } or nil
  machine:run("matmul", { inputs = { a, b, addend or false }, outputs = { sum }, overwrites = overwrites })
  return sum
end

-- outer_sum(left [..., m], right [..., n]) -> [m, n], the sum of the outer products of their rows: a weight's gradient.
ops.define({
  name = "outer_sum",
  shape = function(_, left, right)
    expect_floats(left, right)
    local rank = #left._shape
    local fits = rank > 0 and #right._shape == rank
    if not (fits and shapes.require_same(shapes.replace(left._shape, rank), shapes.replace(right._shape, rank))) then
      errors.raise("outer_sum: %s and %s must have the same rows", shapes.text(left._shape), shapes.text(right._shape))
    end
    return { left._shape[rank], right._shape[rank] }, "float32"
  end,
  lower = function(machine, _, inputs)
    return linear.lower_outer_sum(machine, inputs[1], inputs[2])
  end,
  gradient = function(call, grad)
    return call.needs[1] and ops.linear(call.inputs[2], grad),
      call.needs[2] and ops.linear(call.inputs[1], grad, { transposed = true })
  end,
  shard = function(_, left, right)
    return { inputs = { labelled(left, "m"), labelled(right, "n") }, outputs = { { "m", "n" } } }
  end,
  linear = { true, true },
  flops = function(_, left, right)
    return 2 * shapes.count(left._shape) * right._shape[#right._shape]
  end,
})

---@class lt.Tensor
local Tensor = class.Tensor

--- `self` times the transpose of `weight`, plus `bias`, in float32.
---@param weight lt.Tensor [outputs, inputs]
---@param bias? lt.Tensor [outputs]
---@return lt.Tensor
function Tensor:linear(weight, bias)
  class.expect("linear", self)
  return ops.linear(self, class.expect("linear", weight), bias ~= nil and class.expect("linear", bias))
end

return linear
