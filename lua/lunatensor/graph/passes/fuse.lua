--- Joins nodes into fewer, private ones. Each kind of fusion is a pass in fusions/, and they run in this order.

local graph_class = require("lunatensor.graph.class")
local remove_dead_code = require("lunatensor.graph.passes.remove_dead_code")

local FUSIONS = {
  require("lunatensor.graph.passes.fusions.linear_tails"),
  require("lunatensor.graph.passes.fusions.sibling_linears"),
  require("lunatensor.graph.passes.fusions.accumulate"),

  (require("lunatensor.graph.passes.fusions.elementwise")), -- last, since it takes whatever the others leave
}

---@param graph lt.Graph
---@return lt.Graph
return function(graph)
  local fused = remove_dead_code(graph)
  for _, fusion in ipairs(FUSIONS) do
    local passed = fusion(fused)
    if passed ~= fused then fused = remove_dead_code(passed) end
  end
  return graph_class.new({ _traced = graph_class.traced(graph) }, fused)
end
