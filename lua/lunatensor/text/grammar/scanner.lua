--- What the parsers of regular expressions and of GBNF share: a place in the text, classes, and counts.

local characters = require("lunatensor.text.grammar.characters")
local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local tables = require("lunatensor.util.tables")

local MAX_NESTING = 100

---@class lt.Scanner
---@field at integer the next byte
---@field private text string
---@field private label string what messages start with
---@field private depth integer
local Scanner = {}
Scanner.__index = Scanner

---@param text string
---@param label string
---@return lt.Scanner
function Scanner.new(text, label)
  if not compat.utf8.len(text) then errors.raise("%s is not valid UTF-8", label) end
  return setmetatable({ text = text, label = label, at = 1, depth = 0 }, Scanner)
end

--- Raises a message that tells the place.
---@param format string
---@param ... any
---@return any never
function Scanner:fail(format, ...)
  local before = self.text:sub(1, self.at - 1)
  local _, breaks = before:gsub("\n", "")
  local _, column =
    before:sub(#before - (before:reverse():find("\n", 1, true) or #before + 1) + 2):gsub("[^\128-\191]", "")
  local line = self.text:find("\n", 1, true) and ("line %d, "):format(breaks + 1) or ""
  errors.raise("%s, %scharacter %d: %s", self.label, line, column + 1, format:format(...))
end

---@return boolean
function Scanner:ended()
  return self.at > #self.text
end

---@param pattern string a Lua pattern that starts with `^`
---@return boolean
function Scanner:sees(pattern)
  return self.text:find(pattern, self.at) ~= nil
end

--- Moves past the pattern if it comes next, and gives its first two captures, or else true.
---@param pattern string a Lua pattern that starts with `^`
---@return any, string?
function Scanner:take(pattern)
  local _, last, first_capture, second_capture = self.text:find(pattern, self.at)
  if not last then return nil end
  self.at = last + 1
  return first_capture or true, second_capture
end

--- The next character's code point.
---@param wanted string what must yet come, for the message if the text has ended
---@return integer
function Scanner:character(wanted)
  jobs.pause()
  return compat.utf8.codepoint(self:take("^(.[\128-\191]*)") or self:fail("%s is missing", wanted))
end

---@param digits string
---@return integer
function Scanner:code_point(digits)
  local code = #digits <= 8 and tonumber(digits, 16) or math.huge
  if code > 0x10ffff or (code >= 0xd800 and code <= 0xdfff) then self:fail("U+%s is not a character", digits) end
  return code --[[@as integer]]
end

local COUNTS = { ["*"] = { 0 }, ["+"] = { 1 }, ["?"] = { 0, 1 } }

--- Reads `*`, `+`, `?`, `{n}`, `{n,}`, `{,n}` or `{m,n}`, if one comes next.
---@return number? least
---@return number? most
function Scanner:count()
  local sign = self:take("^([*+?])")
  if sign then return COUNTS[sign][1], COUNTS[sign][2] end
  local exactly = tonumber(self:take("^{ *(%d+) *}") or "")
  if exactly then return exactly, exactly end
  local first, second = self:take("^{ *(%d*) *, *(%d*) *}")
  if not first then return nil end
  local least, most = tonumber(first) or 0, tonumber(second)
  if most and least > most then self:fail("the counts {%s,%s} are in the wrong order", first, second) end
  return least, most
end

--- Reads a class after its `[`. `escape` reads what follows a backslash, and gives a code point or a set.
---@param escape fun(scanner: lt.Scanner): integer|lt.CharacterSet
---@return lt.CharacterSet
function Scanner:class(escape)
  local function member()
    if self:sees("^%[:%a+:%]") then self:fail("classes such as [:alpha:] are not supported: write a range") end
    return self:take("^\\") and escape(self) or self:character("a closing ]")
  end
  local negated, ranges = self:take("^%^"), {}
  if self:sees("^%]") then self:fail("the class is empty: write \\] for a bracket") end
  while not self:take("^%]") do
    local first = member()
    local last = first
    if type(first) == "number" and self:sees("^%-[^%]]") and self:take("^%-") then
      last = member()
      if type(last) ~= "number" or last < first then self:fail("a range must go from a character up to another") end
    end
    tables.extend(ranges, type(first) == "table" and first or { first, last })
  end
  local set = characters.union(ranges)
  return negated and characters.complement(set) or set
end

--- Calls `parse` for what stands in parentheses, after the opening one.
---@generic T
---@param parse fun(): T
---@return T
function Scanner:group(parse)
  if self.depth == MAX_NESTING then self:fail("groups are nested more than %d deep", MAX_NESTING) end
  self.depth = self.depth + 1
  local inside = parse()
  self.depth = self.depth - 1
  if not self:take("^%)") then self:fail("a closing ) is missing") end
  return inside
end

return Scanner
