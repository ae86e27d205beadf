local checkpoints = require("spec.support.checkpoints")
local lt = require("lunatensor")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")

local PROMPTS, NEW_TOKENS = { { 7, 8, 9, 10 }, { 11, 6, 12, 20 } }, 32

-- These are never chosen, since RoBERTa and XLM take a padding token in the text for padding.
local SPECIAL_TOKENS = 3

local function ids(rows)
  return lt.tensor(rows, "int64")
end

local function is_seq2seq(model)
  return model.head == "seq2seq_lm"
end

local function first_tokens(model)
  return ids(is_seq2seq(model) and { { 0 }, { 0 } } or PROMPTS)
end

local function source_name(model)
  return model.config.num_mel_bins and "input_features" or "input_ids"
end

local function inputs_for(model, tokens, with_source)
  if not is_seq2seq(model) then return { input_ids = tokens } end
  local source = model.config.num_mel_bins and lt.arange(64):to("float32"):sin():view({ 2, 4, 8 }) or ids(PROMPTS)
  return { decoder_input_ids = tokens, [source_name(model)] = with_source and source or nil }
end

--- Greedy decoding: the tokens that each step was given, and the logits that it gave.
local function decode(model, first, later)
  local cache = model:new_cache(2, 1, is_seq2seq(model) and #PROMPTS[1] or nil)
  local tokens, given, logits = first_tokens(model), {}, {}
  for step = 1, NEW_TOKENS do
    cache:reserve(cache:length() + tokens:size(2))
    local batch = tables.merge(inputs_for(model, tokens, step == 1), { cache = cache, logits_to_keep = lt.size(1) })
    given[step], logits[step] = tokens, (step == 1 and first or later)(batch).logits
    cache:advance(tokens:size(2))
    tokens = logits[step]:slice(3, SPECIAL_TOKENS + 1):argmax(-1) + SPECIAL_TOKENS
  end
  return lt.cat(given, 2), lt.cat(logits, 2)
end

local function assert_decodes_as_uncached(model, first, later)
  local tokens, logits = decode(model, first, later or first)
  local whole = model(inputs_for(model, tokens, true)).logits:slice(2, -NEW_TOKENS)
  tensors.assert_close(logits, whole, 3e-5)
  assert.same(whole:argmax(-1):totable(), logits:argmax(-1):totable())
end

local function traced(model)
  local first =
    lt.trace(model, { source_name(model), "cache", "logits_to_keep", is_seq2seq(model) and "decoder_input_ids" or nil })
  return first, is_seq2seq(model) and lt.trace(model, { "decoder_input_ids", "cache", "logits_to_keep" }) or nil
end

describe("decoding with a cache", function()
  for _, case in ipairs(checkpoints.all()) do
    if (case.head == "causal_lm" or case.head == "seq2seq_lm") and not case.variant:find("xlnet") then
      it(
        "gives the uncached tokens for " .. case.variant .. ", in one graph (huggingface/transformers#36959)",
        function()
          local model = lt.load(checkpoints.folder(case.variant, case.head))
          assert_decodes_as_uncached(model, traced(model))
          assert_decodes_as_uncached(model:shard(2), traced(model))
        end
      )
    end
  end

  it("gives them eagerly, and compiled with one trace for the prompt and the steps", function()
    local model = lt.load(checkpoints.folder("llama", "causal_lm"))
    local compiled = lt.compile(model)
    assert_decodes_as_uncached(model, model)
    assert_decodes_as_uncached(model, compiled)
    assert.equal(1, compiled.trace_count)
    assert_decodes_as_uncached(model:shard(7), model)
  end)

  for _, variant in ipairs({ "gpt2", "llama", "bloom", "mistral", "lfm2" }) do
    it("gives a left-padded row of " .. variant .. " what it gives alone", function()
      local model = lt.load(checkpoints.folder(variant, "causal_lm"))
      local cache = model:new_cache(1, 8)
      local prompt = { input_ids = ids({ { 0, 0, 7, 8 } }), position_ids = ids({ { 0, 0, 0, 1 } }) }
      model(tables.merge(prompt, { attention_mask = ids({ { 0, 0, 1, 1 } }), cache = cache }))
      cache:advance(4)
      local step = { input_ids = ids({ { 9 } }), position_ids = ids({ { 2 } }), cache = cache }
      local logits = model(tables.merge(step, { attention_mask = ids({ { 0, 0, 1, 1, 1 } }) })).logits
      tensors.assert_close(logits, model({ input_ids = ids({ { 7, 8, 9 } }), logits_to_keep = 1 }).logits)
    end)
  end
end)

describe("a cache", function()
  local model, cache

  local function next_logits(of, rows)
    return model({ input_ids = ids(rows), cache = of }).logits
  end

  local function last_logits(rows)
    return model({ input_ids = ids(rows), logits_to_keep = 1 }).logits
  end

  before_each(function()
    model = lt.load(checkpoints.folder("gpt2", "causal_lm"), { shard = 2 })
    cache = model:new_cache(2, 5)
    next_logits(cache, PROMPTS)
    cache:advance(4)
  end)

  it("stays as it was until it is advanced", function()
    next_logits(cache, { { 1 }, { 2 } })
    assert.equal("cache of 2 rows, with 4 of 5 positions filled", tostring(cache))
    tensors.assert_close(
      next_logits(cache, { { 3 }, { 3 } }),
      last_logits({ { 7, 8, 9, 10, 3 }, { 11, 6, 12, 20, 3 } })
    )
  end)

  it("can be cut back, and can give some of its rows", function()
    cache:truncate(2)
    local expected = last_logits({ { 11, 6, 1 }, { 11, 6, 2 }, { 7, 8, 3 } })
    tensors.assert_close(next_logits(cache:select_rows({ 2, 2, 1 }), { { 1 }, { 2 }, { 3 } }), expected)
  end)

  it("keeps each rank's heads on that rank as it grows", function()
    cache:reserve(9)
    assert.same(
      { 2, 1 },
      tables.map(cache.entries._pieces, function(piece)
        return piece:size(4)
      end)
    )
  end)

  it("refuses what does not fit", function()
    tensors.assert_raises(function()
      next_logits(cache, { { 1, 2 }, { 1, 2 } })
    end, "room for 5 positions, not 6")
    tensors.assert_raises(function()
      next_logits(cache, { { 1 } })
    end, "has 2 rows, but the batch has 1")
    tensors.assert_raises(function()
      cache:advance(2)
    end, "has 5 positions, not 6")
    tensors.assert_raises(function()
      cache:truncate(5)
    end, "has 4 positions, not 5")
    tensors.assert_raises(function()
      cache:select_rows({ 3 })
    end, "has 2 rows, and so no row 3")
    tensors.assert_raises(function()
      next_logits({}, PROMPTS)
    end, "a cache from model:new_cache")
  end)

  it("is only for models that read from left to right", function()
    for _, folder in ipairs({ checkpoints.folder("bert", "masked_lm"), checkpoints.folder("xlnet", "causal_lm") }) do
      tensors.assert_raises(function()
        lt.load(folder):new_cache(1, 4)
      end, "does not decode from left to right")
    end
  end)
end)
