local checkpoints = require("spec.support.checkpoints")
local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local tensors = require("spec.support.tensors")
local training = require("spec.support.training")

describe("add_tokens", function()
  for _, family in ipairs({ "bert", "gpt2", "t5" }) do
    it("gives " .. family .. " tokens that are never cut, and that a saved copy has too", function()
      local tokenizer, folder = lt.tokenizer("spec/fixtures/tokenizers/" .. family), scratch.path()
      local size, before = tokenizer.vocab_size, tokenizer:encode("the long road")
      assert.equal(1, tokenizer:add_tokens({ "zorblax", "zorblax" }))
      assert.equal(1, tokenizer:add_tokens({ "<|gate|>", "zorblax" }, { special_tokens = true }))
      tokenizer:save(folder)
      for _, each in ipairs({ tokenizer, lt.tokenizer(folder) }) do
        assert.same({ size, size + 1 }, each:encode("zorblax<|gate|>", { add_special_tokens = false }))
        assert.equal("zorblax", each:decode({ size, size + 1 }, { skip_special_tokens = true }))
        assert.same(before, each:encode("the long road"))
      end
    end)
  end
end)

describe("resize_token_embeddings", function()
  for variant, head in pairs({
    gpt2 = "causal_lm",
    gptj = "causal_lm",
    bert = "masked_lm",
    mobilebert = "masked_lm",
    t5 = "seq2seq_lm",
    bart = "seq2seq_lm",
  }) do
    it("keeps " .. variant .. "'s logits, adds their mean, and saves", function()
      local case, folder = checkpoints.case(variant, head), scratch.path()
      local model = lt.load(checkpoints.write(case))
      local inputs =
        { input_ids = case.inputs.input_ids, decoder_input_ids = head == "seq2seq_lm" and case.inputs.input_ids or nil }
      local compiled, size = lt.compile(model), model.config.vocab_size
      local before = compiled(inputs).logits
      local mean = before:mean(-1):unsqueeze(-1)
      model:resize_token_embeddings(size + 2):save(folder)
      for _, each in ipairs({ compiled, lt.load(folder) }) do
        tensors.assert_close(each(inputs).logits, lt.cat({ before, mean, mean }, -1), 1e-4)
      end
      tensors.assert_close(model:resize_token_embeddings(size)(inputs).logits, before)
    end)
  end

  it("lets a quantized model learn a new token, and write it", function()
    local folder = scratch.path()
    training.reader("gpt2"):save(folder)
    local model = lt.load(folder, { precision = "int8" })
    model:generate("the king", { max_new_tokens = 1 })
    model.tokenizer:add_tokens({ " zorblax" })
    lt.trainer({
      model = model:resize_token_embeddings(),
      train = { "the king zorblax" },
      max_steps = 40,
      learning_rate = 0.02,
    }):train()
    assert.equal(" zorblax", model:generate("the king", { max_new_tokens = 1 }).text)
  end)

  it("refuses a sharded model, and a layer with an adapter", function()
    tensors.assert_raises(function()
      training.reader("gpt2"):shard(2):resize_token_embeddings(5000)
    end, "unshard")
    tensors.assert_raises(function()
      training.reader("gpt2"):add_adapter("a", { target_modules = { "wte" } }):resize_token_embeddings(5000)
    end, "an adapter changes")
  end)
end)
