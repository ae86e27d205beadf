--- `lt.passes`: functions from a graph to a graph that gives the same outputs, gradients and writes.

local check = require("lunatensor.util.check")
local cut = require("lunatensor.graph.cut")
local graph_class = require("lunatensor.graph.class")
local leaf_modules = require("lunatensor.graph.leaf_modules")
local remove_unused_forward_outputs = require("lunatensor.graph.passes.remove_unused_forward_outputs")

local GRAPH = check.kind("a graph", function(value)
  return getmetatable(value) == graph_class.Graph
end)
local SPLIT = check.kind("what graph:differentiate gives", function(value)
  return getmetatable(value) == cut.Split
end)

---@type table<string, function>
local passes = {}

for name, pass in pairs({
  evaluate_static_sizes = require("lunatensor.graph.passes.evaluate_static_sizes"),
  fold_constants = require("lunatensor.graph.passes.fold_constants"),
  merge_duplicates = require("lunatensor.graph.passes.merge_duplicates"),
  remove_dead_code = require("lunatensor.graph.passes.remove_dead_code"),
  fuse = require("lunatensor.graph.passes.fuse"),
}) do
  --- One pass. The graph that it returns gives the same outputs, gradients and writes.
  ---@param graph lt.Graph
  ---@return lt.Graph
  passes[name] = function(graph)
    return leaf_modules.through(check.argument(name, "its argument", graph, GRAPH), function(plain)
      local passed = pass(plain)
      passed._traced = passed._traced or plain._traced
      return passed
    end)
  end
end

--- Saves for the backward only the values that it reads.
---@param split lt.Split|lt.Graph
---@return lt.Split|lt.Graph
function passes.remove_unused_forward_outputs(split)
  check.argument("remove_unused_forward_outputs", "its argument", split, check.either(SPLIT, GRAPH))
  return remove_unused_forward_outputs(split)
end

return passes
