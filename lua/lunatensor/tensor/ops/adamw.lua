--- The optimizer's ops.

local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local operands = require("lunatensor.tensor.ops.operands")
local ops = require("lunatensor.tensor.ops")
local rules = require("lunatensor.tensor.ops.rules")
local tables = require("lunatensor.util.tables")

local ROLES = { "the parameter", "the gradient", "the mean", "the mean square", "the rate", "the step", "the scale" }
local FIRST_SCALAR = 5

local function as_float32(machine, inputs)
  return tables.map(inputs, function(x)
    return machine:dense(x, "float32")
  end)
end

-- ops.adamw(parameter, grad, mean, square, learning_rate, step, grad_scale, { beta1, beta2, epsilon, weight_decay })
-- gives the next parameter, mean and square. The last three inputs are 0-d, and the first step is 1.
ops.define({
  name = "adamw",
  shape = function(_, ...)
    local inputs = { ... }
    if not inputs[1] or inputs[1]._dtype ~= "float32" then
      errors.raise("adamw: the parameter must be float32, not %s", operands.text(inputs[1]))
    end
    local shape = inputs[1]._shape
    for i, role in ipairs(ROLES) do
      operands.expect_shape("adamw", role, inputs[i], i < FIRST_SCALAR and shape or {})
    end
    return shape, "float32", shape, "float32", shape, "float32"
  end,
  lower = function(machine, a, inputs, results)
    local before, after = as_float32(machine, inputs), operands.allocate(machine, results)
    machine:run("adamw", {
      inputs = before,
      outputs = after,
      reals = { a.beta1, a.beta2, a.epsilon, a.weight_decay },
      overwrites = { { after[1], before[1] }, { after[2], before[3] }, { after[3], before[4] } },
    })
    return compat.unpack(after)
  end,
  shard = function(_, parameter)
    local all = rules.labels(#parameter._shape)
    return { inputs = { all, all, all, all }, outputs = { all, all, all } }
  end,
})

-- Of all elements, as a 0-d tensor. That of a sharded tensor is a partial sum.
ops.define({
  name = "sum_of_squares",
  shape = function()
    return {}, "float32"
  end,
  lower = function(machine, _, inputs)
    local given, sum = as_float32(machine, inputs), machine:allocate({}, "float32")
    machine:run("sum_of_squares", { inputs = given, outputs = { sum } })
    return sum
  end,
  gradient = function(call, grad)
    return call.inputs[1] * (grad * 2)
  end,
  shard = function(_, x)
    return { inputs = { rules.labels(#x._shape) }, outputs = { {} } }
  end,
})
