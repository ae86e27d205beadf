--- A chat's list of messages: copying it, and dropping its oldest turns when the context is full.

local json = require("lunatensor.util.json")

---@alias lt.Message { role: string, content: string }

local history = {}

-- Dropping a turn outdates the whole cache. So a full context is emptied to this share, and lasts for several turns.
local AFTER_DROPPING = 0.75

--- A deep copy.
---@generic T
---@param value T
---@return T
function history.copy(value)
  if type(value) ~= "table" or getmetatable(value) or json.has_order(value) then return value end
  local copy = {}
  for key, item in pairs(value) do
    copy[key] = history.copy(item)
  end
  return copy
end

--- Where each turn but the first begins: at a message of the user's that follows something to drop.
local function turn_starts(messages)
  local starts, has_earlier = {}, false
  for i, message in ipairs(messages) do
    if message.role == "user" and has_earlier then starts[#starts + 1] = i end
    has_earlier = has_earlier or message.role ~= "system"
  end
  return starts
end

local function from(messages, first)
  local kept = {}
  for i, message in ipairs(messages) do
    if i >= first or message.role == "system" then kept[#kept + 1] = message end
  end
  return kept
end

--- The least number from `low` to `high` that is enough, or `high`.
local function least(low, high, is_enough)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if is_enough(middle) then
      high = middle
    else
      low = middle + 1
    end
  end
  return low
end

--- The newest messages whose ids are at most `room`, and those ids. System messages and the last turn stay in any case.
---@param messages lt.Message[]
---@param room number
---@param encode fun(messages: lt.Message[]): integer[]
---@return lt.Message[], integer[]
function history.fit(messages, room, encode)
  local ids, starts = encode(messages), turn_starts(messages)
  if #ids <= room or #starts == 0 then return messages, ids end
  local function fits(share)
    return function(dropped)
      return #encode(from(messages, starts[dropped])) <= share * room
    end
  end
  local needed = least(1, #starts, fits(1))
  local kept = from(messages, starts[least(needed, #starts - 1, fits(AFTER_DROPPING))])
  return kept, encode(kept)
end

return history
