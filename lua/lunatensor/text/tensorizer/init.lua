--- The tensorizer: the one way from text to a model's inputs, for training and for serving alike.

local batch = require("lunatensor.text.tensorizer.batch")
local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local rows = require("lunatensor.text.tensorizer.rows")
local sequences = require("lunatensor.text.tensorizer.sequences")
local settings = require("lunatensor.text.tensorizer.settings")
local sources = require("lunatensor.io.source")
local stray_options = require("lunatensor.util.stray_options")
local tables = require("lunatensor.util.tables")
local tokenizers = require("lunatensor.text.tokenizer")

local tensorizers = {}

---@class lt.Tensorizer
---@field tokenizer? lt.Tokenizer
---@field settings lt.TensorizerSettings
---@operator call: lt.Batch
local Tensorizer = { __name = "tensorizer" }
Tensorizer.__index = Tensorizer

tensorizers.KIND = check.kind("a tensorizer", function(value)
  return getmetatable(value) == Tensorizer
end)

--- A text, or a table with one of `text`, `words`, `messages` and `input_ids`. Other fields are not read.
---@alias lt.Row string|table

local ROW = check.either(check.string, check.table)
local ROWS = check.kind("a list of one or more rows", function(list)
  return tables.is_list(list) and #list > 0
end)
local NUMBERIZED = check.kind("a table with input_ids", function(row)
  return type(row) == "table" and type(row.input_ids) == "table"
end)
local ROW_OPTIONS = tables.merge(settings.OPTIONS, { offsets = check.boolean })
local WINDOW_OPTIONS = tables.merge(ROW_OPTIONS, { stride = check.default(check.count, 0) })

local function new(tokenizer, chosen)
  return setmetatable({ tokenizer = tokenizer, settings = chosen }, Tensorizer)
end

-- The settings, with one call's options over them.
local function resolve(self, caller, options, schema)
  check.self(caller, self, Tensorizer)
  if options == nil then return self.settings end
  options = check.options(caller, options, schema)
  if options.language and not self.settings.languages then
    errors.raise("%s: option 'language' is for models with language embeddings, and this one has none", caller)
  end
  if options.language then settings.language_id(self.settings, options.language) end
  return tables.merge(self.settings, options)
end

local function as_table(caller, name, row)
  return type(check.argument(caller, name, row, ROW)) == "string" and { text = row } or row
end

--- A tensorizer with the checkpoint's settings. Without a tokenizer it takes only rows of `input_ids`.
---@param tokenizer lt.Tokenizer?
---@param config table the model's
---@return lt.Tensorizer
function tensorizers.for_tokenizer(tokenizer, config)
  return new(tokenizer, settings.of_checkpoint(tokenizer, config))
end

--- The source's tensorizer, or nil if it has no tokenizer.
---@param source lt.Source
---@param config table the model's
---@return lt.Tensorizer?
function tensorizers.from_source(source, config)
  local tokenizer = tokenizers.from_source(source, config)
  return tokenizer and new(tokenizer, settings.read(source, tokenizer, config))
end

--- Loads a tensorizer.
---@param name string|table|lt.Tokenizer what `lt.tokenizer` takes, or a tokenizer
---@param options? lt.TensorizerOptions|lt.SourceOptions
---@return lt.Tensorizer
function tensorizers.load(name, options)
  check.argument("tensorizer", "the name", name, check.either(check.path, check.table))
  local chosen, for_source = check.options("tensorizer", options, tables.merge(settings.OPTIONS, sources.OPTIONS)), {}
  for option in pairs(sources.OPTIONS) do
    for_source[option], chosen[option] = chosen[option], nil
  end
  local loaded
  if tokenizers.KIND.accept(name) then
    ---@cast name lt.Tokenizer
    loaded = tensorizers.for_tokenizer(name, name.folder.model_config)
  else
    local tokenizer, source = tokenizers.open(name, for_source)
    loaded = new(tokenizer, settings.read(source, tokenizer, tokenizer.folder.model_config))
  end
  return new(loaded.tokenizer, resolve(loaded, "tensorizer", chosen, settings.OPTIONS))
end

--- A copy with other settings.
---@param options lt.TensorizerOptions
---@return lt.Tensorizer
function Tensorizer:with(options)
  local chosen = resolve(self, "with", options or {}, settings.OPTIONS)
  return new(self.tokenizer, chosen)
end

---@class lt.Token
---@field token string as the vocabulary spells it
---@field id integer
---@field first integer `text:sub(first, last)` is where it came from
---@field last integer
---@field word integer

--- A text's tokens, uncut and with no special tokens added.
---@param text string
---@param options? lt.TensorizerOptions
---@return lt.Token[]
function Tensorizer:tokenize(text, options)
  local chosen = tables.merge(resolve(self, "tokenize", options, settings.OPTIONS), { offsets = true })
  local found =
    sequences.of_row(self.tokenizer, { text = check.argument("tokenize", "the text", text, check.string) }, chosen)[1]
  return tables.map(found.input_ids, function(id, i)
    jobs.pause()
    return {
      token = self.tokenizer:id_to_token(id),
      id = id,
      first = found.starts[i],
      last = found.ends[i],
      word = found.words[i],
    }
  end)
end

--- One row as lists of numbers, cut to its budget and with its special tokens.
---@param row lt.Row
---@param options? lt.TensorizerOptions|{ offsets?: boolean }
---@return lt.NumberizedRow
function Tensorizer:numberize(row, options)
  local chosen = resolve(self, "numberize", options, ROW_OPTIONS)
  return rows.numberize(self.tokenizer, as_table("numberize", "the row", row), chosen)
end

--- Numberizes a row too long for one pass as several, which overlap by `stride` tokens of its last text.
---@param row lt.Row
---@param options? lt.TensorizerOptions|{ offsets?: boolean, stride?: integer }
---@return lt.NumberizedRow[]
function Tensorizer:windows(row, options)
  local chosen = resolve(self, "windows", options or {}, WINDOW_OPTIONS)
  return rows.windows(self.tokenizer, as_table("windows", "the row", row), chosen)
end

--- Pads numberized rows into int64 tensors of shape [rows, width].
---@param numberized lt.NumberizedRow[]
---@param options? lt.TensorizerOptions
---@return lt.Batch
function Tensorizer:tensorize(numberized, options)
  local chosen = resolve(self, "tensorize", options, settings.OPTIONS)
  for index, row in ipairs(check.argument("tensorize", "the rows", numberized, ROWS)) do
    check.argument("tensorize", "row " .. index, row, NUMBERIZED)
  end
  return batch.tensorize(numberized, chosen)
end

--- For the library: numberized rows end to end, in tensors of shape [1, tokens].
---@param numberized lt.NumberizedRow[]
---@return lt.Batch
function Tensorizer:pack(numberized)
  return batch.pack(numberized, self.settings)
end

function Tensorizer:__call(given, options)
  local chosen = resolve(self, "tensorizer", options, settings.OPTIONS)
  local numberized = tables.map(check.argument("tensorizer", "the rows", given, ROWS), function(row, index)
    jobs.pause()
    return rows.numberize(self.tokenizer, as_table("tensorizer", "row " .. index, row), chosen)
  end)
  return batch.tensorize(numberized, chosen)
end

--- What `save` writes, by file name.
---@return table<string, string>
function Tensorizer:files()
  check.self("files", self, Tensorizer)
  if not self.tokenizer then return {} end
  return tables.merge(self.tokenizer:files(), { [settings.FILE] = settings.write(self.settings) })
end

--- Saves the tokenizer and the settings.
---@param path string
function Tensorizer:save(path)
  check.self("save", self, Tensorizer)
  tokenizers.write_files(path, self:files())
end

function Tensorizer:__tostring()
  local name, chosen = self.tokenizer and self.tokenizer.name or "for ids", self.settings
  return ("tensorizer %s (max_length %s, padding on the %s)"):format(
    name,
    chosen.max_length or "none",
    chosen.padding_side
  )
end

stray_options.guard_all(Tensorizer)

return tensorizers
