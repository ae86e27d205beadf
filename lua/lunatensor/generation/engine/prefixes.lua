--- The sequences that have been read under one state of the weights and one adapter, and so may share blocks.

local groups = require("lunatensor.tensor.sharding.groups")

---@class lt.Prefixes
---@field private sequences table<lt.Sequence, true> weak: it keeps none alive
local Prefixes = { __name = "prefixes" }
Prefixes.__index = Prefixes

---@return lt.Prefixes
function Prefixes.new()
  return setmetatable({ sequences = setmetatable({}, { __mode = "k" }) }, Prefixes)
end

---@param sequence lt.Sequence
---@return lt.Sequence
function Prefixes:add(sequence)
  self.sequences[sequence], sequence.prefixes = true, self
  return sequence
end

local function longest_here(self, sequence, most)
  local best, longest = nil, 0
  for other in pairs(self.sequences) do
    if other.length > longest and other ~= sequence and other.layout == sequence.layout then
      local length = sequence:common_length(other, math.min(most, other.length))
      if length > longest and other:can_resume(length) then
        best, longest = other, length
      end
    end
  end
  return best, longest
end

--- The sequence that has read the most of the start of this one, and how many tokens that is, up to `most`. Processes
--- may hold different sequences, since their collectors run at different times, so they settle on a length that all have.
---@param sequence lt.Sequence
---@param most integer
---@return lt.Sequence?, integer
function Prefixes:longest(sequence, most)
  local ranks = sequence.layout.ranks
  while true do
    local other, length = longest_here(self, sequence, most)
    local least, greatest = length, length
    for _, theirs in ipairs(ranks and groups.exchange("generate", ranks, length) or {}) do
      least, greatest = math.min(least, theirs), math.max(greatest, theirs)
    end
    if least == greatest then return other, length end
    most = least
  end
end

return Prefixes
