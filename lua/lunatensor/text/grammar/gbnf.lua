--- GBNF, llama.cpp's notation for context-free grammars: rules such as `list ::= "[" item ("," item)* "]"`.

local Scanner = require("lunatensor.text.grammar.scanner")
local characters = require("lunatensor.text.grammar.characters")
local check = require("lunatensor.util.check")
local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local tables = require("lunatensor.util.tables")

local gbnf = {}

local NAME = "^([A-Za-z0-9_-]+)"
local CONTROLS = { t = 9, n = 10, r = 13 }

local function escape(scanner)
  local digits = scanner:take("^x(%x%x)") or scanner:take("^u(%x%x%x%x)") or scanner:take("^U(%x%x%x%x%x%x%x%x)")
  if digits then return scanner:code_point(digits) end
  local letter = scanner:take("^([A-Za-z0-9])")
  if not letter then return scanner:character("the character after \\") end
  return CONTROLS[letter] or scanner:fail("\\%s is not an escape", letter)
end

local function skip_space(scanner)
  while scanner:take("^[ \t\r\n]+") or scanner:take("^#[^\r\n]*") do
    jobs.pause()
  end
end

local function quoted(scanner)
  local pieces = {}
  while not scanner:take('^"') do
    pieces[#pieces + 1] = compat.utf8.char(scanner:take("^\\") and escape(scanner) or scanner:character('a closing "'))
  end
  return table.concat(pieces)
end

local function rule_named(parser, name)
  if not parser.rules[name] then
    parser.rules[name] = { name = name, expression = parser.matcher:rule(), first_use = parser.scanner.at - #name }
    table.insert(parser.rules, parser.rules[name])
  end
  return parser.rules[name]
end

local alternatives

local function atom(parser)
  local scanner, matcher = parser.scanner, parser.matcher
  if scanner:take('^"') then return matcher:literal(quoted(scanner)) end
  if scanner:take("^%[") then return matcher:characters(scanner:class(escape)) end
  if scanner:take("^%.") then return matcher:characters(characters.ALL) end
  if scanner:take("^%(") then
    return scanner:group(function()
      return alternatives(parser)
    end)
  end
  if scanner:sees("^!?<") then scanner:fail("tokens cannot be named: write their text in quotes") end
  local name = scanner:take(NAME) or scanner:fail('expected a "string", a [class], a group or the name of a rule')
  return rule_named(parser, name).expression
end

-- A rule goes on until the next one starts, so it may be broken over lines anywhere.
local function sequence(parser)
  local scanner, items = parser.scanner, {}
  skip_space(scanner)
  while not (scanner:ended() or scanner:sees("^[|)]") or scanner:sees(NAME .. "%s*::=")) do
    local least, most
    if items[1] then
      least, most = scanner:count()
    end
    if least then
      items[#items] = parser.matcher:repeated(items[#items], least, most)
    else
      items[#items + 1] = atom(parser)
    end
    skip_space(scanner)
    jobs.pause()
  end
  return parser.matcher:sequence(items)
end

function alternatives(parser)
  local choice = {}
  repeat
    choice[#choice + 1] = sequence(parser)
  until not parser.scanner:take("^|")
  return parser.matcher:choice(choice)
end

local function read_rules(parser)
  local scanner, names = parser.scanner, {}
  scanner:take("^\239\187\191") -- a byte-order mark
  skip_space(scanner)
  while not scanner:ended() do
    local rule = rule_named(parser, scanner:take(NAME .. "%s*::=") or scanner:fail("expected a rule: name ::= ..."))
    if rule.defined then scanner:fail("the rule '%s' is defined twice", rule.name) end
    rule.defined, names[#names + 1] = true, rule.name
    parser.matcher:define(rule.expression, alternatives(parser))
  end
  for _, rule in ipairs(parser.rules) do
    if not rule.defined then
      scanner.at = rule.first_use
      scanner:fail("there is no rule '%s'%s", rule.name, check.suggest(rule.name, tables.slice(names, 1, 100)))
    end
  end
end

--- The expression of the rule `root`.
---@param matcher lt.Matcher
---@param source string
---@param label string what messages start with
---@return lt.Language
function gbnf.compile(matcher, source, label)
  local parser = { matcher = matcher, scanner = Scanner.new(source, label), rules = {} }
  read_rules(parser)
  if not parser.rules.root then errors.raise("%s has no rule named 'root'", label) end
  while not matcher:settle() do
    jobs.pause()
  end
  for i = #parser.rules, 1, -1 do
    local fault = matcher:fault(parser.rules[i].expression)
    if fault then errors.raise("%s: cannot follow the rule '%s': %s", label, parser.rules[i].name, fault) end
    jobs.pause()
  end
  return parser.rules.root.expression
end

return gbnf
