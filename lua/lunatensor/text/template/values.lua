--- A template's values, which behave as Python's.
---
--- Strings, numbers, booleans and functions are Lua's own, but for a whole float on LuaJIT, which `json.float` boxes.
--- The rest are tables with a `kind`:
---   list       its items in order; `tuple` or `lazy` marks what would be a tuple or a generator
---   dict       `keys` in order, and `fields` by key
---   namespace  `fields`, which a template may set; `loop` is the same, read-only
---   undefined  `reason`, for the error if it is used

local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local json = require("lunatensor.util.json")
local strings = require("lunatensor.text.template.strings")
local tables = require("lunatensor.util.tables")

local values = {}

local MAX_IMPORT_DEPTH = 100
-- A Lua table has no order, so its keys take the one in which tools are usually written.
local LEADING_KEYS = { "role", "type", "name", "description" }
-- An empty Lua table is a list, except where tools and their calls hold objects.
local HOLDS_DICT = { arguments = true, parameters = true, properties = true }

values.none = { kind = "none" }

---@param reason string
function values.undefined(reason)
  return { kind = "undefined", reason = reason }
end

--- Makes a Lua list, in place, a template's list.
---@param items table
---@param flavor? "tuple"|"lazy"
function values.list(items, flavor)
  items.kind = "list"
  if flavor then items[flavor] = true end
  return items
end

function values.dict()
  return { kind = "dict", keys = {}, fields = {} }
end

function values.put(dict, key, value)
  if dict.fields[key] == nil then dict.keys[#dict.keys + 1] = key end
  dict.fields[key] = value
end

---@return string
function values.kind(value)
  if type(value) ~= "table" then return type(value) end
  return value.kind or json.boxed_float(value) and "number" or "table"
end

--- A value's kind, for messages.
---@return string
function values.describe(value)
  local kind = values.kind(value)
  if kind == "undefined" then return "an undefined value (" .. value.reason .. ")" end
  return kind == "none" and kind or "a " .. kind
end

--- The number that a number or a boolean stands for.
---@return number?
function values.number(value)
  if type(value) == "boolean" then return value and 1 or 0 end
  return type(value) == "number" and value or json.boxed_float(value)
end

---@return integer?
function values.integer(value)
  if type(value) == "boolean" then return values.number(value) end
  return compat.number_kind(value) == "integer" and value or nil
end

---@return boolean
function values.truthy(value)
  local kind = values.kind(value)
  if kind == "list" then return value.lazy or #value > 0 end
  if kind == "dict" then return #value.keys > 0 end
  return kind ~= "undefined" and kind ~= "none" and values.number(value) ~= 0 and value ~= ""
end

--- What a loop over the value visits. The caller must not change it.
---@param budget lt.TemplateBudget
---@return any[]
function values.items(budget, value)
  local kind = values.kind(value)
  if kind == "string" then return strings.characters(budget, value) end
  local items = kind == "list" and value or kind == "dict" and value.keys or kind == "undefined" and {}
  if not items then budget:fail("cannot loop over %s", values.describe(value)) end
  budget:spend(#items)
  return items
end

local function same_members(budget, a, b)
  local keys = a.keys
  if #(keys or a) ~= #(b.keys or b) or a.tuple ~= b.tuple then return false end
  for i = 1, #(keys or a) do
    local key = keys and keys[i] or i
    if not values.equal(budget, (a.fields or a)[key], (b.fields or b)[key]) then return false end
  end
  return true
end

---@param budget lt.TemplateBudget
---@return boolean
function values.equal(budget, a, b)
  budget:scan(type(a) == "string" and type(b) == "string" and #a == #b and #a or 0)
  if values.number(a) then return values.number(a) == values.number(b) end
  local kind = values.kind(a)
  if kind ~= values.kind(b) then return false end
  if kind == "list" or kind == "dict" then return budget:descend(same_members, a, b) end
  return a == b or kind == "undefined"
end

local import

local function import_table(source, path, copies)
  local key = path[#path]
  if json.is_array(source) or (next(source) == nil and not HOLDS_DICT[key] and not json.has_order(source)) then
    local list = values.list({})
    for i = 1, #source do
      list[i] = import(source, i, path, copies)
    end
    return list
  end
  local dict = values.dict()
  local ordered = json.has_order(source) and source or json.ordered(tables.merge(source), LEADING_KEYS)
  for _, name in ipairs(json.keys(ordered)) do
    values.put(dict, name, import(source, name, path, copies))
  end
  return dict
end

--- A copy of `parent[key]`. `path` lists the keys that lead to `parent`, and `copies` keeps shared tables shared.
function import(parent, key, path, copies)
  local value = rawget(parent, key)
  local kind = type(value)
  if kind == "number" then return json.field(parent, key) end
  if kind == "string" or kind == "boolean" or json.boxed_float(value) then return value end
  if value == nil or rawequal(value, json.null) then return values.none end
  if copies[value] then return copies[value] end
  path[#path + 1] = key
  if kind ~= "table" then
    errors.raise(
      "chat template: %s is %s, which a template cannot use",
      table.concat(path, "."),
      errors.describe(value)
    )
  elseif #path > MAX_IMPORT_DEPTH then
    errors.raise("chat template: %s holds itself or is nested more than %d deep", path[1], MAX_IMPORT_DEPTH)
  end
  local copy = import_table(value, path, copies)
  copies[value], path[#path] = next(value) ~= nil and copy or nil, nil
  jobs.pause()
  return copy
end

--- Copies of the caller's variables, which share no table with them.
---@param variables table<string, any>
---@return table<string, any>
function values.import_variables(variables)
  local imported, copies = {}, {}
  for _, name in ipairs(tables.sorted_keys(variables)) do
    imported[name] = import(variables, name, {}, copies)
  end
  return imported
end

return values
