--- Checking arguments and option tables.
---
--- A kind is a table `{ expected = "a positive integer", accept = function }`. `accept` returns the value to use,
--- which may be converted, or nil to refuse it.

local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local suggest = require("lunatensor.util.suggest")
local tables = require("lunatensor.util.tables")

---@class lt.Kind
---@field expected string
---@field accept fun(value: any): any
---@field default? any
---@field required? boolean

local check = {}

---@param expected string
---@param test fun(value: any): any
---@return lt.Kind
function check.kind(expected, test)
  return {
    expected = expected,
    accept = function(value)
      if test(value) then return value end
    end,
  }
end

--- The integer that a number equals, if any.
---@param value any
---@return integer?
function check.to_integer(value)
  return type(value) == "number" and compat.to_integer(value) or nil
end

local function integers(expected, least)
  return {
    expected = expected,
    accept = function(value)
      value = check.to_integer(value)
      if value and value >= least then return value end
    end,
  }
end

local function numbers(expected, test)
  return check.kind(expected, function(value)
    return type(value) == "number" and test(value)
  end)
end

local function of_type(expected, name)
  return check.kind(expected, function(value)
    return type(value) == name
  end)
end

check.any = check.kind("a value", function(value)
  return value ~= nil
end)
check.boolean = of_type("true or false", "boolean")
check.string = of_type("a string", "string")
check.table = of_type("a table", "table")
check.list = check.kind("a list", tables.is_list)
check.path = check.kind("a path", function(v)
  return type(v) == "string" and v ~= "" and not v:find("\0", 1, true)
end)
check.integer = integers("an integer", -math.huge)
check.count = integers("an integer, 0 or more", 0)
check.positive_integer = integers("a positive integer", 1)
check.number = numbers("a number", function(v)
  return v == v
end)
check.finite = numbers("a finite number", function(v)
  return math.abs(v) < math.huge
end)
check.positive = numbers("a positive number", function(v)
  return v > 0 and v < math.huge
end)
check.non_negative = numbers("a number, 0 or more", function(v)
  return v >= 0 and v < math.huge
end)
check.fraction = numbers("a number from 0 to 1", function(v)
  return v >= 0 and v <= 1
end)
check.callable = check.kind("a function", function(value)
  local class = getmetatable(value)
  return type(value) == "function" or (type(class) == "table" and rawget(class, "__call"))
end)

---@param names string[]
---@return lt.Kind
function check.one_of(names)
  return check.kind("one of " .. table.concat(names, ", "), function(value)
    return tables.find(names, value)
  end)
end

---@param item lt.Kind
---@return lt.Kind
function check.list_of(item)
  return {
    expected = "a list, each item " .. item.expected,
    accept = function(list)
      if not tables.is_list(list) then return nil end
      local accepted = {}
      for i = 1, #list do
        accepted[i] = item.accept(list[i])
        if accepted[i] == nil then return nil end
      end
      return accepted
    end,
  }
end

---@param first lt.Kind
---@param second lt.Kind
---@return lt.Kind
function check.either(first, second)
  return {
    expected = first.expected .. " or " .. second.expected,
    accept = function(value)
      local accepted = first.accept(value)
      if accepted == nil then return second.accept(value) end
      return accepted
    end,
  }
end

--- The same kind, with a value to take in place of nil.
---@param kind lt.Kind
---@param value any
---@return lt.Kind
function check.default(kind, value)
  return tables.merge(kind, { default = value })
end

--- The same kind, for an option that must be given.
---@param kind lt.Kind
---@return lt.Kind
function check.required(kind)
  return tables.merge(kind, { required = true })
end

--- Returns the value as `kind` accepts it, or raises "`caller`: `name` must be ..., not ...".
---@param caller string
---@param name string
---@param value any
---@param kind lt.Kind
---@return any
function check.argument(caller, name, value, kind)
  if value == nil and kind.default ~= nil then return kind.default end
  local accepted = kind.accept(value)
  if accepted == nil then
    errors.raise("%s: %s must be %s, not %s", caller, name, kind.expected, errors.describe(value))
  end
  return accepted
end

check.suggest = suggest

--- Checks an option table, which may be nil, and returns a new one with the defaults filled in.
---@param caller string
---@param given any
---@param schema table<string, lt.Kind>
---@return table
function check.options(caller, given, schema)
  given = check.argument(caller, "the options", given, check.default(check.table, {}))
  for name in next, given do
    if not schema[name] then
      local suggestion = type(name) == "string" and check.suggest(name, tables.sorted_keys(schema)) or ""
      errors.raise("%s: unknown option %s%s", caller, errors.describe(name), suggestion)
    end
  end
  local options = {}
  for name, kind in pairs(schema) do
    if given[name] ~= nil or kind.default ~= nil or kind.required then
      options[name] = check.argument(caller, "option '" .. name .. "'", given[name], kind)
    end
  end
  return options
end

--- Raises unless a method was called, with a colon, on an object of its class.
---@param caller string
---@param object any
---@param class table a metatable with a `__name`
function check.self(caller, object, class)
  if getmetatable(object) == class then return end
  errors.raise("%s: call it on a %s, with a colon, not on %s", caller, class.__name, errors.describe(object))
end

return check
