--- The methods of strings and dicts, and looking up a member. None of them changes its object.

local calls = require("lunatensor.text.template.calls")
local core = require("lunatensor.util.core")
local errors = require("lunatensor.util.errors")
local operators = require("lunatensor.text.template.operators")
local strings = require("lunatensor.text.template.strings")
local tables = require("lunatensor.util.tables")
local values = require("lunatensor.text.template.values")

local methods = { string = {}, dict = {} }

local function string_method(signature, body)
  calls.define(methods.string, signature, body)
end
local function dict_method(signature, body)
  calls.define(methods.dict, signature, body)
end

for name, sides in pairs({ strip = "both", lstrip = "left", rstrip = "right" }) do
  string_method(name .. "(text: string, chars?: string)", function(budget, text, characters)
    return strings.strip(budget, text, characters, sides)
  end)
end

for name, part in pairs({
  startswith = function(text, length)
    return text:sub(1, length)
  end,
  endswith = function(text, length)
    return text:sub(math.max(#text - length, 0) + 1)
  end,
}) do
  string_method(name .. "(text: string, affix)", function(budget, text, affixes)
    for _, affix in ipairs(values.kind(affixes) == "list" and affixes or { affixes }) do
      if type(affix) ~= "string" then budget:fail("'%s' takes strings, not %s", name, values.describe(affix)) end
      budget:scan(#affix)
      if part(text, #affix) == affix then return true end
    end
    return false
  end)
end

local function capitalize(text)
  local first, rest = text:match("^(.?[\128-\191]*)(.*)$")
  return core.uppercase(first) .. core.lowercase(rest)
end

for name, change in pairs({ lower = core.lowercase, upper = core.uppercase, capitalize = capitalize }) do
  string_method(name .. "(text: string)", function(budget, text)
    budget:spend(#text / 8)
    return change(text)
  end)
end

string_method("split(text: string, sep?: string, maxsplit?: integer)", function(budget, text, separator, limit)
  return values.list(strings.split(budget, text, separator, limit))
end)

string_method(
  "replace(text: string, old: string, new: string, count?: integer)",
  function(budget, text, old, new, limit)
    return budget:join(strings.split(budget, text, old, limit), new)
  end
)

string_method("find(text: string, sub: string)", function(budget, text, wanted)
  local position = strings.find(budget, text, wanted)
  return position and strings.length(budget, text:sub(1, position - 1)) or -1
end)

string_method("join(separator: string, items: items)", function(budget, separator, items)
  for _, item in ipairs(items) do
    if type(item) ~= "string" then budget:fail("'join' takes strings, not %s", values.describe(item)) end
  end
  return budget:join(items, separator)
end)

dict_method("get(dict: dict, key, default?)", function(budget, dict, key, default)
  local value = operators.item(budget, dict, key)
  if value == nil then value = default end
  return value == nil and values.none or value
end)

for name, entry in pairs({
  keys = function(key)
    return key
  end,
  values = function(_, value)
    return value
  end,
  items = function(key, value)
    return values.list({ key, value }, "tuple")
  end,
}) do
  dict_method(name .. "(dict: dict)", function(budget, dict)
    budget:spend(3 * #dict.keys)
    return values.list(tables.map(dict.keys, function(key)
      return entry(key, dict.fields[key])
    end))
  end)
end

local function bound_method(object, name)
  local class = type(object) == "string" and methods.string or values.kind(object) == "dict" and methods.dict
  local method = class and class[name]
  return method and function(budget, arguments)
    return method(budget, calls.prepend(object, arguments))
  end or nil
end

--- `object[key]`: the item, else the method, else undefined.
---@param budget lt.TemplateBudget
function methods.item(budget, object, key)
  local item = operators.item(budget, object, key)
  if item ~= nil then return item end
  local name = type(key) == "table" and values.kind(key) or errors.describe(key)
  return bound_method(object, key) or values.undefined(values.describe(object) .. " has no " .. name)
end

--- `object.name`: the method, else the item, else undefined.
---@param budget lt.TemplateBudget
---@param name string
function methods.attribute(budget, object, name)
  local method = bound_method(object, name)
  return method or methods.item(budget, object, name)
end

return methods
