local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local programs = require("lunatensor.models.programs")
local scratch = require("spec.support.scratch")
local shuffle = require("lunatensor.util.shuffle")
local tables = require("lunatensor.util.tables")
local tasks = require("spec.support.tasks")
local tensors = require("spec.support.tensors")

local WORDS = { "the", "old", "wizard", "gate", "café", "Paris", "!" }

local function random_texts(count, longest, seed)
  local draw, texts = shuffle.generator(seed), {}
  for i = 1, count do
    local words = {}
    for j = 1, draw(longest) do
      words[j] = WORDS[draw(#WORDS)]
    end
    texts[i] = table.concat(words, " ")
  end
  return texts
end

describe("embed", function()
  local model
  lazy_setup(function()
    model = tasks.load("embedder")
  end)

  for _, name in ipairs({ "embedder", "t5 embedder", "xlnet classifier", "gpt2" }) do
    it(
      ("gives a text the same vector alone and among others, with the %s (huggingface/candle#1798)"):format(name),
      function()
        local embedder, texts = tasks.load(name), random_texts(60, 24, 1)
        local alone = tables.map(texts, function(text)
          return embedder:embed(text):totable()
        end)
        tensors.assert_close(embedder:embed(texts), alone, 1e-4)
        tensors.assert_close(embedder:embed(texts, { batch_size = 7 }), alone, 1e-4)
        assert.equal(1, programs.trace_count(embedder))
      end
    )
  end

  it("takes another pooling and normalisation", function()
    local first = model(model.tensorizer({ "a sword" })).last_hidden_state:select(2, 1)
    tensors.assert_close(model:embed({ "a sword" }, { pooling = "cls" }), first)
    tensors.assert_close(
      model:embed({ "a sword" }, { pooling = "cls", normalize = true }),
      first / (first * first):sum():sqrt()
    )
  end)

  it("cuts at the checkpoint's length, or at max_length", function()
    local long = ("the "):rep(200)
    tensors.assert_close(model:embed(long), model:embed(("the "):rep(94)))
    tensors.assert_close(model:embed(long, { max_length = 4 }), model:embed("the the"))
    tensors.assert_raises(function()
      model:embed(long, { max_length = 97 })
    end, "the model has 96 positions")
  end)

  it("follows a tensorizer that is given to the model", function()
    local changed = tasks.load("embedder")
    changed.tensorizer = changed.tensorizer:with({ max_length = 3 })
    tensors.assert_close(changed:embed("the old wizard"), model:embed("the"))
  end)

  it("gives no rows for no texts, and a vector for an empty text", function()
    assert.same({ { 0, 72 }, { 1, 72 } }, { model:embed({}):shape(), model:embed({ "" }):shape() })
    assert.same({ 0, 5 }, tasks.load("projected embedder"):embed({}):shape())
  end)

  it("refuses a module that it does not have, and names other faults", function()
    local odd = tasks.load("embedder")
    odd.files = { ["modules.json"] = '[{"type": "sentence_transformers.models.LSTM", "path": "1_LSTM"}]' }
    tensors.assert_raises(function()
      odd:embed("a")
    end, "has a LSTM")
    tensors.assert_raises(function()
      model:embed({ "a", 5 })
    end, "encoders_spec.lua:", "embed: item 2 must be")
    tensors.assert_raises(function()
      model:embed("a", { prompt_name = "query" })
    end, "no prompt 'query'")
    tensors.assert_raises(function()
      tasks.load("gpt2"):embed({ "a", "" })
    end, "item 2 has no tokens")
  end)

  it("interleaves jobs on one model", function()
    local first, second = random_texts(40, 30, 2), random_texts(30, 20, 3)
    local results, rounds = tasks.interleave(function()
      return model:embed(first)
    end, function()
      return model:embed(second)
    end)
    tensors.assert_close(results, { model:embed(first), model:embed(second) })
    assert.is_true(rounds > 40)
  end)
end)

describe("sentence-transformers' settings", function()
  it("are saved", function()
    for _, name in ipairs({ "residual embedder", "embedder of messages" }) do
      local folder = scratch.path()
      tasks.load(name):save(folder)
      tasks.check(lt.load(folder), tasks.TINY[name].cases[2], 1e-4)
    end
  end)

  it("are refused if they are unknown and turned on", function()
    local function embed(file, settings)
      return lt.load(tasks.folder("gpt2", { ["modules.json"] = json.array(), [file] = settings })):embed("a")
    end
    embed("sentence_bert_config.json", { model_args = {}, whiten = false })
    for _, case in ipairs({
      { "sentence_bert_config.json", { whiten = true }, "'whiten'" },
      { "sentence_bert_config.json", { processing_kwargs = { text = { stride = 2 } } }, "'stride'" },
      {
        "sentence_bert_config.json",
        { modality_config = { text = { method_output_name = "pooler_output" } } },
        "pooler",
      },
      { "config_sentence_transformers.json", { model_type = "SparseEncoder" }, "SparseEncoder" },
    }) do
      tensors.assert_raises(function()
        embed(case[1], case[2])
      end, case[1], case[3])
    end
  end)

  it("of a CrossEncoder give its prompt", function()
    local general = { model_type = "CrossEncoder", prompts = { q = "the " }, default_prompt_name = "q" }
    local contents = { ["modules.json"] = json.array(), ["config_sentence_transformers.json"] = general }
    local prompted = lt.load(tasks.folder("reranker", contents))
    assert.same(tasks.load("reranker"):rerank("the gate", { "a sword" }), prompted:rerank("gate", { "a sword" }))
  end)

  it("of a CrossEncoder are saved while it has its head", function()
    local contents = { ["config_sentence_transformers.json"] = { model_type = "CrossEncoder" } }
    contents["modules.json"] = { { path = "", type = "sentence_transformers.models.Transformer" } }
    local source, folder = tasks.folder("classifier", contents), scratch.path()
    lt.load(source):save(folder)
    assert.same(lt.load(source).files, lt.load(folder).files)
    lt.load(source, { head = "base" }):save(folder)
    assert.same({}, lt.load(folder).files)
  end)
end)

describe("a value that is not finite", function()
  for task, case in
    tables.sorted_pairs({
      answer = { "question_answering", "Who?", "the wizard" },
      classify = { "sequence_classification", "the gate" },
      embed = { "base", "the gate" },
      fill_mask = { "masked_lm", "the [MASK]" },
      rerank = { "sequence_classification", "Who?", { "the wizard" } },
      tag = { "token_classification", "the gate" },
    })
  do
    it("makes " .. task .. " raise", function()
      for _, precision in ipairs({ "float32", "int8" }) do
        local model = tasks.load("embedder", { head = case[1], precision = precision })
        local backbone = model.bert or model
        backbone.embeddings.LayerNorm.bias:slice(1, 1, 1):fill_(0 / 0)
        tensors.assert_raises(function()
          model[task](model, case[2], case[3])
        end, task .. ": the model gave a NaN")
      end
    end)
  end
end)

describe("classify", function()
  local model
  lazy_setup(function()
    model = tasks.load("classifier")
  end)

  it("gives one result for one row, and ignores its label", function()
    local result = model:classify({ text = "a fine film", label = "no" })
    assert.same({ result }, model:classify({ "a fine film" }))
    assert.equal(("%s (%.4f)"):format(result.label, result.scores[result.label]), tostring(result))
    assert.same({}, model:classify({}))
  end)

  it("gives the logits if asked, and sees weights that have changed", function()
    for _ = 1, 2 do
      local scores = model:classify("a sword", { function_to_apply = "none" }).scores
      tensors.assert_close({ { scores.no, scores.maybe, scores.yes } }, model(model.tensorizer({ "a sword" })).logits)
      model.classifier.bias:add_(1)
    end
  end)

  it("gives a text the same scores among others, in families that cannot pack rows", function()
    for _, name in ipairs({ "gpt2 classifier", "xlnet classifier" }) do
      local classifier, texts = tasks.load(name), random_texts(20, 24, 4)
      tensors.assert_close(
        classifier:classify(texts),
        tables.map(texts, function(text)
          return classifier:classify(text)
        end)
      )
    end
  end)

  it("needs its head", function()
    tensors.assert_raises(function()
      tasks.load("embedder"):classify("a")
    end, "sequence_classification", "has base")
  end)
end)

describe("rerank", function()
  it("gives the best top_k with their texts, equal ones in order", function()
    local model, documents = tasks.load("reranker"), { "a sword", "the gate", "a sword" }
    local ranked = model:rerank("Hello", documents, { batch_size = 1 })
    local order = table.concat(tables.map(ranked, function(document)
      return document.index
    end))
    assert.matches("13", order)
    assert.equal(documents[ranked[1].index], ranked[1].text)
    assert.same({ ranked[1] }, model:rerank("Hello", documents, { top_k = 1, batch_size = 1 }))
    tensors.assert_raises(function()
      tasks.load("classifier"):rerank("a", { "b" })
    end, "one or two labels, not 3")
  end)
end)

describe("fill_mask", function()
  local model
  lazy_setup(function()
    model = tasks.load("masked")
  end)

  it("puts each token into the text as it was written", function()
    local fillings = model:fill_mask("The  [MASK] of Café")
    assert.equal(5, #fillings)
    for _, filling in ipairs(fillings) do
      assert.equal("The  " .. model.tokenizer:id_to_token(filling.id):gsub("^##", "") .. " of Café", filling.text)
    end
  end)

  it("needs exactly one mask within the length", function()
    tensors.assert_raises(function()
      model:fill_mask({ "[MASK]", "none" })
    end, "text 2 must hold [MASK] once, not 0")
    tensors.assert_raises(function()
      model:fill_mask("[MASK] [MASK]")
    end, "not 2 times")
    tensors.assert_raises(function()
      model:fill_mask(("the "):rep(99) .. "[MASK]")
    end, "in its first 96 tokens")
  end)
end)

describe("tag", function()
  local model
  lazy_setup(function()
    model = tasks.load("tagger")
  end)

  it("labels each token of a long text once, whatever the stride", function()
    local text = table.concat(random_texts(30, 9, 5), " ")
    local tokens = tables.map(model.tensorizer:tokenize(text), function(token)
      return { token.first, token.last }
    end)
    for _, stride in ipairs({ 0, 1, 4, 7 }) do
      local options = { aggregation_strategy = "none", ignore_labels = {}, max_length = 12, stride = stride }
      assert.same(
        tokens,
        tables.map(model:tag(text, options), function(entity)
          return { entity.first, entity.last }
        end)
      )
    end
  end)

  it("ends an entity where a BIOES label says so", function()
    local tagger = tasks.load("tagger")
    for label, count in pairs({ ["I-X"] = 1, ["B-X"] = 3, ["E-X"] = 3, ["S-X"] = 3, X = 1, O = 0 }) do
      tagger.labels = { label, label, label, label, label }
      local entities = tagger:tag("the old café")
      assert.same({ count, count > 0 and "X" or nil }, { #entities, entities[1] and entities[1].label })
    end
  end)

  it("finds nothing in an empty text", function()
    assert.same({ {}, {} }, model:tag({ "", " " }))
  end)
end)

describe("answer", function()
  it("points into a context of any length", function()
    local model, context = tasks.load("reader"), table.concat(random_texts(60, 9, 6), " ")
    local answer = model:answer("Who?", context)
    assert.equal(context:sub(answer.first, answer.last), tostring(answer))
    tensors.assert_raises(function()
      model:answer("Who?", " ")
    end, "the context has no tokens")
    tensors.assert_raises(function()
      model:answer("Who?")
    end, "the context must be a string")
  end)
end)

describe("perplexity", function()
  local model
  lazy_setup(function()
    model = tasks.load("qwen2")
  end)

  it("is the exponential of the model's loss, for a text longer than one call", function()
    local text = table.concat(random_texts(40, 9, 7), " ")
    local ids = lt.tensor({ model.tokenizer:encode(text) }, "int64")
    assert.is_true(ids:size(2) > 256)
    tensors.assert_close(
      model:perplexity({ text }),
      { model({ input_ids = ids, labels = ids }).loss:exp():item() },
      1e-4
    )
  end)

  it("needs something to predict, and windows that meet", function()
    tensors.assert_raises(function()
      model:perplexity("a")
    end, "needs 2 tokens or more")
    tensors.assert_raises(function()
      model:perplexity("a b", { max_length = 4, stride = 5 })
    end, "would skip tokens")
  end)
end)
