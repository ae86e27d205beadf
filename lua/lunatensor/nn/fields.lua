--- Where a module keeps its fields, and the walk over the tensors and modules that they hold.

local class = require("lunatensor.tensor.class")
local jobs = require("lunatensor.util.jobs")
local scope = require("lunatensor.tensor.scope")
local tables = require("lunatensor.util.tables")

local fields = {}

--- By module: the fields that traces depend on, and the keys of all fields in the order of their first assignment.
---@type table<table, { watched: table, order: any[], known: table<any, true> }>
local records = setmetatable({}, { __mode = "k" })

---@param Class table
---@return lt.Module
function fields.new(Class)
  local module = setmetatable({}, Class)
  records[module] = { watched = {}, order = {}, known = {} }
  return module
end

---@param value any
---@return boolean
function fields.is_module(value)
  return records[value] ~= nil
end

---@param module lt.Module
---@return table
function fields.watched(module)
  return records[module].watched
end

--- Assigns a field that is not a raw one yet.
---@param module lt.Module
---@param key any
---@param value any
function fields.set(module, key, value)
  local record = records[module]
  if not record.known[key] then
    record.known[key], record.order[#record.order + 1] = true, key
  end
  local watch = key == "training" or value == false or class.is(value) or records[value] ~= nil
  if not watch then
    rawset(module, key, value)
    value = nil
  end
  if record.watched[key] ~= value then scope.change(record.watched, key, value) end
end

--- Like `pairs`, in the order in which the fields were first assigned.
---@param module lt.Module
---@return fun(): any, any
function fields.pairs(module)
  local record, position = records[module], 0
  return function()
    while position < #record.order do
      position = position + 1
      local key = record.order[position]
      local value = rawget(module, key)
      if value == nil then value = record.watched[key] end
      if value ~= nil then return key, value end
    end
  end
end

--- Whether a walk looks inside it. Objects of other classes, such as a tokenizer or a graph, keep their own tensors.
---@param value any
---@return boolean
function fields.is_container(value)
  return type(value) == "table" and (records[value] ~= nil or not getmetatable(value))
end

--- The fields of a module or a plain table, in a fixed order, under their names in a path: item 1 of a list is "0".
---@param container table
---@return fun(): string?, any
function fields.named(container)
  local step = (records[container] and fields.pairs or tables.sorted_pairs)(container)
  return function()
    for key, value in step do
      if type(key) == "string" then return key, value end
      if type(key) == "number" then return tostring(key - 1), value end
    end
  end
end

--- Calls `visit` for the module, as "", and for each tensor and module inside it, under each of its paths.
---@param root lt.Module
---@param visit fun(path: string, value: lt.Tensor|lt.Module)
function fields.walk(root, visit)
  local open = {}
  local function descend(path, value)
    if open[value] then return end
    if class.is(value) or records[value] then visit(path, value) end
    if not fields.is_container(value) then return end
    open[value] = true
    jobs.soft_pause()
    for name, child in fields.named(value) do
      if type(child) == "table" then descend(path == "" and name or path .. "." .. name, child) end
    end
    open[value] = nil
  end
  descend("", root)
end

return fields
