--- Builds the native tokenizer from a definition in the form of tokenizer.json.

local check = require("lunatensor.util.check")
local component = require("lunatensor.text.tokenizer.component")
local core = require("lunatensor.util.core")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local post_processors = require("lunatensor.text.tokenizer.post_processor")
local steps = require("lunatensor.text.tokenizer.steps")
local tables = require("lunatensor.util.tables")

local field, OFF = component.field, component.OFF

local TEXT = check.default(check.string, "")

-- The vocabulary and the merges come packed (src/text/packed.h), and so begin with their bracket.
local function opens_with(packed, bracket)
  return type(packed) == "string" and packed:sub(1, 1) == bracket
end

local function load_all(native, what, model, key)
  local bracket = what == "ids" and "{" or "["
  if not opens_with(model[key], bracket) then
    errors.raise("%s: %s must be %s", model.type, key, bracket == "{" and "an object" or "a list")
  end
  ---@type integer?
  local done = #bracket
  while done do
    done = native:load(what, model[key], done)
    jobs.pause()
  end
end

local function unknown_id(model, native)
  return native:find(field(model, "unk_token", TEXT))
end

local models = {}

function models.BPE(model, native, settings)
  settings.prefix, settings.suffix =
    field(model, "continuing_subword_prefix", TEXT), field(model, "end_of_word_suffix", TEXT)
  settings.byte_fallback, settings.fuse_unknown = field(model, "byte_fallback", OFF), field(model, "fuse_unk", OFF)
  settings.ignore_merges = field(model, "ignore_merges", OFF)
  if model.dropout and model.dropout ~= 0 then errors.raise("BPE's dropout is not supported: set it to null") end
  if settings.byte_fallback and settings.prefix .. settings.suffix ~= "" then
    errors.raise("BPE's byte_fallback is not supported together with a subword prefix or a word suffix")
  end
  load_all(native, "ids", model, "vocab")
  settings.unknown = unknown_id(model, native)
end

function models.WordLevel(model, native, settings)
  load_all(native, "ids", model, "vocab")
  settings.unknown = unknown_id(model, native)
end

function models.WordPiece(model, native, settings)
  settings.prefix = field(model, "continuing_subword_prefix", check.default(check.string, "##"))
  settings.max_word_characters = field(model, "max_input_chars_per_word", check.default(check.count, 100))
  models.WordLevel(model, native, settings)
end

function models.Unigram(model, native, settings)
  load_all(native, "scores", model, "vocab")
  settings.byte_fallback = field(model, "byte_fallback", OFF)
  settings.unknown = model.unk_id ~= nil and field(model, "unk_id", check.count) or nil
  if (settings.unknown or -1) >= native:size() then
    errors.raise("unk_id %d is outside the vocabulary", settings.unknown)
  end
end

-- Old files do not say.
local function model_type(model)
  if model.type ~= nil then return model.type end
  if model.merges then return "BPE" end
  if opens_with(model.vocab, "[") then return "Unigram" end
  return model.max_input_chars_per_word and "WordPiece" or "WordLevel"
end

local function load_model(native, definition, offsets)
  local model = check.argument("the file", "its model", definition.model, component.OBJECT)
  model.type = model_type(model)
  local settings =
    { kind = model.type, trim_offsets = offsets.trim_offsets, keep_first_space = offsets.keep_first_space }
  component.visit("model", model, nil, models, native, settings)
  if native:size() == 0 then errors.raise("the vocabulary is empty") end
  native:configure(settings)
  if model.type == "BPE" then load_all(native, "merges", model, "merges") end
  return model.type
end

-- As in `tokenizers`, a token outside the vocabulary takes the next id, whatever the file says.
local function load_added_tokens(native, entries)
  local added = {}
  for _, entry in ipairs(check.argument("the file", "added_tokens", entries, check.list_of(component.OBJECT))) do
    local token = { content = field(entry, "content", check.string), special = field(entry, "special", OFF) }
    for _, flag in ipairs({ "lstrip", "rstrip", "single_word" }) do
      token[flag] = field(entry, flag, OFF)
    end
    token.normalized = field(entry, "normalized", check.default(check.boolean, not token.special))
    if token.content ~= "" and not added[token.content] then
      token.id = native:find(token.content) or native:size()
      added[token.content] = token
      native:add_token(token)
    end
    jobs.pause()
  end
  return added
end

---@class lt.TokenizerParts
---@field native lt.NativeTokenizer
---@field model string BPE, WordPiece, Unigram or WordLevel
---@field wrapping lt.Wrapping
---@field added table<string, table> the added tokens, by content
---@field words_need_space boolean whether a word lacks its leading space unless it is given one

---@param native lt.NativeTokenizer
---@param definition table
---@return lt.TokenizerParts
local function fill(native, definition)
  local parts, edits = { native = native, wrapping = post_processors.read(definition.post_processor) }, {}
  steps.encoder(definition, function(step)
    native:add_step(step, false)
    edits[#edits + 1] = step.edit
  end)
  steps.decoder(definition, function(step)
    native:add_step(step, true)
  end)
  parts.words_need_space = tables.find(edits, "byte_symbols") ~= nil and not tables.find(edits, "ensure_prefix")
  parts.model = load_model(native, definition, parts.wrapping)
  parts.added = load_added_tokens(native, definition.added_tokens or {})
  return parts
end

---@param definition table
---@param label string names the files in messages
---@return lt.TokenizerParts
return function(definition, label)
  local native = core.tokenizer()
  local ok, parts = pcall(fill, native, definition)
  if ok then return parts end
  native:close()
  errors.raise("%s: %s", label, errors.cause(parts))
  return parts
end
