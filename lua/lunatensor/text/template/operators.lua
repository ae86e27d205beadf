--- Python's operators, subscripts and slices.

local json = require("lunatensor.util.json")
local printing = require("lunatensor.text.template.printing")
local strings = require("lunatensor.text.template.strings")
local tables = require("lunatensor.util.tables")
local values = require("lunatensor.text.template.values")

local operators = {}

local LARGEST_INTEGER = 2 ^ 53

local ARITHMETIC = {
  ["+"] = function(a, b)
    return a + b
  end,
  ["-"] = function(a, b)
    return a - b
  end,
  ["*"] = function(a, b)
    return a * b
  end,
  ["/"] = function(a, b)
    return a / b
  end,
  ["%"] = function(a, b)
    return a % b
  end,
  ["//"] = function(a, b)
    return (a - a % b) / b
  end,
  ["**"] = function(a, b)
    return a ^ b
  end,
}

--- Works in floats, so that an integer too large to be exact is an error and never wraps around.
local function arithmetic(budget, operator, a, b)
  local x, y = values.number(a), values.number(b)
  if not x or not y then
    budget:fail("cannot apply '%s' to %s and %s", operator, values.describe(a), values.describe(b))
  end
  if y == 0 and operator:find("[/%%]") then budget:fail("division by zero") end
  local result = ARITHMETIC[operator](x + 0.0, y + 0.0)
  if not values.integer(a) or not values.integer(b) or operator == "/" or (operator == "**" and y < 0) then
    return json.float(result)
  end
  if math.max(math.abs(x + 0.0), math.abs(y + 0.0), math.abs(result)) >= LARGEST_INTEGER then
    budget:fail("integers beyond 2^53 are not supported")
  end
  return result == 0 and 0 or math.floor(result)
end

local function repeated(budget, sequence, times)
  times = #sequence == 0 and 0 or math.max(times, 0)
  if type(sequence) == "string" then
    budget:check_length(#sequence * (times + 0.0))
    budget:scan(#sequence * times)
    return sequence:rep(times)
  end
  budget:spend(#sequence * (times + 0.0))
  local list = values.list({}, sequence.tuple and "tuple")
  for _ = 1, times do
    tables.extend(list, sequence)
  end
  return list
end

local function is_sequence(value)
  return type(value) == "string" or values.kind(value) == "list"
end

---@param budget lt.TemplateBudget
---@param operator string
function operators.binary(budget, operator, a, b)
  if operator == "~" then return budget:join({ printing.text(budget, a), printing.text(budget, b) }) end
  if operator == "+" and is_sequence(a) and values.kind(a) == values.kind(b) then
    if type(a) == "string" then return budget:join({ a, b }) end
    budget:spend(#a + #b)
    return values.list(tables.extend(tables.slice(a, 1), b), a.tuple and "tuple")
  end
  if operator == "*" and is_sequence(a) and values.integer(b) then return repeated(budget, a, values.integer(b)) end
  if operator == "*" and is_sequence(b) and values.integer(a) then return repeated(budget, b, values.integer(a)) end
  return arithmetic(budget, operator, a, b)
end

local function less(budget, a, b)
  if values.number(a) and values.number(b) then return values.number(a) < values.number(b) end
  if type(a) ~= "string" or type(b) ~= "string" then
    budget:fail("cannot order %s and %s", values.describe(a), values.describe(b))
  end
  budget:spend(1 + math.min(#a, #b))
  return tables.bytewise(a, b)
end

local function field(budget, object, key)
  budget:scan(type(key) == "string" and #key or 0)
  return object.fields[key]
end

local function within(budget, wanted, container)
  if type(container) == "string" then
    if type(wanted) ~= "string" then budget:fail("cannot look for %s in a string", values.describe(wanted)) end
    return strings.find(budget, container, wanted) ~= nil
  end
  if values.kind(container) == "dict" then return field(budget, container, wanted) ~= nil end
  for _, item in ipairs(values.items(budget, container)) do
    if values.equal(budget, item, wanted) then return true end
  end
  return false
end

---@type table<string, fun(budget: lt.TemplateBudget, a: any, b: any): boolean>
operators.comparisons = {
  ["=="] = values.equal,
  ["!="] = function(budget, a, b)
    return not values.equal(budget, a, b)
  end,
  ["<"] = less,
  [">"] = function(budget, a, b)
    return less(budget, b, a)
  end,
  ["<="] = function(budget, a, b)
    return less(budget, a, b) or values.equal(budget, a, b)
  end,
  [">="] = function(budget, a, b)
    return less(budget, b, a) or values.equal(budget, a, b)
  end,
  ["in"] = within,
  ["not in"] = function(budget, a, b)
    return not within(budget, a, b)
  end,
}

--- `object[key]`, or nil if there is none.
---@param budget lt.TemplateBudget
function operators.item(budget, object, key)
  if values.kind(object) == "undefined" then budget:fail("%s", object.reason) end
  if type(object) == "table" and object.fields then return field(budget, object, key) end
  local index = values.integer(key)
  if not index or not is_sequence(object) then return nil end
  local items = type(object) == "string" and strings.characters(budget, object) or object
  return items[index < 0 and #items + index + 1 or index + 1]
end

local function slice_bound(budget, bound, default)
  if bound == values.none then return default end
  return values.integer(bound) or budget:fail("a slice takes integers, not %s", values.describe(bound))
end

--- The first and last positions, from 0, that a slice visits among `count` items.
local function slice_range(budget, count, start, stop, step)
  local least, most = step > 0 and 0 or -1, step > 0 and count or count - 1
  local function clamp(bound, default)
    bound = slice_bound(budget, bound)
    return bound and math.max(least, math.min(most, bound < 0 and bound + count or bound)) or default
  end
  if step > 0 then return clamp(start, least), clamp(stop, most) - 1 end
  return clamp(start, most), clamp(stop, least) + 1
end

--- `object[start:stop:step]`, where a missing bound is none.
---@param budget lt.TemplateBudget
function operators.slice(budget, object, start, stop, step)
  if not is_sequence(object) then budget:fail("cannot slice %s", values.describe(object)) end
  step = slice_bound(budget, step, 1)
  if step == 0 then budget:fail("a slice's step cannot be 0") end
  local items, part = type(object) == "string" and strings.characters(budget, object) or object, {}
  local first, last = slice_range(budget, #items, start, stop, step)
  for i = first, last, step do
    part[#part + 1] = items[i + 1]
  end
  budget:spend(#part)
  return type(object) == "string" and table.concat(part) or values.list(part, object.tuple and "tuple")
end

return operators
