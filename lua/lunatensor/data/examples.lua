--- Rows made ready for a model. They are checked and numberized once, before any training, and padded for each batch.

local IGNORED = require("lunatensor.tensor.ignored_label")
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local columns = require("lunatensor.data.columns")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local language = require("lunatensor.data.language")
local shuffle = require("lunatensor.util.shuffle")
local tables = require("lunatensor.util.tables")
local targets = require("lunatensor.data.targets")

---@class lt.Example
---@field tokens? lt.NumberizedRow
---@field choices? lt.NumberizedRow[]
---@field to_mask? boolean its labels are drawn anew for each epoch
---@field fields table<string, any>
---@field row? integer where it came from
---@field length? integer

--- What rows must be made to fit: all that this folder knows of a model.
---@class lt.Learner
---@field head string
---@field tensorizer lt.Tensorizer
---@field labels? string[] the names of its classes, if they are fixed
---@field vocab_size? integer nil for a user's own module, which gets every field of a row

---@class lt.Data
---@field examples lt.Example[]
---@field head string
---@field labels string[] the names of the classes
---@field truncated integer how many examples were cut
---@field columns table<string, lt.Column>
---@field private tensorizer lt.Tensorizer
---@field private mask? function
local Data = {}
Data.__index = Data

local ROW = check.either(check.string, check.table)
local READ_BY_TARGETS = { input_ids = true, labels = true, label = true, answer_start = true }
local MODEL_INPUTS = { "attention_mask", "token_type_ids", "position_ids", "langs", "start_positions", "end_positions" }

-- With padding on the left, a position would move, and a pad token would be asked to predict the first real one.
local PADS_RIGHT = { causal_lm = true, question_answering = true }

local function label_names(rows)
  local names = {}
  for _, row in ipairs(rows) do
    local labels = type(row) == "table" and (type(row.labels) == "table" and row.labels or { row.label }) or {}
    for _, label in ipairs(labels) do
      if type(label) == "string" then names[label] = true end
    end
  end
  return tables.sorted_keys(names)
end

local function new_task(learner, rows, like)
  local head, tensorizer = learner.head, learner.tensorizer
  local task = {
    head = head,
    vocab_size = learner.vocab_size,
    ids = {},
    labels = learner.labels or like and like.labels or label_names(rows),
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
    local wanted = takes_all and type(name) == "string" and not READ_BY_TARGETS[name] or tables.find(MODEL_INPUTS, name)
    if wanted and columns.dtype(value) then example.fields[name] = value end
  end
  if takes_all and row.label ~= nil then example.fields.label = example.fields.labels end
end

local function has_labels(example)
  local labels = example.fields.labels or example.fields.start_positions or example.tokens and example.tokens.labels
  return labels ~= nil or example.to_mask
end

local function check_ids(ids, limit)
  for _, id in ipairs(limit and ids or {}) do
    if id >= limit or (id < 0 and id ~= IGNORED) then errors.raise("the id %d is not from 0 to %d", id, limit - 1) end
  end
end

local function examples_of(row, task, options)
  local takes_all = options.loss ~= nil or not task.vocab_size
  local examples = targets[task.head](row, task)
  for _, example in ipairs(examples) do
    add_fields(example, row, takes_all)
    if not (takes_all or has_labels(example)) then errors.raise("it has no label") end
    if not (example.tokens or next(example.fields)) then
      errors.raise("it has no numbers, and the model no tensorizer")
    end
    example.length = 0
    for _, tokens in ipairs(example.choices or { example.tokens or nil }) do
      check_ids(tokens.input_ids, task.vocab_size)
      check_ids(task.head:find("_lm$") and (tokens.labels or example.fields.labels), task.vocab_size)
      example.length = math.max(example.length, #tokens.input_ids)
    end
  end
  return examples
end

local function read_rows(rows, label, task, options)
  local pack = options.block_size and language.packer(task.tensorizer, options.block_size, options.block_separator)
  local examples, index = {}, 0
  local function add(list)
    for _, row in ipairs(list) do
      for _, example in ipairs(examples_of(row, task, options)) do
        example.row, examples[#examples + 1] = index, example
      end
    end
  end
  local function read(given)
    local row = type(check.argument("trainer", "it", given, ROW)) == "string" and { text = given } or given
    add(pack and pack(row) or { row })
  end
  for position, row in ipairs(rows) do
    index = position
    local ok, message = pcall(read, row)
    jobs.pause()
    if not ok then
      errors.raise("trainer: row %d of %s: %s", index, label, (errors.cause(message):gsub("^%a+: ", "")))
    end
  end
  add(pack and pack() or {})
  return examples
end

--- Nothing comes before a causal model's first token to predict it from.
local function teaches(example, head)
  local labels = example.tokens and example.tokens.labels
  for i = head == "causal_lm" and 2 or 1, labels and #labels or 0 do
    if labels[i] ~= IGNORED then return true end
  end
  return not labels
end

local function check_examples(examples, label, head)
  local taught, choices = false, examples[1] and examples[1].choices
  for _, example in ipairs(examples) do
    taught = taught or teaches(example, head)
    if choices and #example.choices ~= #choices then
      errors.raise(
        "trainer: row %d of %s has %d choices, but row 1 has %d",
        example.row,
        label,
        #example.choices,
        #choices
      )
    end
    if type(example.tokens) ~= type(examples[1].tokens) then
      errors.raise("trainer: of rows 1 and %d of %s, only one has text", example.row, label)
    end
  end
  if not taught then errors.raise("trainer: no row of %s has a token to learn within max_length", label) end
end

---@param rows lt.Row[]
---@param label string names them in messages
---@param learner lt.Learner
---@param options lt.TrainerOptions
---@param like? lt.Data the training rows, whose classes and dtypes these take
---@return lt.Data
function Data.new(rows, label, learner, options, like)
  local head, task = learner.head, new_task(learner, rows, like)
  if options.block_size and not (head == "causal_lm" or head == "masked_lm" or head == "base") then
    errors.raise("trainer: block_size is for language models, not for the head %s", head)
  end
  local examples = read_rows(rows, label, task, options)
  check_examples(examples, label, head)
  local self = { examples = examples, head = head, labels = task.labels, tensorizer = task.tensorizer, truncated = 0 }
  self.columns = columns.describe(examples, label, like and like.columns)
  for _, example in ipairs(examples) do
    if example.tokens and (example.tokens.truncated or 0) > 0 then self.truncated = self.truncated + 1 end
    if example.to_mask then
      self.mask = self.mask or language.masker(learner.tensorizer.tokenizer, options.mlm_probability)
    end
  end
  return setmetatable(self, Data)
end

--- How many of the model's rows an example is.
---@return integer
function Data:rows_per_example()
  return self.examples[1].choices and #self.examples[1].choices or 1
end

---@private
function Data:tokens(positions, seed, epoch)
  local rows = {}
  for _, position in ipairs(positions) do
    local example = self.examples[position]
    local masked = example.to_mask and self.mask(example.tokens, shuffle.generator(seed, epoch, position))
    tables.extend(rows, example.choices or { masked or example.tokens })
  end
  local batch = self.tensorizer:tensorize(rows)
  for name, x in pairs(self.examples[1].choices and batch or {}) do
    batch[name] = x:view({ #positions, self:rows_per_example(), x:size(2) })
  end
  return batch
end

--- The examples at these positions as a model's input. The seed and the epoch decide which tokens are masked.
---@param positions integer[]
---@param seed integer
---@param epoch integer
---@return table<string, lt.Tensor>
function Data:batch(positions, seed, epoch)
  local examples = tables.map(positions, function(position)
    return self.examples[position]
  end)
  local batch = examples[1].tokens and self:tokens(positions, seed, epoch) or {}
  for name, column in pairs(self.columns) do
    local width = batch.input_ids and batch.input_ids:size(-1)
    batch[name] = columns.stack(name, column, examples, width, self.tensorizer.settings)
  end
  return batch
end

local MODULUS, MULTIPLIER, FRACTION = 2147483647, 48271, 1048576

local function digest(hash, value)
  if class.is(value) then value = value:totable() end
  if type(value) ~= "table" then
    local number = type(value) == "number" and math.abs(value) < math.huge and value or value and 1 or 0
    return (hash * MULTIPLIER + math.floor(number * FRACTION % MODULUS)) % MODULUS
  end
  for i = 1, #value do
    hash = digest(hash, value[i])
  end
  return digest(hash, #value)
end

--- A checksum of all that the model will be given, which tells whether a run is resumed on the same data.
---@return integer
function Data:checksum()
  local hash, names = 1, tables.sorted_keys(self.columns)
  for _, example in ipairs(self.examples) do
    for _, tokens in ipairs(example.choices or { example.tokens or nil }) do
      hash = digest(digest(digest(hash, tokens.input_ids), tokens.labels), tokens.language)
    end
    for _, name in ipairs(names) do
      hash = digest(hash, example.fields[name])
    end
    jobs.pause()
  end
  return hash
end

return Data
