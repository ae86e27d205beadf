local files = require("lunatensor.util.files")
local fixtures = require("spec.support.tokenizers")
local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensorizers = require("lunatensor.text.tensorizer")

local XLM_CONFIG = { model_type = "xlm", lang2id = { de = 0, en = 1, fr = 2 }, n_langs = 3, pad_index = 2 }

local function load(family, options)
  return lt.tensorizer(fixtures.FOLDER .. family, options)
end

local function with_config(family, config, others)
  return lt.tensorizer(fixtures.varied(family, nil, tables.merge({ ["config.json"] = config }, others)))
end

local function lists(batch)
  local found = {}
  for name, tensor in pairs(batch) do
    assert.equal("int64", tensor:dtype())
    found[name] = tensor:totable()
  end
  return found
end

local function letters(count, letter)
  return ((letter or "a") .. " "):rep(count)
end

local function count(list, wanted)
  local total = 0
  for _, item in ipairs(list) do
    if item == wanted then total = total + 1 end
  end
  return total
end

describe("a batch", function()
  it("has BERT's layout, as wide as its longest row (huggingface/transformers.js#1284)", function()
    local tensorizer = load("bert", { max_length = 64 })
    local a = tensorizer.tokenizer:token_to_id("a")
    assert.same({
      input_ids = { { 2, a, 3, 0, 0, 0 }, { 2, a, a, 3, a, 3 } },
      attention_mask = { { 1, 1, 1, 0, 0, 0 }, { 1, 1, 1, 1, 1, 1 } },
      token_type_ids = { { 0, 0, 0, 0, 0, 0 }, { 0, 0, 0, 0, 1, 1 } },
      position_ids = { { 0, 1, 2, 0, 0, 0 }, { 0, 1, 2, 3, 4, 5 } },
    }, lists(tensorizer({ "a", { text = "a a", pair = "a", label = "unread" } })))
  end)

  it("has RoBERTa's layout, with positions from 2", function()
    local tensorizer = load("roberta")
    local a = tensorizer.tokenizer:token_to_id("a")
    local batch = lists(tensorizer({ "<pad>a", { text = "a", pair = "a" } }))
    assert.same({ { 0, 1, a, 2, 1, 1 }, { 0, a, 2, 2, a, 2 } }, batch.input_ids)
    assert.same({ { 2, 1, 3, 4, 1, 1 }, { 2, 3, 4, 5, 6, 7 } }, batch.position_ids)
    assert.same({ 0, 0, 0, 0, 0, 0 }, batch.token_type_ids[2])
  end)

  it("counts positions as the model does, whatever its tokenizer", function()
    assert.same({ { 0, 1, 2 } }, lists(with_config("roberta", { model_type = "bert" })({ "a" })).position_ids)
  end)

  it("has XLM's languages, and refuses an unknown one", function()
    local tensorizer = with_config("xlm", XLM_CONFIG)
    assert.same({ { 1, 1 }, { 2, 2 } }, lists(tensorizer({ "a a", { text = "a", language = "fr" } })).langs)
    assert.same({ { 0 } }, lists(tensorizer({ "a" }, { language = "de" })).langs)
    assert.error_matches(function()
      tensorizer({ { text = "a", language = "xx" } })
    end, "'xx'; the model has de, en, fr")
    assert.error_matches(function()
      load("bert", { language = "en" })
    end, "this one has none")
  end)

  it("pads GPT-2 with its end token, on either side", function()
    local tensorizer = load("gpt2")
    local a, b = tensorizer.tokenizer:token_to_id("a"), tensorizer.tokenizer:token_to_id("#")
    local batch = lists(tensorizer({ "a#", "a#a" }, { padding_side = "left" }))
    assert.same(
      { { 0, a, b }, { 0, 1, 1 }, { 0, 0, 1 } },
      { batch.input_ids[1], batch.attention_mask[1], batch.position_ids[1] }
    )
    assert.same({ a, b, 0 }, lists(tensorizer({ "a#", "a#a" })).input_ids[1])
  end)

  it("rounds every tensor up to a bucket, but not past max_length", function()
    local tensorizer = load("bert", { buckets = { 4, 8 } })
    for tokens, width in pairs({ [1] = 4, [2] = 4, [3] = 8, [9] = 11 }) do
      for _, tensor in pairs(tensorizer({ letters(tokens) })) do
        assert.same({ 1, width }, tensor:shape())
      end
    end
    assert.equal(6, tensorizer({ letters(3) }, { max_length = 6 }).input_ids:size(2))
  end)

  it("is what the three steps give", function()
    local tensorizer, rows = load("bert"), { "one text", { text = "first", pair = "second" }, { words = { "split" } } }
    local numberized = tables.map(rows, function(row)
      return tensorizer:numberize(row)
    end)
    assert.same(lists(tensorizer(rows)), lists(tensorizer:tensorize(numberized)))
  end)

  it("takes ids and labels, even with no tokenizer", function()
    local tensorizer = tensorizers.for_tokenizer(nil, { pad_token_id = 9 })
    local batch =
      lists(tensorizer({ { input_ids = { 4 }, labels = { 4 } }, { input_ids = { 5, 6 }, labels = { -100, 6 } } }))
    assert.same({ { { 4, 9 }, { 5, 6 } }, { { 4, -100 }, { -100, 6 } } }, { batch.input_ids, batch.labels })
    assert.error_matches(function()
      tensorizer({ "a" })
    end, "no tokenizer files")
  end)

  it("is refused for rows that make no sense", function()
    local tensorizer = load("bert")
    for cause, rows in pairs({
      ["one or more rows, not 'a'"] = "a",
      ["one or more rows, not a table"] = {},
      ["row 2 must be"] = { "a", 3 },
      ["must have text, words"] = { { sentence = "a" } },
      ["both text and words"] = { { text = "a", words = { "a" } } },
      ["pair must be a string"] = { { text = "a", pair = 1 } },
      ["2 labels for 1 words"] = { { words = { "a" }, labels = { 1, 2 } } },
      ["only one has labels"] = { "a", { words = { "a" }, labels = { 1 } } },
    }) do
      assert.error_matches(function()
        tensorizer(rows)
      end, cause)
    end
    assert.error_matches(function()
      tensorizer:with({ buckets = { 8, 4 } })
    end, "rising")
  end)
end)

describe("a row's budget", function()
  local tensorizer = load("bert", { max_length = 8 })

  local function kept(first, second, options)
    local row = { text = letters(first), pair = letters(second) }
    local found = tensorizer:numberize(row, tables.merge(options, { offsets = true }))
    assert.equal(first + second + 3, #found.input_ids + found.truncated)
    return { count(found.sequences, 1), count(found.sequences, 2) }
  end

  it("is shared longest first", function()
    assert.same(
      { { 2, 3 }, { 3, 2 }, { 1, 4 }, { 4, 1 }, { 2, 2 } },
      { kept(6, 6), kept(7, 6), kept(1, 9), kept(9, 1), kept(2, 2) }
    )
  end)

  it("can spare one text, or both", function()
    assert.same({ 4, 1 }, kept(4, 6, { truncation = "only_second" }))
    assert.same({ 1, 4 }, kept(6, 4, { truncation = "only_first" }))
    assert.same({ 9, 9 }, kept(9, 9, { truncation = false }))
    assert.error_matches(function()
      kept(5, 6, { truncation = "only_second" })
    end, "leaves none for the other")
    assert.error_matches(function()
      kept(1, 1, { max_length = 3 })
    end, "leaves no room")
  end)

  it("can keep the end", function()
    local row = tensorizer:numberize("a b c", { max_length = 4, truncation_side = "left" })
    assert.same(tensorizer.tokenizer:encode("b c"), row.input_ids)
  end)

  it("is the least of the checkpoint's limits (martin-conur/quackformers#83)", function()
    local limit = { ["tokenizer_config.json"] = { model_max_length = 512 } }
    assert.equal(512, with_config("bert", { max_position_embeddings = 600 }, limit).settings.max_length)
    assert.equal(
      64,
      with_config("roberta", { model_type = "roberta", max_position_embeddings = 66 }).settings.max_length
    )
    limit["sentence_bert_config.json"] = { max_seq_length = 256 }
    assert.equal(256, #with_config("bert", {}, limit):numberize(letters(300)).input_ids)
  end)

  it("gives overlapping windows that hold all of a long text", function()
    local windows = tensorizer:windows({ text = "a", pair = "a b c d e f g h" }, { stride = 1 })
    local texts = tables.map(windows, function(row)
      return tensorizer.tokenizer:decode(row.input_ids)
    end)
    assert.same({ "[CLS] a [SEP] a b c d [SEP]", "[CLS] a [SEP] d e f g [SEP]", "[CLS] a [SEP] g h [SEP]" }, texts)
    assert.equal(1, #tensorizer:windows("", { stride = 1 }))
    assert.error_matches(function()
      tensorizer:windows(letters(9), { stride = 6 })
    end, "more than the stride")
  end)
end)

describe("alignment", function()
  it("gives offsets that string.sub takes", function()
    local text = "THE  你 ä"
    local found = tables.map(load("bert"):tokenize(text), function(t)
      return { t.token, text:sub(t.first, t.last), t.word }
    end)
    assert.same({ { "the", "THE", 1 }, { "你", "你", 2 }, { "a", "ä", 3 } }, found)
  end)

  it("puts a word's label on its first token", function()
    local row = load("bert"):numberize({ words = { "a.b", "", "the" }, labels = { 5, 6, 7 } }, { offsets = true })
    assert.same({ -100, 5, -100, -100, 7, -100 }, row.labels)
    assert.same(
      { { 0, 1, 1, 1, 3, 0 }, { 0, 1, 2, 3, 1, 0 }, { 0, 1, 2, 3, 3, 0 } },
      { row.words, row.starts, row.ends }
    )
  end)

  it("gives byte-level words their space", function()
    local tensorizer = load("roberta")
    assert.same(
      tensorizer.tokenizer:encode(" Hello world"),
      tensorizer:numberize({ words = { "Hello", "world" } }).input_ids
    )
  end)

  describe("of a conversation", function()
    local function labelled(template)
      local tensorizer, messages, ids = load("qwen2"), {}, {}
      tensorizer.tokenizer.chat_template = template or tensorizer.tokenizer.chat_template
      for i, content in ipairs({ "Who?", "Me", "Why?", "So" }) do
        messages[i] = { role = i % 2 == 1 and "user" or "assistant", content = content }
      end
      local row = tensorizer:numberize({ messages = messages })
      assert.same(tensorizer.tokenizer:apply_chat_template(messages), row.input_ids)
      for _, label in ipairs(row.labels) do
        if label ~= -100 then table.insert(ids, label) end
      end
      return tensorizer.tokenizer:decode(ids)
    end

    it("labels the assistant's turns", function()
      assert.equal("Me<|im_end|>\nSo<|im_end|>\n", labelled())
    end)

    it("copes with a template that writes the last turn differently", function()
      local template = "{% for m in messages %}{{ m.role }}\n{% if loop.last and m.role == 'assistant' %}#{% endif %}"
        .. "{{ m.content }}<|im_end|>{% endfor %}{% if add_generation_prompt %}assistant\n{% endif %}"
      assert.equal("Me<|im_end|>#So<|im_end|>", labelled(template))
    end)

    it("follows generation blocks", function()
      local template = "{% for m in messages %}{{ m.content }}{% generation %}1{% endgeneration %}{% endfor %}"
      assert.equal("1111", labelled(template))
    end)
  end)
end)

describe("saved settings", function()
  local rows = { "The old wizard opened the north gate", { text = "a", pair = "b", language = "fr" } }

  it("give the same batches, with no config.json", function()
    for family, config in pairs({
      bert = { type_vocab_size = 1 },
      roberta = { model_type = "roberta" },
      xlm = XLM_CONFIG,
    }) do
      local tensorizer, folder =
        with_config(family, config):with({ max_length = 7, padding_side = "left" }), scratch.path()
      tensorizer:save(folder)
      assert.same(lists(tensorizer(rows)), lists(lt.tensorizer(folder)(rows)))
    end
  end)

  it("of version 1 are read and written as they always were", function()
    local frozen = files.read(fixtures.FOLDER .. "saved_v1/tensorizer.json")
    local tensorizer = with_config("bert", {}, { ["tensorizer.json"] = frozen })
    local batch = lists(tensorizer({ "a" }))
    assert.same({ { { 1, 2, 3, 4 } }, { { 1, 1, 1, 1 } } }, { batch.position_ids, batch.langs })
    assert.equal(frozen, tensorizer:files()["tensorizer.json"])
  end)

  it("of a later version are refused", function()
    assert.error_matches(function()
      with_config("bert", {}, { ["tensorizer.json"] = { version = 2 } })
    end, "has version 2")
  end)
end)
