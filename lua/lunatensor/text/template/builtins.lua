--- The tests, filters and global functions that a template may use.

local calls = require("lunatensor.text.template.calls")
local compat = require("lunatensor.util.compat")
local methods = require("lunatensor.text.template.methods")
local operators = require("lunatensor.text.template.operators")
local printing = require("lunatensor.text.template.printing")
local strings = require("lunatensor.text.template.strings")
local tables = require("lunatensor.util.tables")
local values = require("lunatensor.text.template.values")

local builtins = { test = {}, filter = {}, globals = {} }

local function test(signature, body)
  calls.define(builtins.test, signature, body)
end
local function filter(signature, body)
  calls.define(builtins.filter, signature, body)
end
local function global(signature, body)
  calls.define(builtins.globals, signature, body)
end

---@param budget lt.TemplateBudget
---@param group "test"|"filter"
---@return function
function builtins.find(budget, group, name)
  local found = builtins[group][name]
  if not found then budget:fail("the %s '%s' is not supported", group, printing.text(budget, name)) end
  return found
end

-- Tests

for name, kinds in pairs({
  undefined = { "undefined" },
  none = { "none" },
  boolean = { "boolean" },
  number = { "number", "boolean" },
  string = { "string" },
  mapping = { "dict" },
  sequence = { "list", "dict", "string", "undefined" },
  iterable = { "list", "dict", "string", "undefined" },
}) do
  test(name .. "(value)", function(_, value)
    return tables.find(kinds, values.kind(value)) ~= nil
  end)
end

for operator, names in pairs({
  ["=="] = { "==", "eq", "equalto" },
  ["!="] = { "!=", "ne" },
  ["<"] = { "<", "lt", "lessthan" },
  ["<="] = { "<=", "le" },
  [">"] = { ">", "gt", "greaterthan" },
  [">="] = { ">=", "ge" },
  ["in"] = { "in" },
}) do
  for _, name in ipairs(names) do
    test(name .. "(value, other)", operators.comparisons[operator])
  end
end

test("defined(value)", function(_, value)
  return values.kind(value) ~= "undefined"
end)
test("true(value)", function(_, value)
  return value == true
end)
test("false(value)", function(_, value)
  return value == false
end)
test("integer(value)", function(_, value)
  return compat.number_kind(value) == "integer"
end)
test("float(value)", function(_, value)
  return values.kind(value) == "number" and not values.integer(value)
end)
test("even(value)", function(budget, value)
  return values.number(operators.binary(budget, "%", value, 2)) == 0
end)
test("odd(value)", function(budget, value)
  return values.number(operators.binary(budget, "%", value, 2)) == 1
end)
test("divisibleby(value, num)", function(budget, value, by)
  return values.number(operators.binary(budget, "%", value, by)) == 0
end)

-- Filters

for name, method in pairs({
  trim = "strip",
  lower = "lower",
  upper = "upper",
  capitalize = "capitalize",
  replace = "replace",
}) do
  builtins.filter[name] = function(budget, arguments)
    arguments[1] = printing.text(budget, arguments[1])
    return methods.string[method](budget, arguments)
  end
end

filter("string(value)", printing.text)
filter("safe(value)", printing.text)
filter("list(value: items)", function(_, items)
  return values.list(tables.slice(items, 1))
end)

filter("length(value)", function(budget, value)
  local kind = values.kind(value)
  if kind == "string" then return strings.length(budget, value) end
  if kind == "list" or kind == "dict" then return #(value.keys or value) end
  return kind == "undefined" and 0 or budget:fail("%s has no length", values.describe(value))
end)
builtins.filter.count = builtins.filter.length

for name, index in pairs({ first = 0, last = -1 }) do
  filter(name .. "(value: items)", function(budget, items)
    return methods.item(budget, values.list(tables.slice(items, 1)), index)
  end)
end

filter("reverse(value)", function(budget, value)
  if type(value) ~= "string" then value = values.list(tables.slice(values.items(budget, value), 1)) end
  return operators.slice(budget, value, values.none, values.none, -1)
end)

filter("default(value, default_value?, boolean?: flag)", function(_, value, default, if_false)
  if values.kind(value) ~= "undefined" and (values.truthy(value) or not if_false) then return value end
  return default == nil and "" or default
end)
builtins.filter.d = builtins.filter.default

filter("items(value)", function(budget, value)
  if values.kind(value) == "undefined" then return values.list({}, "lazy") end
  return values.list(methods.dict.items(budget, calls.arguments({ value })), "lazy")
end)

filter("int(value, default?)", function(budget, value, default)
  if type(value) == "string" then
    local numeral = strings.strip(budget, value, nil, "both")
    value = not numeral:find("[^-+.0-9eE]") and tonumber(numeral) or values.none
  end
  local number = values.number(value)
  if not number then return default == nil and 0 or default end
  return compat.to_integer(number < 0 and math.ceil(number) or math.floor(number))
    or budget:fail("an integer is too large")
end)

--- Follows a path such as "function.name".
local function follow(budget, value, path)
  for _, key in ipairs(type(path) == "string" and strings.split(budget, path, ".") or { path }) do
    value = methods.item(budget, value, type(key) == "string" and key:find("^%d+$") and tonumber(key) or key)
  end
  return value
end

filter("join(value: items, d?, attribute?)", function(budget, items, separator, path)
  local function text(item)
    return printing.text(budget, follow(budget, item, path))
  end
  return budget:join(tables.map(items, text), separator ~= nil and printing.text(budget, separator) or "")
end)

local function sort_key(budget, value, case_sensitive)
  return type(value) == "string" and not case_sensitive and methods.string.lower(budget, calls.arguments({ value }))
    or value
end

--- A stable merge sort, as Python's is. `table.sort` is not stable, and a job cannot pause inside it.
local function merge_sort(entries, precedes)
  if #entries < 2 then return entries end
  local half = math.floor(#entries / 2)
  local left, right =
    merge_sort(tables.slice(entries, 1, half), precedes), merge_sort(tables.slice(entries, half + 1), precedes)
  local merged, i, j = {}, 1, 1
  for position = 1, #entries do
    if not left[i] or (right[j] and precedes(right[j], left[i])) then
      merged[position], j = right[j], j + 1
    else
      merged[position], i = left[i], i + 1
    end
  end
  return merged
end

local function sorted(budget, items, path, case_sensitive, reverse)
  local entries = tables.map(items, function(item)
    return { item = item, key = sort_key(budget, follow(budget, item, path), case_sensitive) }
  end)
  entries = merge_sort(entries, function(a, b)
    budget:spend(1)
    return operators.comparisons[reverse and ">" or "<"](budget, a.key, b.key)
  end)
  return values.list(tables.map(entries, function(entry)
    return entry.item
  end))
end

filter(
  "sort(value: items, reverse?: flag, case_sensitive?: flag, attribute?)",
  function(budget, items, reverse, case_sensitive, path)
    return sorted(budget, items, path, case_sensitive, reverse)
  end
)

filter(
  "dictsort(value: dict, case_sensitive?: flag, by?: string, reverse?: flag)",
  function(budget, dict, case_sensitive, by, reverse)
    local part = ({ key = 0, value = 1 })[by or "key"] or budget:fail("'dictsort' sorts by 'key' or 'value'")
    return sorted(budget, methods.dict.items(budget, calls.arguments({ dict })), part, case_sensitive, reverse)
  end
)

filter("unique(value: items, case_sensitive?: flag, attribute?)", function(budget, items, case_sensitive, path)
  local keys, kept = values.list({}), values.list({}, "lazy")
  for _, item in ipairs(items) do
    local key = sort_key(budget, follow(budget, item, path), case_sensitive)
    if not operators.comparisons["in"](budget, key, keys) then
      keys[#keys + 1], kept[#kept + 1] = key, item
    end
  end
  return kept
end)

filter("indent(s: string, width?, first?: flag, blank?: flag)", function(budget, text, width, first, blank)
  local margin = type(width) == "string" and width or operators.binary(budget, "*", " ", width or 4)
  local lines = strings.lines(budget, text .. "\n")
  for i, line in ipairs(lines) do
    if (i == 1 and first) or (i > 1 and (blank or line ~= "")) then
      budget:scan(#margin + #line)
      lines[i] = margin .. line
    end
  end
  return budget:join(lines, "\n")
end)

--- A function that applies, to an item, the test or filter that `arguments[position]` names, with those after it.
local function partial(budget, group, arguments, position)
  local applied = builtins.find(budget, group, arguments[position])
  local rest = calls.arguments(tables.slice(arguments, position + 1), arguments.named)
  return function(item)
    return budget:descend(applied, calls.prepend(item, rest))
  end
end

--- Filters that make a generator take none, and anything else that is false, as empty.
local function items_if_any(budget, value)
  return values.truthy(value) and values.items(budget, value) or {}
end

function builtins.filter.map(budget, arguments)
  local items = items_if_any(budget, arguments[1])
  if #arguments > 1 then return values.list(tables.map(items, partial(budget, "filter", arguments, 2)), "lazy") end
  local bound = calls.bind(budget, "map", { "value", "attribute", "default" }, arguments)
  if bound[2] == nil then budget:fail("'map' needs a filter or an attribute") end
  local function pick(item)
    local value = follow(budget, item, bound[2])
    if values.kind(value) == "undefined" and bound[3] ~= nil then return bound[3] end
    return value
  end
  return values.list(tables.map(items, pick), "lazy")
end

local function selection(keeps, by_attribute)
  return function(budget, arguments)
    if by_attribute and #arguments < 2 then budget:fail("the name of an attribute is missing") end
    local path, position = by_attribute and arguments[2] or nil, by_attribute and 3 or 2
    local passes = #arguments >= position and partial(budget, "test", arguments, position) or values.truthy
    local kept = values.list({}, "lazy")
    for _, item in ipairs(items_if_any(budget, arguments[1])) do
      if passes(follow(budget, item, path)) == keeps then kept[#kept + 1] = item end
    end
    return kept
  end
end

builtins.filter.select, builtins.filter.selectattr = selection(true, false), selection(true, true)
builtins.filter.reject, builtins.filter.rejectattr = selection(false, false), selection(false, true)

filter(
  "tojson(value, ensure_ascii?: flag, indent?: integer, separators?: items, sort_keys?: flag)",
  function(budget, value, ascii, indent, separators, sort_keys)
    local compact = separators and not indent and separators[1] == "," and separators[2] == ":"
    if separators and not compact and (separators[1] ~= (indent and "," or ", ") or separators[2] ~= ": ") then
      budget:fail("these separators of 'tojson' are not supported")
    end
    local style =
      { indent = indent and math.max(indent, 0), spaces = not compact, sort_keys = sort_keys, ascii = ascii }
    return printing.json(budget, value, style)
  end
)

-- Global functions

function builtins.globals.dict(budget, arguments)
  if #arguments > 0 then budget:fail("'dict' and 'namespace' take only arguments with names") end
  return arguments.named
end

function builtins.globals.namespace(budget, arguments)
  return { kind = "namespace", fields = builtins.globals.dict(budget, arguments).fields }
end

global("range(start: integer, stop?: integer, step?: integer)", function(budget, start, stop, step)
  if not stop then
    start, stop = 0, start
  end
  step = step or 1
  if step == 0 then budget:fail("the step of 'range' cannot be 0") end
  local count, list = math.ceil((stop + 0.0 - start) / step), values.list({})
  budget:spend(math.max(count, 0))
  for i = 1, count do
    list[i] = start + (i - 1) * step
  end
  return list
end)

global("raise_exception(message)", function(budget, message)
  budget:fail("%s", printing.text(budget, message))
end)

local MONTHS = "January February March April May June July August September October November December"
local WEEKDAYS = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday"

--- What each directive of `strftime` gives, in English whatever the locale.
local function date_fields(budget)
  if not os or not os.date then budget:fail("'strftime_now' needs os.date, which this host has removed") end
  local now = os.date("*t") --[[@as table]]
  local month, weekday = strings.split(budget, MONTHS)[now.month], strings.split(budget, WEEKDAYS)[now.wday]
  local fields = { B = month, b = month:sub(1, 3), A = weekday, a = weekday:sub(1, 3), Y = now.year, ["%"] = "%" }
  fields.p = now.hour < 12 and "AM" or "PM"
  local numbers = { d = now.day, m = now.month, y = now.year % 100, H = now.hour, M = now.min, S = now.sec }
  numbers.I = (now.hour + 11) % 12 + 1
  for letter, number in pairs(numbers) do
    fields[letter], fields["-" .. letter] = ("%02d"):format(number), number
  end
  return fields
end

global("strftime_now(format: string)", function(budget, format)
  budget:spend(#format)
  local fields = date_fields(budget)
  local function fill(code)
    return fields[code] or budget:fail("'%%%s' is not supported in a date", code)
  end
  return (format:gsub("%%(%-?.?)", fill))
end)

return builtins
