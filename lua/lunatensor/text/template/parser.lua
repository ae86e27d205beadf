--- Tokens to a tree of statements.

local Cursor = require("lunatensor.text.template.cursor")
local expressions = require("lunatensor.text.template.expressions")
local tables = require("lunatensor.util.tables")

local parser = {}

local expression = expressions.conditional

--- For each tag, a function that reads from after its name to the end of the statement.
--- `inside.loop` allows `break`, and `inside.capture` means that output goes to a string.
---@type table<string, fun(cursor: lt.TemplateCursor, inside: table): table>
local STATEMENTS = {}

local function statement(cursor, inside)
  if cursor.token.kind == "text" then return { kind = "text", text = cursor:take() } end
  if cursor:accept("{{") then
    local value = expression(cursor)
    cursor:expect("}}")
    return { kind = "print", value = value }
  end
  cursor:expect("{%")
  local name = cursor:name()
  if STATEMENTS[name] then return cursor:descend(STATEMENTS[name], inside) end
  local misplaced = name:find("^end") or name == "else" or name == "elif"
  cursor:fail(misplaced and "'%s' does not belong here" or "the tag '%s' is not supported", name)
end

--- Reads statements up to the end, or up to a tag named in `closers`.
local function statements(cursor, inside, closers)
  local body = {}
  while cursor.token.kind ~= "end" and not (cursor:word() == "{%" and tables.find(closers, cursor:word(1))) do
    local line = cursor.token.line
    body[#body + 1] = statement(cursor, inside)
    body[#body].line = line
  end
  return body
end

--- Reads the end of a tag, a body, and the name of the tag that closes it, which is the second result.
local function block(cursor, inside, closers)
  local line = cursor.token.line
  cursor:expect("%}")
  local body = statements(cursor, inside, closers)
  if not cursor:accept("{%") then cursor:fail("the block that opens on line %d has no '%s'", line, closers[1]) end
  return body, cursor:name()
end

local function finish(cursor, node)
  cursor:expect("%}")
  return node
end

--- Reads `a` or `a, b` or `(a, b)`.
local function targets(cursor)
  local closer = cursor:accept("(") and ")"
  local names = { cursor:name() }
  while cursor:accept(",") do
    names[#names + 1] = cursor:name()
  end
  if closer then cursor:expect(closer) end
  return names
end

STATEMENTS["if"] = function(cursor, inside)
  local node = { kind = "if", branches = {} }
  local closer
  repeat
    local branch = { condition = expression(cursor) }
    branch.body, closer = block(cursor, inside, { "endif", "elif", "else" })
    table.insert(node.branches, branch)
  until closer ~= "elif"
  node.otherwise = closer == "else" and block(cursor, inside, { "endif" }) or {}
  return finish(cursor, node)
end

STATEMENTS["for"] = function(cursor, inside)
  local node = { kind = "for", targets = targets(cursor) }
  cursor:expect("in")
  node.sequence = expressions.disjunction(cursor)
  node.condition = cursor:accept("if") and expression(cursor)
  local closer
  node.body, closer = block(cursor, tables.merge(inside, { loop = true }), { "endfor", "else" })
  node.otherwise = closer == "else" and block(cursor, inside, { "endfor" }) or {}
  return finish(cursor, node)
end

for _, name in ipairs({ "break", "continue" }) do
  STATEMENTS[name] = function(cursor, inside)
    if not inside.loop then cursor:fail("'%s' is outside a loop", name) end
    return finish(cursor, { kind = "jump", jump = name })
  end
end

function STATEMENTS.set(cursor)
  local node = { kind = "set", targets = targets(cursor) }
  node.attribute = #node.targets == 1 and cursor:accept(".") and cursor:name()
  if cursor:accept("=") then
    node.value = expression(cursor)
  else
    node.value = { kind = "capture", line = cursor.token.line, body = block(cursor, { capture = true }, { "endset" }) }
  end
  return finish(cursor, node)
end

function STATEMENTS.filter(cursor)
  local capture = { kind = "capture", line = cursor.token.line }
  local node = { kind = "print", value = expressions.filters(cursor, capture) }
  capture.body = block(cursor, { capture = true }, { "endfilter" })
  return finish(cursor, node)
end

function STATEMENTS.macro(cursor)
  local node = { kind = "macro", name = cursor:name(), parameters = {}, defaults = {} }
  cursor:expect("(")
  cursor:items(")", function()
    local name = cursor:name()
    table.insert(node.parameters, name)
    node.defaults[name] = cursor:accept("=") and expression(cursor)
  end)
  node.body = block(cursor, { capture = true }, { "endmacro" })
  return finish(cursor, node)
end

function STATEMENTS.generation(cursor, inside)
  if inside.capture then cursor:fail("'generation' inside a macro, a set block or a filter block is not supported") end
  inside.found.generation = true
  return finish(cursor, { kind = "generation", body = block(cursor, { found = inside.found }, { "endgeneration" }) })
end

---@param tokens lt.TemplateToken[]
---@return table[] statements
---@return boolean marks_generation
function parser.parse(tokens)
  local found = { generation = false }
  return statements(Cursor.new(tokens), { found = found }, {}), found.generation
end

return parser
