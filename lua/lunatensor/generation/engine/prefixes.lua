--- The sequences that have been read under one state of the weights and one adapter, and so may share blocks.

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

--- The sequence that has read the most of the start of this one, and how many tokens that is, up to `most`.
---@param sequence lt.Sequence
---@param most integer
---@return lt.Sequence?, integer
function Prefixes:longest(sequence, most)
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

return Prefixes
