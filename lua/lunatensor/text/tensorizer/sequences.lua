--- Reading a row as one or two sequences of tokens, before any cutting and any special tokens.

local IGNORED = require("lunatensor.tensor.ignored_label")
local check = require("lunatensor.util.check")
local conversation = require("lunatensor.text.tokenizer.conversation")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local learnt_turns = require("lunatensor.text.tensorizer.learnt_turns")

local sequences = {}

--- Lists with an item for each token.
---@class lt.Sequence
---@field input_ids integer[]
---@field labels? integer[]
---@field starts? integer[] with `ends`, the token's bytes as `string.sub` takes them
---@field ends? integer[]
---@field words? integer[] which word the token is part of, from 1

local WORDS, IDS, LABELS = check.list_of(check.string), check.list_of(check.count), check.list_of(check.integer)

--- A text's tokens.
---@param tokenizer lt.Tokenizer
---@param text string
---@param options table
---@return lt.Sequence
function sequences.of_text(tokenizer, text, options)
  local ids, starts, ends, words = tokenizer.parts.native:encode(text, options.offsets, options.split_special_tokens)
  return { input_ids = ids, starts = starts, ends = ends, words = words }
end

local function labels_for(row, count, unit)
  if row.labels == nil then return nil end
  local labels = check.argument("tensorizer", "a row's labels", row.labels, LABELS)
  if #labels ~= count then errors.raise("tensorizer: a row has %d labels for %d %s", #labels, count, unit) end
  return labels
end

-- A word's label goes to its first token. Offsets are inside the word.
local function of_words(tokenizer, row, options)
  local words = check.argument("tensorizer", "a row's words", row.words, WORDS)
  local labels, space = labels_for(row, #words, "words"), tokenizer.parts.words_need_space and " " or ""
  local whole = { input_ids = {}, starts = {}, ends = {}, words = {}, labels = labels and {} }
  for number, word in ipairs(words) do
    local prefix = (word == "" or word:find("^ ")) and "" or space
    local ids, starts, ends = tokenizer.parts.native:encode(prefix .. word, true, options.split_special_tokens)
    for i, id in ipairs(ids) do
      local at = #whole.input_ids + 1
      whole.input_ids[at], whole.words[at] = id, number
      whole.starts[at], whole.ends[at] = math.max(starts[i] - #prefix, 1), math.max(ends[i] - #prefix, 0)
      if labels then whole.labels[at] = i == 1 and labels[number] or IGNORED end
    end
    jobs.pause()
  end
  return whole
end

local function label_ranges(sequence, ranges)
  local labels, index = {}, 1
  for i, id in ipairs(sequence.input_ids) do
    while ranges[index] and ranges[index].last < math.min(sequence.starts[i], sequence.ends[i]) do
      index = index + 1
    end
    labels[i] = ranges[index] and sequence.ends[i] >= ranges[index].first and id or IGNORED
  end
  return labels
end

local function of_messages(tokenizer, row, options)
  local messages = check.argument("tensorizer", "a row's messages", row.messages, conversation.MESSAGES)
  local rendering = { tools = row.tools }
  local text, ranges = learnt_turns(tokenizer, messages, rendering)
  local plain, other_text
  if options.split_special_tokens then
    plain, other_text = conversation.typed_special_tokens(tokenizer, messages, rendering, text)
  end
  if other_text then
    errors.raise("a message holds a special token that the chat template acts on, so it cannot be kept as plain text")
  end
  local ids, starts, ends, words = tokenizer.parts.native:encode(text, true, false, plain)
  local sequence = { input_ids = ids, starts = starts, ends = ends, words = words }
  sequence.labels = label_ranges(sequence, ranges)
  return sequence
end

local function of_ids(row, options)
  if options.offsets then errors.raise("tensorizer: a row of input_ids has no offsets") end
  local ids = check.argument("tensorizer", "a row's input_ids", row.input_ids, IDS)
  return { input_ids = ids, labels = labels_for(row, #ids, "ids") }
end

local function of_field(tokenizer, row, name, options)
  return sequences.of_text(
    tokenizer,
    check.argument("tensorizer", "a row's " .. name, row[name], check.string),
    options
  )
end

local MAIN_FIELDS = { "text", "words", "messages" }

local function main_field(row)
  -- Ids win, since a data set that was tokenized beforehand often keeps its text.
  if row.input_ids ~= nil then return "input_ids" end
  local found
  for _, name in ipairs(MAIN_FIELDS) do
    if row[name] ~= nil and found then errors.raise("tensorizer: a row has both %s and %s: give one", found, name) end
    if row[name] ~= nil then found = name end
  end
  if not found then errors.raise("tensorizer: a row must have text, words, messages or input_ids") end
  if found == "messages" and row.pair ~= nil then errors.raise("tensorizer: a row of messages cannot have a pair") end
  return found
end

---@param tokenizer lt.Tokenizer?
---@param row table
---@param options table
---@return lt.Sequence[] sequences
---@return boolean complete whether they already have their special tokens
function sequences.of_row(tokenizer, row, options)
  local field = main_field(row)
  if field == "input_ids" then return { of_ids(row, options) }, true end
  if not tokenizer then errors.raise("the model has no tokenizer files, so it takes input_ids and not %s", field) end
  ---@cast tokenizer lt.Tokenizer
  if field == "messages" then return { of_messages(tokenizer, row, options) }, true end
  local first = field == "words" and of_words(tokenizer, row, options) or of_field(tokenizer, row, "text", options)
  return { first, row.pair ~= nil and of_field(tokenizer, row, "pair", options) or nil }, false
end

return sequences
