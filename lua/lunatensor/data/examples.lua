--- Rows made ready for a model. They are checked and numberized once, before any training, and padded for each batch.

local IGNORED = require("lunatensor.tensor.ignored_label")
local Store = require("lunatensor.data.store")
local check = require("lunatensor.util.check")
local checksum = require("lunatensor.data.checksum")
local columns = require("lunatensor.data.columns")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local language = require("lunatensor.data.language")
local layouts = require("lunatensor.data.layouts")
local shuffle = require("lunatensor.util.shuffle")
local tables = require("lunatensor.util.tables")
local targets = require("lunatensor.data.targets")

---@class lt.Examples: lt.Data
---@field store lt.Store
---@field columns table<string, lt.Column>
---@field private tensorizer lt.Tensorizer
---@field private mask? function hides tokens, for a masked language model's examples that have no labels
local Examples = {}
Examples.__index = Examples

local ROW = check.either(check.string, check.table)
local READ_BY_TARGETS = { input_ids = true, labels = true, label = true, answer_start = true }
local MODEL_INPUTS = { attention_mask = true, token_type_ids = true, position_ids = true, langs = true }
MODEL_INPUTS.start_positions, MODEL_INPUTS.end_positions = true, true

-- With padding on the left, a position would move, and a pad token would be asked to predict the first real one.
local PADS_RIGHT = { causal_lm = true, question_answering = true }

local function label_names(rows)
  local names = {}
  for _, row in ipairs(rows) do
    local labels = type(row) == "table" and (tables.is_list(row.labels) and row.labels or { row.label }) or {}
    for _, label in ipairs(labels) do
      if type(label) == "string" then names[label] = true end
    end
  end
  return tables.sorted_keys(names)
end

local function new_task(learner, rows, options, like)
  local head, tensorizer = learner.head, learner.tensorizer
  local task = {
    head = head,
    vocab_size = learner.vocab_size,
    ids = {},
    labels = learner.labels or like and like.labels or label_names(rows),
    takes_all = options.loss ~= nil or not learner.vocab_size,
    predicts_tokens = head:find("_lm$") ~= nil,
  }
  task.tensorizer = PADS_RIGHT[head] and tensorizer:with({ padding_side = "right" }) or tensorizer
  for position, name in ipairs(task.labels) do
    task.ids[name] = position - 1
  end
  return task
end

--- A model's own loss needs only its inputs. A user's may read any field that can be a tensor.
local function add_fields(example, row, takes_all)
  for name, value in pairs(row) do
    local wanted = MODEL_INPUTS[name] or takes_all and type(name) == "string" and not READ_BY_TARGETS[name]
    if wanted and columns.dtype(value) then example.fields[name] = value end
  end
  if takes_all and row.label ~= nil then example.fields.label = example.fields.labels end
end

local function has_labels(example, head)
  local labels = example.fields.labels or example.fields.start_positions or example.tokens and example.tokens.labels
  return labels ~= nil or head == "masked_lm"
end

local function check_ids(ids, limit)
  for i = 1, limit and ids and #ids or 0 do
    local id = ids[i]
    if id >= limit or (id < 0 and id ~= IGNORED) then errors.raise("the id %d is not from 0 to %d", id, limit - 1) end
  end
end

local function check_example(example, row, task)
  if not (task.takes_all or has_labels(example, task.head)) then errors.raise("it has no label") end
  if not (example.tokens or next(example.fields) or task.may_be_empty) then
    errors.raise("it has no numbers, and the model no tensorizer")
  end
  local tokenizer = task.tensorizer.tokenizer
  local has_own_ids = row.input_ids or row.words or example.fields.labels and task.predicts_tokens
  if not has_own_ids and tokenizer and tokenizer.vocab_size <= (task.vocab_size or math.huge) then return end
  for _, tokens in ipairs(example.choices or { example.tokens }) do
    check_ids(tokens.input_ids, task.vocab_size)
    check_ids(task.predicts_tokens and (tokens.labels or example.fields.labels), task.vocab_size)
  end
end

--- Nothing comes before a causal model's first token to predict it from.
local function teaches(example, head)
  local labels = example.tokens and example.tokens.labels
  for i = head == "causal_lm" and 2 or 1, labels and #labels or 0 do
    if labels[i] ~= IGNORED then return true end
  end
  return not labels
end

local function check_alike(example, first)
  if first.choices and #example.choices ~= #first.choices then
    errors.raise("it has %d choices, but row 1 has %d", #example.choices, #first.choices)
  end
  if (example.tokens == nil) ~= (first.tokens == nil) then errors.raise("of it and row 1, only one has text") end
end

---@return lt.Store, boolean taught whether any example has something to learn
local function read_rows(rows, label, task, options)
  local pack = options.block_size and language.packer(task.tensorizer, options.block_size, options.block_separator)
  local store, target, index, first, taught = Store.new(), targets[task.head], 0, nil, false
  local function add(row, source)
    for _, example in ipairs(target(row, task)) do
      add_fields(example, source, task.takes_all)
      check_example(example, row, task)
      first, taught = first or example, taught or teaches(example, task.head)
      check_alike(example, first)
      store:add(example, index)
    end
  end
  local function add_blocks(row)
    for _, block in ipairs(pack(row)) do
      add(block, block)
    end
  end
  local function read(given)
    local source = type(given) == "table" and given or { text = check.argument("trainer", "it", given, ROW) }
    for _, row in ipairs(layouts.rows(source, task)) do
      if pack then
        add_blocks(row)
      else
        add(row, source)
      end
    end
  end
  for position, row in ipairs(rows) do
    index = position
    local ok, message = pcall(read, row)
    jobs.pause()
    if not ok then
      errors.raise("trainer: row %d of %s: %s", index, label, (errors.cause(message):gsub("^%a+: ", "")))
    end
  end
  if pack then add_blocks(nil) end
  return store, taught
end

---@param rows lt.Row[]
---@param label string names them in messages
---@param learner lt.Learner
---@param options lt.TrainerSettings
---@param like? lt.Examples the training rows, whose classes and dtypes these take
---@return lt.Examples
function Examples.new(rows, label, learner, options, like)
  local head, task = learner.head, new_task(learner, rows, options, like)
  if options.block_size and not (head == "causal_lm" or head == "masked_lm" or head == "base") then
    errors.raise("trainer: block_size is for language models, not for the head %s", head)
  end
  task.may_be_empty = options.text_fields ~= nil
  local store, taught = read_rows(rows, label, task, options)
  if not taught then errors.raise("trainer: no row of %s has a token to learn within max_length", label) end
  local self = { store = store, lengths = store.lengths, head = head, labels = task.labels, truncated = 0 }
  self.tensorizer, self.columns = task.tensorizer, columns.describe(store, label, like and like.columns)
  self.rows_per_example = math.max(#store:sequences(1), 1)
  for _ in pairs(store.truncated) do
    self.truncated = self.truncated + 1
  end
  if head == "masked_lm" and task.tensorizer.tokenizer then
    self.mask = language.masker(task.tensorizer.tokenizer, options.mlm_probability)
  end
  return setmetatable(self, Examples)
end

---@private
function Examples:tokens(positions, seed, epoch)
  local rows = {}
  for _, position in ipairs(positions) do
    for _, tokens in ipairs(self.store:sequences(position)) do
      local to_mask = self.mask and not tokens.labels
      rows[#rows + 1] = to_mask and self.mask(tokens, shuffle.generator(seed, epoch, position)) or tokens
    end
  end
  local batch = rows[1] and self.tensorizer:tensorize(rows) or {}
  for name, x in pairs(self.head == "multiple_choice" and batch or {}) do
    batch[name] = x:view({ #positions, self.rows_per_example, x:size(2) })
  end
  return batch
end

---@param positions integer[]
---@param seed integer
---@param epoch integer
---@return table<string, lt.Tensor>
function Examples:batch(positions, seed, epoch)
  local batch = self:tokens(positions, seed, epoch)
  for name, column in pairs(self.columns) do
    local width = batch.input_ids and batch.input_ids:size(-1)
    batch[name] = columns.stack(name, column, self.store, positions, width, self.tensorizer.settings)
  end
  return batch
end

---@return integer
function Examples:checksum()
  local hash, names, add = checksum.START, tables.sorted_keys(self.columns), checksum.add
  for position in jobs.ipairs(self.lengths) do
    for _, tokens in ipairs(self.store:sequences(position)) do
      hash = add(add(add(hash, tokens.input_ids), tokens.labels), tokens.language)
    end
    for _, name in ipairs(names) do
      hash = add(hash, self.store.fields[name][position])
    end
  end
  return hash
end

return Examples
