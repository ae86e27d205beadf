--- `lt.compile`: a function that traces itself when it has no graph that fits the call.

local Trace = require("lunatensor.graph.trace")
local call = require("lunatensor.graph.call")
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local guards = require("lunatensor.graph.guards")
local jobs = require("lunatensor.util.jobs")
local ops = require("lunatensor.tensor.ops")
local record = require("lunatensor.graph.record")
local scope = require("lunatensor.tensor.scope")
local sharding = require("lunatensor.tensor.sharding")
local stray_options = require("lunatensor.util.stray_options")
local tables = require("lunatensor.util.tables")
local tree = require("lunatensor.tensor.tree")

require("lunatensor.graph")

--- A graph; or, for a function that must run eagerly, why, and what it had read when its trace found that out.
---@class lt.CompiledEntry
---@field graph? lt.Graph
---@field stream? lt.Tensor
---@field eager_reason? string
---@field dependencies? lt.Dependencies

---@class lt.Compiled
---@field trace_count integer how often it has traced
---@field reasons string[] why it traced, for the latest times after the first
---@field eager_reason? string why its last call ran eagerly, if it did
---@field package f function
---@field package policy lt.TracePolicy
---@field package cache_size integer
---@field package entries lt.CompiledEntry[] the last used first
---@field package last? lt.CompiledEntry of the last call, until that is found to be outdated
---@field package revision integer
---@operator call: any
local Compiled = { __name = "compiled function", __opaque = true }
Compiled.__index = Compiled

local compile = {}

local CACHE_SIZE, MOST_REASONS = 8, 32
local ALIASED = "an argument shares its elements with another tensor that the graph uses"

---@type table<string, lt.TracePolicy>
local POLICIES = {
  compile = { eager_for_hooks = true },
  trainer = { eager_for_hooks = true, guards_settings = true },
  task = { eager_for_hooks = true, guards_settings = true, eager_for_code = true },
}

local function outdated(entry)
  if entry.graph then return guards.outdated(entry.graph) end
  return entry.dependencies:counted_change()
end

--- An eager entry needs no binding, and gives true.
local function bind(entry, arguments, stream)
  if not entry.graph then
    local problem = outdated(entry)
    return not problem, problem
  end
  if entry.stream ~= stream then return nil, "it draws from another random stream" end
  local binding, problem = guards.bind(entry.graph, arguments)
  if binding and guards.aliases(entry.graph, binding) then return nil, ALIASED end
  return binding, problem
end

---@return lt.CompiledEntry
local function new_entry(self, arguments, held)
  local trace = Trace.new(nil, self.policy)
  local dependencies = trace.dependencies
  local traced, graph = pcall(record.call, self.f, arguments, { held = held, trace = trace })
  if not traced then dependencies:take_back_tensors(trace) end
  dependencies:undo_assignments()
  local reason = dependencies.eager_reason
  if traced and self.policy.guards_settings and not reason then
    reason = dependencies:polled_change() and "it changes a table in a module"
  end
  if reason and self.policy.bf16 then
    errors.raise("compile: bf16 needs a trace, and there can be none because %s", reason)
  end
  if reason then return { eager_reason = reason, dependencies = dependencies } end
  if not traced then error(graph, 0) end
  graph._bf16 = self.policy.bf16
  return { graph = graph, stream = scope.current().stream }
end

--- Traces until the graph fits the call. If arguments turn out to alias, it traces again with them captured by
--- reference, so that the graph knows that they share memory. It also does if other code changed a module while this
--- job was paused.
---@return lt.CompiledEntry, lt.Binding?
local function trace(self, arguments)
  local held, current = {}, scope.current()
  while true do
    local all_changes, own_changes = scope.changes, current.changes
    local entry = new_entry(self, arguments, held)
    jobs.pause()
    local graph = entry.graph
    if not graph then return entry end
    local binding, problem = guards.bind(graph, arguments)
    if binding then
      local aliases = guards.aliases(graph, binding)
      if not aliases then return entry, binding end
      held = tables.merge(held, aliases)
    elseif scope.changes == all_changes or current.changes ~= own_changes or not guards.outdated(graph) then
      errors.raise("compile: the function's own trace doesn't fit its call: %s", problem)
    end
  end
end

--- A number that stays the same for as long as the function computes the same, given the same tensors. Eager code may
--- compute something else in every call.
---@param self lt.Compiled
---@return integer
function compile.revision(self)
  if self.last and outdated(self.last) then
    self.revision, self.last = self.revision + 1, nil
  elseif self.last and not self.last.graph then
    self.revision = self.revision + 1
  end
  return self.revision
end

local function use(self, entry, binding)
  if entry ~= self.last then compile.revision(self) end
  self.last, self.eager_reason = entry, entry.eager_reason
  return entry.graph, binding
end

--- The graph that fits the arguments, traced now if there was none; or nil if the call must run eagerly.
---@return lt.Graph?, lt.Binding
local function find(self, arguments)
  local current, entries, reason = scope.current(), self.entries, nil
  for i, entry in ipairs(entries) do
    local binding, problem = bind(entry, arguments, current.stream)
    if binding then
      if i > 1 then table.insert(entries, 1, table.remove(entries, i)) end
      return use(self, entry, binding)
    end
    reason = reason or problem
  end
  local entry, binding = trace(self, arguments)
  table.insert(entries, 1, entry)
  entries[self.cache_size + 1] = nil
  self.trace_count, self.reasons[#self.reasons + 1] = self.trace_count + 1, reason
  if #self.reasons > MOST_REASONS then table.remove(self.reasons, 1) end
  return use(self, entry, binding)
end

--- A task closes its results and reads their memory, so it gets what a program would give: new, whole, dense tensors.
--- A hook may have kept the originals.
local function run_eagerly(self, arguments)
  local results = compat.pack(scope.with({ poll_round = false }, self.f, compat.unpack(arguments, 1, arguments.n)))
  if self.policy == POLICIES.task then
    local leaves, skeleton = tree.flatten(results, class.is)
    results = tree.build(
      skeleton,
      tables.map(leaves, function(x)
        return ops.copy(sharding.replicate(x))
      end)
    )
  end
  return compat.unpack(results, 1, results.n)
end

function Compiled:__call(...)
  local current = scope.current()
  if current.overlay then
    if self.policy.bf16 and not (current.trace and current.trace.dependencies.policy.bf16) then
      errors.raise("compile: bf16 is an option of the outermost compiled function, which takes the gradients too")
    end
    return self.f(...)
  end
  local arguments = compat.pack(...)
  local graph, binding = find(self, arguments)
  if not graph then return run_eagerly(self, arguments) end
  return call.bound(graph, binding)
end

--- Traces and plans a call, which writes nothing and so can be cancelled. Returns a function that makes the call.
---@param f lt.Compiled|function
---@param ... any
---@return function
function compile.prepare(f, ...)
  local arguments, graph, binding = compat.pack(...), nil, nil
  if getmetatable(f) == Compiled and not scope.current().overlay then
    graph, binding = find(f --[[@as lt.Compiled]], arguments)
  end
  if not (graph and binding) then
    return function()
      return f(compat.unpack(arguments, 1, arguments.n))
    end
  end
  call.prepare(graph, binding)
  return function()
    return call.bound(graph, binding)
  end
end

--- The graph of the last call, or nil before the first and if that call ran eagerly.
---@return lt.Graph?
function Compiled:graph()
  check.self("graph", self, Compiled)
  return self.entries[1] and self.entries[1].graph
end

--- Forgets its graphs and programs. It traces again if it is called.
function Compiled:close()
  check.self("close", self, Compiled)
  self.entries, self.last, self.revision = {}, nil, self.revision + 1
end

stray_options.guard_all(Compiled)
Compiled.__close = Compiled.close

function Compiled:__tostring()
  local lines =
    { ("compiled function, traced %d time%s"):format(self.trace_count, self.trace_count == 1 and "" or "s") }
  local text = table.concat(tables.extend(lines, self.reasons), "\n  again because ")
  return text .. (self.eager_reason and "\n  runs eagerly because " .. self.eager_reason or "")
end

local function new(f, policy, cache_size)
  local self =
    { f = f, policy = policy, cache_size = cache_size, entries = {}, trace_count = 0, reasons = {}, revision = 0 }
  return setmetatable(self, Compiled)
end

local function policy_for(purpose, bf16)
  return bf16 and tables.merge(POLICIES[purpose], { bf16 = true }) or POLICIES[purpose]
end

---@class lt.CompileOptions
---@field cache_size? integer how many graphs it keeps; 8 by default
---@field bf16? boolean do the products of linear layers, forward and backward, in bfloat16

--- Makes a function or a module run as a fused program. Every axis is dynamic until the function reads it.
---@param f function|table
---@param options? lt.CompileOptions
---@return lt.Compiled
function compile.new(f, options)
  check.argument("compile", "its argument", f, check.callable)
  options = check.options(
    "compile",
    options,
    { cache_size = check.default(check.positive_integer, CACHE_SIZE), bf16 = check.boolean }
  )
  return new(f, policy_for("compile", options.bf16), options.cache_size)
end

--- Compiles a function behind the user's back. It gives what eager code gives after any change to a module, by
--- tracing again or by running eagerly.
---@param f function
---@param purpose "task"|"trainer"
---@param bf16? boolean
---@return lt.Compiled
function compile.hidden(f, purpose, bf16)
  return new(f, policy_for(purpose, bf16), CACHE_SIZE)
end

return compile
