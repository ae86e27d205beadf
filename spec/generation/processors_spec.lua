local speakers = require("spec.support.speakers")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")

describe("the processors of logits", function()
  local PROMPT = { input_ids = { 4, 5, 6 } }
  local model
  lazy_setup(function()
    model = speakers.model()
  end)

  local function generate(options, prompt)
    return model:generate(prompt or PROMPT, tables.merge({ max_new_tokens = 4, eos_token_id = {} }, options))
  end

  -- The logits before the last token, as the user's own processor sees them after all others.
  local function last_logits(options)
    local seen
    local function keep_choosing_nine(_, logits)
      seen = logits:totable()
      logits[10] = 1000
      return logits
    end
    generate(tables.merge(options, { logits_processor = { keep_choosing_nine } }))
    return seen
  end

  it("adds a bias, and OpenAI's penalties for the reply's tokens alone", function()
    local expected = last_logits()
    expected[10], expected[21], expected[22] = expected[10] - 0.5 - 3 * 0.25, expected[21] + 2, -math.huge
    local biases = { [20] = 2, [21] = -math.huge }
    tensors.assert_close(
      last_logits({ presence_penalty = 0.5, frequency_penalty = 0.25, logit_bias = biases }),
      expected
    )
  end)

  it("calls the user's own in turn, with all ids, and leaves the log-probabilities the model's", function()
    local calls = {}
    local function negate(ids, logits)
      calls[#calls + 1] = ids
      return -logits
    end
    local twice = generate({ logits_processor = { negate, negate }, logprobs = true, max_new_tokens = 2 })
    assert.same(generate({ logprobs = true, max_new_tokens = 2 }), twice)
    assert.same({ { 4, 5, 6 }, { 4, 5, 6, twice.ids[1] } }, { calls[2], calls[3] })
    assert.not_same(twice.ids, generate({ logits_processor = { negate }, max_new_tokens = 2, num_beams = 2 }).ids)
  end)

  it("gives several samples, or the best beams", function()
    local samples = generate({ temperature = 2, seed = 1, num_return_sequences = 3 }, { PROMPT, PROMPT })
    assert.same({ 2, 3 }, { #samples, #samples[2] })
    assert.same(generate({ temperature = 2, seed = 1 }).ids, samples[1][1].ids)
    assert.not_same(samples[1][1].ids, samples[1][2].ids)
    local beams = generate({ num_beams = 3, num_return_sequences = 2 })
    assert.same(generate({ num_beams = 3 }), beams[1])
    assert.is_true(beams[2].score < beams[1].score)
  end)

  it("goes on with a final message", function()
    local messages = { { role = "user", content = "Hello" }, { role = "assistant", content = "The old " } }
    local opening = model.tokenizer:apply_chat_template(
      { messages[1] },
      { add_generation_prompt = true, tokenize = false }
    )
    local reply = generate({ continue_final_message = true }, { messages = messages })
    assert.same(generate(nil, opening .. "The old "), reply)
    local chat = model:chat()
    chat:say(messages, { continue_final_message = true, max_new_tokens = 4, eos_token_id = {} })
    assert.same({ messages[1], { role = "assistant", content = "The old " .. reply.text } }, chat:messages())
  end)

  it("names what is wrong", function()
    for message, options in pairs({
      ["numbers by token id"] = { logit_bias = { [9999] = 1 } },
      ["logits_processor 1 must return a tensor of the shape"] = { logits_processor = { type } },
      ["needs sampling or as many beams"] = { num_return_sequences = 2 },
      ["cannot go with beam search"] = { prompt_lookup_num_tokens = 2, num_beams = 2 },
      ["needs a prompt of messages"] = { continue_final_message = true },
      ["has no adapter 'pirate'"] = { adapter = "pirate" },
    }) do
      tensors.assert_raises(function()
        generate(options)
      end, "processors_spec.lua:", message)
    end
    tensors.assert_raises(function()
      model:start("a", { temperature = 1, num_return_sequences = 2 })
    end, "start: gives one reply")
  end)
end)
