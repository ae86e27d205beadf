--- Regular expressions in JavaScript's dialect, which is JSON Schema's: parsed to a tree, then lowered to an
--- expression.

local Scanner = require("lunatensor.text.grammar.scanner")
local characters = require("lunatensor.text.grammar.characters")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")

local regex = {}

--- Exactly one of `set`, `item`, `anchor`, `sequence` and `choice` is there.
---@class lt.RegexNode
---@field set? lt.CharacterSet
---@field item? lt.RegexNode repeated from `least` to `most` times
---@field least? number
---@field most? number
---@field anchor? "^"|"$"
---@field sequence? lt.RegexNode[]
---@field choice? lt.RegexNode[]

local CLASSES = {
  d = { 0x30, 0x39 },
  w = { 0x30, 0x39, 0x41, 0x5a, 0x5f, 0x5f, 0x61, 0x7a },
  -- stylua: ignore
  s = { 9, 13, 32, 32, 0xa0, 0xa0, 0x1680, 0x1680, 0x2000, 0x200a, 0x2028, 0x2029, 0x202f, 0x202f, 0x205f, 0x205f,
    0x3000, 0x3000, 0xfeff, 0xfeff },
}
CLASSES.D, CLASSES.W, CLASSES.S =
  characters.complement(CLASSES.d), characters.complement(CLASSES.w), characters.complement(CLASSES.s)

local DOT = characters.complement({ 10, 10, 13, 13, 0x2028, 0x2029 })
local CONTROLS = { t = 9, n = 10, v = 11, f = 12, r = 13, ["0"] = 0 }

local function escape(scanner)
  local high, low = scanner:take("^u([dD][89abAB]%x%x)\\u([dD][c-fC-F]%x%x)")
  if high then return 0x10000 + (tonumber(high, 16) - 0xd800) * 0x400 + tonumber(low, 16) - 0xdc00 end
  local digits = scanner:take("^x(%x%x)") or scanner:take("^u(%x%x%x%x)") or scanner:take("^[ux]{(%x+)}")
  if digits then return scanner:code_point(digits) end
  local control = scanner:take("^c([A-Za-z])")
  if control then return control:byte() % 32 end
  local letter, name = scanner:take("^([pP]){([^}]*)}")
  if letter then
    local set = characters.category(name) or scanner:fail("\\p{%s} is not a general category, such as L or Nd", name)
    return letter == "P" and characters.complement(set) or set
  end
  if scanner:sees("^[1-9k]") or scanner:sees("^0%d") then scanner:fail("backreferences are not supported") end
  letter = scanner:take("^([0A-Za-z])")
  if not letter then return scanner:character("the character after \\") end
  return CLASSES[letter] or CONTROLS[letter] or scanner:fail("\\%s is not supported", letter)
end

local alternatives

local function group(scanner)
  if scanner:sees("^%?<?[=!]") then scanner:fail("lookahead and lookbehind are not supported") end
  if scanner:sees("^%?") and not (scanner:take("^%?:") or scanner:take("^%?P?<[%w_]+>")) then
    scanner:fail("flags and special groups are not supported")
  end
  return scanner:group(function()
    return alternatives(scanner)
  end)
end

local function atom(scanner)
  if scanner:count() then scanner:fail("there is nothing to repeat") end
  if scanner:take("^%(") then return group(scanner) end
  if scanner:take("^%[") then return { set = scanner:class(escape) } end
  if scanner:take("^%.") then return { set = DOT } end
  local anchor = scanner:take("^([$^])")
  if anchor then return { anchor = anchor } end
  local found = scanner:take("^\\") and escape(scanner) or scanner:character("a character")
  return { set = type(found) == "table" and found or { found, found } }
end

local function sequence(scanner)
  local items = {}
  while not scanner:ended() and not scanner:sees("^[|)]") do
    local item = atom(scanner)
    local least, most = scanner:count()
    if least then scanner:take("^%?") end -- A lazy repetition matches the same texts.
    items[#items + 1] = least and { item = item, least = least, most = most } or item
  end
  return { sequence = items }
end

function alternatives(scanner)
  local choice = {}
  repeat
    choice[#choice + 1] = sequence(scanner)
  until not scanner:take("^|")
  return { choice = choice }
end

---@param source string
---@param label string what messages start with
---@return lt.RegexNode
function regex.parse(source, label)
  local scanner = Scanner.new(source, label)
  local tree = alternatives(scanner)
  if not scanner:ended() then scanner:fail("this ) closes nothing") end
  return tree
end

---@class lt.RegexLowering
---@field label string
---@field character? fun(set: lt.CharacterSet): lt.Language how a character is written, if not as itself
---@field around? lt.Language what may stand before and after a match that no anchor holds; by default nothing

local EMPTY = 1

--- The expression for the texts that match.
---@param matcher lt.Matcher
---@param tree lt.RegexNode
---@param how lt.RegexLowering
---@return lt.Language
function regex.lower(matcher, tree, how)
  -- `before` and `after` are given to the nodes at the pattern's edges. An anchor there drops them.
  local function lower(node, before, after)
    jobs.pause()
    if node.choice then
      return matcher:choice(jobs.map(node.choice, function(alternative)
        return lower(alternative, before, after)
      end))
    elseif node.sequence and node.sequence[1] then
      local parts, count = {}, #node.sequence
      for i, item in ipairs(node.sequence) do
        parts[i] = lower(item, i == 1 and before or nil, i == count and after or nil)
      end
      return matcher:sequence(parts)
    elseif node.anchor then
      local at_start = node.anchor == "^"
      if not (at_start and before or not at_start and after) then
        errors.raise(
          "%s: %s is supported only at the pattern's %s",
          how.label,
          node.anchor,
          at_start and "start" or "end"
        )
      end
      return at_start and (after or EMPTY) or before or EMPTY
    end
    local middle = EMPTY
    if node.item then middle = matcher:repeated(lower(node.item), node.least, node.most) end
    if node.set then middle = how.character and how.character(node.set) or matcher:characters(node.set) end
    return matcher:sequence({ before or EMPTY, middle, after or EMPTY })
  end
  return lower(tree, how.around or EMPTY, how.around or EMPTY)
end

--- The expression for the texts that match as a whole.
---@param matcher lt.Matcher
---@param source string
---@param label string
---@return lt.Language
function regex.compile(matcher, source, label)
  return regex.lower(matcher, regex.parse(source, label), { label = label })
end

return regex
