--- Parsing expressions, with Jinja's precedence. A node has a `kind`, which names the interpreter's rule, and a `line`.

local values = require("lunatensor.text.template.values")

local expressions = {}

local function set_of(words)
  local set = {}
  for word in words:gmatch("[^ ]+") do
    set[word] = true
  end
  return set
end

local CONSTANTS = { ["true"] = true, True = true, ["false"] = false, False = false }
CONSTANTS.none, CONSTANTS.None = values.none, values.none
local COMPARISONS = set_of("== != < <= > >= in")
local STARTS_NO_TEST_ARGUMENT = set_of("else or and if is in not")

local function node(cursor, kind, fields)
  fields.kind, fields.line = kind, cursor.token.line
  return fields
end

local function expression(cursor)
  return cursor:descend(expressions.conditional)
end

--- Reads `a, b, name=c)`.
local function arguments(cursor)
  local list = { keywords = {} }
  cursor:items(")", function()
    if cursor:word(1) == "=" then
      local name = cursor:name()
      cursor:expect("=")
      table.insert(list.keywords, { name = name, value = expression(cursor) })
    elseif #list.keywords > 0 then
      cursor:unexpected("an argument with a name")
    else
      list[#list + 1] = expression(cursor)
    end
  end)
  return list
end

local function list_literal(cursor, list, closer)
  cursor:items(closer, function()
    table.insert(list.items, expression(cursor))
  end)
  return list
end

local function dict_literal(cursor)
  local dict = node(cursor, "dict", { entries = {} })
  cursor:items("}", function()
    local key = expression(cursor)
    cursor:expect(":")
    table.insert(dict.entries, { key = key, value = expression(cursor) })
  end)
  return dict
end

local function parenthesized(cursor)
  local first = cursor:word() ~= ")" and expression(cursor) or nil
  if first and cursor:accept(")") then return first end
  if first and not cursor:accept(",") then cursor:unexpected("')'") end
  return list_literal(cursor, node(cursor, "list", { items = { first }, tuple = true }), ")")
end

local function adjacent_strings(cursor)
  local parts = {}
  while cursor.token.kind == "string" do
    parts[#parts + 1] = cursor:take()
  end
  return node(cursor, "constant", { value = table.concat(parts) })
end

local function primary(cursor)
  local kind, line = cursor.token.kind, cursor.token.line
  if kind == "string" then return adjacent_strings(cursor) end
  if kind == "number" then return node(cursor, "constant", { value = cursor:take() }) end
  if CONSTANTS[cursor:word()] ~= nil then return node(cursor, "constant", { value = CONSTANTS[cursor:take()] }) end
  if kind == "name" then return { kind = "variable", name = cursor:take(), line = line } end
  if cursor:accept("(") then return parenthesized(cursor) end
  if cursor:accept("[") then return list_literal(cursor, node(cursor, "list", { items = {} }), "]") end
  if cursor:accept("{") then return dict_literal(cursor) end
  cursor:unexpected("an expression")
end

local function slice_bound(cursor)
  if cursor:word() == ":" or cursor:word() == "]" then return node(cursor, "constant", { value = values.none }) end
  return expression(cursor)
end

local function subscript(cursor, object)
  local first = cursor:word() == ":" and slice_bound(cursor) or expression(cursor)
  if cursor:accept("]") then return node(cursor, "item", { object = object, key = first }) end
  if not cursor:accept(":") then cursor:unexpected("']'") end
  local slice = node(cursor, "slice", { object = object, start = first, stop = slice_bound(cursor) })
  if cursor:word() ~= "]" then cursor:expect(":") end
  slice.step = slice_bound(cursor)
  cursor:expect("]")
  return slice
end

local function member(cursor, object)
  if cursor.token.kind == "number" then return node(cursor, "item", { object = object, key = primary(cursor) }) end
  return node(cursor, "attribute", { object = object, name = cursor:name() })
end

local function call(cursor, callee)
  return node(cursor, "call", { callee = callee, arguments = arguments(cursor) })
end

local function filter(cursor, operand)
  local applied = node(cursor, "filter", { operand = operand, name = cursor:name() })
  applied.arguments = cursor:accept("(") and arguments(cursor) or { keywords = {} }
  return applied
end

local function suffixed(cursor, operand, suffixes)
  while suffixes[cursor:word()] do
    operand = suffixes[cursor:take()](cursor, operand)
  end
  return operand
end

local LOOKUPS = { ["."] = member, ["["] = subscript, ["("] = call }

--- Reads `a | b(1)` as filters of the operand.
---@param cursor lt.TemplateCursor
---@param operand table
---@return table
function expressions.filters(cursor, operand)
  return suffixed(cursor, filter(cursor, operand), { ["|"] = filter })
end

--- One argument of a test needs no parentheses: `n is divisibleby 3`.
local function test_arguments(cursor)
  if cursor:accept("(") then return arguments(cursor) end
  local word = cursor:word()
  local bare = word == "[" or word == "{" or (cursor.token.kind ~= "symbol" and not STARTS_NO_TEST_ARGUMENT[word])
  return { bare and suffixed(cursor, primary(cursor), LOOKUPS) or nil, keywords = {} }
end

local function test(cursor, operand)
  local negated = cursor:accept("not")
  local applied = node(cursor, "test", { operand = operand, name = cursor:name() })
  applied.arguments = test_arguments(cursor)
  return negated and node(cursor, "not", { operand = applied }) or applied
end

local FILTERS = { ["|"] = filter, is = test, ["("] = call }

local function signed(cursor)
  local sign = cursor:accept("-") or cursor:accept("+")
  if not sign then return suffixed(cursor, primary(cursor), LOOKUPS) end
  return node(cursor, "sign", { operator = sign, operand = cursor:descend(signed) })
end

local function filtered(cursor)
  return suffixed(cursor, signed(cursor), FILTERS)
end

--- A parser for operands joined, from the left, by any of `operators`.
local function joined(kind, operators, operand)
  operators = set_of(operators)
  return function(cursor)
    local left = operand(cursor)
    while operators[cursor:word()] do
      left = node(cursor, kind, { left = left })
      left.operator = cursor:take()
      left.right = operand(cursor)
    end
    return left
  end
end

local power = joined("binary", "**", filtered)
local product = joined("binary", "* / // %", power)
local concatenation = joined("binary", "~", product)
local sum = joined("binary", "+ -", concatenation)

local function comparison_operator(cursor)
  if COMPARISONS[cursor:word()] then return cursor:take() end
  if cursor:word() == "not" and cursor:word(1) == "in" then return cursor:take() .. " " .. cursor:take() end
end

local function comparison(cursor)
  local chain = node(cursor, "comparison", { first = sum(cursor), links = {} })
  for operator in comparison_operator, cursor do
    table.insert(chain.links, { operator = operator, operand = sum(cursor) })
  end
  return #chain.links > 0 and chain or chain.first
end

local function negation(cursor)
  if not cursor:accept("not") then return comparison(cursor) end
  return node(cursor, "not", { operand = cursor:descend(negation) })
end

--- An expression that stops before `if`.
expressions.disjunction = joined("or", "or", joined("and", "and", negation))

--- A whole expression.
---@param cursor lt.TemplateCursor
---@return table
function expressions.conditional(cursor)
  local value = expressions.disjunction(cursor)
  while cursor:accept("if") do
    value = node(cursor, "conditional", { value = value, condition = expressions.disjunction(cursor) })
    value.otherwise = cursor:accept("else") and expression(cursor)
  end
  return value
end

return expressions
