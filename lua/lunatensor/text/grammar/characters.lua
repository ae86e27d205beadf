--- Sets of characters. A set is a flat list of ranges of code points, `{ first, last, first, last, ... }`, which are
--- sorted and don't touch.

local core = require("lunatensor.util.core")
local jobs = require("lunatensor.util.jobs")
local tables = require("lunatensor.util.tables")

---@alias lt.CharacterSet integer[]

local characters = {}

local LAST = 0x10ffff

characters.ALL = { 0, LAST }

--- The set of a flat list of ranges in any order.
---@param ranges integer[]
---@return lt.CharacterSet
function characters.union(ranges)
  local firsts, last_of = {}, {}
  for i = 1, #ranges, 2 do
    if not last_of[ranges[i]] then firsts[#firsts + 1] = ranges[i] end
    last_of[ranges[i]] = math.max(last_of[ranges[i]] or 0, ranges[i + 1])
  end
  table.sort(firsts)
  local set = {}
  for _, first in ipairs(firsts) do
    if #set > 0 and first <= set[#set] + 1 then
      set[#set] = math.max(set[#set], last_of[first])
    else
      tables.extend(set, { first, last_of[first] })
    end
  end
  return set
end

---@param set lt.CharacterSet
---@return lt.CharacterSet
function characters.complement(set)
  local others, from = {}, 0
  for i = 1, #set + 1, 2 do
    local last = (set[i] or LAST + 1) - 1
    if from <= last then
      others[#others + 1] = from
      others[#others + 1] = last
    end
    from = (set[i + 1] or LAST) + 1
  end
  return others
end

---@param set lt.CharacterSet
---@param removed lt.CharacterSet
---@return lt.CharacterSet
function characters.without(set, removed)
  return characters.complement(characters.union(tables.extend(characters.complement(set), removed)))
end

---@param set lt.CharacterSet
---@param code integer
---@return boolean
function characters.has(set, code)
  for i = 1, #set, 2 do
    if code <= set[i + 1] then return code >= set[i] end
  end
  return false
end

-- Looking up this many code points takes a fraction of a millisecond.
local CODES_A_SLICE = 0x4000

local LONG_NAMES = { Letter = "L", Lowercase_Letter = "Ll", Uppercase_Letter = "Lu", Mark = "M", Number = "N" }
LONG_NAMES.Decimal_Number, LONG_NAMES.Punctuation, LONG_NAMES.Symbol, LONG_NAMES.Separator = "Nd", "P", "S", "Z"

local categories = {}

--- The characters of one of Unicode's general categories, such as `L` or `Lu`. Nil if there is none of that name.
---@param name string
---@return lt.CharacterSet?
function characters.category(name)
  name = LONG_NAMES[name] or name
  if not categories[name] and name:find("^[CLMNPSZ][a-z]?$") then
    local ranges = {}
    for first = 0, LAST, CODES_A_SLICE do
      tables.extend(ranges, core.category_ranges(name, first, first + CODES_A_SLICE - 1))
      jobs.pause()
    end
    categories[name] = ranges[1] and characters.union(ranges)
  end
  return categories[name]
end

return characters
