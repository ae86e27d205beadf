--- Whisper's rules on what it writes: a language, a task, and then text, with or without timestamps around its pieces.

local check = require("lunatensor.util.check")
local create = require("lunatensor.tensor.ops.create")
local errors = require("lunatensor.util.errors")
local memory = require("lunatensor.tensor.memory")
local tables = require("lunatensor.util.tables")

local tokens = {}

local NEVER = -math.huge

---@class lt.SpeechTokens
---@field start integer
---@field finish integer ids below it are text
---@field first_time integer the timestamp of 0 s. All later ids are timestamps too
---@field languages table<string, integer> by code, such as "en"; empty if the model knows only English
---@field tasks table<string, integer>
---@field package stored table the generation config
---@field package size integer
local Tokens = {}
Tokens.__index = Tokens

local function code_of(token)
  return token:match("^<|(.+)|>$") or token
end

---@param model lt.Model
---@return lt.SpeechTokens
function tokens.of(model)
  local stored, size, languages = model.generation_config, model.config.vocab_size, {}
  local id = check.kind("an id below " .. size, function(value)
    return check.count.accept(value) and value < size
  end)
  local function field(name, value, kind)
    return check.argument("transcribe", "the generation config's " .. name, value or stored[name], kind or id)
  end
  local function ids_by_name(name)
    local found = stored.is_multilingual ~= false and field(name, stored[name] or {}, check.table) or {}
    for _, value in pairs(found) do
      field(name, value)
    end
    return found
  end
  for token, value in pairs(ids_by_name("lang_to_id")) do
    languages[code_of(token)] = value
  end
  for _, name in ipairs({ "suppress_tokens", "begin_suppress_tokens" }) do
    field(name, stored[name] or {}, check.list_of(id))
  end
  field("forced_decoder_ids", stored.forced_decoder_ids or {}, check.list_of(check.table))
  return setmetatable({
    start = field("decoder_start_token_id"),
    finish = field("eos_token_id"),
    first_time = field("no_timestamps_token_id") + 1,
    languages = languages,
    tasks = ids_by_name("task_to_id"),
    stored = stored,
    size = size,
  }, Tokens)
end

--- The name of the first of those ids that the generation config forces, as older checkpoints do.
local function forced_among(self, ids)
  for _, forced in ipairs(self.stored.forced_decoder_ids or {}) do
    for name, id in pairs(ids) do
      if forced[2] == id then return name end
    end
  end
end

--- The caller's language and task, or else those of the generation config, which a fine-tuned model often sets.
local function language_and_task(self, language, task)
  local stored = self.stored
  if not (language or task or stored.language or stored.task) then
    return forced_among(self, self.languages), forced_among(self, self.tasks)
  end
  if stored.language and not language then
    language = code_of(tostring(stored.language))
    if not self.languages[language] then
      local message = "transcribe: the generation config's language %s is not a code: give the option 'language'"
      errors.raise(message, errors.describe(stored.language))
    end
  end
  return language, task or stored.task
end

--- The ids before the text. `false` holds the place of a language that is to be detected.
---@param language? string
---@param task? string
---@param timestamps boolean
---@return (integer|false)[]
function Tokens:prefix(language, task, timestamps)
  local prefix = { self.start }
  if next(self.languages) then
    language, task = language_and_task(self, language, task)
    task = task or "transcribe"
    if language and not self.languages[language] then
      local known = table.concat(tables.sorted_keys(self.languages), " ")
      errors.raise("transcribe: the model has no language %s (it has: %s)", errors.describe(language), known)
    end
    prefix[2] = self.languages[language or false] or false
    prefix[3] = self.tasks[task] or errors.raise("transcribe: the model has no token for the task '%s'", task)
  elseif (language or "en") ~= "en" or task == "translate" then
    errors.raise("transcribe: this model only transcribes English")
  end
  if not timestamps then prefix[#prefix + 1] = self.first_time - 1 end
  return prefix
end

--- A number for each id: `listed` at those ids, and `others` elsewhere.
local function bias(self, ids, listed, others)
  local x = create.full({ self.size }, others, "float32")
  if ids[1] then x[memory.tensor(ids, "int64")] = listed end
  return x
end

--- Forbids the ids from `first` to before `stop`.
local function forbid(logits, first, stop)
  if first < stop then logits:slice(1, first + 1, math.min(stop, logits:size(1))):fill_(NEVER) end
end

--- Timestamps come in pairs, but at the start and the end, and never go back. One must come when all of them together
--- are likelier than any one piece of text.
local function apply_timestamp_rules(self, logits, written)
  local first_time, count, latest = self.first_time, #written, nil
  local after_time = count >= 1 and written[count] >= first_time
  local piece_ended = after_time and count >= 2 and written[count - 1] < first_time
  for _, id in ipairs(written) do
    latest = id >= first_time and id or latest
  end
  forbid(logits, first_time - 1, latest and latest + (piece_ended and 0 or 1) or first_time)
  if after_time then forbid(logits, piece_ended and 0 or first_time, piece_ended and self.finish or self.size) end
  if count == 0 then
    forbid(logits, 0, first_time)
    forbid(logits, first_time + (self.stored.max_initial_timestamp_index or self.size) + 1, self.size)
  end
  local shares = logits:softmax(1)
  if shares:slice(1, first_time + 1):sum():item() > shares:slice(1, 1, first_time):max():item() then
    forbid(logits, 0, first_time)
  end
end

--- A `logits_processor` that writes the rest of the prefix, the likeliest language in its place, and then the text.
---@param prefix (integer|false)[]
---@param timestamps boolean
---@return fun(ids: integer[], logits: lt.Tensor): lt.Tensor
function Tokens:rules(prefix, timestamps)
  local always = bias(self, self.stored.suppress_tokens or {}, NEVER, 0)
  local at_first = always + bias(self, self.stored.begin_suppress_tokens or {}, NEVER, 0)
  local languages = tables.map(tables.sorted_keys(self.languages), function(code)
    return self.languages[code]
  end)
  return function(ids, logits)
    if #ids < #prefix then
      return logits + bias(self, prefix[#ids + 1] and { prefix[#ids + 1] } or languages, 0, NEVER)
    end
    logits = logits + (#ids == #prefix and at_first or always)
    if timestamps then apply_timestamp_rules(self, logits, tables.slice(ids, #prefix + 1)) end
    return logits
  end
end

--- A piece of text between two timestamps, which count steps of the encoder from the start of the window.
---@class lt.TimedPiece
---@field first integer
---@field last integer
---@field ids integer[]

--- The pieces that are complete, and the step at which the next window should begin if this one was cut in mid-speech.
---@param written integer[] what followed the prefix, without the end token
---@param steps integer of sound in the window
---@return lt.TimedPiece[], integer?
function Tokens:pieces(written, steps)
  local pieces, open = {}, { first = 0, ids = {} }
  for _, id in ipairs(written) do
    if id < self.finish then
      table.insert(open.ids, id)
    elseif id >= self.first_time and open.ids[1] then
      open.last = id - self.first_time
      pieces[#pieces + 1], open = open, { first = open.last, ids = {} }
    elseif id >= self.first_time then
      open.first, open.begun = id - self.first_time, true
    end
  end
  if pieces[1] and open.begun and pieces[#pieces].last > 0 then return pieces, pieces[#pieces].last end
  open.last = math.max(steps, open.first)
  pieces[#pieces + 1] = open.ids[1] and open or nil
  return pieces, nil
end

return tokens
