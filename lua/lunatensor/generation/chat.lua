--- `model:chat`: a conversation with its own history, cache and adapter, on a model that it shares.
---
--- The history changes only when a turn is over. The cache may hold anything from an earlier attempt, since a turn
--- reuses only as much of it as agrees with its own prompt.

local ReplyWriter = require("lunatensor.generation.reply_writer")
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local conversation = require("lunatensor.text.tokenizer.conversation")
local errors = require("lunatensor.util.errors")
local expect = require("lunatensor.models.expect")
local generation = require("lunatensor.generation")
local history = require("lunatensor.generation.history")
local new_stream = require("lunatensor.generation.stream")
local options = require("lunatensor.generation.options")
local parameters = require("lunatensor.nn.parameters")
local programs = require("lunatensor.models.programs")
local prompts = require("lunatensor.generation.prompts")
local readers = require("lunatensor.generation.reader")
local tables = require("lunatensor.util.tables")

local ADAPTER = check.either(
  check.string,
  check.kind("false", function(value)
    return value == false
  end)
)

---@class lt.ChatOptions
---@field system? string
---@field messages? lt.Message[] the history to go on from
---@field adapter? string|false by default the model's active one; false is none
---@field max_length? integer the most tokens in its context; by default the model's positions
---@field tools? table[]|string for the chat template
---@field variables? table<string, any> for the chat template

local OPTIONS = {
  system = check.string,
  messages = conversation.MESSAGES,
  adapter = ADAPTER,
  max_length = check.positive_integer,
  tools = check.either(check.list, check.string),
  variables = check.table,
}

---@class lt.Chat
---@field adapter? string|false
---@field package model lt.Model
---@field package settings lt.ChatOptions
---@field package history lt.Message[]
---@field package context? lt.DecodingContext
---@field package weights table what the context was computed with
---@field package turn? table the latest; an earlier one may not go on
---@field package worker { thread: any } the coroutine inside a turn. Weak, so that a job that is dropped lets go
---@field package closed? boolean
local Chat = { __name = "chat" }
Chat.__index = Chat

local function expect_idle(caller, self)
  check.self(caller, self, Chat)
  if self.worker.thread then errors.raise("%s: the chat is busy with another turn", caller) end
end

local function exclusively(caller, self, body, ...)
  expect_idle(caller, self)
  if self.closed then errors.raise("%s: the chat is closed", caller) end
  self.worker.thread = coroutine.running() or true
  return errors.finally(body, function()
    self.worker.thread = nil
  end, ...)
end

--- Differs after any parameter was written, moved or replaced. Weak, so that it keeps none alive.
local function weights_now(model, adapter)
  local marks = setmetatable({ adapter = adapter }, { __mode = "k" })
  for _, x in pairs(parameters.tensors(model)) do
    marks[x] = class.revision(x)
  end
  return marks
end

local function same_weights(now, before)
  for key, mark in pairs(now) do
    if before[key] ~= mark then return false end
  end
  return true
end

local function refresh_context(caller, self)
  local adapter = programs.adapter(caller, self.model, self.adapter)
  local weights = weights_now(self.model, adapter)
  if self.context and same_weights(weights, self.weights) then return end
  if self.context then self.context:close() end
  self.context, self.weights = readers.new(self.model, adapter), weights
end

--- The tokens to keep free for the reply. Few replies reach a generous limit, so that must not push out the history.
local function room_for_reply(tokenizer, chosen, limit)
  if not chosen.choices then
    return math.min(chosen.max_new_tokens or options.DEFAULT_NEW_TOKENS, limit / (chosen.max_new_tokens and 2 or 4))
  end
  local longest = 0
  for _, text in ipairs(chosen.choices) do
    longest = math.max(longest, #tokenizer:encode(text, { add_special_tokens = false }))
  end
  return longest
end

local function begin_turn(caller, self, text, given)
  local model, tokenizer = self.model, expect.tokenizer(caller, self.model)
  local message = { role = "user", content = check.argument(caller, "the text", text, check.string) }
  local chosen = generation.prepare(caller, model, given)
  local limit = math.min(self.settings.max_length or expect.positions(model), given and given.max_length or math.huge)
  local messages, ids = history.fit(
    tables.extend(tables.slice(self.history, 1), { message }),
    limit - math.max(room_for_reply(tokenizer, chosen, limit), 1),
    function(kept)
      return prompts.request(tokenizer, kept, self.settings)
    end
  )
  if #ids >= limit then
    errors.raise(
      "%s: even without earlier turns the prompt has %d tokens, and the chat has room for %d",
      caller,
      #ids,
      limit
    )
  end
  chosen.max_length = nil
  local prompt = prompts.of_ids(model, ids, chosen)
  prompt.budget = math.min(prompt.budget, limit - #ids)
  refresh_context(caller, self)
  self.turn = { messages = messages, chosen = chosen, draft = ReplyWriter.new(model, prompt, chosen) }
  return self.turn
end

local function commit(self, turn, reply)
  self.history = tables.extend(turn.messages, { { role = "assistant", content = reply.text } })
end

--- Takes a turn, and gives the reply.
---@param text string
---@param given? lt.GenerateOptions
---@return lt.Reply
function Chat:say(text, given)
  return exclusively("say", self, function()
    local turn = begin_turn("say", self, text, given)
    generation.complete(self.context, { turn.draft }, turn.chosen)
    commit(self, turn, turn.draft.finished)
    return turn.draft.finished
  end)
end

--- Takes a turn, as an iterator over the reply's pieces. The turn counts once the iterator has given nil, and a new
--- turn abandons it.
---@param text string
---@param given? lt.GenerateOptions
---@return lt.Stream, nil, nil, lt.Stream
function Chat:stream(text, given)
  local turn = exclusively("stream", self, begin_turn, "stream", self, text, given)
  local function while_current(body)
    return function(...)
      if self.turn ~= turn then errors.raise("stream: the chat has moved on from this turn") end
      return exclusively("stream", self, body, ...)
    end
  end
  return new_stream(turn.draft, {
    step = while_current(generation.search(self.context, { turn.draft }, turn.chosen)),
    commit = while_current(function(reply)
      commit(self, turn, reply)
    end),
  })
end

--- A copy of its history.
---@return lt.Message[]
function Chat:messages()
  check.self("messages", self, Chat)
  return history.copy(self.history)
end

--- Lets go of its cache now. It takes no more turns, but still gives its messages.
function Chat:close()
  expect_idle("close", self)
  if self.context then self.context:close() end
  self.closed, self.context, self.turn = true, nil, nil
end

Chat.__close = Chat.close

function Chat:__tostring()
  local state = self.closed and ", closed" or self.worker.thread and ", busy" or ""
  return ("chat with %s (%d message%s%s)"):format(
    self.model.name,
    #self.history,
    #self.history == 1 and "" or "s",
    state
  )
end

---@param model lt.Model
---@param given? lt.ChatOptions
---@return lt.Chat
return function(model, given)
  expect.model("chat", model, "causal_lm")
  local settings = check.options("chat", given, OPTIONS)
  expect.length("chat", model, settings.max_length)
  conversation.template(expect.tokenizer("chat", model))
  programs.adapter("chat", model, settings.adapter)
  local messages = history.copy(settings.messages or {})
  if settings.system and messages[1] and messages[1].role == "system" then
    errors.raise("chat: the messages begin with a system message, so 'system' cannot be given too")
  end
  if settings.system then table.insert(messages, 1, { role = "system", content = settings.system }) end
  local worker = setmetatable({}, { __mode = "v" })
  return setmetatable(
    { model = model, settings = settings, adapter = settings.adapter, history = messages, worker = worker },
    Chat
  )
end
