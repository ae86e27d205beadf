--- The tokenizer, chat template and generation settings in a GGUF file's metadata, as the files that transformers has.

local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local json = require("lunatensor.util.json")
local memory = require("lunatensor.tensor.memory")
local tables = require("lunatensor.util.tables")

local tokenizer = {}

local PREFIX, SPACE_MARK = "tokenizer.ggml.", "▁"

-- The types of tokens.
local NORMAL, UNKNOWN, CONTROL, USER_DEFINED = 1, 2, 3, 4

local ROLES = { bos = "bos", eos = "eos", unk = "unknown", pad = "padding" }

-- Files name one end token, often that of a document. llama.cpp also stops at these, and so their makers rely on it.
local ENDS_OF_TURNS = { "<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<end_of_turn>" }

local SAMPLING = { temp = "temperature", top_k = "top_k", top_p = "top_p", min_p = "min_p" }
SAMPLING.penalty_repeat = "repetition_penalty"

--- A list in a file has one type, so its first item speaks for all.
local function list_of(item)
  return check.kind("a list, each item " .. item.expected, function(list)
    return type(list) == "table" and (list[1] == nil or item.accept(list[1]) ~= nil)
  end)
end

local function byte_level(use_regex)
  return { type = "ByteLevel", add_prefix_space = false, trim_offsets = false, use_regex = use_regex }
end

local function split_by(pattern)
  return { { type = "Split", pattern = { Regex = pattern }, behavior = "Isolated", invert = false }, byte_level(false) }
end

local function words_with_digits(digits)
  return split_by(
    [[(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|]]
      .. digits
      .. [[| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+]]
  )
end

local UPPER, LOWER = [=[[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]]=], [=[[\p{Ll}\p{Lm}\p{Lo}\p{M}]]=]
local TEKKEN_WORDS = ([[[^\r\n\p{L}\p{N}]?(?:%s*%s+|%s+%s*)|]]):format(UPPER, LOWER, UPPER, LOWER)
  .. [[\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+]]

local LLAMA3 = { steps = words_with_digits([[\p{N}{1,3}]]), ignore_merges = true, add_bos = true }
local QWEN2 = { steps = words_with_digits([[\p{N}]]) }

-- A file only names how its text is split into words.
local PRE_TOKENIZERS = {
  ["gpt-2"] = { steps = { byte_level(true) } },
  smollm = { steps = { { type = "Digits", individual_digits = true }, byte_level(true) } },
  ["llama-bpe"] = LLAMA3,
  ["llama-v3"] = LLAMA3,
  llama3 = LLAMA3,
  qwen2 = QWEN2,
  ["deepseek-r1-qwen"] = QWEN2,
  tekken = { steps = split_by(TEKKEN_WORDS), ignore_merges = true, add_bos = true },
}

---@class lt.GgufVocabulary
---@field label string
---@field key fun(name: string, kind: lt.Kind): any
---@field tokens string[] id i is at i + 1
---@field types integer[]
---@field ids table<string, integer>

-- By tokenizer.ggml.model. Each gives a tokenizer.json without its vocabulary, and whether texts usually start with BOS.
local MODELS = {}

function MODELS.gpt2(vocabulary)
  local name = vocabulary.key("pre", check.string)
  local pre = PRE_TOKENIZERS[name] ---@type { steps: table[], ignore_merges?: boolean, add_bos?: boolean }
  if not PRE_TOKENIZERS[name] then
    configs.refuse(vocabulary.label, PREFIX .. "pre", name, table.concat(tables.sorted_keys(PRE_TOKENIZERS), ", "))
  end
  local merges = vocabulary.key("merges", check.required(list_of(check.string)))
  return {
    pre_tokenizer = { type = "Sequence", pretokenizers = pre.steps },
    decoder = byte_level(true),
    model = { merges = json.array(merges), ignore_merges = pre.ignore_merges or false },
  },
    pre.add_bos
end

--- SentencePiece joins whichever neighbours make the token with the highest score. As merges, that is every way to cut
--- each token into two others, in the order of the scores.
local function merges_by_score(vocabulary, scores)
  local merges, ids = json.array(), vocabulary.ids
  local _, order = memory.tensor(scores):sort(1, { descending = true })
  for _, id in jobs.ipairs(order:totable()) do
    local token = vocabulary.tokens[id + 1]
    for cut in token:gmatch("()[^\128-\191]") do
      local left, right = token:sub(1, cut - 1), token:sub(cut)
      if ids[left] and ids[right] and (vocabulary.types[id + 1] or NORMAL) == NORMAL then
        merges[#merges + 1] = { left, right }
      end
    end
  end
  return merges
end

function MODELS.llama(vocabulary)
  local scores = vocabulary.key("scores", check.required(list_of(check.number)))
  if #scores ~= #vocabulary.tokens then
    errors.raise("%s has %d scores for %d tokens", vocabulary.label, #scores, #vocabulary.tokens)
  end
  local normalizers = { { type = "Replace", pattern = { String = " " }, content = SPACE_MARK } }
  local decoders = { { type = "Replace", pattern = { String = SPACE_MARK }, content = " " } }
  tables.extend(decoders, { { type = "ByteFallback" }, { type = "Fuse" } })
  if vocabulary.key("add_space_prefix", check.default(check.boolean, true)) then
    table.insert(normalizers, 1, { type = "Prepend", prepend = SPACE_MARK })
    table.insert(decoders, { type = "Strip", content = " ", start = 1, stop = 0 })
  end
  local unknown = vocabulary.tokens[tables.find(vocabulary.types, UNKNOWN)]
  return {
    normalizer = { type = "Sequence", normalizers = normalizers },
    decoder = { type = "Sequence", decoders = decoders },
    model = { merges = merges_by_score(vocabulary, scores), byte_fallback = true, fuse_unk = true, unk_token = unknown },
  },
    true
end

local function added_tokens(vocabulary)
  local added = json.array()
  for i, kind in jobs.ipairs(vocabulary.types) do
    if kind == UNKNOWN or kind == CONTROL or kind == USER_DEFINED then
      local entry = { id = i - 1, content = vocabulary.tokens[i], special = kind ~= USER_DEFINED, normalized = false }
      added[#added + 1] = tables.merge(entry, { lstrip = false, rstrip = false, single_word = false })
    end
  end
  return added
end

--- The post-processor that puts each text between those tokens, either of which may be missing.
local function wrapping(vocabulary, first, last)
  local processor = { type = "TemplateProcessing", single = {}, pair = {}, special_tokens = {} }
  local function add(slots, token)
    if not token then return end
    processor.special_tokens[token] = { id = token, ids = { vocabulary.ids[token] }, tokens = { token } }
    table.insert(slots, { SpecialToken = { id = token, type_id = 0 } })
  end
  for _, part in ipairs({ { processor.single, "A" }, { processor.pair, "A" }, { processor.pair, "B" } }) do
    add(part[1], first)
    table.insert(part[1], { Sequence = { id = part[2], type_id = 0 } })
    add(part[1], last)
  end
  return processor
end

local function named_token(vocabulary, role)
  local name = role .. "_token_id"
  local id = vocabulary.key(name, check.integer)
  if id == nil or id == -1 or id == 0xffffffff then return nil end
  return vocabulary.tokens[id + 1]
    or errors.raise("%s: %s%s is %d, which no token has", vocabulary.label, PREFIX, name, id)
end

local function generation_config(vocabulary, metadata, named)
  local settings, ends = { bos_token_id = vocabulary.ids[named.bos], pad_token_id = vocabulary.ids[named.pad] }, {}
  local candidates =
    { named.eos or false, named_token(vocabulary, "eot") or false, named_token(vocabulary, "eom") or false }
  for i, token in ipairs(tables.extend(candidates, ENDS_OF_TURNS)) do
    local id = vocabulary.ids[token]
    local counts = id and (i <= 3 or vocabulary.types[id + 1] == CONTROL)
    if counts and not tables.find(ends, id) then table.insert(ends, id) end
  end
  settings.eos_token_id = ends[1] and ends
  for key, name in pairs(SAMPLING) do
    local value = metadata["general.sampling." .. key]
    settings[name] = value ~= nil and check.argument(vocabulary.label, "general.sampling." .. key, value, check.number)
      or nil
  end
  settings.do_sample = settings.temperature and settings.temperature > 0
  return settings
end

local function chat_templates(label, metadata)
  local templates = {}
  for key, text in tables.sorted_pairs(metadata) do
    local name = key == "tokenizer.chat_template" and "default" or key:match("^tokenizer%.chat_template%.(.+)$")
    if name then table.insert(templates, { name = name, template = check.argument(label, key, text, check.string) }) end
  end
  return #templates == 1 and templates[1].name == "default" and templates[1].template or templates[1] and templates
end

local function read_vocabulary(label, metadata)
  local function key(name, kind)
    local value = metadata[PREFIX .. name]
    if value == nil and kind.default == nil and not kind.required then return nil end
    return check.argument(label, PREFIX .. name, value, kind)
  end
  local tokens, ids = assert(key("tokens", check.required(list_of(check.string)))), {}
  local types = key("token_type", check.default(list_of(check.integer), {}))
  if #types ~= 0 and #types ~= #tokens then errors.raise("%s has %d types for %d tokens", label, #types, #tokens) end
  for i, token in jobs.ipairs(tokens) do
    if ids[token] then errors.raise("%s has the token %s twice", label, errors.describe(token)) end
    ids[token] = i - 1
  end
  return { label = label, key = key, tokens = tokens, types = types, ids = ids }
end

--- The values of the JSON files, by name; none if the file has no tokenizer.
---@param label string
---@param metadata table<string, any>
---@return table<string, table>
function tokenizer.files(label, metadata)
  local model = metadata[PREFIX .. "model"]
  if model == nil or model == "none" or model == "no_vocab" then return {} end
  if not MODELS[model] then configs.refuse(label, PREFIX .. "model", model, "gpt2 and llama") end
  local vocabulary, named = read_vocabulary(label, metadata), {}
  local definition, usually_starts = MODELS[model](vocabulary)
  local settings = { tokenizer_class = "PreTrainedTokenizerFast", chat_template = chat_templates(label, metadata) }
  for role, name in pairs(ROLES) do
    named[role] = named_token(vocabulary, name)
    settings[role .. "_token"] = named[role] or json.null
  end
  local starts = vocabulary.key("add_bos_token", check.default(check.boolean, usually_starts or false))
  definition.post_processor =
    wrapping(vocabulary, starts and named.bos, vocabulary.key("add_eos_token", check.boolean) and named.eos)
  definition.version, definition.added_tokens = "1.0", added_tokens(vocabulary)
  definition.model.type, definition.model.vocab = "BPE", json.ordered(vocabulary.ids, vocabulary.tokens)
  return {
    ["tokenizer.json"] = definition,
    ["tokenizer_config.json"] = settings,
    ["generation_config.json"] = generation_config(vocabulary, metadata, named),
  }
end

return tokenizer
