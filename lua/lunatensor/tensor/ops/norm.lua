--- `layer_norm` and `rms_norm`, over the last axis: `ops.layer_norm(x, gain, bias, { epsilon = 1e-5 })`.
--- The gain and the bias are optional.

local compat = require("lunatensor.util.compat")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local operands = require("lunatensor.tensor.ops.operands")
local ops = require("lunatensor.tensor.ops")
local rules = require("lunatensor.tensor.ops.rules")
local shapes = require("lunatensor.tensor.sizes.shapes")

local function check_vector(name, role, vector, x)
  local width = { x._shape[#x._shape] }
  if vector and not (dtypes.is_float[vector._dtype] and shapes.require_same(vector._shape, width)) then
    local message = "%s: an input of %s needs a float %s of %s, not %s"
    errors.raise(message, name, shapes.text(x._shape), role, shapes.text(width), operands.text(vector))
  end
end

local function row_labels(x)
  return rules.labels(#x._shape, #x._shape)
end

local function as_float32(machine, vector)
  return vector and machine:dense(vector, "float32") or false
end

-- From the result's gradient, x and the gain. Its outputs are the gradient of x, and then those of the first
-- `parameters` of the gain and the bias.
local function define_backward(name)
  return ops.define({
    name = name,
    shape = function(a, grad, x, gain)
      operands.expect_floats(name, "the input", x)
      operands.expect_shape(name, "the gradient", grad, x._shape)
      check_vector(name, "gain", gain, x)
      local width = { x._shape[#x._shape] }
      return compat.unpack({ x._shape, "float32", width, "float32", width, "float32" }, 1, 2 + 2 * a.parameters)
    end,
    lower = function(machine, a, inputs, results)
      local grad, x = machine:dense_last(inputs[1], "float32"), machine:dense_last(inputs[2], "float32")
      local outputs = operands.allocate(machine, results)
      machine:run(name, {
        inputs = { grad, x, as_float32(machine, inputs[3]) },
        outputs = outputs,
        reals = { a.epsilon },
        overwrites = { { outputs[1], grad } },
      })
      return compat.unpack(outputs)
    end,
    shard = function(_, _, x)
      return { inputs = { row_labels(x), row_labels(x) }, outputs = { row_labels(x) } }
    end,
  })
end

local function define(name)
  local backward = define_backward(name .. "_backward")
  ops.define({
    name = name,
    shape = function(_, x, gain, bias)
      operands.expect_floats(name, "the input", x)
      check_vector(name, "gain", gain, x)
      check_vector(name, "bias", bias, x)
      return x._shape, "float32"
    end,
    lower = function(machine, a, inputs)
      local x = machine:dense_last(inputs[1], "float32")
      local given = { x, as_float32(machine, inputs[2]), as_float32(machine, inputs[3]) }
      local y = machine:allocate(x._shape, "float32")
      machine:run(name, { inputs = given, outputs = { y }, reals = { a.epsilon }, overwrites = { { y, x } } })
      return y
    end,
    gradient = function(call, grad)
      local parameters = call.needs[3] and 2 or call.needs[2] and 1 or 0
      return backward(
        grad,
        call.inputs[1],
        call.inputs[2],
        { epsilon = call.attributes.epsilon, parameters = parameters }
      )
    end,
    shard = function(_, x)
      return { inputs = { row_labels(x) }, outputs = { row_labels(x) } }
    end,
  })
end

define("layer_norm")
define("rms_norm")
