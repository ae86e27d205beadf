--- `lt.trace`, and the methods of a graph.

require("lunatensor.tensor")

local Program = require("lunatensor.graph.program")
local call = require("lunatensor.graph.call")
local check = require("lunatensor.util.check")
local compat = require("lunatensor.util.compat")
local cut = require("lunatensor.graph.cut")
local differentiate = require("lunatensor.graph.differentiate")
local edit = require("lunatensor.graph.edit")
local errors = require("lunatensor.util.errors")
local graph_class = require("lunatensor.graph.class")
local guards = require("lunatensor.graph.guards")
local leaf_modules = require("lunatensor.graph.leaf_modules")
local passes = require("lunatensor.graph.passes")
local protocol = require("lunatensor.tensor.protocol")
local record = require("lunatensor.graph.record")
local stray_options = require("lunatensor.util.stray_options")
local tables = require("lunatensor.util.tables")
local text = require("lunatensor.graph.text")

---@class lt.Graph
local Graph = graph_class.Graph

local graphs = {}

local NAMES = check.list_of(check.string)

--- The paths of the modules that each name stands for: a path, in which `*` is any one part, or a class's name.
local function leaf_paths(module, names)
  local paths, modules = {}, protocol.of(module).modules(module)
  for _, name in ipairs(names) do
    local pattern, found = protocol.path_pattern(name), false
    for path, part in pairs(modules) do
      if path:find(pattern) or getmetatable(part).__name == name then
        paths[path], found = true, true
      end
    end
    if not found then
      errors.raise(
        "trace: no module has the path or the class '%s'%s",
        name,
        check.suggest(name, tables.sorted_keys(modules))
      )
    end
  end
  return paths
end

---@class lt.TraceOptions
---@field leaves? string[] modules to show as single nodes, by path (`*` is any one part) or by class

--- Records what a function or a module does. Give a model the names of the inputs that it will get, and then any
--- `lt.TraceOptions`. Give anything else its arguments, with an `lt.input` in place of each tensor.
---@param subject function|table
---@param ... any
---@return lt.Graph
function graphs.trace(subject, ...)
  check.argument("trace", "its first argument", subject, check.callable)
  local module, names = protocol.of(subject), NAMES.accept((...))
  if not (module and names and #names > 0) then return record.call(subject, compat.pack(...), {}) end
  local options = check.options("trace", select(2, ...) or nil, { leaves = NAMES })
  local paths = options.leaves and leaf_paths(subject --[[@as table]], options.leaves)
  return leaf_modules.collapse(
    record.call(subject, compat.pack(module.inputs(subject --[[@as table]], names)), { loose = true }),
    paths
  )
end

function Graph:__call(...)
  local binding, problem = guards.bind(graph_class.traced(self), compat.pack(...))
  if not binding then return errors.raise("graph: %s", problem) end
  if guards.aliases(graph_class.traced(self), binding) then
    errors.raise("graph: an argument shares its elements with another tensor that the graph uses: pass a clone")
  end
  return call.bound(graph_class.traced(self), binding)
end

Graph.__tostring = text.graph

local function expect(caller, self)
  check.self(caller, self, Graph)
  return self
end

--- The graph after all the passes.
---@return lt.Graph
function Graph:optimize()
  return passes.fuse(Program.clean(expect("optimize", self)))
end

--- A graph that returns a table of these nodes' values, and computes no more than they and its writes need.
---@param names table<string|integer, string> for each key of that table, a node's name or a module's path
---@return lt.Graph
function Graph:with_outputs(names)
  return edit.with_outputs(expect("with_outputs", self), names)
end

--- A new graph. `replace` gets each node, tensors for its inputs and its result, and returns what takes its place, or nil.
---@param replace fun(node: lt.Node, inputs: (lt.Tensor|false)[], original: lt.Tensor): lt.Tensor?, ...
---@return lt.Graph
function Graph:rewrite(replace)
  return edit.rewrite(expect("rewrite", self), replace)
end

---@class lt.DifferentiateOptions
---@field recompute? boolean save only each block's inputs, and compute the rest again in the backward
---@field save_all? boolean save every value, as before `lt.passes.remove_unused_forward_outputs`

--- A forward, a backward, and a descriptor of what each takes and gives.
---@param options? lt.DifferentiateOptions
---@return lt.Split
function Graph:differentiate(options)
  options = check.options("differentiate", options, { recompute = check.boolean, save_all = check.boolean })
  local joint = differentiate(graph_class.traced(expect("differentiate", self)), options.recompute)
  local split = cut.at(joint, cut.savable(joint))
  return options.save_all and split or passes.remove_unused_forward_outputs(split)
end

--- Its ops and parameters, and the FLOPs and memory of a call.
---@param sizes? table<string, integer> for each dynamic axis, by name
---@return lt.Summary
function Graph:summary(sizes)
  return require("lunatensor.graph.summary")(expect("summary", self), sizes)
end

--- A drawing of it, for Graphviz's `dot`.
---@return string
function Graph:dot()
  return require("lunatensor.graph.dot")(expect("dot", self))
end

--- Writes it and its tensors into a folder, all or none, for `lt.load_graph`.
---@param folder string
function Graph:save(folder)
  require("lunatensor.graph.save").write(expect("save", self), check.argument("save", "the folder", folder, check.path))
end

--- Writes it as an ONNX model, with its dynamic axes. Raises, naming the node, if it has one that ONNX cannot express.
---@param path string
function Graph:export_onnx(path)
  require("lunatensor.graph.onnx")(
    expect("export_onnx", self),
    check.argument("export_onnx", "the path", path, check.path)
  )
end

--- Lets go of its programs now, and of its tensors if `lt.load_graph` made it.
function Graph:close()
  call.forget(graph_class.traced(expect("close", self)))
  for _, x in pairs(self._owned or {}) do
    x:close()
  end
end

stray_options.guard_all(Graph)
Graph.__close = Graph.close

return graphs
