--- Mixed precision: a linear layer's product, and the two of its backward, are done in bfloat16 and summed in float32.
--- Every tensor of the graph stays float32. Each product packs its right operand as `precision = "bfloat16"` packs a
--- weight, and takes the same kernel. It runs after sharding, where a weight that is packed already can be left alone.

local compat = require("lunatensor.util.compat")
local dims = require("lunatensor.tensor.sizes.dims")
local jobs = require("lunatensor.util.jobs")
local linear = require("lunatensor.tensor.ops.linear")
local ops = require("lunatensor.tensor.ops")
local pack = require("lunatensor.tensor.ops.pack")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")
local working_copy = require("lunatensor.graph.working_copy")

local FORMAT = pack.FORMATS.bfloat16_dot

local function divide_up(size, unit)
  return dims.floor_div(size + (unit - 1), unit)
end

--- `x` [..., inputs] times the transpose of `weight` [outputs, inputs], plus a bias.
local function multiply(machine, x, weight, bias, shape)
  local rows, columns = weight._shape[1], weight._shape[2]
  local sizes = { divide_up(rows, pack.PANEL_ROWS), divide_up(columns, pack.BLOCK_COLUMNS), FORMAT.block_bytes }
  local packed = machine:allocate(sizes, "uint8")
  machine:run("pack", { inputs = { weight }, outputs = { packed }, integers = { FORMAT.code } })
  local instruction = linear.instruction(machine, x, 0)
  tables.extend(instruction.inputs, { packed, bias and machine:dense(bias, "float32") or false })
  instruction.outputs[1], instruction.integers[2] = machine:allocate(shape, "float32"), FORMAT.code
  machine:run("linear", instruction)
  return instruction.outputs[1]
end

--- A row for each feature, and a column for each position.
local function by_feature(machine, x)
  local rank = #x._shape
  return pack.turned(machine, machine:reshape(x, { shapes.count(x._shape, 1, rank - 1), x._shape[rank] }), true)
end

local LOWERINGS = {
  linear = function(machine, a, inputs, results)
    return multiply(machine, inputs[1], pack.turned(machine, inputs[2], a.transposed), inputs[3], results[1]._shape)
  end,
  outer_sum = function(machine, _, inputs, results)
    return multiply(machine, by_feature(machine, inputs[1]), by_feature(machine, inputs[2]), nil, results[1]._shape)
  end,
}

for name, lower in pairs(LOWERINGS) do
  ops.define({
    name = "bfloat16_" .. name,
    shape = ops[name].shape,
    flops = ops[name].flops,
    lower = lower,
    private = true,
  })
end

---@param graph lt.Graph
---@return lt.Graph
return function(graph)
  local products = {}
  for _, node in jobs.ipairs(graph.nodes) do
    products[node] = LOWERINGS[node.op] and not node.inputs[2].packing or nil
  end
  return working_copy.replace(graph, products, function(node, inputs)
    return { ops["bfloat16_" .. node.op](compat.unpack(tables.extend(tables.slice(inputs, 1), { node.attributes }))) }
  end)
end
