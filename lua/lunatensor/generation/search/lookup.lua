--- Prompt lookup: where a sequence's last tokens have come before, it guesses that what followed then follows again.

local tables = require("lunatensor.util.tables")

-- Earlier places are found by this many tokens. Fewer would guess more often, and wrongly.
local KEY_TOKENS = 3

---@class lt.PromptLookup
---@field private ends table<string, integer> by a run of tokens: the last position at which it ended
---@field private indexed integer
local Lookup = {}
Lookup.__index = Lookup

---@return lt.PromptLookup
function Lookup.new()
  return setmetatable({ ends = {}, indexed = KEY_TOKENS - 1 }, Lookup)
end

local function key_at(ids, last)
  return table.concat(ids, " ", last - KEY_TOKENS + 1, last)
end

--- Up to `most` tokens that may follow `ids`, which only grow from call to call. Checking a guess costs time whether or
--- not it is right, so it is the longer, the longer the match behind it is.
---@param ids integer[]
---@param most integer
---@return integer[]
function Lookup:guess(ids, most)
  for last = self.indexed + 1, #ids - 1 do
    self.ends[key_at(ids, last)], self.indexed = last, last
  end
  local earlier = #ids > KEY_TOKENS and self.ends[key_at(ids, #ids)]
  if not earlier then return {} end
  local matched = KEY_TOKENS
  while matched <= most and ids[earlier - matched] == ids[#ids - matched] do
    matched = matched + 1
  end
  return tables.slice(ids, earlier + 1, earlier + math.min(most, matched - 1))
end

return Lookup
