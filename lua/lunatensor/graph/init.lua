--- `lt.trace`, and the methods of a graph.

require("lunatensor.tensor")

local Program = require("lunatensor.graph.program")
local call = require("lunatensor.graph.call")
local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local graph_class = require("lunatensor.graph.class")
local guards = require("lunatensor.graph.guards")
local passes = require("lunatensor.graph.passes")
local protocol = require("lunatensor.tensor.protocol")
local record = require("lunatensor.graph.record")
local text = require("lunatensor.graph.text")

---@class lt.Graph
local Graph = graph_class.Graph

local graphs = {}

local NAMES = check.list_of(check.string)

--- Records what a function or a module does. Give a model the names of the inputs that it will get; give anything
--- else its arguments, with an `lt.input` in place of each tensor.
---@param subject function|table
---@param ... any
---@return lt.Graph
function graphs.trace(subject, ...)
  check.argument("trace", "its first argument", subject, check.callable)
  local module, names = protocol.of(subject), NAMES.accept((...))
  if module and names and #names > 0 then
    return record.call(subject, table.pack(module.inputs(subject, names)), { loose = true })
  end
  return record.call(subject, table.pack(...), {})
end

function Graph:__call(...)
  local binding, problem = guards.bind(self, table.pack(...))
  if not binding then return errors.raise("graph: %s", problem) end
  if guards.aliases(self, binding) then
    errors.raise("graph: an argument shares its elements with another tensor that the graph uses: pass a clone")
  end
  return call.bound(self, binding)
end

Graph.__tostring = text.graph

--- The graph after all the passes.
---@return lt.Graph
function Graph:optimize()
  check.self("optimize", self, Graph)
  return passes.fuse(Program.clean(self))
end

return graphs
