--- JSON Schema (draft 2020-12) to an expression. Each value is lowered under the list of all schemas that apply to it,
--- so `allOf` and a `$ref` with siblings need no merging. Whatever matches is valid; not every valid text matches.

local Document = require("lunatensor.text.grammar.schema.document")
local conjunction = require("lunatensor.text.grammar.schema.conjunction")
local containers = require("lunatensor.text.grammar.schema.containers")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local json = require("lunatensor.util.json")
local numbers = require("lunatensor.text.grammar.schema.numbers")
local overlap = require("lunatensor.text.grammar.schema.overlap")
local strings = require("lunatensor.text.grammar.schema.strings")
local tables = require("lunatensor.util.tables")

local schemas = {}

local NOTHING = 0

-- Choices multiply, so a short schema can stand for very many cases. Large real ones have a few thousand.
local MOST_CASES, MAX_DEPTH = 50000, 100

---@class lt.SchemaCompiler
---@field matcher lt.Matcher
---@field document lt.SchemaDocument
---@field closed? boolean an object that lists properties has no others, unless it says so
---@field characters table<string, lt.Language>
---@field patterns table<string, lt.Language>
---@field package lowered table<string, { expression?: lt.Language, rule?: lt.Language }> by the parts' numbers
---@field package numbers table<table, integer>
---@field package numbered integer
---@field package cases number
---@field package depth integer
local Compiler = {}
Compiler.__index = Compiler

--- Counts work against the limit.
---@param cases number
function Compiler:spend(cases)
  self.cases = self.cases + cases
  if self.cases > MOST_CASES then
    errors.raise("%s is too complex: it has over %d cases", self.document.label, MOST_CASES)
  end
  jobs.pause()
end

--- As the document's.
---@param list lt.Schema[]
---@return table[]?
function Compiler:parts(list)
  self:spend(1 + #list / 16)
  return self.document:parts(list)
end

-- The schema that only this array or object satisfies.
local function schema_of(value)
  local members = {}
  for key, item in next, value do
    members[key] = { const = item }
  end
  if json.is_array(value) then
    return { type = "array", prefixItems = value[1] ~= nil and members or nil, items = false, minItems = #value }
  end
  local names = json.keys(value)
  return { type = "object", properties = json.ordered(members, names), required = names, additionalProperties = false }
end

local function lower_kinds(self, parts)
  local kinds = conjunction.kinds(parts)
  return self.matcher:choice({
    kinds.null and "null" or NOTHING,
    kinds.boolean and "true" or NOTHING,
    kinds.boolean and "false" or NOTHING,
    kinds.integer and numbers.lower(self, parts, kinds.fraction) or NOTHING,
    kinds.string and strings.lower(self, parts) or NOTHING,
    kinds.array and containers.array(self, parts) or NOTHING,
    kinds.object and containers.object(self, parts) or NOTHING,
  })
end

local function lower_values(self, parts, values)
  local matcher, kinds = self.matcher, conjunction.kinds(parts)
  local texts, numerals, others = {}, {}, {}
  for _, value in jobs.ipairs(values) do
    local kind = conjunction.kind_of(value)
    if not kinds[kind] then
      others[#others + 1] = NOTHING
    elseif kind == "string" then
      texts[#texts + 1] = strings.exactly(self, value)
    elseif type(value) == "number" then
      numerals[#numerals + 1] = numbers.text(value)
    elseif kind == "array" or kind == "object" then
      others[#others + 1] = lower_kinds(self, tables.extend(tables.slice(parts, 1), { schema_of(value) }))
    else
      others[#others + 1] = tostring(value)
    end
  end
  local any_text, any_numeral = matcher:choice(texts), matcher:choice(numerals)
  local allowed_texts = texts[1] and strings.narrowed(self, parts)
  local allowed_numerals = numerals[1] and numbers.are_narrowed(parts) and numbers.lower(self, parts, true)
  others[#others + 1] = allowed_texts and matcher:both(any_text, allowed_texts) or any_text
  others[#others + 1] = allowed_numerals and matcher:both(any_numeral, allowed_numerals) or any_numeral
  return matcher:choice(others)
end

local function open_choice(parts, decided)
  for _, part in ipairs(parts) do
    if part.anyOf and not decided[part.anyOf] then return part.anyOf, part end
    if part.oneOf and not decided[part.oneOf] then return part.oneOf, part end
  end
end

-- `decided` holds the choices of which a branch is among the parts already.
local function lower(self, parts, decided)
  local branches, owner = open_choice(parts, decided)
  if not branches then
    local values = conjunction.values(parts)
    return values and lower_values(self, parts, values) or lower_kinds(self, parts)
  end
  if branches == owner.oneOf then overlap.refuse(self, parts, owner) end
  decided[branches] = true
  local alternatives = jobs.map(branches, function(branch)
    local narrowed = self:parts(tables.extend(tables.slice(parts, 1), { branch }))
    return narrowed and lower(self, narrowed, decided) or NOTHING
  end)
  decided[branches] = nil
  return self.matcher:choice(alternatives)
end

local function key_of(self, parts)
  return table.concat(
    tables.map(parts, function(part)
      if not self.numbers[part] then
        self.numbered = self.numbered + 1
        self.numbers[part] = self.numbered
      end
      return self.numbers[part]
    end),
    " "
  )
end

--- The values that satisfy all of the schemas. One that is met again inside itself becomes a rule.
---@param list lt.Schema[]
---@return lt.Language
function Compiler:value(list)
  local parts = self:parts(list)
  if not parts then return NOTHING end
  local key = key_of(self, parts)
  local entry = self.lowered[key]
  if entry and entry.expression then return entry.expression end
  if entry then
    local rule = entry.rule or self.matcher:rule()
    entry.rule = rule
    return rule
  end
  if self.depth == MAX_DEPTH then
    errors.raise("%s has values nested more than %d deep", self.document.label, MAX_DEPTH)
  end
  entry = {}
  self.lowered[key], self.depth = entry, self.depth + 1
  entry.expression = lower(self, parts, {})
  self.depth = self.depth - 1
  if entry.rule then self.matcher:define(entry.rule, entry.expression) end
  return entry.expression
end

schemas.text, schemas.ordered = Document.text, Document.ordered

--- The expression for a schema's values.
---@param matcher lt.Matcher
---@param text string the schema's JSON
---@param label string what messages start with
---@param as_arguments? boolean the value is an object, with only the listed properties unless the schema says otherwise
---@return lt.Language
function schemas.compile(matcher, text, label, as_arguments)
  local self =
    setmetatable({ matcher = matcher, document = Document.new(text, label), closed = as_arguments }, Compiler)
  self.characters, self.patterns, self.lowered, self.numbers = {}, {}, {}, {}
  self.numbered, self.cases, self.depth = 0, 0, 0
  return self:value({ self.document.root, as_arguments and { type = "object" } or nil })
end

return schemas
