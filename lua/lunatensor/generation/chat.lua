--- `model:chat`: a conversation with its own history and adapter, on a model that it shares.
---
--- The history changes only when a turn is over. The chat holds the sequence of its last turn, and so keeps those blocks
--- of the KV cache alive. A turn doesn't use it directly: like any prompt, it looks for the longest prefix that is read.

local Engine = require("lunatensor.generation.engine")
local History = require("lunatensor.generation.history")
local ReplyWriter = require("lunatensor.generation.reply_writer")
local adapters = require("lunatensor.nn.adapters")
local check = require("lunatensor.util.check")
local conversation = require("lunatensor.text.tokenizer.conversation")
local errors = require("lunatensor.util.errors")
local expect = require("lunatensor.models.expect")
local generation = require("lunatensor.generation")
local json = require("lunatensor.util.json")
local new_stream = require("lunatensor.generation.stream")
local new_turn = require("lunatensor.generation.turn")
local options = require("lunatensor.generation.options")
local prompts = require("lunatensor.generation.prompts")
local replies = require("lunatensor.generation.replies")
local saved_chat = require("lunatensor.generation.saved_chat")
local stray_options = require("lunatensor.util.stray_options")
local structure = require("lunatensor.generation.structure")
local tables = require("lunatensor.util.tables")

---@class lt.ChatOptions
---@field system? string the system message
---@field messages? lt.Message[] the history to go on from
---@field adapter? string|false by default the model's active one; false is none
---@field max_length? integer the most tokens in its context; by default the model's positions
---@field tools? table[]|string what the model may call, as transformers and OpenAI write them; or their JSON
---@field variables? table<string, any> for the chat template
---@field state? string for `model:chat`: what `chat:save` gave. Other options take the place of the saved ones

local OPTIONS = {
  system = check.string,
  messages = conversation.MESSAGES,
  adapter = options.ADAPTER,
  max_length = check.positive_integer,
  tools = check.either(check.list, check.string),
  variables = check.table,
}

---@class lt.TurnOptions: lt.GenerateOptions
---@field context? string text that this turn sees before its message, and the history doesn't keep

---@class lt.Chat
---@field adapter? string|false the name of its adapter; false is none, and nil the model's active one
---@field package model lt.Model
---@field package settings lt.ChatOptions
---@field package history lt.History
---@field package sequences lt.Sequence[] the latest first
---@field package streamed? lt.StreamOwner the stream that may still go on
---@field package started? lt.Turn
---@field package worker { thread: any } the coroutine inside a turn. Weak, so that a job that is dropped lets go
---@field package closed? boolean
local Chat = { __name = "chat" }
Chat.__index = Chat

local function is_busy(self)
  return self.worker.thread or self.started and not self.started:done()
end

local function expect_idle(caller, self)
  check.self(caller, self, Chat)
  if is_busy(self) then errors.raise("%s: the chat is busy with another turn", caller) end
end

local function expect_open(caller, self)
  expect_idle(caller, self)
  if self.closed then errors.raise("%s: the chat is closed", caller) end
end

local function exclusively(caller, self, body, ...)
  expect_open(caller, self)
  self.worker.thread = coroutine.running() or true
  return errors.finally(body, function()
    self.worker.thread = nil
  end, ...)
end

local function abandon_stream(self)
  if self.streamed then self.streamed.task:close() end
  self.streamed = nil
end

--- Makes a sequence its latest. Where layers keep only a window, the one before stays too: the latest may have passed
--- the place from which the next prompt goes on, as after `undo`.
local function hold(self, sequence)
  if not sequence then return end
  if sequence.length == 0 then return sequence:close() end
  table.insert(self.sequences, 1, sequence)
  while #self.sequences > (sequence.layout.forgets and 2 or 1) do
    table.remove(self.sequences):close()
  end
end

--- Frees what was read with other weights or another adapter, before the same is read again.
local function drop_outdated(self, adapter)
  local prefixes = Engine.of(self.model).voices:current(adapter).prefixes
  for i = #self.sequences, 1, -1 do
    if self.sequences[i].prefixes ~= prefixes then table.remove(self.sequences, i):close() end
  end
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

--- One turn, from its checked arguments to its place in the history.
---@class lt.ChatTurn
---@field chosen lt.Generation
---@field added lt.Message[]
---@field context? string
---@field limit integer the most tokens of the prompt and the reply
---@field history? lt.History with the added messages, once it is known which old ones leave
---@field prompt? lt.Prompt from then on

---@return lt.ChatTurn
local function check_turn(caller, self, input, given)
  local added = History.messages_of(caller, input)
  given = tables.merge(check.argument(caller, "the options", given, check.default(check.table, {})))
  local context = given.context ~= nil and check.argument(caller, "option 'context'", given.context, check.string)
  if context and type(added[1] and added[1].content) ~= "string" then
    errors.raise("%s: option 'context' needs a message whose content is a text", caller)
  end
  given.context = nil
  local chosen = generation.prepare(caller, self.model, given, self.adapter)
  local limit = math.min(self.settings.max_length or expect.positions(self.model), given.max_length or math.huge)
  chosen.max_length = nil
  return { chosen = chosen, added = added, context = context or nil, limit = limit }
end

--- The messages as the model sees them in that turn.
local function with_context(messages, turn)
  return tables.map(messages, function(message)
    if not (turn.context and message == turn.added[1]) then return message end
    return tables.merge(message, { content = turn.context .. "\n\n" .. message.content })
  end)
end

local function new_writer(self, turn)
  local model, chosen, limit = self.model, turn.chosen, turn.limit
  local tokenizer = expect.tokenizer(chosen.caller, model)
  local room = limit - math.max(room_for_reply(tokenizer, chosen, limit), 1)
  local fitted, ids = self.history:with(turn.added):fit(room, function(messages)
    return prompts.request(tokenizer, with_context(messages, turn), self.settings, chosen)
  end)
  if #ids >= limit then
    local message = "%s: even without earlier turns the prompt has %d tokens, and the chat has room for %d"
    errors.raise(message, chosen.caller, #ids, limit)
  end
  local prompt = prompts.of_ids(model, ids, chosen)
  prompt.budget, prompt.runs_on = math.min(prompt.budget, limit - #ids), chosen.continue_final_message
  prompt.conversation = { tools = self.settings.tools }
  turn.history, turn.prompt = fitted, prompt
  abandon_stream(self)
  drop_outdated(self, chosen.pinned)
  return ReplyWriter.new(model, prompt, chosen)
end

local function commit(self, turn, reply, sequence)
  local message = structure.message(turn.prompt, reply)
  self.history = turn.history:answered(message, turn.chosen.continue_final_message)
  hold(self, sequence)
end

--- Takes a turn, and gives the reply.
---@param input string|lt.Message|lt.Message[] the user's text, or messages with any roles
---@param given? lt.TurnOptions
---@return lt.Reply
function Chat:say(input, given)
  return exclusively("say", self, function()
    local turn = check_turn("say", self, input, given)
    local writer = new_writer(self, turn)
    local _, sequence = Engine.of(self.model):run(turn.chosen.pinned, function(task)
      replies.write(task, writer, turn.chosen)
    end)
    commit(self, turn, writer.finished, sequence)
    return writer.finished
  end)
end

--- Takes a turn, as an iterator over the reply's pieces. The turn counts once the iterator has given nil, and a new
--- turn abandons it.
---@param input string|lt.Message|lt.Message[] the user's text, or messages with any roles
---@param given? lt.TurnOptions
---@return lt.Stream, nil, nil, lt.Stream
function Chat:stream(input, given)
  return exclusively("stream", self, function()
    local turn, owner = check_turn("stream", self, input, given), {}
    function owner.around(...)
      if self.streamed ~= owner then errors.raise("stream: the chat has moved on from this turn") end
      return exclusively("stream", self, ...)
    end
    function owner.conclude(reply, sequence)
      self.streamed = nil
      commit(self, turn, reply, sequence)
    end
    local writer = new_writer(self, turn)
    self.streamed = owner
    return new_stream(Engine.of(self.model), writer, turn.chosen, owner)
  end)
end

--- Begins a turn, and returns at once. `model:advance` does the work, and the chat is busy until the turn is done.
---@param input string|lt.Message|lt.Message[] the user's text, or messages with any roles
---@param given? lt.TurnOptions
---@return lt.Turn
function Chat:start(input, given)
  expect_open("start", self)
  local turn, owner = check_turn("start", self, input, given), {}
  function owner.prepare()
    return new_writer(self, turn)
  end
  function owner.conclude(reply, sequence)
    commit(self, turn, reply, sequence)
  end
  expect_open("start", self) -- Drawing a seed may have paused.
  abandon_stream(self)
  self.started = new_turn(Engine.of(self.model), turn.chosen, owner)
  return self.started
end

--- The ids with which the next prompt will begin, whatever the user says. Many templates need a user's message.
local function certain_ids(self)
  local tokenizer = expect.tokenizer("prefill", self.model)
  local function asking(text)
    return prompts.request(tokenizer, self.history:with({ { role = "user", content = text } }).messages, self.settings)
  end
  local one, other, count = asking("a"), asking("1"), 0
  while count < #one and one[count + 1] == other[count + 1] do
    count = count + 1
  end
  return tables.slice(one, 1, math.min(count, self.settings.max_length or expect.positions(self.model)))
end

--- Reads the history now, so that neither its next turn nor a chat that begins alike has to.
---@return lt.Chat self
function Chat:prefill()
  return exclusively("prefill", self, function()
    local adapter, ids = adapters.pin("prefill", self.model, self.adapter), certain_ids(self)
    if #ids == 0 then return self end
    drop_outdated(self, adapter)
    local _, sequence = Engine.of(self.model):run(adapter, function(task)
      task:read({ task:open(ids) }, 0)
    end)
    hold(self, sequence)
    return self
  end)
end

--- Adds a message, or a list of them, to the history without asking for a reply.
---@param input string|lt.Message|lt.Message[] a text is the user's
---@return lt.Chat self
function Chat:append(input)
  expect_open("append", self)
  self.history = self.history:with(History.messages_of("append", input))
  abandon_stream(self)
  return self
end

--- Takes back the last turn, or what `append` last added. The system message at the start stays.
---@return lt.Message[] # those that were taken back, which may be none
function Chat:undo()
  expect_open("undo", self)
  local removed
  self.history, removed = self.history:without_last()
  abandon_stream(self)
  return removed
end

local function new_chat(caller, model, settings, history)
  expect.length(caller, model, settings.max_length)
  conversation.template(expect.tokenizer(caller, model))
  adapters.pin(caller, model, settings.adapter)
  local self = { model = model, adapter = settings.adapter, history = history, sequences = {} }
  self.settings =
    History.copy({ max_length = settings.max_length, tools = settings.tools, variables = settings.variables })
  self.worker = setmetatable({}, { __mode = "v" })
  return setmetatable(self, Chat)
end

--- A history of the options' messages, or else `inherited`, whose system message an option replaces.
local function first_history(caller, settings, inherited)
  local first = settings.messages and settings.messages[1]
  if settings.system and first and first.role == "system" then
    errors.raise("%s: the messages begin with a system message, so 'system' cannot be given too", caller)
  end
  local history = not settings.messages and inherited or History.new(settings.messages or {})
  return settings.system and history:under(settings.system) or history
end

--- A chat that goes on from the same history, and shares what has been read. An unfinished turn is no part of it.
---@param given? lt.ChatOptions in place of this chat's
---@return lt.Chat
function Chat:fork(given)
  check.self("fork", self, Chat)
  given = check.options("fork", given, OPTIONS)
  local settings = tables.merge(self.settings, { adapter = self.adapter }, given)
  local twin = new_chat("fork", self.model, settings, first_history("fork", given, self.history))
  twin.sequences = tables.map(self.sequences, function(sequence)
    return sequence.prefixes:add(sequence:fork())
  end)
  return twin
end

---@class lt.SaveChatOptions
---@field cache? boolean store the keys and values, so that the history need not be read again; true by default
---@field without? lt.Chat leave out the keys and values that this chat has too

local SAVE_OPTIONS = {
  cache = check.default(check.boolean, true),
  without = check.kind("a chat", function(value)
    return getmetatable(value) == Chat
  end),
}

--- The voice that its next turn would have; nil if its adapter is gone.
local function next_voice(self)
  local found, adapter = pcall(adapters.pin, "save", self.model, self.adapter)
  return found and Engine.of(self.model).voices:current(adapter) or nil
end

--- The chat as a string, which `model:chat({ state = ... })` takes. An unfinished turn is no part of it.
---@param given? lt.SaveChatOptions
---@return string
function Chat:save(given)
  check.self("save", self, Chat)
  given = check.options("save", given, SAVE_OPTIONS)
  local voice, latest, pieces = given.cache and next_voice(self), self.sequences[1], nil
  local header = {
    messages = json.array(tables.slice(self.history.messages, 1)),
    additions = json.array(tables.slice(self.history.additions, 1)),
    options = tables.merge(self.settings, { adapter = self.adapter }),
  }
  if voice and latest and latest.prefixes == voice.prefixes then
    local other = given.without and given.without.sequences[1]
    header.cache, pieces = saved_chat.export(Engine.of(self.model), voice, voice.prefixes:add(latest:fork()), other)
  end
  return saved_chat.encode(header, pieces)
end

local function restore(model, given)
  if given.messages then errors.raise("chat: a saved chat has its messages, so 'messages' cannot be given too") end
  local header, offset = saved_chat.decode(given.state)
  local settings = tables.merge(check.options("chat: the saved chat", header.options, OPTIONS), given)
  local history = first_history("chat", given, History.new(header.messages, header.additions))
  local self = new_chat("chat", model, settings, history)
  local voice = header.cache and next_voice(self)
  if voice then hold(self, saved_chat.import(Engine.of(model), voice, header.cache, given.state, offset)) end
  return self
end

--- A copy of its history.
---@return lt.Message[]
function Chat:messages()
  check.self("messages", self, Chat)
  return History.copy(self.history.messages)
end

--- Lets go of its cache now. It takes no more turns, but still gives its messages.
function Chat:close()
  expect_idle("close", self)
  abandon_stream(self)
  while #self.sequences > 0 do
    Engine.of(self.model).store:keep(table.remove(self.sequences))
  end
  self.closed, self.started = true, nil
end

Chat.__close = Chat.close

function Chat:__tostring()
  local count, state = #self.history.messages, self.closed and ", closed" or is_busy(self) and ", busy" or ""
  return ("chat with %s (%d message%s%s)"):format(self.model.name, count, count == 1 and "" or "s", state)
end

stray_options.guard_all(Chat)

--- A conversation with its own history and adapter.
---@param model lt.Model
---@param given? lt.ChatOptions
---@return lt.Chat
return function(model, given)
  expect.model("chat", model, "causal_lm")
  given = check.options("chat", given, tables.merge(OPTIONS, { state = check.string }))
  if given.state then return restore(model, given) end
  return new_chat("chat", model, given, first_history("chat", given))
end
