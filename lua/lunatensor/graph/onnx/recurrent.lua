--- The converters of `lstm` and `gru`. ONNX's own LSTM and GRU compute the input products themselves and give only the
--- last cell state, so they don't fit these ops. A Scan over the steps does.

local tables = require("lunatensor.util.tables")

local recurrent = {}

local function split(b, x, count)
  local parts = b:new_names(count)
  b:node("Split", { x }, { axis = 1 }, parts)
  return parts
end

--- Runs `step(x, states)`, which returns the next states, along the node's first input. Gives each kind of state at
--- every step, with the initial one first.
local function scan(b, node, initial, step)
  local count = #initial
  local body = b:subgraph(count + 1, function(inputs)
    local states = step(inputs[count + 1], inputs)
    return tables.extend(tables.slice(states, 1), states)
  end)
  local outputs = b:new_names(2 * count)
  local inputs = tables.extend(tables.slice(initial, 1), { b:operand(node.inputs[1], "float32") })
  b:node("Scan", inputs, { body = body, num_scan_inputs = 1 }, outputs)
  return tables.map(initial, function(state, i)
    return b:node("Concat", { b:node("Unsqueeze", { state, b:size(0) }), outputs[count + i] }, { axis = 0 })
  end)
end

---@type lt.OnnxConverter
function recurrent.lstm(b, _, node)
  local weight = b.names[node.inputs[2]]
  local all = scan(b, node, { b.names[node.inputs[3]], b.names[node.inputs[4]] }, function(x, states)
    local gates = split(b, b:node("Gemm", { states[1], weight, x }, { transB = true }), 4)
    local added = b:node("Mul", { b:node("Sigmoid", { gates[1] }), b:node("Tanh", { gates[3] }) })
    local cell = b:node("Add", { b:node("Mul", { b:node("Sigmoid", { gates[2] }), states[2] }), added })
    return { b:node("Mul", { b:node("Sigmoid", { gates[4] }), b:node("Tanh", { cell }) }), cell }
  end)
  return { all[1], nil, all[2] }
end

---@type lt.OnnxConverter
function recurrent.gru(b, _, node)
  local weight, bias = b.names[node.inputs[2]], b.names[node.inputs[4]]
  return scan(b, node, { b.names[node.inputs[3]] }, function(x, states)
    local given, own = split(b, x, 3), split(b, b:node("Gemm", { states[1], weight, bias }, { transB = true }), 3)
    local reset = b:node("Sigmoid", { b:node("Add", { given[1], own[1] }) })
    local update = b:node("Sigmoid", { b:node("Add", { given[2], own[2] }) })
    local new = b:node("Tanh", { b:node("Add", { given[3], b:node("Mul", { reset, own[3] }) }) })
    return { b:node("Add", { new, b:node("Mul", { update, b:node("Sub", { states[1], new }) }) }) }
  end)
end

return recurrent
