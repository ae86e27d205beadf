--- `lt.compile`: a function that traces itself when it has no graph that fits the call.

local call = require("lunatensor.graph.call")
local check = require("lunatensor.util.check")
local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local guards = require("lunatensor.graph.guards")
local jobs = require("lunatensor.util.jobs")
local record = require("lunatensor.graph.record")
local scope = require("lunatensor.tensor.scope")
local tables = require("lunatensor.util.tables")

require("lunatensor.graph")

---@class lt.Compiled
---@field trace_count integer how often it has traced
---@field reasons string[] why it traced, for the latest times after the first
---@field package f function
---@field package cache_size integer
---@field package entries { graph: lt.Graph, stream: lt.Tensor? }[] the last used first
---@operator call: any
local Compiled = { __name = "compiled function", __opaque = true }
Compiled.__index = Compiled

local compile = {}

local MOST_REASONS = 32
local ALIASED = "an argument shares its elements with another tensor that the graph uses"

local function bind(entry, arguments, stream)
  if entry.stream ~= stream then return nil, "it draws from another random stream" end
  local binding, problem = guards.bind(entry.graph, arguments)
  if binding and guards.aliases(entry.graph, binding) then return nil, ALIASED end
  return binding, problem
end

--- Arguments that turn out to be aliases are held by reference, which gives them their true relation. A trace
--- that someone else outdated while its job paused is made again.
---@return lt.Graph, lt.Binding
local function trace(f, arguments)
  local held, current = {}, scope.current()
  while true do
    local all_changes, own_changes = scope.changes, current.changes
    local graph = record.call(f, arguments, { held = held })
    jobs.pause()
    local binding, problem = guards.bind(graph, arguments)
    if binding then
      local aliases = guards.aliases(graph, binding)
      if not aliases then return graph, binding end
      held = tables.merge(held, aliases)
    elseif scope.changes == all_changes or current.changes ~= own_changes or not guards.outdated(graph) then
      errors.raise("compile: the function's own trace doesn't fit its call: %s", problem)
    end
  end
end

--- The graph that fits the arguments, traced now if there was none.
---@return lt.Graph, lt.Binding
local function find(self, arguments)
  local current, entries, reason = scope.current(), self.entries, nil
  for i, entry in ipairs(entries) do
    local binding, problem = bind(entry, arguments, current.stream)
    if binding then
      if i > 1 then table.insert(entries, 1, table.remove(entries, i)) end
      return entry.graph, binding
    end
    reason = reason or problem
  end
  local graph, binding = trace(self.f, arguments)
  table.insert(entries, 1, { graph = graph, stream = current.stream })
  entries[self.cache_size + 1] = nil
  self.trace_count, self.reasons[#self.reasons + 1] = self.trace_count + 1, reason
  if #self.reasons > MOST_REASONS then table.remove(self.reasons, 1) end
  return graph, binding
end

function Compiled:__call(...)
  if scope.current().overlay then return self.f(...) end
  return call.bound(find(self, compat.pack(...)))
end

--- Traces and plans a call, which writes nothing and so can be cancelled. Returns a function that makes the call.
---@param f lt.Compiled|function
---@param ... any
---@return function
function compile.prepare(f, ...)
  local arguments = compat.pack(...)
  if getmetatable(f) ~= Compiled or scope.current().overlay then
    return function()
      return f(compat.unpack(arguments, 1, arguments.n))
    end
  end
  local graph, binding = find(f, arguments)
  call.prepare(graph, binding)
  return function()
    return call.bound(graph, binding)
  end
end

--- The graph of the last call, or nil before the first.
---@return lt.Graph?
function Compiled:graph()
  check.self("graph", self, Compiled)
  return self.entries[1] and self.entries[1].graph
end

--- Forgets its graphs and programs. It traces again if it is called.
function Compiled:close()
  check.self("close", self, Compiled)
  self.entries = {}
end

Compiled.__close = Compiled.close

function Compiled:__tostring()
  local lines =
    { ("compiled function, traced %d time%s"):format(self.trace_count, self.trace_count == 1 and "" or "s") }
  return table.concat(tables.extend(lines, self.reasons), "\n  again because ")
end

---@class lt.CompileOptions
---@field cache_size? integer how many graphs it keeps; 8 by default

--- Makes a function or a module run as a fused program. Every axis is dynamic until the function reads it.
---@param f function|table
---@param options? lt.CompileOptions
---@return lt.Compiled
function compile.new(f, options)
  check.argument("compile", "its argument", f, check.callable)
  options = check.options("compile", options, { cache_size = check.default(check.positive_integer, 8) })
  return setmetatable({ f = f, cache_size = options.cache_size, entries = {}, trace_count = 0, reasons = {} }, Compiled)
end

return compile
