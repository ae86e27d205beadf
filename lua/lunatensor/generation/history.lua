--- A chat's messages. A history never changes: each edit gives a new one, so forks and unfinished turns can share it.

local conversation = require("lunatensor.text.tokenizer.conversation")
local errors = require("lunatensor.util.errors")
local json = require("lunatensor.util.json")
local tables = require("lunatensor.util.tables")

---@alias lt.Message { role: string, content: string }

---@class lt.History
---@field messages lt.Message[]
---@field additions integer[] how many messages each of the latest turns or `append`s added, for `undo`
local History = {}
History.__index = History

-- Dropping a turn outdates the whole cache. So a full context is emptied to this share, and lasts for several turns.
local AFTER_DROPPING = 0.75

--- A deep copy.
---@generic T
---@param value T
---@param convert? fun(text: string): string for each string that is no key
---@return T
function History.copy(value, convert)
  if type(value) == "string" and convert then return convert(value) end
  if type(value) ~= "table" or (getmetatable(value) and not json.is_array(value)) then return value end
  local copy = json.has_order(value) and json.ordered({}, json.keys(value)) or setmetatable({}, getmetatable(value))
  for key, item in pairs(value) do
    copy[key] = History.copy(item, convert)
  end
  return json.keep_floats(copy, value)
end

local function of(messages, additions)
  return setmetatable({ messages = messages, additions = additions }, History)
end

---@param messages lt.Message[] it takes a copy
---@param additions? integer[]
---@return lt.History
function History.new(messages, additions)
  return of(History.copy(tables.slice(messages, 1)), additions or {})
end

--- A user's text, a message or a list of them, as a new list of messages.
---@param caller string
---@param input any
---@return lt.Message[]
function History.messages_of(caller, input)
  if type(input) == "string" then return { { role = "user", content = input } } end
  local messages = type(input) == "table" and conversation.MESSAGES.accept(input.role and { input } or input)
  if messages then return History.copy(messages) end
  local message = "%s: the text must be a string, a message with a role, or a list of messages, not %s"
  return errors.raise(message, caller, errors.describe(input))
end

local function joined(list, items)
  return tables.extend(tables.slice(list, 1), items)
end

--- With more messages at its end, which `without_last` takes back together.
---@param added lt.Message[]
---@return lt.History
function History:with(added)
  return of(joined(self.messages, added), joined(self.additions, { #added }))
end

--- With a reply, as a part of the last addition.
---@param reply lt.Message
---@param continues? boolean its text goes on from the last message's
---@return lt.History
function History:answered(reply, continues)
  local messages, additions = tables.slice(self.messages, 1), tables.slice(self.additions, 1)
  if continues then
    local begun = messages[#messages]
    messages[#messages] = tables.merge(begun, reply, { role = begun.role, content = begun.content .. reply.content })
  else
    messages[#messages + 1], additions[#additions] = reply, additions[#additions] + 1
  end
  return of(messages, additions)
end

--- With that system message at its start, in place of any other there.
---@param system string
---@return lt.History
function History:under(system)
  local replaces = self.messages[1] and self.messages[1].role == "system"
  local rest = tables.slice(self.messages, replaces and 2 or 1)
  return of(joined({ { role = "system", content = system } }, rest), self.additions)
end

--- For messages that were there from the start: a reply with the user's message before it, or else one message.
local function size_of_last(messages)
  local last, before = messages[#messages], messages[#messages - 1]
  if not last or (not before and last.role == "system") then return 0 end
  return last.role == "assistant" and before and before.role == "user" and 2 or 1
end

--- Without the last addition; and copies of its messages.
---@return lt.History, lt.Message[]
function History:without_last()
  local additions, count = tables.slice(self.additions, 1), 0
  while count == 0 and #additions > 0 do
    count = table.remove(additions)
  end
  local kept = #self.messages - (count > 0 and count or size_of_last(self.messages))
  return of(tables.slice(self.messages, 1, kept), additions), History.copy(tables.slice(self.messages, kept + 1))
end

--- Where each turn but the first begins: at a message of the user's that follows something to drop.
local function turn_starts(self)
  local starts, has_earlier = {}, false
  for i = 1, math.min(#self.messages - self.additions[#self.additions] + 1, #self.messages) do
    local role = self.messages[i].role
    if role == "user" and has_earlier then starts[#starts + 1] = i end
    has_earlier = has_earlier or role ~= "system"
  end
  return starts
end

--- Its system messages, and all from `first` on.
local function from(self, first)
  local kept, oldest, left = {}, #self.additions + 1, #self.messages - first + 1
  for i, message in ipairs(self.messages) do
    if i >= first or message.role == "system" then kept[#kept + 1] = message end
  end
  while oldest > 1 and self.additions[oldest - 1] <= left do
    oldest, left = oldest - 1, left - self.additions[oldest - 1]
  end
  return of(kept, tables.slice(self.additions, oldest))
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

--- The newest turns whose ids are at most `room`, and those ids. System messages and the last addition stay in any case.
---@param room number
---@param encode fun(messages: lt.Message[]): integer[]
---@return lt.History, integer[]
function History:fit(room, encode)
  local ids, starts = encode(self.messages), turn_starts(self)
  if #ids <= room or #starts == 0 then return self, ids end
  local function fits(share)
    return function(dropped)
      return #encode(from(self, starts[dropped]).messages) <= share * room
    end
  end
  local needed = least(1, #starts, fits(1))
  local kept = from(self, starts[least(needed, #starts - 1, fits(AFTER_DROPPING))])
  return kept, encode(kept.messages)
end

return History
