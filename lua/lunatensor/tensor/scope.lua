--- What the running coroutine is in the middle of: a trace, gradient tapes, a random stream.
--- Each coroutine has its own scope, so a host's other coroutines are never recorded.

local errors = require("lunatensor.util.errors")

---@class lt.Scope
---@field trace? lt.Trace ops are recorded in it rather than run
---@field tapes lt.Tape[] the innermost last
---@field overlay? lt.Overlay holds writes back, under a trace or a tape
---@field raw? boolean operands are taken as they are, without a look at the overlay
---@field origin? lt.Node new nodes take its module and line
---@field module? string the path of the module being called, under a trace
---@field stream? lt.Tensor the random stream, if it is not the default one
---@field overrides? table<string, any> what `depend` gives for these keys; only for the states in `within`, if set
---@field alone? string the call inside which this process works without the others of its job
---@field settling? boolean an outer call will make its results whole
---@field changes? integer its own share of `scope.changes`
---@field profile? table collects the cost of each run

local scope = {}

--- Counts the changes that may outdate a trace or a program, so that a warm call checks one number.
scope.changes = 0

--- The tapes that are recording, each with its coroutine.
---@type table<lt.Tape, thread>
scope.open_tapes = setmetatable({}, { __mode = "kv" })

---@type table<thread, lt.Scope>
local scopes = setmetatable({}, { __mode = "k" })

---@return lt.Scope
function scope.current()
  local thread = coroutine.running() or scopes
  local current = scopes[thread]
  if not current then
    current = { tapes = {} }
    scopes[thread] = current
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
  return scope.with({ trace = false, tapes = {}, overlay = false, raw = false, origin = false }, body, ...)
end

--- Reads `state[key]`, such as a module's mode. A graph traced meanwhile is valid only while it stays the same.
---@param state table
---@param key string names it in messages
---@return any
function scope.depend(state, key)
  local current = scope.current()
  local overrides = current.overrides
  if overrides and overrides[key] ~= nil and (not overrides.within or overrides.within[state]) then
    return overrides[key]
  end
  if current.trace then current.trace:depend(state, key) end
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
  state[key] = value
  scope.count_change()
end

return scope
