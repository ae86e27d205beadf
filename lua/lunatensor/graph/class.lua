--- What a graph is: a flat list of nodes in which each value is assigned once. Nothing changes a finished graph, but
--- for a working copy, so graphs may share nodes. Its methods are in init.lua.

local jobs = require("lunatensor.util.jobs")

---@class lt.Value
---@field name string its node's, with a number after it for each output but the first
---@field node lt.Node
---@field shape lt.Shape
---@field dtype lt.Dtype
---@field packing? table

---@class lt.Node
---@field name string
---@field op string an op's name; or "input", "parameter" (any tensor held by reference) or "constant"
---@field inputs (lt.Value|false)[]
---@field attributes table
---@field outputs lt.Value[]
---@field shape lt.Shape of its first output
---@field dtype lt.Dtype
---@field module? string the path of the module that it ran in
---@field where? string the user's line
---@field tensor? lt.Tensor of a parameter or a constant
---@field body? lt.Node[] of a leaf, whose op is "module"

---@class lt.Guard
---@field left lt.Dim
---@field relation "=="|"~="|"<="|">"
---@field right lt.Dim
---@field key string
---@field where? string

--- The arguments, or the results, as a list. Each leaf is a size, or one of the graph's inputs or outputs.
---@class lt.Signature
---@field skeleton lt.Skeleton
---@field leaves { path: string, dim: lt.Dim?, position: integer? }[]
---@field loose? boolean other fields of the arguments are ignored

---@class lt.Graph
---@field nodes lt.Node[]
---@field inputs lt.Value[]
---@field outputs lt.Value[]
---@field writes { target: lt.Value, value: lt.Value }[] what written inputs and parameters hold afterwards
---@field guards lt.Guard[]
---@field _arguments lt.Signature
---@field _results lt.Signature
---@field _dependencies lt.Dependencies[] of the trace that made it, and of those that it came from
---@field _uses_identity? boolean it took gradients, which go by which tensor is which
---@field _names integer how many node names have been given out
---@field _module_outputs? table<string, lt.Value|false> by path; false for a module that was called twice
---@field _is_working_copy? boolean passes may edit it in place: see working_copy.lua
---@field _owned? table<string, lt.Tensor> the tensors that were loaded with it
---@field _leaf_modules? table<string, true> the paths of the modules that `nodes` shows as single nodes
---@field _traced? lt.Graph on a graph that is fused or shows leaf modules: see `class.traced`
---@field _polled_in? table|false the scope's `poll_round` when graph/guards.lua last found its plain tables unchanged
---@field _unchanged_at? integer `scope.changes` when graph/guards.lua last found it up to date
---@field _aliasing? { held: table, written: table } kept by graph/guards.lua
---@field _bf16? boolean its programs multiply in bfloat16: see passes/bfloat16_products.lua
---@field _callable? lt.Callable kept by graph/call.lua
local Graph = { __name = "graph", __opaque = true }
Graph.__index = Graph

local class = { Graph = Graph }

local FIELDS = {
  "nodes",
  "inputs",
  "outputs",
  "writes",
  "guards",
  "_arguments",
  "_results",
  "_dependencies",
  "_uses_identity",
  "_names",
  "_module_outputs",
  "_is_working_copy",
}

--- A graph with these fields, and the others as `source` has them.
---@param fields table
---@param source? lt.Graph
---@return lt.Graph
function class.new(fields, source)
  for _, name in ipairs(FIELDS) do
    if source and fields[name] == nil then fields[name] = source[name] end
  end
  return setmetatable(fields, Graph)
end

--- The graph in public ops that this one was made from, or itself if it has no others. A fused graph, or one that
--- shows leaf modules, is there to be looked at: calling, saving and differentiating all start from the traced one.
---@param graph lt.Graph
---@return lt.Graph
function class.traced(graph)
  return graph._traced or graph
end

--- The layout of a dense tensor that a value could be. An input that was left out stays false.
---@param value lt.Value|false
---@return lt.Layout|false
function class.layout_of(value)
  return value and { _shape = value.shape, _dtype = value.dtype }
end

--- The nodes that read each value, once for each time that they do. The graph itself stands for a use as an output
--- or as a write, so `#users[value] == 1` means that one thing needs it.
---@param graph lt.Graph
---@return table<lt.Value, (lt.Node|lt.Graph)[]>
function class.users(graph)
  local users = {}
  for _, node in jobs.ipairs(graph.nodes) do
    for _, value in ipairs(node.outputs) do
      users[value] = {}
    end
    for _, value in ipairs(node.inputs) do
      if value then table.insert(users[value], node) end
    end
  end
  for _, value in ipairs(graph.outputs) do
    table.insert(users[value], graph)
  end
  for _, write in ipairs(graph.writes) do
    table.insert(users[write.value], graph)
  end
  return users
end

--- How often each value is used, as `users` counts that, or nil for never. It makes far less garbage.
---@param graph lt.Graph
---@return table<lt.Value, integer>
function class.use_counts(graph)
  local counts = {}
  for _, node in jobs.ipairs(graph.nodes) do
    for _, value in ipairs(node.inputs) do
      if value then counts[value] = (counts[value] or 0) + 1 end
    end
  end
  for _, value in ipairs(graph.outputs) do
    counts[value] = (counts[value] or 0) + 1
  end
  for _, write in ipairs(graph.writes) do
    counts[write.value] = (counts[write.value] or 0) + 1
  end
  return counts
end

return class
