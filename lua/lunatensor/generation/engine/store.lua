--- The prefix cache: sequences whose work is over, kept so that later prompts can go on from them. It drops the oldest
--- when it is over its size, and all of them when an allocation would pass the memory limit.

local core = require("lunatensor.util.core")

---@class lt.PrefixStore
---@field private model lt.Model its `prefix_cache` is the limit
local Store = {}
Store.__index = Store

---@param model lt.Model
---@return lt.PrefixStore
function Store.new(model)
  return setmetatable({ model = model }, Store)
end

local function weak_table()
  return setmetatable({}, { __mode = "k" })
end

--- Its sequences, the oldest first. They are held only by a table that C drops when memory is short.
local function kept_by(self)
  local expendable = core.expendable(weak_table)
  expendable[self] = expendable[self] or {}
  return expendable[self]
end

--- The place of the oldest sequence that fits in the limit with all later ones. A shared block counts once.
local function oldest_that_fits(self, kept)
  local counted, total = {}, 0
  local function count(block, bytes)
    total, counted[block] = total + (counted[block] and 0 or bytes), true
  end
  for i = #kept, 1, -1 do
    kept[i]:each_block(count)
    if total > self.model.prefix_cache then return i + 1 end
  end
  return 1
end

--- Whether a later prompt gains nothing from `old` that it wouldn't from `new`.
local function is_superseded(old, new)
  return new.prefixes == old.prefixes
    and new:common_length(old, old.length) == old.length
    and new:can_resume(old.length)
end

--- Takes a sequence that its owner is done with, and closes it now or later.
---@param sequence? lt.Sequence
function Store:keep(sequence)
  if not sequence then return end
  if sequence.source or sequence.length == 0 or oldest_that_fits(self, { sequence }) > 1 then
    return sequence:close()
  end
  local kept = kept_by(self)
  for i = #kept, 1, -1 do
    if is_superseded(kept[i], sequence) then table.remove(kept, i):close() end
  end
  kept[#kept + 1] = sequence
  for _ = 2, oldest_that_fits(self, kept) do
    table.remove(kept, 1):close()
  end
end

return Store
