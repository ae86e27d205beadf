--- Running a template's tree.
---
--- A scope has `variables`, the `outer` scope, and the `output` that its statements write to.

local builtins = require("lunatensor.text.template.builtins")
local calls = require("lunatensor.text.template.calls")
local compat = require("lunatensor.util.compat")
local methods = require("lunatensor.text.template.methods")
local operators = require("lunatensor.text.template.operators")
local printing = require("lunatensor.text.template.printing")
local tables = require("lunatensor.util.tables")
local values = require("lunatensor.text.template.values")

local interpreter = {}

--- For each kind of node, its rule. An expression's returns its value, and a statement's "break", "continue" or nil.
---@type table<string, fun(budget: lt.TemplateBudget, node: table, scope: table): any>
local RULES = {}

local function evaluate(budget, node, scope)
  local outer_line = budget.line
  budget.line = node.line
  local result = budget:descend(RULES[node.kind], node, scope)
  budget.line = outer_line
  return result
end

local function holds(budget, node, scope)
  return values.truthy(evaluate(budget, node, scope))
end

local function execute(budget, body, scope)
  for i = 1, #body do
    local jump = evaluate(budget, body[i], scope)
    if jump then return jump end
  end
end

local function inner_scope(scope, output)
  return { variables = {}, outer = scope, output = output or scope.output }
end

local function new_output()
  return { parts = {}, bytes = 0, generated = {} }
end

local function write(budget, output, text)
  if text == "" then return end
  budget:check_length(output.bytes + #text)
  output.parts[#output.parts + 1], output.bytes = text, output.bytes + #text
end

local function evaluate_all(budget, nodes, scope)
  return tables.map(nodes, function(node)
    return evaluate(budget, node, scope)
  end)
end

local function evaluate_arguments(budget, nodes, scope)
  local arguments = calls.arguments(evaluate_all(budget, nodes, scope))
  for _, keyword in ipairs(nodes.keywords) do
    values.put(arguments.named, keyword.name, evaluate(budget, keyword.value, scope))
  end
  return arguments
end

-- Expressions

function RULES.constant(_, node)
  return node.value
end

function RULES.variable(budget, node, scope)
  budget:scan(#node.name)
  while scope and scope.variables[node.name] == nil do
    scope = scope.outer
  end
  if scope then return scope.variables[node.name] end
  return builtins.globals[node.name] or values.undefined("'" .. node.name .. "' is undefined")
end

function RULES.list(budget, node, scope)
  return values.list(evaluate_all(budget, node.items, scope), node.tuple and "tuple")
end

function RULES.dict(budget, node, scope)
  local dict = values.dict()
  for _, entry in ipairs(node.entries) do
    local key = evaluate(budget, entry.key, scope)
    if type(key) ~= "string" and not values.integer(key) then
      budget:fail("a key cannot be %s", values.describe(key))
    end
    budget:scan(type(key) == "string" and #key or 0)
    values.put(dict, key, evaluate(budget, entry.value, scope))
  end
  return dict
end

function RULES.attribute(budget, node, scope)
  return methods.attribute(budget, evaluate(budget, node.object, scope), node.name)
end

function RULES.item(budget, node, scope)
  return methods.item(budget, evaluate(budget, node.object, scope), evaluate(budget, node.key, scope))
end

function RULES.slice(budget, node, scope)
  local operands = evaluate_all(budget, { node.object, node.start, node.stop, node.step }, scope)
  return operators.slice(budget, compat.unpack(operands))
end

function RULES.call(budget, node, scope)
  local callee = evaluate(budget, node.callee, scope)
  if type(callee) ~= "function" then budget:fail("cannot call %s", values.describe(callee)) end
  return callee(budget, evaluate_arguments(budget, node.arguments, scope))
end

function RULES.filter(budget, node, scope)
  local applied, operand = builtins.find(budget, node.kind, node.name), evaluate(budget, node.operand, scope)
  return applied(budget, calls.prepend(operand, evaluate_arguments(budget, node.arguments, scope)))
end
RULES.test = RULES.filter

function RULES.sign(budget, node, scope)
  return operators.binary(budget, node.operator, 0, evaluate(budget, node.operand, scope))
end

function RULES.binary(budget, node, scope)
  return operators.binary(
    budget,
    node.operator,
    evaluate(budget, node.left, scope),
    evaluate(budget, node.right, scope)
  )
end

function RULES.comparison(budget, node, scope)
  local left = evaluate(budget, node.first, scope)
  for _, link in ipairs(node.links) do
    local right = evaluate(budget, link.operand, scope)
    if not operators.comparisons[link.operator](budget, left, right) then return false end
    left = right
  end
  return true
end

RULES["not"] = function(budget, node, scope)
  return not holds(budget, node.operand, scope)
end

RULES["or"] = function(budget, node, scope)
  local left = evaluate(budget, node.left, scope)
  if values.truthy(left) == (node.kind == "or") then return left end
  return evaluate(budget, node.right, scope)
end
RULES["and"] = RULES["or"]

function RULES.conditional(budget, node, scope)
  local chosen = holds(budget, node.condition, scope) and node.value or node.otherwise
  if not chosen then return values.undefined("an 'if' without 'else' was false") end
  return evaluate(budget, chosen, scope)
end

function RULES.capture(budget, node, scope)
  local output = new_output()
  execute(budget, node.body, inner_scope(scope, output))
  return budget:join(output.parts)
end

-- Statements

function RULES.text(budget, node, scope)
  write(budget, scope.output, node.text)
end

function RULES.print(budget, node, scope)
  write(budget, scope.output, printing.text(budget, evaluate(budget, node.value, scope)))
end

function RULES.jump(_, node)
  return node.jump
end

RULES["if"] = function(budget, node, scope)
  for _, branch in ipairs(node.branches) do
    if holds(budget, branch.condition, scope) then return execute(budget, branch.body, scope) end
  end
  return execute(budget, node.otherwise, scope)
end

local function assign(budget, scope, names, value)
  local parts = #names == 1 and { value } or values.items(budget, value)
  if #parts ~= #names then budget:fail("cannot unpack %d values into %d names", #parts, #names) end
  for i, name in ipairs(names) do
    scope.variables[name] = parts[i]
  end
  return scope
end

function RULES.set(budget, node, scope)
  local value = evaluate(budget, node.value, scope)
  if not node.attribute then
    assign(budget, scope, node.targets, value)
    return
  end
  local object = RULES.variable(budget, { name = node.targets[1] }, scope)
  if values.kind(object) ~= "namespace" then
    budget:fail("only a namespace's fields can be set, not those of %s", values.describe(object))
  end
  object.fields[node.attribute] = value
end

local function loop_items(budget, node, scope)
  local items, kept = values.items(budget, evaluate(budget, node.sequence, scope)), {}
  if not node.condition then return items end
  for _, item in ipairs(items) do
    local inner = assign(budget, inner_scope(scope), node.targets, item)
    if holds(budget, node.condition, inner) then kept[#kept + 1] = item end
  end
  return kept
end

local function advance(loop, items, index)
  loop.index, loop.index0, loop.revindex, loop.revindex0 = index, index - 1, #items - index + 1, #items - index
  loop.first, loop.last, loop.previtem, loop.nextitem = index == 1, index == #items, items[index - 1], items[index + 1]
end

RULES["for"] = function(budget, node, scope)
  local items = loop_items(budget, node, scope)
  local loop, completed = { kind = "loop", fields = { length = #items, depth = 1, depth0 = 0 } }, false
  for index, item in ipairs(items) do
    budget:spend(4)
    advance(loop.fields, items, index)
    local inner = assign(budget, inner_scope(scope), node.targets, item)
    inner.variables.loop = loop
    local jump = execute(budget, node.body, inner)
    if jump == "break" then break end
    completed = completed or not jump
  end
  -- Jinja runs `else` unless some pass has reached the end of the body.
  if not completed then return execute(budget, node.otherwise, inner_scope(scope)) end
end

function RULES.macro(_, node, scope)
  scope.variables[node.name] = function(budget, arguments)
    local inner, bound = inner_scope(scope), calls.bind(budget, node.name, node.parameters, arguments)
    for i, name in ipairs(node.parameters) do
      local value = bound[i]
      if value == nil and node.defaults[name] then value = evaluate(budget, node.defaults[name], inner) end
      inner.variables[name] = value == nil and values.undefined("the argument '" .. name .. "' is missing") or value
    end
    return RULES.capture(budget, node, inner)
  end
end

function RULES.generation(budget, node, scope)
  local first = scope.output.bytes + 1
  execute(budget, node.body, inner_scope(scope))
  table.insert(scope.output.generated, { first = first, last = scope.output.bytes })
end

---@param budget lt.TemplateBudget
---@param body table[]
---@param variables table<string, any> a template's values, which it may change
---@return string
---@return lt.ByteRange[]
function interpreter.render(budget, body, variables)
  local output = new_output()
  execute(budget, body, { variables = variables, output = output })
  return table.concat(output.parts), output.generated
end

return interpreter
