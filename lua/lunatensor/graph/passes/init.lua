--- `lt.passes`: functions from a graph to a graph that gives the same outputs, gradients and writes.

local check = require("lunatensor.util.check")
local graph_class = require("lunatensor.graph.class")

local GRAPH = check.kind("a graph", function(value) return getmetatable(value) == graph_class.Graph end)

local function public(name, pass)
  return function(graph)
    local passed = pass(check.argument(name, "its argument", graph, GRAPH))
    passed._unfused = passed._unfused or graph._unfused
    return passed
  end
end

---@type table<string, fun(graph: lt.Graph): lt.Graph>
local passes = {}

for name, pass in pairs({
  evaluate_static_sizes = require("lunatensor.graph.passes.evaluate_static_sizes"),
  fold_constants = require("lunatensor.graph.passes.fold_constants"),
  merge_duplicates = require("lunatensor.graph.passes.merge_duplicates"),
  remove_dead_code = require("lunatensor.graph.passes.remove_dead_code"),
  fuse = require("lunatensor.graph.passes.fuse"),
}) do
  passes[name] = public(name, pass)
end

return passes
