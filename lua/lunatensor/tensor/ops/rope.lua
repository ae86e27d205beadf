--- Rotary positions: `ops.rope(x, cos, sin, { interleaved = false })`.
---
--- x is [batch, length, heads, width]. The tables are [batch or 1, length, pairs], and turn the first 2 * pairs of
--- the width: position i with i + pairs or, if `interleaved`, each even one with its neighbour.

local dims = require("lunatensor.tensor.sizes.dims")
local errors = require("lunatensor.util.errors")
local operands = require("lunatensor.tensor.ops.operands")
local ops = require("lunatensor.tensor.ops")
local shapes = require("lunatensor.tensor.sizes.shapes")

local BY_HEAD = { false, false, "heads", false }

local function tables_fit(x, angles)
  local batch = dims.broadcast(angles[1], x[1])
  local same_tokens = batch and dims.require_equal(batch, x[1]) and dims.require_equal(angles[2], x[2])
  return same_tokens and dims.require_at_most(2 * angles[3], x[4])
end

ops.define({
  name = "rope",
  shape = function(_, x, cos, sin)
    operands.expect_floats("rope", "the input", x, { "batch", "length", "heads", "width" })
    operands.expect_floats("rope", "the cosines", cos, { "batch or 1", "length", "pairs" })
    operands.expect_shape("rope", "the sines", sin, cos._shape)
    if not tables_fit(x._shape, cos._shape) then
      local message =
        "rope: an input of %s needs angles of [its batch or 1, its length, at most half its width], not %s"
      errors.raise(message, shapes.text(x._shape), shapes.text(cos._shape))
    end
    return x._shape, "float32"
  end,
  lower = function(machine, a, inputs)
    local x = machine:dense_last(inputs[1], "float32")
    local cos, sin = machine:dense_last(inputs[2], "float32"), machine:dense_last(inputs[3], "float32")
    local y = machine:allocate(x._shape, "float32")
    machine:run("rope", {
      inputs = { x, cos, sin },
      outputs = { y },
      integers = { a.interleaved and 1 or 0, a.inverse and 1 or 0 },
      overwrites = { { y, x } },
    })
    return y
  end,
  gradient = function(call, grad)
    if call.needs[2] or call.needs[3] then errors.raise("rope: cannot differentiate with respect to the angles") end
    local a = call.attributes
    return ops.rope(grad, call.inputs[2], call.inputs[3], { interleaved = a.interleaved, inverse = not a.inverse })
  end,
  shard = function()
    return { inputs = { BY_HEAD }, outputs = { BY_HEAD } }
  end,
  linear = { true },
})
