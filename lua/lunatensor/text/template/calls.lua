--- Matching a call's arguments to parameters.
---
--- Whatever a template can call is a `fun(budget, arguments)`. `arguments` is a list, whose field `named` is a dict.

local compat = require("lunatensor.util.compat")
local tables = require("lunatensor.util.tables")
local values = require("lunatensor.text.template.values")

local calls = {}

local function of_kind(kind)
  return function(_, value)
    return values.kind(value) == kind and value or nil
  end
end

local CONVERSIONS = {
  any = function(_, value)
    return value
  end,
  flag = function(_, value)
    return values.truthy(value)
  end,
  integer = function(_, value)
    return values.integer(value)
  end,
  items = values.items,
  string = of_kind("string"),
  dict = of_kind("dict"),
}

--- The argument for each of `names`, by position; nil where there is none.
---@param budget lt.TemplateBudget
---@param callee string
---@param names string[]
---@param arguments table
---@return any[]
function calls.bind(budget, callee, names, arguments)
  budget:spend(#names * (1 + #arguments.named.keys))
  if #arguments > #names then budget:fail("'%s' is given too many arguments", callee) end
  local bound = tables.slice(arguments, 1)
  for _, name in ipairs(arguments.named.keys) do
    local position = tables.find(names, name) or 0
    if position == 0 then budget:fail("'%s' has no parameter '%s'", callee, name) end
    if bound[position] ~= nil then budget:fail("'%s' is given '%s' twice", callee, name) end
    bound[position] = arguments.named.fields[name]
  end
  return bound
end

--- Makes a Lua list, in place, a call's arguments.
---@param list table
---@param named? table
---@return table
function calls.arguments(list, named)
  list.named = named or values.dict()
  return list
end

--- The same arguments, after one more.
---@param arguments table
---@return table
function calls.prepend(first, arguments)
  return tables.extend({ first, named = arguments.named }, arguments)
end

local function convert(budget, callee, parameter, value)
  if parameter.optional and (value == nil or (value == values.none and parameter.kind ~= "any")) then return nil end
  if value == nil then budget:fail("'%s' needs its argument '%s'", callee, parameter.name) end
  local converted = CONVERSIONS[parameter.kind](budget, value)
  if converted == nil then
    budget:fail("'%s' cannot take %s as '%s'", callee, values.describe(value), parameter.name)
  end
  return converted
end

--- Adds to `registry` a function that checks its arguments and then calls `body(budget, ...)`.
--- In `signature`, as in "split(text: string, sep?: string)", a kind is a key of CONVERSIONS and defaults to `any`.
---@param registry table<string, function>
---@param signature string
---@param body function
function calls.define(registry, signature, body)
  local callee, list = signature:match("^(.-)%((.*)%)$")
  local parameters, names = {}, {}
  for name, optional, kind in list:gmatch("([a-z_]+)(%??):? ?([a-z]*)") do
    names[#names + 1] = name
    parameters[#names] = { name = name, optional = optional == "?", kind = kind == "" and "any" or kind }
  end
  registry[callee] = function(budget, arguments)
    local bound = calls.bind(budget, callee, names, arguments)
    for i, parameter in ipairs(parameters) do
      bound[i] = convert(budget, callee, parameter, bound[i])
    end
    return body(budget, compat.unpack(bound, 1, #names))
  end
end

return calls
