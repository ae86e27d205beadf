--- What transformers' tokenizer classes know and their files leave out: the special tokens' roles and, for
--- folders without a tokenizer.json, the whole pipeline.

local tables = require("lunatensor.util.tables")

local families = {}

---@class lt.TokenizerFamily
---@field class string transformers' name for it
---@field model_types string[]
---@field tokens table<string, string> the special tokens, by role
---@field files? string[] what it reads in place of tokenizer.json
---@field define? fun(model: table, config: table, named: fun(role: string): table): table

local function regex_split(source, behavior, invert)
  return { type = "Split", pattern = { Regex = source }, behavior = behavior, invert = invert }
end

local function define_bert(model, config, named)
  model.type, model.unk_token = "WordPiece", named("unk")[1]
  return {
    normalizer = {
      type = "BertNormalizer",
      lowercase = config.do_lower_case,
      strip_accents = config.strip_accents,
      handle_chinese_chars = config.tokenize_chinese_chars,
    },
    pre_tokenizer = { type = "BertPreTokenizer" },
    post_processor = { type = "BertProcessing", cls = named("cls"), sep = named("sep") },
    decoder = { type = "WordPiece" },
  }
end

local function define_gpt2(_, config)
  return {
    pre_tokenizer = { type = "ByteLevel", add_prefix_space = config.add_prefix_space or false },
    decoder = { type = "ByteLevel" },
  }
end

local function define_roberta(model, config, named)
  local definition = define_gpt2(model, config)
  local spaced = definition.pre_tokenizer.add_prefix_space
  definition.post_processor =
    { type = "RobertaProcessing", cls = named("cls"), sep = named("sep"), add_prefix_space = spaced }
  return definition
end

local QWEN2_WORDS = [[(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|]]
  .. [[\s*[\r\n]+|\s+(?!\S)|\s+]]

local function define_qwen2()
  local symbols = { type = "ByteLevel", add_prefix_space = false, use_regex = false }
  return {
    normalizer = { type = "NFC" },
    pre_tokenizer = { type = "Sequence", pretokenizers = { regex_split(QWEN2_WORDS, "Isolated"), symbols } },
    decoder = { type = "ByteLevel" },
  }
end

-- Moses's rules for English, less its lists of abbreviations: an ellipsis, a clitic, initials, a word, a sign.
local MOSES_WORDS = [[\.{2,}|(?:(?<=\p{L})'(?=\p{L})|(?<=\p{N})'(?=s))[\w-]+|(?:\p{L}\.){2,}(?!\w)|]]
  .. [[(?:[\p{L}\p{N}\p{M}-]++|(?<=\p{N}),(?=\p{N})|\.(?=[\p{L}\p{N}]))++|\S]]
local MOSES_PUNCTUATION = {
  { "[“”„«»]", '"' },
  { "[‘’‚`´]", "'" },
  { "''", '"' },
  { "…", "..." },
  { "–", "-" },
  { "—", " - " },
}

local function define_xlm(model, config, named)
  model.end_of_word_suffix, model.unk_token = "</w>", named("unk")[1]
  local normalizers = {}
  for i, rule in ipairs(MOSES_PUNCTUATION) do
    normalizers[i] = { type = "Replace", pattern = { Regex = rule[1] }, content = rule[2] }
  end
  local lowercase = config.do_lowercase_and_remove_accent ~= false
  normalizers[#normalizers + 1] = { type = "BertNormalizer", handle_chinese_chars = false, lowercase = lowercase }
  return {
    normalizer = { type = "Sequence", normalizers = normalizers },
    pre_tokenizer = regex_split(MOSES_WORDS, "Removed", true),
    post_processor = { type = "BertProcessing", cls = named("bos"), sep = named("sep") },
    decoder = { type = "BPEDecoder" },
  }
end

local WORD_LIST, MERGES = { "vocab.txt" }, { "vocab.json", "merges.txt" }
local BERT = { unk = "[UNK]", sep = "[SEP]", pad = "[PAD]", cls = "[CLS]", mask = "[MASK]" }
local ROBERTA = { bos = "<s>", eos = "</s>", unk = "<unk>", sep = "</s>", pad = "<pad>", cls = "<s>", mask = "<mask>" }
local END_OF_TEXT = "<|endoftext|>"
local GPT2 = { bos = END_OF_TEXT, eos = END_OF_TEXT, unk = END_OF_TEXT }
local QWEN2 = { eos = END_OF_TEXT, unk = END_OF_TEXT, pad = END_OF_TEXT }
local XLM = { bos = "<s>", unk = "<unk>", sep = "</s>", pad = "<pad>", cls = "</s>", mask = "<special1>" }

local function family(class, model_types, tokens, files, define)
  return { class = class, model_types = model_types, tokens = tokens, files = files, define = define }
end

---@type lt.TokenizerFamily[]
families.ALL = {
  family("BertTokenizer", { "bert", "electra" }, BERT, WORD_LIST, define_bert),
  family("DistilBertTokenizer", { "distilbert" }, BERT, WORD_LIST, define_bert),
  family("GPT2Tokenizer", { "gpt2" }, GPT2, MERGES, define_gpt2),
  family("RobertaTokenizer", { "roberta" }, ROBERTA, MERGES, define_roberta),
  family("BartTokenizer", { "bart" }, ROBERTA, MERGES, define_roberta),
  family("Qwen2Tokenizer", { "qwen2", "qwen3" }, QWEN2, MERGES, define_qwen2),
  family("XLMTokenizer", { "xlm" }, XLM, MERGES, define_xlm),
  family("XLMRobertaTokenizer", { "xlm-roberta" }, ROBERTA),
  family("MPNetTokenizer", { "mpnet" }, tables.merge(ROBERTA, { unk = "[UNK]" })),
  family("T5Tokenizer", { "t5" }, { eos = "</s>", unk = "<unk>", pad = "<pad>" }),
  family("LlamaTokenizer", { "llama" }, { bos = "<s>", eos = "</s>", unk = "<unk>" }),
}

--- For a tokenizer of no known family, the usual spellings of each role.
families.USUAL_TOKENS = {
  bos = { "<s>", "<|begin_of_text|>", END_OF_TEXT },
  eos = { "</s>", "<|end_of_text|>", END_OF_TEXT },
  unk = { "[UNK]", "<unk>" },
  sep = { "[SEP]" },
  pad = { "[PAD]", "<pad>" },
  cls = { "[CLS]" },
  mask = { "[MASK]", "<mask>" },
}

--- The family with that class or, if no class is given, with that model type.
---@param class any
---@param model_type any
---@return lt.TokenizerFamily?
function families.find(class, model_type)
  for _, candidate in ipairs(families.ALL) do
    if class == candidate.class or class == candidate.class .. "Fast" then return candidate end
    if class == nil and tables.find(candidate.model_types, model_type) then return candidate end
  end
end

--- The family of a tokenizer.json that comes with nothing else, where its post-processor tells.
---@param definition table
---@return lt.TokenizerFamily?
function families.guess(definition)
  local processor = definition.post_processor
  return type(processor) == "table" and processor.type == "RobertaProcessing" and families.find(nil, "roberta") or nil
end

return families
