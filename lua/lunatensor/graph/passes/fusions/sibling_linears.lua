--- Joins linear layers that have the same input, such as attention's three, so that the input is quantized once and
--- the threads meet once. They run where the first of them did.

local compat = require("lunatensor.util.compat")
local jobs = require("lunatensor.util.jobs")
local linear = require("lunatensor.tensor.ops.linear")
local ops = require("lunatensor.tensor.ops")
local replay = require("lunatensor.graph.replay")

require("lunatensor.tensor.ops.fused_products")

local MOST_SIBLINGS = 3

--- The family of each layer that could have one: the list of its members, in order.
local function find(graph)
  local families, open, any = {}, {}, false
  for _, node in jobs.ipairs(graph.nodes) do
    local x, weight, bias = compat.unpack(node.inputs)
    local held = node.op == "linear" and replay.is_source(weight) and (not bias or replay.is_source(bias))
    local kind = held and linear.kind(weight.packing, node.attributes.transposed)
    if kind then
      local key = kind .. " " .. x.name
      if not open[key] or #open[key] == MOST_SIBLINGS then open[key] = {} end
      table.insert(open[key], node)
      families[node], any = open[key], any or #open[key] > 1
    end
  end
  return any and families
end

local function run_together(family, tensors)
  local operands = { tensors[family[1].inputs[1]] }
  for i, node in ipairs(family) do
    operands[2 * i] = replay.early(node.inputs[2], tensors)
    operands[2 * i + 1] = node.inputs[3] and replay.early(node.inputs[3], tensors) or false
  end
  operands[#operands + 1] = family[1].attributes
  return { ops.sibling_linears(compat.unpack(operands)) }
end

---@param graph lt.Graph
---@return lt.Graph
return function(graph)
  local families, results = find(graph), {}
  if not families then return graph end
  return replay.rebuild(graph, function(node, _, tensors)
    local family = families[node]
    if not family or #family == 1 then return nil end
    results[family] = results[family] or run_together(family, tensors)
    return { table.remove(results[family], 1) }
  end)
end
