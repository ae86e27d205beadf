--- A reply while it is written: its tokens, the text that is safe to show, and whether it is over.

local Splitter = require("lunatensor.generation.structure.splitter")
local expect = require("lunatensor.models.expect")
local markers = require("lunatensor.generation.markers")
local structure = require("lunatensor.generation.structure")
local tables = require("lunatensor.util.tables")

-- A token's text can depend on those before it, but not on more than these.
local DECODING_CONTEXT = 8

---@class lt.Usage
---@field prompt_tokens integer in a chat, the whole history
---@field cached_tokens integer those of them that had been read already
---@field completion_tokens integer the reply's

---@class lt.Reply
---@field text? string nil if the model has no tokenizer
---@field ids integer[] with the end token, or the one that completed a stop string
---@field finish_reason "eos"|"stop"|"length"|"choice"|"tool_calls"
---@field value? any under a `schema`, the text as `lt.json.decode` reads it
---@field tool_calls? lt.ToolCall[] each has `id`, `name` and `arguments`; nil if there are none
---@field thinking? string what the model wrote between `<think>` and `</think>`
---@field logprobs? number[] one for each id
---@field score? number a beam's
---@field usage lt.Usage counts of tokens
---@field scores? table<string, number> the log-probability of each choice
local Reply = { __name = "reply" }

function Reply:__tostring()
  return self.text or table.concat(self.ids, " ")
end

function Reply.__concat(a, b)
  return tostring(a) .. tostring(b)
end

---@class lt.ReplyWriter
---@field prompt lt.Prompt
---@field ids integer[]
---@field finished? lt.Reply
---@field private chosen lt.Generation
---@field private logprobs? number[]
---@field private tokenizer? lt.Tokenizer
---@field private after integer[] the ids that its text follows
---@field private decoder? lt.StreamDecoder
---@field private structure? lt.Structure
---@field private splitter? lt.Splitter
---@field private pieces string[]
---@field private taken integer how many of the pieces were given out
---@field private held string what may be the beginning of a stop string
local ReplyWriter = {}
ReplyWriter.__index = ReplyWriter

---@param model lt.Model
---@param prompt lt.Prompt
---@param chosen lt.Generation
---@return lt.ReplyWriter
function ReplyWriter.new(model, prompt, chosen)
  local self =
    setmetatable({ prompt = prompt, chosen = chosen, ids = {}, pieces = {}, taken = 0, held = "" }, ReplyWriter)
  self.tokenizer = #chosen.stop_strings > 0 and expect.tokenizer(chosen.caller, model) or model.tensorizer.tokenizer
  self.after = prompt.runs_on and tables.slice(prompt.ids, math.max(#prompt.ids - DECODING_CONTEXT + 1, 1)) or {}
  self.decoder = self.tokenizer
    and self.tokenizer:decoder({ after = self.after, skip_special_tokens = chosen.skip_special_tokens })
  self.logprobs = chosen.logprobs and {} or nil
  self.structure = structure.of(model, prompt, chosen)
  self.splitter = self.structure and Splitter.new(self.structure)
  if prompt.budget == 0 and not chosen.choices then self:finish("length") end
  return self
end

--- The part of a piece that belongs in the text. `marker` is the text of a token that the decoder leaves out.
---@private
function ReplyWriter:split(piece, marker, is_last)
  local splitter = self.splitter
  if not splitter then return piece end
  local text = splitter:push(piece .. (marker or "")) .. (is_last and splitter:flush() or "")
  return self.structure.apart and text or piece
end

--- Tells whether the text now holds a stop string. Nothing from there on is kept.
---@private
function ReplyWriter:write(piece)
  local text, stops = self.held .. piece, self.chosen.stop_strings
  local stop = markers.first(text, stops)
  local unsure = stop or markers.first_possible(text, stops)
  self.pieces[#self.pieces + 1], self.held = text:sub(1, unsure - 1), stop and "" or text:sub(unsure)
  return stop ~= nil
end

---@private
function ReplyWriter:finish(reason, at_stop_string)
  if self.decoder and not at_stop_string then
    self.pieces[#self.pieces + 1] = self.held .. self:split(self.decoder:finish(), nil, true)
  end
  local text = self.decoder and table.concat(self.pieces)
  local reply = setmetatable({ text = text, ids = self.ids, finish_reason = reason, logprobs = self.logprobs }, Reply)
  -- A chat's prompts grow, so their lengths tell the calls of its turns apart.
  if self.splitter then self.splitter:complete(reply, ("call_%d_"):format(#self.prompt.ids)) end
  self.finished = reply
end

--- Adds a token, which may end it.
---@param id integer
---@param logprob? number
---@param completes? boolean nothing may follow it
function ReplyWriter:push(id, logprob, completes)
  self.ids[#self.ids + 1] = id
  if self.logprobs then self.logprobs[#self.ids] = logprob end
  if tables.find(self.chosen.eos_token_id, id) then return self:finish("eos") end
  local marker = self.structure and self.chosen.skip_special_tokens and self.structure.markers[id]
  if self.decoder and self:write(self:split(self.decoder:push(id), marker)) then return self:finish("stop", true) end
  if completes then return self:finish("stop") end
  if #self.ids >= self.prompt.budget then return self:finish("length") end
end

--- Ends it where it stands.
function ReplyWriter:stop()
  self:finish("stop")
end

--- Whether it would be over if it held just these tokens.
---@param ids integer[]
---@return boolean
function ReplyWriter:would_end(ids)
  local chosen = self.chosen
  if #ids >= self.prompt.budget or tables.find(chosen.eos_token_id, ids[#ids]) then return true end
  if #chosen.stop_strings == 0 then return false end
  local how = { skip_special_tokens = chosen.skip_special_tokens }
  local whole = self.tokenizer:decode(tables.extend(tables.slice(self.after, 1), ids), how)
  return markers.first(whole:sub(#self.tokenizer:decode(self.after, how) + 1), chosen.stop_strings) ~= nil
end

--- Ends it as one of the choices.
---@param text string
---@param ids integer[]
---@param logprobs number[]
function ReplyWriter:choose(text, ids, logprobs)
  self.pieces, self.ids, self.logprobs = { text }, ids, self.logprobs and logprobs
  self:finish("choice")
end

--- The text that has become certain since the last call.
---@param one_piece? boolean no more than one token's, so that the pieces don't depend on when they are taken
---@return string
function ReplyWriter:take(one_piece)
  local first = self.taken + 1
  while self.taken < #self.pieces do
    self.taken = self.taken + 1
    if one_piece and self.pieces[self.taken] ~= "" then break end
  end
  return table.concat(self.pieces, "", first, self.taken)
end

--- The thinking since the last call.
---@return string
function ReplyWriter:take_thinking()
  return self.splitter and self.splitter:take_thinking() or ""
end

return ReplyWriter
