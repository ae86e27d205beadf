local lt = require("lunatensor")
local programs = require("lunatensor.models.programs")
local tables = require("lunatensor.util.tables")
local tasks = require("spec.support.tasks")
local tensors = require("spec.support.tensors")

local PROMPT = "The old wizard"

-- Options under which the reply is exactly that text.
local function saying(model, text, options)
  local ids = model.tokenizer:encode(text, { add_special_tokens = false })
  local function next_id(_, _, generated)
    return { ids[#generated + 1] }
  end
  return tables.merge({ max_new_tokens = #ids, prefix_allowed_tokens_fn = next_id }, options)
end

local function ids_of(replies)
  return tables.map(replies, function(reply)
    return reply.ids
  end)
end

describe("generate", function()
  local gpt
  lazy_setup(function()
    gpt = tasks.load("gpt2")
  end)

  local function generate(options, prompt)
    return gpt:generate(prompt or PROMPT, tables.merge({ max_new_tokens = 8 }, options))
  end

  it("gives a reply for a prompt, and a list for a list", function()
    local reply = generate()
    assert.same(
      { 8, "length", reply.text, "> " .. reply.text },
      { #reply.ids, reply.finish_reason, tostring(reply), "> " .. reply }
    )
    assert.same({ reply }, generate(nil, { PROMPT }))
    assert.same(reply, generate(nil, { input_ids = gpt.tokenizer:encode(PROMPT) }))
    assert.same({}, gpt:generate({}))
  end)

  it("traces once for all lengths and options, and for batches", function()
    local model = tasks.load("gpt2")
    for length = 1, 3 do
      model:generate(("gate "):rep(length), { max_new_tokens = length, temperature = length / 2, top_k = length })
    end
    model:generate("a", { num_beams = 2, max_new_tokens = 3 })
    model:generate("a", { choices = { " old wizard", " b" } })
    model:perplexity(PROMPT)
    assert.equal(1, programs.trace_count(model))
    model:generate({ "a", PROMPT }, { max_new_tokens = 2 })
    model:train():generate({ "a", "b", "c" }, { max_new_tokens = 2 })
    assert.equal(1, programs.trace_count(model))
  end)

  it("equals decoding without a cache, also after the cache has grown", function()
    local model = tasks.load("qwen2")
    local ids = model:generate({ input_ids = { 5 } }, { max_new_tokens = 200, eos_token_id = {} }).ids
    local logits = model({ input_ids = lt.tensor({ tables.extend({ 5 }, tables.slice(ids, 1, 199)) }, "int64") }).logits
    assert.same(logits:argmax(3):totable()[1], ids)
  end)

  it("starts an empty prompt from the first token", function()
    assert.same(generate(nil, { input_ids = { gpt.config.bos_token_id } }).ids, generate(nil, "").ids)
  end)

  it("ends each row at the model's last position", function()
    local prompts = { ("a"):rep(60), "a" }
    local replies = gpt:generate(prompts, { eos_token_id = {} })
    for i, prompt in ipairs(prompts) do
      assert.equal(64, #gpt.tokenizer:encode(prompt) + #replies[i].ids)
      assert.same(gpt:generate(prompt, { eos_token_id = {} }).ids, replies[i].ids)
    end
    tensors.assert_raises(function()
      gpt:generate(("a "):rep(64))
    end, "none of the model's 64 positions")
  end)

  it("counts the prompt in max_length and min_length", function()
    local length, first = #gpt.tokenizer:encode(PROMPT), generate().ids[1]
    assert.equal(3, #gpt:generate(PROMPT, { max_length = length + 3 }).ids)
    assert.same(
      generate({ eos_token_id = first, min_new_tokens = 2 }),
      generate({ eos_token_id = first, min_length = length + 2 })
    )
    local usage = { prompt_tokens = length, cached_tokens = 0, completion_tokens = 0 }
    assert.same({ text = "", ids = {}, finish_reason = "length", usage = usage }, generate({ max_new_tokens = 0 }))
  end)

  it("keeps the end token in the ids and out of the text", function()
    local first = generate().ids[1]
    local reply = generate({ eos_token_id = first })
    assert.same({ "", { first }, "eos" }, { reply.text, reply.ids, reply.finish_reason })
  end)

  it("keeps the space that a SentencePiece token begins with", function()
    local llama = tasks.load("llama")
    assert.equal(" old wizard", llama:generate("The", saying(llama, "old wizard")).text)
  end)

  it("never completes a bad word", function()
    local ids = generate().ids
    local changed = generate({ bad_words_ids = { { ids[1], ids[2] } } }).ids
    assert.same({ ids[1], true }, { changed[1], changed[2] ~= ids[2] })
  end)

  it("works on ids without a tokenizer", function()
    local model = lt.new({ model_type = "gpt2", vocab_size = 20, n_embd = 8, n_head = 2, n_layer = 1 })
    local reply = model:generate({ input_ids = { 1, 2 } }, { max_new_tokens = 3 })
    assert.same({ 3, table.concat(reply.ids, " ") }, { #reply.ids, tostring(reply) })
    assert.is_nil(reply.text)
    tensors.assert_raises(function()
      model:generate("text")
    end, "no tokenizer")
    tensors.assert_raises(function()
      model:stream({ input_ids = { 1 } })
    end, "stream: needs a tokenizer")
  end)

  describe("with stop strings", function()
    it("cuts the text before the earliest, even inside a token", function()
      local reply = gpt:generate(PROMPT, saying(gpt, " opened the north gate", { stop_strings = { "gate", "he nor" } }))
      assert.same({ " opened t", "stop" }, { reply.text, reply.finish_reason })
    end)

    it("gives up what only looked like the start of one, and ignores the prompt", function()
      local reply = gpt:generate(PROMPT, saying(gpt, " the north", { stop_strings = { "north gate", "wizard the" } }))
      assert.same({ " the north", "length" }, { reply.text, reply.finish_reason })
    end)

    it("ends a beam", function()
      local reply = gpt:generate(PROMPT, saying(gpt, " the north gate", { stop_strings = "north", num_beams = 2 }))
      assert.same({ " the ", "stop" }, { reply.text, reply.finish_reason })
    end)
  end)

  describe("when sampling", function()
    local SAMPLED = { temperature = 1.5, seed = 7, eos_token_id = {} }

    it("follows its seed, whatever else draws random numbers", function()
      local first = generate(SAMPLED)
      lt.rand({ 3 })
      assert.same(first, generate(SAMPLED))
      assert.not_same(first.ids, generate(tables.merge(SAMPLED, { seed = 8 })).ids)
    end)

    it("differs from call to call without one, as lt.seed decides", function()
      lt.seed(3)
      local first, second = generate({ do_sample = true }), generate({ do_sample = true })
      lt.seed(3)
      assert.same(first, generate({ do_sample = true }))
      assert.not_same(first.ids, second.ids)
    end)

    it("gives a prompt the same tokens in any batch size, and its copy others", function()
      local prompts = { PROMPT, "Hello", PROMPT }
      local together = ids_of(generate(SAMPLED, prompts))
      assert.same(together, ids_of(generate(tables.merge(SAMPLED, { batch_size = 2 }), prompts)))
      assert.same(together[1], generate(SAMPLED).ids)
      assert.not_same(together[1], together[3])
    end)

    it("is greedy when a filter leaves one token", function()
      for _, options in ipairs({ { top_k = 1 }, { top_p = 0 }, { min_p = 1 }, { temperature = 0, do_sample = true } }) do
        assert.same(generate().ids, generate(options).ids)
      end
    end)

    it("draws from the model's distribution", function()
      local prompts, counts = {}, {}
      for i = 1, 600 do
        prompts[i] = { input_ids = { 9 } }
      end
      local options = { max_new_tokens = 1, temperature = 0.3, top_k = 3, seed = 1, batch_size = 600 }
      for _, reply in ipairs(gpt:generate(prompts, options)) do
        counts[reply.ids[1]] = (counts[reply.ids[1]] or 0) + 1 / 600
      end
      local logits, ids = gpt({ input_ids = lt.tensor({ { 9 } }, "int64") }).logits:view({ -1 }):topk(3)
      local expected = {}
      for i, probability in ipairs((logits / 0.3):softmax():totable()) do
        expected[ids:totable()[i]] = probability
      end
      tensors.assert_close(counts, expected, 0.07)
    end)
  end)

  describe("with a hook", function()
    it("passes each row's tokens, and constrains only the rows that it gives a list", function()
      local calls = {}
      local replies = generate({
        max_new_tokens = 2,
        prefix_allowed_tokens_fn = function(row, ids, generated)
          calls[#calls + 1] = row == 2 and { ids, generated } or nil
          return row == 2 and { 30 } or nil
        end,
      }, { PROMPT, { input_ids = { 4, 5 } } })
      assert.same({ generate({ max_new_tokens = 2 }).ids, { 30, 30 } }, ids_of(replies))
      assert.same({ { { 4, 5 }, {} }, { { 4, 5, 30 }, { 30 } } }, calls)
    end)

    it("raises when it allows nothing usable", function()
      local function allowing(ids, options)
        return function()
          generate(tables.merge(options, {
            prefix_allowed_tokens_fn = function()
              return ids
            end,
          }))
        end
      end
      tensors.assert_raises(allowing({}), "allows no token")
      tensors.assert_raises(allowing({ 9999 }), "gave 9999")
      tensors.assert_raises(allowing("a"), "must be a list")
      tensors.assert_raises(allowing({ 3 }, { suppress_tokens = { 3 } }), "another option bans")
    end)
  end)

  describe("with choices", function()
    local CHOICES = { " attack", " the", " gate" }

    it("gives the best one's ids and log-probabilities", function()
      local reply = generate({ choices = { " attack now" }, logprobs = true })
      local forced = gpt:generate(PROMPT, saying(gpt, " attack now", { logprobs = true }))
      tensors.assert_close({ reply.ids, reply.logprobs }, { forced.ids, forced.logprobs })
    end)

    it("samples among them only if asked", function()
      local seen = {}
      for seed = 1, 20 do
        seen[generate({ choices = CHOICES, temperature = 1000, seed = seed }).text] = true
      end
      assert.same({ [" attack"] = true, [" the"] = true, [" gate"] = true }, seen)
    end)
  end)

  describe("under a generation config", function()
    local original
    before_each(function()
      original = gpt.generation_config
    end)
    after_each(function()
      gpt.generation_config = original
    end)

    local function configure(fields)
      gpt.generation_config = tables.merge(original, fields)
    end

    it("takes its defaults, which options override", function()
      local greedy, sampled = generate().ids, generate({ top_k = 50, temperature = 3, seed = 1 }).ids
      configure({ do_sample = true, temperature = 3, max_new_tokens = 2 })
      assert.same(sampled, generate({ seed = 1 }).ids)
      assert.same(greedy, generate({ do_sample = false }).ids)
      assert.equal(2, #gpt:generate(PROMPT, { temperature = 0 }).ids)
      assert.is_number(generate({ num_beams = 2 }).score)
    end)

    it("is read from config.json when there is no file for it", function()
      local sizes = { model_type = "gpt2", vocab_size = 20, n_embd = 8, n_head = 2, n_layer = 1, n_positions = 40 }
      local function length(fields)
        return #lt.new(tables.merge(sizes, fields)):generate({ input_ids = { 1 } }).ids
      end
      assert.same({ 4, 39 }, { length({ max_length = 5 }), length({ max_length = 20 }) })
    end)

    it("stops at any of its end ids (turboderp-org/exllamav2#566, vllm-project/vllm#4180)", function()
      configure({ eos_token_id = { 0, generate().ids[1] } })
      assert.equal("eos", generate().finish_reason)
    end)

    it("refuses what would change the result and is not supported", function()
      configure({ penalty_alpha = 0.5 })
      tensors.assert_raises(generate, "sets penalty_alpha, which is not supported")
      configure({ typical_p = 0.5, num_beam_groups = 1, use_cache = false })
      assert.equal(8, #generate().ids)
      tensors.assert_raises(function()
        generate({ temperature = 1 })
      end, "typical_p")
      configure({ top_p = 2 })
      tensors.assert_raises(generate, "the checkpoint's top_p must be")
    end)
  end)

  it("starts a decoder from the config's id (OpenNMT/CTranslate2#1552)", function()
    local t5 = tasks.load("t5")
    t5.generation_config.decoder_start_token_id = 9
    local batch = tables.merge(t5.tensorizer({ PROMPT }), { decoder_input_ids = lt.tensor({ { 9 } }, "int64") })
    local expected = t5(batch).logits:log_softmax():max():item()
    tensors.assert_close(t5:generate(PROMPT, { max_new_tokens = 1, logprobs = true }).logprobs, { expected })
  end)

  it("names what is wrong with its arguments", function()
    for message, options in pairs({
      ["did you mean 'max_new_tokens'"] = { max_tokens = 3 },
      ["'temperature' must be"] = { temperature = -1 },
      ["a token id from 0 to"] = { eos_token_id = 9999 },
      ["not empty"] = { stop_strings = "" },
      ["one or more strings"] = { choices = {} },
      ["cannot go with 'choices'"] = { choices = { "a" }, num_beams = 2 },
      ["does not sample"] = { num_beams = 2, temperature = 1 },
      ["above max_new_tokens"] = { min_new_tokens = 9 },
      ["the model has 64 positions"] = { choices = { (" a"):rep(70) } },
    }) do
      tensors.assert_raises(function()
        generate(options)
      end, "generation_spec.lua:", "generate: ", message)
    end
    for message, prompt in pairs({
      ["{ input_ids = ids }"] = { 1, 2 },
      ["item 2 must be"] = { "a", true },
      ["{ messages = ... }"] = { { role = "user", content = "Hello" } },
      ["9999"] = { input_ids = { 9999 } },
    }) do
      tensors.assert_raises(function()
        generate(nil, prompt)
      end, message)
    end
    tensors.assert_raises(function()
      gpt.generate("a")
    end, "with a colon")
    tensors.assert_raises(function()
      tasks.load("classifier"):generate("a")
    end, "causal_lm or seq2seq_lm")
  end)

  it("interleaves jobs on one model, while its mode changes", function()
    local model = tasks.load("gpt2")
    local function work(options)
      return function()
        return model:generate(PROMPT, tables.merge({ max_new_tokens = 8 }, options))
      end
    end
    local all = { { temperature = 1, seed = 1 }, { temperature = 1, seed = 2 }, { num_beams = 2 } }
    local function switch()
      for i = 1, 200 do
        model:train(i % 2 == 1)
        lt.zeros({ 1 })
        assert.equal(i % 2 == 1, model.training)
      end
      return true
    end
    local results, rounds = tasks.interleave(work(all[1]), work(all[2]), work(all[3]), switch)
    assert.same(
      ids_of(tables.map(all, function(options)
        return generate(options)
      end)),
      ids_of(tables.slice(results, 1, 3))
    )
    assert.is_true(rounds > 8)
  end)

  describe("as a stream", function()
    it("gives generate's text, and then has its reply", function()
      for _, options in ipairs({ { temperature = 1, seed = 2 }, { num_beams = 2 }, { choices = { " a", " b" } } }) do
        local stream = gpt:stream(PROMPT, tables.merge(options, { max_new_tokens = 8 }))
        assert.equal(generate(options).text, table.concat(tasks.pieces(stream)))
        assert.same(generate(options), stream.reply)
        assert.is_nil(stream())
      end
    end)

    it("gives whole characters only (Adriankhl/godot-llm#11)", function()
      local options = saying(gpt, "é🐉")
      assert.same({ "é", "🐉" }, tasks.pieces(gpt:stream(PROMPT, options)))
      options.max_new_tokens = options.max_new_tokens - 1
      assert.same({ "é", utf8.char(0xfffd) }, tasks.pieces(gpt:stream(PROMPT, options)))
    end)

    it("never shows a part of a stop string", function()
      local options = saying(gpt, " the north gate", { stop_strings = "north gate" })
      assert.equal(" the ", table.concat(tasks.pieces(gpt:stream(PROMPT, options))))
    end)

    it("lets go of its cache when the loop is left #needs_close", function()
      local stream, _, _, closing = gpt:stream(PROMPT)
      local during
      for _ in stream, nil, nil, closing do -- luacheck: ignore 512
        during = lt.memory().used
        break
      end
      assert.is_true(lt.memory().used < during)
      assert.matches("^stream %(closed", tostring(stream))
    end)
  end)
end)
