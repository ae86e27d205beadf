--- Removes the nodes on which no output and no write depends. Inputs stay, since callers still pass them, and so do
--- collectives, since the other ranks still call them.

local graph_class = require("lunatensor.graph.class")
local jobs = require("lunatensor.util.jobs")
local ops = require("lunatensor.tensor.ops")

local NONE = {}

---@param graph lt.Graph
---@return lt.Graph
return function(graph)
  local live, nodes = {}, {}
  for _, value in ipairs(graph.outputs) do
    live[value.node] = true
  end
  for _, write in ipairs(graph.writes) do
    live[write.target.node], live[write.value.node] = true, true
  end
  for i in jobs.ipairs(graph.nodes) do
    local node = graph.nodes[#graph.nodes + 1 - i]
    live[node] = live[node] or node.op == "input" or (ops[node.op] and ops[node.op].collective)
    for _, value in ipairs(live[node] and node.inputs or NONE) do
      if value then live[value.node] = true end
    end
  end
  for _, node in jobs.ipairs(graph.nodes) do
    if live[node] then nodes[#nodes + 1] = node end
  end
  return #nodes < #graph.nodes and graph_class.new({ nodes = nodes, _traced = graph._traced }, graph) or graph
end
