--- What a trace read besides its arguments: the fields of modules, the plain tables in those, and other state that
--- goes through `scope.depend`. A graph is valid only while all of it stays the same.
---
--- A module's *parts* are the tensors and modules that it holds, and its *settings* are its other values, such as
--- numbers and functions. Parts are always guarded. Settings are guarded where the user didn't ask for a trace, and so
--- doesn't expect anything to be fixed by one.

local class = require("lunatensor.tensor.class")
local jobs = require("lunatensor.util.jobs")
local protocol = require("lunatensor.tensor.protocol")
local scope = require("lunatensor.tensor.scope")
local tables = require("lunatensor.util.tables")

--- How a kind of trace treats what a graph cannot follow by itself. `lt.trace` has none of these.
---@class lt.TracePolicy
---@field guards_settings? boolean settings are guarded, and a function that assigns to a module's field runs eagerly
---@field eager_for_hooks? boolean a function that meets a hook which is not marked `traceable` runs eagerly
---@field eager_for_code? boolean so does one that meets a `forward` set on an instance, or that reads a tensor's values
---@field bf16? boolean its graphs multiply in bfloat16, so it cannot run eagerly

--- What a trace read from one table.
---@class lt.Reading
---@field state table
---@field values table by key
---@field module? string the path of the module that read it, for messages
---@field field? any for a plain table, the module's field that leads to it
---@field of_module? boolean the state is a module's fields
---@field whole? boolean a setting under a new key counts as a change too

---@class lt.Dependencies
---@field policy lt.TracePolicy
---@field eager_reason? string why the function that is being traced must run eagerly instead
---@field private counted lt.Reading[] of state whose changes `scope.changes` counts
---@field private polled lt.Reading[] of plain tables and classes, which nothing watches, so that each call must look
---@field private readings table<table, lt.Reading> by state
---@field private assigned table<table, table|false> the values that the trace overwrote, by state; false for a new module
local Dependencies = {}
Dependencies.__index = Dependencies

-- In place of a value that was read: nil, and anything but a part.
local NIL, NO_PART = {}, {}

---@param policy? lt.TracePolicy
---@return lt.Dependencies
function Dependencies.new(policy)
  return setmetatable({ policy = policy or {}, counted = {}, polled = {}, readings = {}, assigned = {} }, Dependencies)
end

local function is_part(value)
  return class.is(value) or protocol.of(value) ~= nil
end

--- A class whose objects only hold settings, as a model's config does, says so with `__settings`.
local function is_inspected(value)
  local kind = getmetatable(value)
  return tables.is_plain(value) or (type(kind) == "table" and rawget(kind, "__settings"))
end

local function stored(value)
  return value == nil and NIL or value
end

local function set_stored(state, key, value)
  if rawequal(value, NIL) then value = nil end
  scope.change(state, key, value)
end

local function matches(expected, value)
  if rawequal(expected, NO_PART) then return not is_part(value) end
  return rawequal(expected, stored(value)) or (type(value) == "number" and value ~= value and expected ~= expected)
end

---@private
function Dependencies:reading_of(state, list, module)
  local reading = self.readings[state]
  if not reading then
    reading = { state = state, values = {}, module = module }
    self.readings[state], list[#list + 1] = reading, reading
  end
  return reading
end

--- Notes a plain table, and those inside it, as they are now: there is no telling which entries the code will read.
---@private
function Dependencies:inspect(state, field, module)
  if self.readings[state] then return end
  local reading = self:reading_of(state, self.polled, module)
  reading.field, reading.whole = field, self.policy.guards_settings
  for key, value in next, state do
    reading.values[key] = value
    if is_inspected(value) then self:inspect(value, field, module) end
  end
  reading.values[#state + 1] = NIL -- A list may grow.
end

--- Notes that the trace reads `state[key]`.
---@param state table
---@param key any
---@param of_module? boolean
---@param module? string
function Dependencies:read(state, key, of_module, module)
  local reading, value = self:reading_of(state, self.counted, module), state[key]
  if reading.values[key] ~= nil then return end
  reading.values[key], reading.of_module = stored(value), of_module
  if of_module and key ~= protocol.HOOKS and is_inspected(value) then self:inspect(value, key, module) end
end

--- Notes that the trace reads a method, or another value that a module has from its class.
---@param Class table
---@param key any
function Dependencies:read_inherited(Class, key)
  if not self.policy.guards_settings then return end
  local values = self:reading_of(Class, self.polled, Class.__name).values
  if values[key] == nil then values[key] = stored(Class[key]) end
end

--- Notes that the trace has made a module, whose fields it may assign as it likes.
---@param state table
function Dependencies:create(state)
  self.assigned[state] = false
end

--- Notes that the trace is about to assign to a module's field.
---@param state table
---@param key any
function Dependencies:assign(state, key)
  if not self.policy.guards_settings or self.assigned[state] == false then return end
  local before = self.assigned[state] or {}
  if before[key] == nil then before[key] = stored(state[key]) end
  self.assigned[state] = before
end

--- Makes the trace in progress depend on all that a graph which it calls depends on.
---@param inner lt.Dependencies
function Dependencies:include(inner)
  tables.extend(self.polled, inner.polled)
  for _, reading in ipairs(inner.counted) do
    for key in next, reading.values do
      scope.depend(reading.state, key, reading.of_module)
    end
  end
end

--- A tensor of a trace has no elements, so one that the traced code left in a module is taken out again. Returns the
--- name of the field that had it.
---@param trace lt.Trace
---@return any
function Dependencies:take_back_tensors(trace)
  local field
  for state, reading in next, self.readings do
    for key, before in next, reading.values do
      local now = rawget(state, key)
      if class.is(now) and now._trace == trace and not rawequal(now, before) then
        set_stored(state, key, before)
        field = reading.field or key
      end
    end
    jobs.soft_pause()
  end
  return field
end

--- A graph would not repeat an assignment to a module's field. This undoes those of the trace, if there were any, and
--- has the function run eagerly.
function Dependencies:undo_assignments()
  for state, values in next, self.assigned do
    for key, before in next, values or {} do
      if not matches(before, state[key]) then
        set_stored(state, key, before)
        if self.readings[state] then self.readings[state].values[key] = nil end
        self.eager_reason = self.eager_reason or ("it assigns to a module's field '%s'"):format(tostring(key))
      end
    end
  end
  self.assigned = {}
end

--- Drops the entries of a plain table that the graph doesn't depend on, and tells whether any is left.
---@private
function Dependencies:prune_table(state, is_used, pruned)
  if pruned[state] ~= nil then return pruned[state] end
  pruned[state] = true
  local values, settings = self.readings[state].values, self.policy.guards_settings
  local past_end, is_empty, is_needed, in_list = nil, true, false, false
  for key, value in next, values do
    if rawequal(value, NIL) then
      past_end = key
    else
      local keep = settings or false ---@type boolean
      if is_part(value) then keep = is_used(value) end
      if is_inspected(value) and self.readings[value] then keep = self:prune_table(value, is_used, pruned) end
      is_empty, is_needed, in_list = false, is_needed or keep, in_list or (keep and type(key) == "number")
      if not keep then values[key] = nil end
    end
  end
  -- An empty table may be a list that has yet to get its first part.
  if past_end and not (in_list or is_empty) then values[past_end] = nil end
  pruned[state] = is_needed or is_empty or settings or false
  return pruned[state]
end

--- Ends the recording, and keeps what the policy asks for. A part in a plain table counts only if the trace used it.
---@param captured table<lt.Tensor, any> the tensors that the trace used
function Dependencies:finish(captured)
  local pruned = {}
  local function is_used(part)
    if class.is(part) then return captured[part] ~= nil end
    return self.readings[protocol.of(part).fields(part)] ~= nil
  end
  for _, reading in jobs.ipairs(self.counted) do
    local values = reading.values
    for key, value in next, reading.of_module and values or NIL do
      local is_guarded = self.policy.guards_settings or is_part(value) or key == "training" or key == protocol.HOOKS
      if self.readings[value] and self.readings[value].field ~= nil then
        is_guarded = self:prune_table(value, is_used, pruned) or is_guarded
      end
      if not is_guarded then values[key] = NO_PART end
    end
  end
end

---@return boolean
function Dependencies:is_empty()
  return #self.counted + #self.polled == 0
end

local function change_text(reading, key)
  if key == class.BASE_KEY then return "a view that it holds has been closed, or given memory of its own" end
  local module = reading.module and reading.module ~= "" and " of " .. reading.module or ""
  if key == protocol.HOOKS then return ("the hooks%s have changed since the trace"):format(module) end
  return ("'%s'%s has changed since the trace"):format(tostring(reading.field or key), module)
end

--- What has changed in the plain tables and classes, or nil.
---@return string?
function Dependencies:polled_change()
  for i = 1, #self.polled do
    local reading = self.polled[i]
    local state, values = reading.state, reading.values
    for key, expected in next, values do
      local value = state[key]
      if not (rawequal(expected, value) or matches(expected, value)) then return change_text(reading, key) end
    end
    for key, value in next, reading.whole and state or NIL do
      if values[key] == nil and not is_part(value) then return change_text(reading, key) end
    end
  end
end

--- What has changed in the rest, as this coroutine sees it, or nil.
---@return string?
function Dependencies:counted_change()
  local current = scope.current()
  for _, reading in ipairs(self.counted) do
    for key, expected in next, reading.values do
      local value = scope.overridden(current, reading.state, key)
      if value == nil then value = reading.state[key] end
      if not matches(expected, value) then return change_text(reading, key) end
    end
  end
end

--- The captured views, which a graph holds by way of their bases.
---@return lt.Tensor[]
function Dependencies:views()
  local found = {}
  for _, reading in ipairs(self.counted) do
    if class.is(reading.state) then found[#found + 1] = reading.state end
  end
  return found
end

return Dependencies
