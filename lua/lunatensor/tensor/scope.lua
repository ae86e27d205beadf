--- The dynamic context of the running coroutine: its trace, its gradient tapes and its random stream.
--- Each coroutine has its own scope, so a host's other coroutines are never recorded.

local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")

--- Each field's line says who sets it, and then who reads it.
---@class lt.Scope
---@field trace? lt.Trace ops are recorded in it rather than run. graph/trace; `apply`, `depend`, sizes, modules
---@field tapes lt.Tape[] the gradient tapes that record, the innermost last. autograd; `apply`
---@field overlay? lt.Overlay holds writes back. graph/trace and autograd/gradients; views
---@field raw? boolean operands bypass the overlay. sharding and the backward pass; views
---@field rewriter? lt.Rewriter gets each op in place of `apply`. nn/rewrite and train/skipped_rows; `apply` and modules
---@field stream? lt.Tensor the random stream, if not the default one. ops/random; ops/random and graph/compile
---@field overrides? table<string, any> what `depend` gives for these keys, in every state. models/programs; `depend`
---@field pinned? table<table, table> by state: values that stand in for its own, and take the changes to them. train/objective; `depend`, `change`
---@field adapt? lt.Adapting stands in for every layer's adapters. models/programs; nn/adaptable
---@field alone? string the call in which this process works without its MPI peers. sharding/groups; collectives and io/folder
---@field outer_call_gathers? boolean an enclosing call will gather sharded results. sharding/whole_results, both ways
---@field changes? integer this coroutine's share of `scope.changes`. `count_change`; graph/compile
---@field poll_round? table while it stays the same, a graph polls its plain tables once. generation/engine/step, and graph/compile clears it for eager code; graph/guards
---@field profile? table collects the cost of each run. profile; execute

local scope = {}

--- Counts the changes that could invalidate a trace or a program. While it stands still, a call can skip its guards.
scope.changes = 0

--- The tapes that are recording, each with its coroutine. LuaJIT has no value for the main one.
---@type table<lt.Tape, thread|"main">
scope.open_tapes = setmetatable({}, { __mode = "kv" })

---@type table<thread, lt.Scope>
local scopes = setmetatable({}, { __mode = "k" })

-- A paused job's scope can reach its own coroutine, through a model and its engine, and LuaJIT would never collect such
-- an entry of `scopes`. So the job holds its scope, and this only finds it.
---@type table<thread, lt.Scope>
local scopes_of_jobs = setmetatable({}, { __mode = "kv" })

---@return lt.Scope
function scope.current()
  local thread = coroutine.running() or scopes
  local current = scopes_of_jobs[thread] or scopes[thread]
  if not current then
    current = { tapes = {} }
    local job = jobs.running()
    if job then
      job.scope, scopes_of_jobs[thread] = current, current
    else
      scopes[thread] = current
    end
  end
  return current
end

--- Calls `body(...)` with some fields of the scope set; false clears one. They are restored even if it raises.
---@param fields table
---@param body function|lt.Op
---@param ... any
---@return any ...
function scope.with(fields, body, ...)
  local current, before = scope.current(), {}
  for name, value in pairs(fields) do
    before[name], current[name] = current[name], value or nil
  end
  return errors.finally(body --[[@as function]], function()
    for name in pairs(fields) do
      current[name] = before[name]
    end
  end, ...)
end

--- Calls `body(...)` eagerly, outside any trace or tape: for work such as making a parameter or a constant.
---@param body function|lt.Op
---@param ... any
---@return any ...
function scope.outside(body, ...)
  return scope.with({ trace = false, tapes = {}, overlay = false, raw = false, rewriter = false }, body, ...)
end

--- The value that the scope's overrides or pins put in place of `state[key]`, or nil.
---@param current lt.Scope
---@param state table
---@param key any
---@return any
function scope.overridden(current, state, key)
  local overrides, pinned = current.overrides, current.pinned and current.pinned[state]
  if overrides and overrides[key] ~= nil then return overrides[key] end
  if pinned then return pinned[key] end
end

--- Gives a pinned value another, for this coroutine and as long as the pin lasts. Tells whether it was pinned.
---@param state table
---@param key any
---@param value any
---@return boolean
function scope.change_pinned(state, key, value)
  local all = scope.current().pinned
  local pinned = all and all[state]
  if not pinned or pinned[key] == nil then return false end
  pinned[key] = value or false
  return true
end

--- Reads `state[key]`, such as a module's mode. A graph traced meanwhile is valid only while it stays the same.
---@param state table
---@param key any names it in messages
---@param of_module? boolean the state is a module's fields, of which graph/dependencies.lua may guard only some
---@return any
function scope.depend(state, key, of_module)
  local current = scope.current()
  if current.overrides or current.pinned then
    local value = scope.overridden(current, state, key)
    if value ~= nil then return value end
  end
  if current.trace then current.trace:depend(state, key, of_module) end
  return state[key]
end

function scope.count_change()
  local current = scope.current()
  scope.changes, current.changes = scope.changes + 1, (current.changes or 0) + 1
end

--- Sets a value that is read through `depend`.
---@param state table
---@param key string
---@param value any
function scope.change(state, key, value)
  if scope.change_pinned(state, key, value) then return end
  state[key] = value
  scope.count_change()
end

return scope
