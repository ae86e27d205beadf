--- The private ops that graph/passes/fusions puts in place of a product and its neighbours.

local compat = require("lunatensor.util.compat")
local embedding = require("lunatensor.tensor.ops.embedding")
local linear = require("lunatensor.tensor.ops.linear")
local ops = require("lunatensor.tensor.ops")
local shapes = require("lunatensor.tensor.sizes.shapes")

local fused = {}

--- The ops that a product can end with, and their numbers in src/kernels/activation.h.
fused.ACTIVATIONS = { relu = 1, gelu = 2, gelu_tanh = 3, silu = 4, tanh = 5 }

local function flops(x, weights)
  local values = 0 ---@type lt.Dim
  for _, weight in pairs(weights) do
    values = values + (weight and shapes.count(weight._shape) or 0)
  end
  return 2 * shapes.count(x._shape, 1, #x._shape - 1) * values
end

local function lower_linear(machine, a, inputs, results)
  local x, residual, weight, bias, up, up_bias = compat.unpack(inputs)
  local y = machine:allocate(results[1]._shape, "float32")
  local instruction = linear.instruction(machine, x, fused.ACTIVATIONS[a.activation] or 0)
  linear.add_weight(machine, instruction, weight, bias, a.transposed)
  if up then linear.add_weight(machine, instruction, up, up_bias, a.transposed) end
  if residual then
    instruction.inputs[2] = machine:alias(machine:rows(residual))
    instruction.overwrites = { { y, instruction.inputs[2] } }
  end
  instruction.outputs[1] = y
  machine:run(up and "gated_linear" or linear.kernel(weight, a.transposed), instruction)
  return y
end

-- fused_linear(x, residual?, weight, bias?, up?, up_bias?, { activation?, transposed? })
--   = activation(linear(x, weight, bias)) * linear(x, up, up_bias) + residual
ops.define({
  name = "fused_linear",
  shape = function(a, x, _, weight, bias)
    return linear.shape(x, weight, bias, a.transposed), "float32"
  end,
  lower = lower_linear,
  packed = { [3] = true, [5] = true },
  flops = function(_, x, _, weight, _, up)
    return flops(x, { weight, up })
  end,
  private = true,
})

-- sibling_linears(x, weight, bias?, weight, bias?, ..., { transposed? }): two or three layers with one input.
ops.define({
  name = "sibling_linears",
  shape = function(a, x, ...)
    local layers, results = { ... }, {}
    for i = 1, #layers, 2 do
      results[i], results[i + 1] = linear.shape(x, layers[i], layers[i + 1], a.transposed), "float32"
    end
    return compat.unpack(results)
  end,
  lower = function(machine, a, inputs, results)
    local instruction = linear.instruction(machine, inputs[1], 0)
    for i, result in ipairs(results) do
      linear.add_weight(machine, instruction, inputs[2 * i], inputs[2 * i + 1], a.transposed)
      instruction.outputs[i] = machine:allocate(result._shape, "float32")
    end
    machine:run("linear", instruction)
    return compat.unpack(instruction.outputs)
  end,
  packed = { [2] = true, [4] = true, [6] = true },
  flops = function(_, x, first, _, second, _, third)
    return flops(x, { first, second, third })
  end,
  private = true,
})

local function like_addend(_, addend)
  return addend._shape, "float32"
end

-- The first input plus what the op of that name gives for the others.
ops.define({
  name = "add_outer_sum",
  shape = like_addend,
  lower = function(machine, _, inputs)
    return linear.lower_outer_sum(machine, inputs[2], inputs[3], inputs[1])
  end,
  flops = function(a, _, ...)
    return ops.outer_sum.flops(a, ...)
  end,
  private = true,
})

ops.define({
  name = "add_embedding_backward",
  shape = like_addend,
  lower = function(machine, a, inputs, results)
    return embedding.lower_backward(machine, a, { inputs[2], inputs[3] }, results[1]._shape, inputs[1])
  end,
  unread = { [4] = true },
  private = true,
})

return fused
