--- JSON's strings. A character is written as itself unless it must be escaped, so the same encoding serves a length, a
--- pattern and a key that is to be avoided, and their expressions can be intersected.

local characters = require("lunatensor.text.grammar.characters")
local compat = require("lunatensor.util.compat")
local conjunction = require("lunatensor.text.grammar.schema.conjunction")
local errors = require("lunatensor.util.errors")
local formats = require("lunatensor.text.grammar.schema.formats")
local jobs = require("lunatensor.util.jobs")
local regex = require("lunatensor.text.grammar.regex")
local tables = require("lunatensor.util.tables")

local strings = {}

local ESCAPED = { 0, 0x1f, 0x22, 0x22, 0x5c, 0x5c, 0x7f, 0x7f }
local NEEDS_ESCAPE = '[%z\1-\31"\\\127]'
local SHORT_ESCAPES = { [8] = "b", [9] = "t", [10] = "n", [12] = "f", [13] = "r", [0x22] = '"', [0x5c] = "\\" }

local function escapes(matcher, set)
  local forms, hex = {}, {}
  for i = 1, #ESCAPED, 2 do
    for code = ESCAPED[i], ESCAPED[i + 1] do
      if characters.has(set, code) then
        forms[#forms + 1] = SHORT_ESCAPES[code]
        if code < 0x20 or code == 0x7f then tables.extend(hex, { ("%02x"):format(code), ("%02X"):format(code) }) end
      end
    end
  end
  forms[#forms + 1] = matcher:sequence({ "u00", matcher:choice(hex) })
  return matcher:sequence({ "\\", matcher:choice(forms) })
end

local function character(compiler, set)
  local matcher, key = compiler.matcher, table.concat(set, " ")
  if not compiler.characters[key] then
    local plain = characters.without(set, ESCAPED)
    local as_itself = matcher:characters(plain)
    compiler.characters[key] = table.concat(plain, " ") == key and as_itself
      or matcher:choice({ as_itself, escapes(matcher, set) })
  end
  return compiler.characters[key]
end

local function quoted(compiler, contents)
  return compiler.matcher:sequence({ '"', contents, '"' })
end

--- One string, in each way that it can be written.
---@param compiler lt.SchemaCompiler
---@param text string
---@return lt.Language
function strings.exactly(compiler, text)
  if not text:find(NEEDS_ESCAPE) then return compiler.matcher:literal('"' .. text .. '"') end
  local parts = {}
  for _, code in compat.utf8.codes(text) do
    parts[#parts + 1] = character(compiler, { code, code })
    jobs.pause()
  end
  return quoted(compiler, compiler.matcher:sequence(parts))
end

local function lower_regex(compiler, source, label, around)
  local function encode(set)
    return character(compiler, set)
  end
  local how = { label = label, character = encode, around = around }
  return quoted(compiler, regex.lower(compiler.matcher, regex.parse(source, label), how))
end

--- The strings in which the pattern matches somewhere.
---@param compiler lt.SchemaCompiler
---@param pattern string
---@return lt.Language
function strings.matching(compiler, pattern)
  if not compiler.patterns[pattern] then
    local label = ("%s: the pattern %s"):format(compiler.document.label, errors.describe(pattern))
    local anything = compiler.matcher:repeated(character(compiler, characters.ALL), 0)
    compiler.patterns[pattern] = lower_regex(compiler, pattern, label, anything)
  end
  return compiler.patterns[pattern]
end

local function in_format(compiler, part)
  local source = formats[part.format]
  if not source then
    local known = table.concat(tables.sorted_keys(formats), ", ")
    compiler.document:fail(
      part,
      "the 'format' %s cannot be enforced; these can: %s",
      errors.describe(part.format),
      known
    )
  end
  return lower_regex(compiler, source, part.format)
end

--- The strings that the parts allow, or nil if they allow all.
---@param compiler lt.SchemaCompiler
---@param parts table[]
---@return lt.Language?
function strings.narrowed(compiler, parts)
  local matcher, found = compiler.matcher, nil
  local function narrow(expression)
    found = found and matcher:both(found, expression) or expression
  end
  for _, part in ipairs(parts) do
    if part.pattern then narrow(strings.matching(compiler, part.pattern)) end
    if part.format then narrow(in_format(compiler, part)) end
  end
  local least, most = conjunction.counts(parts, "Length")
  if least > 0 or most < math.huge then
    narrow(quoted(compiler, matcher:repeated(character(compiler, characters.ALL), least, most)))
  end
  return found
end

---@param compiler lt.SchemaCompiler
---@param parts table[]
---@return lt.Language
function strings.lower(compiler, parts)
  return strings.narrowed(compiler, parts)
    or quoted(compiler, compiler.matcher:repeated(character(compiler, characters.ALL), 0))
end

return strings
