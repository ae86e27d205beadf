--- The time loops of an LSTM and a GRU, each one op, so that one trace serves every length. src/ops/recurrent.c gives
--- their operands:
---
---   lstm(x, weight, h0, c0) -> hidden, gates, cells        gru(x, weight, h0, bias) -> hidden, gates

local compat = require("lunatensor.util.compat")
local operands = require("lunatensor.tensor.ops.operands")
local ops = require("lunatensor.tensor.ops")
local pack = require("lunatensor.tensor.ops.pack")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

local SEQUENCES, STATE = { false, "batch" }, { "batch" }

--- The weight is used at every step, so it is worth packing for each call.
local function lowering(name, transposed, input_count)
  return function(machine, _, inputs, results)
    local given, outputs = {}, operands.allocate(machine, results)
    for i = 1, input_count do
      given[i] = i ~= 2 and inputs[i] and machine:dense(inputs[i], "float32") or false
    end
    given[2] = machine:call(ops.pack, { format = "float32", transposed = transposed }, inputs[2])
    machine:run(name, {
      inputs = given,
      outputs = outputs,
      integers = { pack.FORMATS.float32.code },
      overwrites = name == "lstm" and { { outputs[2], given[1] } } or nil,
    })
    return compat.unpack(outputs)
  end
end

--- The shapes of the states and of the saved gates.
local function forward_shapes(name, gates, x, weight, h0)
  operands.expect_floats(name, "the input", x, { "steps", "batch", "gates" })
  operands.expect_floats(name, "the weight", weight, { "gates", "units" })
  local steps, batch, width = x._shape[1], x._shape[2], weight._shape[2]
  operands.expect_shape(name, "the input", x, { steps, batch, gates * width })
  operands.expect_shape(name, "the weight", weight, { gates * width, width })
  operands.expect_shape(name, "the hidden state", h0, { batch, width })
  return { steps + 1, batch, width }, { steps, batch, 4 * width }
end

--- The shapes of the gradients of the input and of an initial state.
local function backward_shapes(d_hidden, weight)
  local states = d_hidden._shape
  return { states[1] - 1, states[2], weight._shape[1] }, { states[2], states[3] }
end

--- This is `outer_sum`, but the sum is long and the result small, so BLIS would spend most of its time packing.
local function weight_gradient(call, d_products)
  if not call.needs[2] then return nil end
  local steps, batch, gates = compat.unpack(d_products._shape)
  local before = ops.slice(call.outputs[1], { axis = 1, offset = 0, count = steps }):permute({ 3, 1, 2 }):flatten(2)
  return ops.linear(before, d_products:view({ steps * batch, gates }), { transposed = true }):transpose(1, 2)
end

local function flops(_, sequences, weight)
  return 2 * shapes.count(sequences._shape, 1, 2) * shapes.count(weight._shape)
end

--- Only the batch can be split.
local function sharding(inputs, outputs)
  return function()
    return { inputs = inputs, outputs = outputs }
  end
end

local function define(record)
  ops.define(tables.merge(record, { flops = flops }))
end

define({
  name = "lstm",
  shape = function(_, x, weight, h0, c0)
    local states, gates = forward_shapes("lstm", 4, x, weight, h0)
    operands.expect_shape("lstm", "the cell state", c0, h0._shape)
    return states, "float32", gates, "float32", states, "float32"
  end,
  lower = lowering("lstm", false, 4),
  gradient = function(call, d_hidden, _, d_cells)
    local hidden, gates, cells = compat.unpack(call.outputs)
    local dx, d_h0, d_c0 = ops.lstm_backward(d_hidden or ops.zeros_like(hidden), call.inputs[2], gates, cells, d_cells)
    return dx, weight_gradient(call, dx), d_h0, d_c0
  end,
  shard = sharding({ SEQUENCES, {}, STATE, STATE }, { SEQUENCES, SEQUENCES, SEQUENCES }),
})

define({
  name = "lstm_backward",
  shape = function(_, d_hidden, weight)
    local dx, state = backward_shapes(d_hidden, weight)
    return dx, "float32", state, "float32", state, "float32"
  end,
  lower = lowering("lstm_backward", true, 5),
  shard = sharding({ SEQUENCES, {}, SEQUENCES, SEQUENCES, SEQUENCES }, { SEQUENCES, STATE, STATE }),
})

define({
  name = "gru",
  shape = function(_, x, weight, h0, bias)
    local states, gates = forward_shapes("gru", 3, x, weight, h0)
    operands.expect_shape("gru", "the bias", bias, { weight._shape[1] })
    return states, "float32", gates, "float32"
  end,
  lower = lowering("gru", false, 4),
  gradient = function(call, d_hidden)
    local dx, d_h0, d_products = ops.gru_backward(d_hidden, call.inputs[2], call.outputs[2], call.outputs[1])
    return dx, weight_gradient(call, d_products), d_h0, call.needs[4] and d_products:sum({ 1, 2 })
  end,
  shard = sharding({ SEQUENCES, {}, STATE }, { SEQUENCES, SEQUENCES }),
})

define({
  name = "gru_backward",
  shape = function(_, d_hidden, weight)
    local dx, state = backward_shapes(d_hidden, weight)
    return dx, "float32", state, "float32", dx, "float32"
  end,
  lower = lowering("gru_backward", true, 4),
  shard = sharding({ SEQUENCES, {}, SEQUENCES, SEQUENCES }, { SEQUENCES, STATE, SEQUENCES }),
})
