--- The product of a mixture of experts: `ops.routed_linear(x, choices, weight, weight, ..., { transposed? })`.
---
--- `choices` is int64 [..., k], and numbers the weights from 0. x is [..., k, inputs], or [..., 1, inputs] if a token's
--- k choices read the same row. The result is [..., k, outputs]: each row times the weight that it chose. A weight that
--- no row chose is not read.

local compat = require("lunatensor.util.compat")
local dims = require("lunatensor.tensor.sizes.dims")
local errors = require("lunatensor.util.errors")
local linear = require("lunatensor.tensor.ops.linear")
local ops = require("lunatensor.tensor.ops")
local pack = require("lunatensor.tensor.ops.pack")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

local FIRST_WEIGHT = 3

--- An op's `packed` for any number of weights.
local EVERY_WEIGHT = setmetatable({}, {
  __index = function(_, input)
    return input >= FIRST_WEIGHT or nil
  end,
})

local function shape(a, x, choices, ...)
  local weights, rank = { ... }, #choices._shape
  if choices._dtype ~= "int64" or rank == 0 or #x._shape ~= rank + 1 or not weights[1] then
    errors.raise("routed_linear: expected rows [..., k, inputs], int64 choices [..., k], and at least one weight")
  end
  for axis, size in ipairs(choices._shape) do
    if not (axis == rank and x._shape[axis] == 1 or dims.require_equal(x._shape[axis], size)) then
      local message = "routed_linear: the rows %s do not fit the choices %s"
      errors.raise(message, shapes.text(x._shape), shapes.text(choices._shape))
    end
  end
  for _, weight in ipairs(weights) do
    if not shapes.require_same(weight._shape, weights[1]._shape) then
      errors.raise("routed_linear: the weights must have one shape, not %s too", shapes.text(weight._shape))
    end
  end
  return shapes.replace(linear.shape(x, weights[1], nil, a.transposed), rank, choices._shape[rank]), "float32"
end

local function lower(machine, a, inputs, results)
  local y = machine:allocate(results[1]._shape, "float32")
  local operands, integers = { machine:dense(inputs[1], "float32"), machine:dense(inputs[2]) }, {}
  for i = FIRST_WEIGHT, #inputs do
    local weight = inputs[i]
    operands[i] = pack.turned(machine, weight, a.transposed and not weight._packing)
    tables.extend(integers, { pack.code(weight), linear.kernel(weight, a.transposed) == "linear" and 0 or 1 })
  end
  machine:run("routed_linear", { inputs = operands, outputs = { y }, integers = integers })
  return y
end

--- A weight's gradient is a product over all rows, with zeros for those that chose another.
local function gradient(call, grad)
  local x, choices, transposed = call.inputs[1], call.inputs[2], call.attributes.transposed
  local operands = tables.extend({ grad }, tables.slice(call.inputs, 2))
  operands[#operands + 1] = { transposed = not transposed }
  local gradients = { call.needs[1] and ops.routed_linear(compat.unpack(operands)), false }
  for i = FIRST_WEIGHT, #call.inputs do
    gradients[i] = false
    if call.needs[i] then
      local own = grad * choices:eq(i - FIRST_WEIGHT):to("float32"):unsqueeze(-1)
      if x._shape[#x._shape - 1] == 1 then own = own:sum(-2):unsqueeze(-2) end
      gradients[i] = transposed and ops.outer_sum(x, own) or ops.outer_sum(own, x)
    end
  end
  return compat.unpack(gradients, 1, #call.inputs)
end

ops.define({
  name = "routed_linear",
  shape = shape,
  lower = lower,
  gradient = gradient,
  -- Every rank has a part of every expert, so the ranks have equal work whatever the tokens choose.
  shard = function(a, x, ...)
    local function rows(last)
      local labels = tables.map(x._shape, function()
        return false
      end)
      return shapes.replace(labels, #labels, last)
    end
    local inputs = { rows("in") }
    for i = FIRST_WEIGHT, 1 + select("#", ...) do
      inputs[i] = a.transposed and { "in", "out" } or { "out", "in" }
    end
    return { inputs = inputs, outputs = { rows("out") } }
  end,
  linear = { true },
  packed = EVERY_WEIGHT,
  flops = function(_, _, choices, weight)
    return 2 * shapes.count(choices._shape) * shapes.count(weight._shape)
  end,
})
