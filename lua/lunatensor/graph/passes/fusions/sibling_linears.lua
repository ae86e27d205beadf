--- Joins linear layers that have the same input, such as attention's three, so that the input is quantized once and
--- the threads synchronise once. They run where the first of them did.

local compat = require("lunatensor.util.compat")
local jobs = require("lunatensor.util.jobs")
local linear = require("lunatensor.tensor.ops.linear")
local ops = require("lunatensor.tensor.ops")
local replay = require("lunatensor.graph.replay")
local working_copy = require("lunatensor.graph.working_copy")

require("lunatensor.tensor.ops.fused_products")

local MOST_SIBLINGS = 3

--- The family of each layer that has siblings: the list of its members, in order.
local function find(graph)
  local families, open = {}, {}
  for _, node in jobs.ipairs(graph.nodes) do
    local x, weight, bias = compat.unpack(node.inputs)
    local held = node.op == "linear" and replay.is_source(weight) and (not bias or replay.is_source(bias))
    local kind = held and linear.kind(weight.packing, node.attributes.transposed)
    if kind then
      open[kind] = open[kind] or {}
      local family = open[kind][x]
      family = family and #family < MOST_SIBLINGS and family or {}
      open[kind][x], family[#family + 1] = family, node
      if #family > 1 then
        families[family[1]], families[node] = family, family
      end
    end
  end
  return families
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
  return working_copy.replace(graph, families, function(node, _, tensors)
    local family = families[node]
    results[family] = results[family] or run_together(family, tensors)
    return { table.remove(results[family], 1) }
  end)
end
