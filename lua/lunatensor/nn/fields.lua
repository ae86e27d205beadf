--- Where a module keeps its fields, and the walk over the tensors and modules that they hold.
---
--- A module keeps them in a record under a private key. So every read and write of a field reaches a
--- metamethod, and a trace can know what it depends on.

local class = require("lunatensor.tensor.class")
local jobs = require("lunatensor.util.jobs")
local scope = require("lunatensor.tensor.scope")
local tables = require("lunatensor.util.tables")

---@class lt.ModuleRecord
---@field values table by key
---@field order any[] the keys, in the order of their first assignment
---@field known table<any, true> the same keys
---@field data? table see `fields.private`

local RECORD, UNSHARED = {}, {}

local fields = {}

---@param Class table
---@return lt.Module
function fields.new(Class)
  local values, trace = {}, scope.current().trace
  if trace then trace.dependencies:create(values) end
  return setmetatable({ [RECORD] = { values = values, order = {}, known = {} } }, Class)
end

--- A module of another class, whose fields are the very same as this one's.
---@param module lt.Module
---@param Class table
---@return lt.Module
function fields.share(module, Class)
  return setmetatable({ [RECORD] = module[RECORD] }, Class)
end

---@param value any
---@return boolean
function fields.is_module(value)
  return type(value) == "table" and rawget(value, RECORD) ~= nil
end

--- The table of the fields' values, which is the state that `scope.depend` gets.
---@param module lt.Module
---@return table
function fields.watched(module)
  return module[RECORD].values
end

--- A place for the library's own data about a module. It is no field, so no walk or trace sees it, and it lives exactly
--- as long as the module does.
---@param module lt.Module
---@return table
function fields.private(module)
  local record = module[RECORD]
  record.data = record.data or {}
  return record.data
end

--- Like `private`, for data that a rewritten module must not share with its original.
---@param module lt.Module
---@return table
function fields.unshared(module)
  if not rawget(module, UNSHARED) then rawset(module, UNSHARED, {}) end
  return module[UNSHARED]
end

--- Reads a field, or else what the module has from its class.
---@param module lt.Module
---@param key any
---@return any
function fields.get(module, key)
  local record, Class = rawget(module, RECORD), getmetatable(module)
  local value = record and scope.depend(record.values, key, true)
  if value ~= nil then return value end
  local trace = scope.current().trace
  if trace then trace.dependencies:read_inherited(Class, key) end
  return Class[key]
end

---@param module lt.Module
---@param key any
---@param value any
function fields.set(module, key, value)
  local record, trace = module[RECORD], scope.current().trace
  if scope.change_pinned(record.values, key, value) then return end
  if not record.known[key] then
    record.known[key], record.order[#record.order + 1] = true, key
  end
  if trace then trace.dependencies:assign(record.values, key) end
  if rawequal(record.values[key], value) then
    record.values[key] = value -- 2.0 equals 2, and outdates nothing.
  else
    scope.change(record.values, key, value)
  end
end

--- The length of the list that a module's integer fields make.
---@param module lt.Module
---@return integer
function fields.length(module)
  local length = 0
  while module[length + 1] ~= nil do
    length = length + 1
  end
  return length
end

local function in_order(module, read)
  local record, position = module[RECORD], 0
  return function()
    while position < #record.order do
      position = position + 1
      local key = record.order[position]
      local value = read(record.values, key, true)
      if value ~= nil then return key, value end
    end
  end
end

--- Like `pairs`, in the order in which the fields were first assigned.
---@param module lt.Module
---@return fun(): any, any
function fields.pairs(module)
  return in_order(module, scope.depend)
end

--- Whether a walk looks inside it. Objects of other classes, such as a tokenizer or a graph, keep their own tensors.
---@param value any
---@return boolean
function fields.is_container(value)
  return fields.is_module(value) or tables.is_plain(value)
end

--- Item 1 of a list is "0" in a path. Only strings and numbers are names.
local function name_of(key)
  return type(key) == "string" and key or type(key) == "number" and tostring(key - 1) or nil
end

--- The fields of a module or a plain table, in a fixed order, under their names in a path.
---@param container table
---@return fun(): string?, any
function fields.named(container)
  local step = fields.is_module(container) and in_order(container, rawget) or tables.sorted_pairs(container)
  return function()
    for key, value in step do
      if name_of(key) then return name_of(key), value end
    end
  end
end

local function holds_tables(map)
  for _, value in next, map do
    if type(value) == "table" then return true end
  end
  return false
end

--- Calls `visit` for the module, as "", and for each tensor and module inside it, under each of its paths.
---@param root lt.Module
---@param visit fun(path: string, value: lt.Tensor|lt.Module)
function fields.walk(root, visit)
  local open = {}
  local function descend(path, value)
    if open[value] then return end
    local record = rawget(value, RECORD)
    if record or class.is(value) then visit(path, value) end
    if not (record or (tables.is_plain(value) and holds_tables(value))) then return end
    open[value] = true
    jobs.soft_pause()
    local values = record and record.values or value
    for _, key in ipairs(record and record.order or tables.sorted_keys(value)) do
      local name = type(values[key]) == "table" and name_of(key)
      if name then descend(path == "" and name or path .. "." .. name, values[key]) end
    end
    open[value] = nil
  end
  descend("", root)
end

return fields
