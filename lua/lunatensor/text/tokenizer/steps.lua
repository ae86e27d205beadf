--- Lowers normalizers, pre-tokenizers and decoders to the steps that C runs (src/text/step.h).

local check = require("lunatensor.util.check")
local compat = require("lunatensor.util.compat")
local component = require("lunatensor.text.tokenizer.component")
local regex = require("lunatensor.text.tokenizer.regex")
local tables = require("lunatensor.util.tables")

local field, OFF, ON = component.field, component.OFF, component.ON

---@class lt.TextStep
---@field kind? string an edit by default
---@field edit? string
---@field scope? "first"|"not_first"|"last"|"not_last"
---@field match? "regex"|"whitespace"|"punctuation" the string `pattern` by default
---@field pattern? string
---@field behavior? string
---@field invert? boolean
---@field content? string
---@field left? integer
---@field right? integer

local steps = {}

local GPT2_WORDS = [['s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+]]
local BEHAVIOR = check.one_of({ "Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous" })
local CHARACTER = check.kind("one character", function(text)
  return type(text) == "string" and compat.utf8.len(text) == 1
end)
local EVERY = 2 ^ 31

local function by_regex(source)
  return { match = "regex", pattern = regex.translate(source) }
end

local function pattern_of(object)
  local pattern = field(object, "pattern", component.OBJECT)
  if pattern.Regex then return by_regex(field(pattern, "Regex", check.string)) end
  return { pattern = field(pattern, "String", check.string) }
end

local function split(pattern, behavior, invert)
  return tables.merge(pattern, { kind = "split", behavior = behavior, invert = invert })
end

local function replace(text, content, scope)
  return { edit = "replace", pattern = text, content = content, scope = scope }
end

local function constant(step)
  return function(_, add)
    add(step)
  end
end

local function add_replace(object, add)
  add(tables.merge(pattern_of(object), { edit = "replace", content = field(object, "content", check.string) }))
end

-- Old files have `add_prefix_space` in place of the scheme.
local function prepend_scheme(object)
  if not field(object, "add_prefix_space", ON) then return "never" end
  return field(object, "prepend_scheme", check.default(check.one_of({ "always", "first", "never" }), "always"))
end

local normalizers = {
  ByteLevel = constant({ edit = "byte_symbols" }),
  Lowercase = constant({ edit = "lowercase" }),
  NFC = constant({ edit = "nfc" }),
  NFD = constant({ edit = "nfd" }),
  NFKC = constant({ edit = "nfkc" }),
  NFKD = constant({ edit = "nfkd" }),
  Replace = add_replace,
  StripAccents = constant({ edit = "drop_marks" }),
}

function normalizers.BertNormalizer(object, add)
  local lowercase = field(object, "lowercase", ON)
  if field(object, "clean_text", ON) then add({ edit = "clean" }) end
  if field(object, "handle_chinese_chars", ON) then add({ edit = "space_ideographs" }) end
  if field(object, "strip_accents", check.default(check.boolean, lowercase)) then
    add({ edit = "nfd" })
    add({ edit = "drop_nonspacing_marks" })
  end
  if lowercase then add({ edit = "lowercase" }) end
end

function normalizers.Precompiled(object, add)
  local map = field(object, "precompiled_charsmap", check.default(check.string, ""))
  if map ~= "" then add({ edit = "precompiled", content = map }) end
end

function normalizers.Prepend(object, add)
  add({ edit = "prepend", content = field(object, "prepend", check.string) })
end

function normalizers.Strip(object, add)
  local left, right = field(object, "strip_left", ON), field(object, "strip_right", ON)
  add({ edit = "strip", left = left and EVERY or 0, right = right and EVERY or 0 })
end

local pre_tokenizers = { WhitespaceSplit = constant(split({ match = "whitespace" }, "Removed")) }

function pre_tokenizers.BertPreTokenizer(_, add)
  add(split({ match = "whitespace" }, "Removed"))
  add(split({ match = "punctuation" }, "Isolated"))
end

function pre_tokenizers.ByteLevel(object, add)
  if field(object, "add_prefix_space", ON) then add({ edit = "ensure_prefix", content = " " }) end
  if field(object, "use_regex", ON) then add(split(by_regex(GPT2_WORDS), "Isolated")) end
  add({ edit = "byte_symbols" })
end

function pre_tokenizers.Digits(object, add)
  add(split(by_regex([[\p{N}]]), field(object, "individual_digits", OFF) and "Isolated" or "Contiguous"))
end

function pre_tokenizers.Metaspace(object, add)
  local mark, scheme = field(object, "replacement", CHARACTER), prepend_scheme(object)
  add(replace(" ", mark))
  if scheme ~= "never" then
    add({ edit = "ensure_prefix", content = mark, scope = scheme == "first" and scheme or nil })
  end
  if field(object, "split", ON) then add(split({ pattern = mark }, "MergedWithNext")) end
end

function pre_tokenizers.Punctuation(object, add)
  add(split({ match = "punctuation" }, field(object, "behavior", check.default(BEHAVIOR, "Isolated"))))
end

function pre_tokenizers.Split(object, add)
  add(split(pattern_of(object), field(object, "behavior", BEHAVIOR), field(object, "invert", OFF)))
end

function pre_tokenizers.Whitespace(_, add)
  add(split(by_regex([[\w+|[^\w\s]+]]), "Removed", true))
end

local decoders = {
  ByteFallback = constant({ kind = "byte_fallback" }),
  ByteLevel = constant({ kind = "byte_level" }),
  Fuse = constant({ kind = "fuse" }),
  Replace = add_replace,
}

function decoders.BPEDecoder(object, add)
  local suffix = field(object, "suffix", check.default(check.string, "</w>"))
  add(replace(suffix, " ", "not_last"))
  add(replace(suffix, "", "last"))
end

function decoders.Metaspace(object, add)
  local mark = field(object, "replacement", CHARACTER)
  if prepend_scheme(object) ~= "never" then add(replace(mark, "", "first")) end
  add(replace(mark, " "))
end

function decoders.Strip(object, add)
  local left, right = field(object, "start", check.count), field(object, "stop", check.count)
  add({ edit = "strip", content = field(object, "content", CHARACTER), left = left, right = right })
end

function decoders.WordPiece(object, add)
  local prefix = field(object, "prefix", check.default(check.string, "##"))
  add({ edit = "join_word", pattern = prefix, content = " ", scope = "not_first" })
  if not field(object, "cleanup", ON) then return end
  for _, loose in ipairs({ " .", " ?", " !", " ,", " ' ", " n't", " 'm", " do not", " 's", " 've", " 're" }) do
    add(replace(loose, loose == " do not" and " don't" or (loose:gsub(" ", ""))))
  end
end

--- Calls `add` with each step of encoding.
---@param definition table the contents of tokenizer.json
---@param add fun(step: lt.TextStep)
function steps.encoder(definition, add)
  add({ kind = "added_tokens" })
  component.visit("normalizer", definition.normalizer, "normalizers", normalizers, add)
  add({ kind = "normalized_tokens" })
  component.visit("pre_tokenizer", definition.pre_tokenizer, "pretokenizers", pre_tokenizers, add)
end

--- Calls `add` with each step of decoding.
---@param definition table
---@param add fun(step: lt.TextStep)
function steps.decoder(definition, add)
  if definition.decoder == nil then add({ edit = "prepend", content = " ", scope = "not_first" }) end
  component.visit("decoder", definition.decoder, "decoders", decoders, add)
end

return steps
