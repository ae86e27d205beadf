--- Python's string operations, which count in characters. Bytes that are not UTF-8 pass through unharmed.

local compat = require("lunatensor.util.compat")

local strings = {}

local CHARACTER = ".[\128-\191]?[\128-\191]?[\128-\191]?"
local NEXT_CHARACTER = "^" .. CHARACTER

-- What `str.isspace` accepts.
local SPACES = {}
for _, range in ipairs({
  { 0x09, 0x0D },
  { 0x1C, 0x20 },
  { 0x85 },
  { 0xA0 },
  { 0x1680 },
  { 0x2000, 0x200A },
  { 0x2028, 0x2029 },
  { 0x202F },
  { 0x205F },
  { 0x3000 },
}) do
  for code = range[1], range[2] or range[1] do
    SPACES[compat.utf8.char(code)] = true
  end
end

--- The character at a byte position; empty past the end.
local function character_at(text, position)
  return text:match(NEXT_CHARACTER, position) or ""
end

local function character_ending_at(text, last)
  local first = last
  while first > 1 and last - first < 3 and text:find("^[\128-\191]", first) do
    first = first - 1
  end
  return text:sub(first, last)
end

--- The position after the characters of `set` that stand at `position`.
---@param text string
---@param position integer
---@param set? table<string, true> by default, white space
---@param budget? lt.TemplateBudget
---@return integer
function strings.skip(text, position, set, budget)
  while (set or SPACES)[character_at(text, position)] do
    if budget then budget:spend(1) end
    position = position + #character_at(text, position)
  end
  return position
end

--- The position before the characters of `set` that end at `last`.
---@param text string
---@param last integer
---@param set? table<string, true> by default, white space
---@param budget? lt.TemplateBudget
---@return integer
function strings.skip_back(text, last, set, budget)
  while last > 0 and (set or SPACES)[character_ending_at(text, last)] do
    if budget then budget:spend(1) end
    last = last - #character_ending_at(text, last)
  end
  return last
end

---@param budget lt.TemplateBudget
---@param text string
---@return string[]
function strings.characters(budget, text)
  budget:scan(#text)
  local characters = {}
  for character in text:gmatch(CHARACTER) do
    budget:spend(1)
    characters[#characters + 1] = character
  end
  return characters
end

---@param budget lt.TemplateBudget
---@param text string
---@return integer
function strings.length(budget, text)
  budget:scan(#text)
  return compat.utf8.len(text) or #strings.characters(budget, text)
end

---@param budget lt.TemplateBudget
---@param text string
---@param characters? string by default, white space
---@param sides "left"|"right"|"both"
---@return string
function strings.strip(budget, text, characters, sides)
  local set = characters and {}
  for _, character in ipairs(strings.characters(budget, characters or "")) do
    set[character] = true
  end
  local first = sides == "right" and 1 or strings.skip(text, 1, set, budget)
  local last = (sides == "left" or first > #text) and #text or strings.skip_back(text, #text, set, budget)
  budget:scan(#text)
  return text:sub(first, last)
end

--- Pays for the worst case of a search through `text`, which compares all of `wanted` at each byte.
local function pay_for_search(budget, text, wanted)
  budget:scan(#text * (1 + #wanted / 64))
end

--- The byte at which `wanted` first stands.
---@param budget lt.TemplateBudget
---@param text string
---@param wanted string
---@return integer?
function strings.find(budget, text, wanted)
  pay_for_search(budget, text, wanted)
  return (text:find(wanted, 1, true))
end

local function split_at_spaces(budget, text, limit)
  budget:scan(#text)
  local parts, first = {}, strings.skip(text, 1, SPACES, budget)
  while first <= #text do
    local after = #parts == limit and #text + 1 or first
    while after <= #text and not SPACES[character_at(text, after)] do
      budget:spend(1)
      after = after + #character_at(text, after)
    end
    parts[#parts + 1] = text:sub(first, after - 1)
    first = strings.skip(text, after, SPACES, budget)
  end
  return parts
end

---@param budget lt.TemplateBudget
---@param text string
---@param separator? string by default, runs of white space
---@param limit? integer the most cuts to make
---@return string[]
function strings.split(budget, text, separator, limit)
  if not separator then return split_at_spaces(budget, text, limit) end
  if separator == "" then budget:fail("cannot split or replace at an empty string") end
  pay_for_search(budget, text, separator)
  local parts, first = {}, 1
  while #parts ~= limit do
    local found = text:find(separator, first, true)
    if not found then break end
    budget:spend(1)
    parts[#parts + 1], first = text:sub(first, found - 1), found + #separator
  end
  parts[#parts + 1] = text:sub(first)
  return parts
end

--- The lines of a text that ends in a line break, as `str.splitlines` gives them.
---@param budget lt.TemplateBudget
---@param text string
---@return string[]
function strings.lines(budget, text)
  text = text:gsub("\r\n", "\n"):gsub("[\v\f\r\28-\30]", "\n"):gsub("\194\133", "\n"):gsub("\226\128[\168\169]", "\n")
  return strings.split(budget, text:sub(1, -2), "\n")
end

return strings
