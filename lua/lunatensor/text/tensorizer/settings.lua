--- A tensorizer's settings: what users choose, what the checkpoint decides, and the file that keeps both.

local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local json = require("lunatensor.util.json")
local tables = require("lunatensor.util.tables")

local settings = {}

settings.FILE = "tensorizer.json"
local VERSION = 1

---@class lt.TensorizerOptions
---@field max_length? integer the most tokens in a row, special ones included
---@field truncation? "longest_first"|"only_first"|"only_second"|false false never cuts
---@field truncation_side? "left"|"right"
---@field padding_side? "left"|"right"
---@field buckets? integer[] a batch is as wide as the first of these that holds its rows
---@field add_special_tokens? boolean
---@field split_special_tokens? boolean read special tokens in the text as plain text
---@field language? string XLM's, for rows that name none

---@class lt.TensorizerSettings: lt.TensorizerOptions
---@field pad_token_id integer
---@field position_offset integer the first token's position; if it is not 0, padding has the one before
---@field token_types boolean whether a second text may have a type other than 0
---@field languages? table<string, integer>

local SIDE = check.one_of({ "left", "right" })

local function is_rising(list)
  for i = 2, #list do
    if list[i] <= list[i - 1] then return false end
  end
  return true
end

local BUCKETS = {
  expected = "a list of rising positive integers",
  accept = function(list)
    list = check.list_of(check.positive_integer).accept(list)
    return list and is_rising(list) and json.array(list) or nil
  end,
}

local TRUNCATION = check.kind("longest_first, only_first, only_second or false", function(value)
  return tables.find({ "longest_first", "only_first", "only_second", false }, value)
end)

local LANGUAGES = check.kind("a table of ids by language", function(ids)
  for name, id in pairs(type(ids) == "table" and ids or { false }) do
    if type(name) ~= "string" or not check.count.accept(id) then return false end
  end
  return true
end)

settings.OPTIONS = {
  max_length = check.positive_integer,
  truncation = TRUNCATION,
  truncation_side = SIDE,
  padding_side = SIDE,
  buckets = BUCKETS,
  add_special_tokens = check.boolean,
  split_special_tokens = check.boolean,
  language = check.string,
}

local STORED = tables.merge(settings.OPTIONS, {
  pad_token_id = check.count,
  position_offset = check.count,
  token_types = check.boolean,
  languages = LANGUAGES,
})

-- These count positions from the padding id plus one, as fairseq did.
local FAIRSEQ_TYPES = { "roberta", "xlm-roberta", "camembert", "mpnet" }

local function side(text_config, name, default)
  return SIDE.accept(text_config[name]) or default or "right"
end

local function least(a, b)
  return a and b and math.min(a, b) or a or b
end

local function usable_positions(config, found)
  local positions = check.positive_integer.accept(config.max_position_embeddings or config.n_positions)
  return positions and math.max(positions - found.position_offset, 1)
end

local function set_languages(found, config, text_config)
  local languages = config.lang2id or text_config.lang2id
  if languages == nil or languages == json.null or config.use_lang_emb == false or config.n_langs == 1 then return end
  found.languages = check.argument("config.json", "lang2id", languages, LANGUAGES)
  for name, id in tables.sorted_pairs(found.languages) do
    if name == "en" or (id == (config.lang_id or 0) and not found.languages.en) then found.language = name end
  end
end

--- The settings that a checkpoint was trained with.
---@param tokenizer lt.Tokenizer?
---@param config table the model's, or an empty table
---@return lt.TensorizerSettings
function settings.of_checkpoint(tokenizer, config)
  local known = tokenizer or {}
  local text_config, family = tokenizer and tokenizer.folder.config or {}, tokenizer and tokenizer.folder.family
  local pad_id = check.count.accept(config.pad_token_id) or check.count.accept(config.pad_index)
  local fairseq = tables.find(FAIRSEQ_TYPES, config.model_type or family and family.model_types[1])
  local found = {
    truncation = "longest_first",
    truncation_side = side(text_config, "truncation_side"),
    -- XLNet classifies at the last position, and its files leave the side to its tokenizer's class.
    padding_side = side(text_config, "padding_side", config.model_type == "xlnet" and "left"),
    add_special_tokens = true,
    split_special_tokens = text_config.split_special_tokens == true,
    pad_token_id = known.pad_token_id or pad_id or known.eos_token_id or 0,
    position_offset = fairseq and (pad_id or known.pad_token_id or 1) + 1 or 0,
    token_types = config.type_vocab_size ~= 1,
  }
  found.max_length = least(known.model_max_length, usable_positions(config, found))
  set_languages(found, config, text_config)
  return found
end

--- The settings in a source: the saved ones, over sentence-transformers' length, over the checkpoint's.
---@param source lt.Source
---@param tokenizer lt.Tokenizer?
---@param config table
---@return lt.TensorizerSettings
function settings.read(source, tokenizer, config)
  local found = settings.of_checkpoint(tokenizer, config)
  local sentence_config = source:json("sentence_bert_config.json") or {}
  local sentence_length = check.positive_integer.accept(sentence_config.max_seq_length)
  if sentence_length then found.max_length = least(sentence_length, usable_positions(config, found)) end
  local saved, label = source:json(settings.FILE), source:label(settings.FILE)
  if not saved then return found end
  if saved.version ~= VERSION then
    errors.raise(
      "%s has version %s, and this lunatensor reads version %d",
      label,
      errors.describe(saved.version),
      VERSION
    )
  end
  saved.version = nil
  return tables.merge(found, check.options(label, saved, STORED))
end

--- The contents of the file.
---@param current lt.TensorizerSettings
---@return string
function settings.write(current)
  return json.document(tables.merge(current, { version = VERSION }))
end

--- The id of a language, or nil for a model without languages.
---@param current lt.TensorizerSettings
---@param language any
---@return integer?
function settings.language_id(current, language)
  if not current.languages then return nil end
  if not current.languages[language] then
    local known = table.concat(tables.sorted_keys(current.languages), ", ")
    errors.raise("tensorizer: unknown language %s; the model has %s", errors.describe(language), known)
  end
  return current.languages[language]
end

return settings
