--- The three ways in which rows become batches: as the model's head needs them (`examples`), with several texts a
--- row, or through the user's own `collate`.

local Examples = require("lunatensor.data.examples")
local check = require("lunatensor.util.check")
local checksum = require("lunatensor.data.checksum")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local tables = require("lunatensor.util.tables")

--- What rows must be made to fit: all that this folder knows of a model.
---@class lt.Learner
---@field head string
---@field tensorizer lt.Tensorizer
---@field labels? string[] the names of its classes, if they are fixed
---@field several_labels? boolean a row may be of any number of its classes
---@field vocab_size? integer nil for a user's own module, which gets every field of a row

--- Numbered examples, as a trainer sees them.
---@class lt.Data
---@field lengths integer[] an item for each example, by which like ones are grouped
---@field head string
---@field labels string[] the names of the classes
---@field truncated integer how many examples were cut
---@field rows_per_example integer how many of the model's rows an example is
---@field batch fun(self: lt.Data, positions: integer[], seed: integer, epoch: integer): table the seed and the epoch decide which tokens are masked
---@field checksum fun(self: lt.Data): integer of all that the model will be given

local batching = {}

--- The rows stay as the user gave them, and `collate` makes each batch.
---@class lt.Collated: lt.Data
---@field package rows any[]
---@field package collate fun(rows: any[]): table
local Collated = {}
Collated.__index = Collated

local function text_bytes(row)
  local bytes = type(row) == "string" and #row or 0
  for _, value in pairs(type(row) == "table" and row or {}) do
    bytes = bytes + (type(value) == "string" and #value or 0)
  end
  return bytes
end

local function collated(rows, learner, options)
  local self = { rows = tables.slice(rows, 1), collate = options.collate, head = learner.head }
  self.lengths, self.labels, self.truncated, self.rows_per_example =
    jobs.map(rows, text_bytes), learner.labels or {}, 0, 1
  return setmetatable(self, Collated)
end

function Collated:batch(positions)
  local batch = self.collate(tables.map(positions, function(position)
    return self.rows[position]
  end))
  return check.argument("trainer", "what collate returns", batch, check.table)
end

function Collated:checksum()
  local hash = checksum.START
  for _, row in jobs.ipairs(self.rows) do
    hash = checksum.add_row(hash, row)
  end
  return hash
end

--- Each text field is a data set of its own, whose batch is a table under its name, beside the row's other fields.
---@class lt.SeveralTexts: lt.Data
---@field package texts table<string, lt.Examples>
---@field package others lt.Examples
local SeveralTexts = {}
SeveralTexts.__index = SeveralTexts

local function text_column(rows, name, label)
  local column = {}
  for position, row in jobs.ipairs(rows) do
    column[position] = type(row) == "table" and row[name] or nil
    if not column[position] then errors.raise("trainer: row %d of %s has no '%s'", position, label, name) end
  end
  return column
end

local function other_fields(row, names)
  local others = tables.merge(row)
  for _, name in ipairs(names) do
    others[name] = nil
  end
  return others
end

local function several_texts(rows, label, learner, options, like)
  local names, headless = options.text_fields, tables.merge(learner, { head = "base" })
  local reader = learner.head:find("_lm$") and learner or headless
  local self = { texts = {}, head = "base", lengths = {}, truncated = 0, rows_per_example = 1 }
  for _, name in ipairs(names) do
    local how = { loss = options.loss, mlm_probability = options.mlm_probability }
    local texts = Examples.new(text_column(rows, name, label), ("%s's '%s'"):format(label, name), reader, how)
    for position, length in jobs.ipairs(texts.lengths) do
      self.lengths[position] = math.max(self.lengths[position] or 0, length)
    end
    self.texts[name], self.truncated = texts, self.truncated + texts.truncated
  end
  local others = jobs.map(rows, function(row)
    return other_fields(row, names)
  end)
  self.others = Examples.new(others, label, headless, options, like and like.others)
  self.labels = self.others.labels
  return setmetatable(self, SeveralTexts)
end

function SeveralTexts:batch(positions, seed, epoch)
  local batch = self.others:batch(positions, seed, epoch)
  for name, texts in pairs(self.texts) do
    batch[name] = texts:batch(positions, seed, epoch)
  end
  return batch
end

function SeveralTexts:checksum()
  local hash = self.others:checksum()
  for _, texts in tables.sorted_pairs(self.texts) do
    hash = checksum.add(hash, texts:checksum())
  end
  return hash
end

--- Checks the rows, and makes them ready for the learner.
---@param rows lt.Row[]
---@param label string names them in messages
---@param learner lt.Learner
---@param options lt.TrainerSettings
---@param like? lt.Data the training rows, whose classes and dtypes these take
---@return lt.Data
function batching.prepare(rows, label, learner, options, like)
  if options.collate then return collated(rows, learner, options) end
  return (options.text_fields and several_texts or Examples.new)(rows, label, learner, options, like --[[@as any]])
end

return batching
