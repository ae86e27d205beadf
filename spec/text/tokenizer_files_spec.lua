local files = require("lunatensor.util.files")
local fixtures = require("spec.support.tokenizers")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local source = require("lunatensor.io.source")
local tables = require("lunatensor.util.tables")
local tokenizers = require("lunatensor.text.tokenizer")

local TEXTS = tables.slice(fixtures.texts(), 1, 100)

local function assert_alike(expected, found)
  for _, text in ipairs(TEXTS) do
    local ids = expected:encode(text, { pair = "The end" })
    assert.same(ids, found:encode(text, { pair = "The end" }))
    assert.equal(expected:decode(ids), found:decode(ids))
  end
end

local function word_list(ending)
  local lines = {}
  for token, id in pairs(fixtures.definition("bert").model.vocab) do
    lines[id + 1] = token
  end
  return table.concat(lines, ending) .. ending
end

local function old_bpe(family, others, line_end)
  local model = fixtures.definition(family).model
  local lines = tables.map(model.merges, function(pair)
    return table.concat(pair, " ") .. (line_end or "\n")
  end)
  local merges = "#version: 0.2\n" .. table.concat(lines)
  return fixtures.files(tables.merge({ ["vocab.json"] = model.vocab, ["merges.txt"] = merges }, others))
end

local function refusal(contents)
  local ok, message = pcall(lt.tokenizer, contents)
  assert.is_false(ok)
  return message
end

describe("tokenizer.json", function()
  it("loads from its folder, from its path under any name, and from a string", function()
    local expected, contents = lt.tokenizer(fixtures.FOLDER .. "t5"), fixtures.varied("t5")
    assert_alike(expected, lt.tokenizer(contents))
    assert_alike(expected, lt.tokenizer(scratch.file("other.json", contents["tokenizer.json"])))
  end)

  it("need not name its model's type (huggingface/transformers.js#959)", function()
    for _, family in ipairs({ "bert", "gpt2", "t5" }) do
      local untyped = fixtures.varied(family, { model = { type = json.null } })
      assert_alike(lt.tokenizer(fixtures.FOLDER .. family), lt.tokenizer(untyped))
    end
  end)

  it("wins over the tokenizer's class (huggingface/transformers#45920)", function()
    local named = fixtures.varied("qwen2", nil, { ["tokenizer_config.json"] = { tokenizer_class = "GPT2Tokenizer" } })
    assert_alike(lt.tokenizer(fixtures.FOLDER .. "qwen2"), lt.tokenizer(named))
  end)

  it("is refused by name for what is unsupported or damaged", function()
    local function split(regex)
      return { type = "Split", behavior = "Isolated", pattern = { Regex = regex } }
    end
    for cause, changes in pairs({
      ["normalizer 'Nmt' is not supported"] = { normalizer = { type = "Sequence", normalizers = { { type = "Nmt" } } } },
      ["pre_tokenizer 'UnicodeScripts' is not"] = { pre_tokenizer = { type = "UnicodeScripts" } },
      ["post_processor 'Other' is not"] = { post_processor = { type = "Other" } },
      ["decoder 'CTC' is not"] = { decoder = { type = "CTC" } },
      ["model 'Other' is not"] = { model = { type = "Other" } },
      ["model 'Sequence' is not"] = { model = { type = "Sequence" } },
      ["dropout is not"] = { model = { dropout = 0.1 } },
      ["merge 1, 'a zzz', needs a token"] = { model = { merges = { "a zzz" } } },
      ["merge 1 is not a pair"] = { model = { merges = { { "a" } } } },
      ["the id of 'a' is not an integer"] = { model = { vocab = { a = "1" } } },
      ["the id of 'b' is not an integer from 0 to"] = { model = { vocab = { b = 99999999999 } } },
      ["character map is damaged"] = { normalizer = { type = "Precompiled", precompiled_charsmap = "/////wAA" } },
      ["missing closing parenthesis"] = { pre_tokenizer = split("(a") },
      ["'&&' in the regular expression"] = { pre_tokenizer = split("[a-z&&b]") },
      ["Prepend: prepend must be a string"] = { normalizer = { type = "Prepend" } },
    }) do
      local message = refusal(fixtures.varied("gpt2", changes))
      assert.matches("tokenizer.json: ", message, 1, true)
      assert.matches(cause, message, 1, true)
    end
  end)

  it("loads in steps inside a job", function()
    local vocab = {}
    for id = 0, 9999 do
      vocab["t" .. id] = id
    end
    local contents = fixtures.files({ ["tokenizer.json"] = { model = { vocab = vocab } } })
    local job, steps = lt.job(function()
      return lt.tokenizer(contents)
    end), 0
    while not job:step(0) do
      steps = steps + 1
    end
    assert.is_true(steps >= 8)
    assert.same({ 9999 }, job:result():encode("t9999"))
  end)
end)

describe("a folder without tokenizer.json", function()
  local bert = lt.tokenizer(fixtures.FOLDER .. "bert")

  it("may have vocab.txt, however it was saved", function()
    for _, list in ipairs({ word_list("\n"), word_list("\r"), "\239\187\191" .. word_list(" \r\n") .. "\r\n" }) do
      assert_alike(bert, lt.tokenizer({ ["vocab.txt"] = list }))
    end
  end)

  it("lower-cases unless its config says not to", function()
    local cased =
      fixtures.files({ ["vocab.txt"] = word_list("\n"), ["tokenizer_config.json"] = { do_lower_case = false } })
    assert.same(bert:encode("[UNK] the"), lt.tokenizer(cased):encode("The the"))
  end)

  it("may have vocab.json and merges.txt", function()
    for _, family in ipairs({ "gpt2", "roberta", "qwen2" }) do
      local extra = family == "qwen2" and { "<|im_start|>", "<|im_end|>" } or nil
      local others = {
        ["config.json"] = { model_type = family },
        ["special_tokens_map.json"] = { additional_special_tokens = extra },
      }
      assert_alike(lt.tokenizer(fixtures.FOLDER .. family), lt.tokenizer(old_bpe(family, others, "\r\n")))
    end
  end)

  it("tells GPT-2 from RoBERTa by their tokens, and otherwise asks", function()
    assert.equal("<|endoftext|>", lt.tokenizer(old_bpe("gpt2")).eos_token)
    assert.equal("</s>", lt.tokenizer(old_bpe("roberta")).eos_token)
    assert.matches("give tokenizer_class", refusal(old_bpe("qwen2")))
  end)

  it("keeps merges that start with #", function()
    local contents =
      { ["vocab.json"] = '{"#": 0, "##": 1, "<|endoftext|>": 2}', ["merges.txt"] = "#version: 0.2\n# #\n" }
    assert.same({ 1, 0 }, lt.tokenizer(contents):encode("###"))
  end)

  it("splits XLM's words as Moses does, and ends each with a suffix", function()
    local tokenizer = lt.tokenizer(old_bpe("xlm", { ["config.json"] = { model_type = "xlm" } }, " 7\nx absent 1\n"))
    local spaced = lt.tokenizer(fixtures.FOLDER .. "xlm"):encode("i don 't think , 67,890 cafe .")
    assert.same(tables.extend(tables.extend({ 0 }, spaced), { 1 }), tokenizer:encode("I don’t think, 67,890 Café."))
  end)

  it("has its added tokens", function()
    local size = bert.vocab_size
    local contents = { ["vocab.txt"] = word_list("\n"), ["added_tokens.json"] = { zork = size + 1, xyzzy = size } }
    assert.same({ 2, size + 1, size, 3 }, lt.tokenizer(fixtures.files(contents)):encode("Zork xyzzy"))
  end)

  it("is refused with the cause", function()
    assert.matches("has no merges.txt", refusal({ ["vocab.json"] = '{"<|endoftext|>": 0}' }))
    assert.matches("merges.txt, line 2: 'a b c' is not", refusal(old_bpe("gpt2", { ["merges.txt"] = "\na b c" })))
    assert.matches("vocab.txt, line 2: not valid UTF%-8", refusal({ ["vocab.txt"] = "[UNK]\ncaf\xe9" }))
    assert.matches("merges.txt has no merges", refusal(old_bpe("gpt2", { ["merges.txt"] = "" })))
    assert.matches("vocab.txt has no unk token", refusal({ ["vocab.txt"] = "a" }))
    assert.matches("only a SentencePiece model", refusal({ ["spiece.model"] = "" }))
    assert.matches("has no tokenizer.json", refusal(scratch.folder()))
    assert.is_nil(tokenizers.from_source(source.open(scratch.folder())))
  end)
end)

describe("the files beside the vocabulary", function()
  local function configured(config, others)
    return lt.tokenizer(fixtures.varied("qwen2", nil, tables.merge({ ["tokenizer_config.json"] = config }, others)))
  end

  it("name special tokens by string, object or null", function()
    local tokenizer =
      configured({ eos_token = { content = "<|im_end|>" }, pad_token = "<|im_start|>", bos_token = json.null })
    assert.same({ 2, 1, "<|im_end|>" }, { tokenizer.eos_token_id, tokenizer.pad_token_id, tokenizer.eos_token })
    assert.is_nil(tokenizer.bos_token)
  end)

  it("give a length limit, or 1e30 for none", function()
    assert.equal(512, configured({ model_max_length = 512 }).model_max_length)
    assert.is_nil(configured('{"model_max_length": 1000000000000000019884624838656}').model_max_length)
  end)

  it("prefer chat_template.jinja (huggingface/swift-transformers#204)", function()
    local listed = { chat_template = { { name = "tools", template = "a" }, { name = "default", template = "b" } } }
    assert.equal("b", configured(listed).chat_template)
    assert.equal("c", configured(listed, { ["chat_template.jinja"] = "c" }).chat_template)
  end)
end)

describe("save", function()
  it("keeps what only config.json told, and the current template", function()
    local tokenizer, folder =
      lt.tokenizer(old_bpe("qwen2", { ["config.json"] = { model_type = "qwen2" } })), scratch.path()
    tokenizer.chat_template = "{{ 1 }}"
    tokenizer:save(folder)
    assert_alike(tokenizer, lt.tokenizer(folder))
    assert.equal("{{ 1 }}", lt.tokenizer(folder).chat_template)
  end)

  it("removes another tokenizer's files and no others", function()
    local folder = scratch.folder({ ["notes.txt"] = "" })
    lt.tokenizer(fixtures.FOLDER .. "qwen2"):save(folder)
    lt.tokenizer({ ["vocab.txt"] = word_list("\n") }):save(folder)
    assert.same({ "notes.txt", "tokenizer_config.json", "vocab.txt" }, files.list(folder))
  end)
end)
