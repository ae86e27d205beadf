local checkpoints = require("spec.support.checkpoints")
local lt = require("lunatensor")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")

local function chat_model(fields)
  local tokenizer = lt.tokenizer("./spec/fixtures/tokenizers/qwen2")
  local sizes = { hidden_size = 16, intermediate_size = 24, num_attention_heads = 2, num_key_value_heads = 1 }
  sizes.num_hidden_layers, sizes.vocab_size, sizes.initializer_range = 2, tokenizer.vocab_size, 0.3
  lt.seed(1)
  return lt.new(tables.merge(sizes, fields), { tokenizer = tokenizer })
end

for _, fields in ipairs({
  { model_type = "lfm2", full_attn_idxs = { 1 }, block_auto_adjust_ff_dim = false },
  { model_type = "gemma3_text", head_dim = 8, sliding_window = 5, sliding_window_pattern = 2 },
}) do
  describe("a chat on " .. fields.model_type, function()
    it("can be forked, undone and saved", function()
      local model, options = chat_model(fields), { max_new_tokens = 6, eos_token_id = {} }
      local chat = model:chat({ system = ("You guard the gate. "):rep(8) })
      chat:say("Hello", options)
      local twin, saved = chat:fork(), chat:save()
      local expected = model:generate(
        { messages = tables.extend(chat:messages(), { { role = "user", content = "Open" } }) },
        options
      ).ids
      assert.same(expected, twin:say("Open", options).ids)
      chat:say("Something else, and rather longer than that", options)
      chat:undo()
      assert.same(expected, chat:say("Open", options).ids)
      chat:close()
      twin:close()
      local resumed = model:chat({ state = saved }):say("Open", options)
      assert.same(expected, resumed.ids)
      assert.is_true(resumed.usage.cached_tokens > 0)
    end)
  end)
end

describe("LongRoPE", function()
  it("ends generation at the trained length, where every cached key would change", function()
    local config = checkpoints.case("phi3-short", "base").config
    local model = lt.new(config, { head = "causal_lm" })
    assert.equal(4, #model:generate({ input_ids = { 7, 8, 9 } }, { max_new_tokens = 20, eos_token_id = {} }).ids)
    local cache, five = model:new_cache(1, 10), lt.ones({ 1, 5 }, "int64")
    model({ input_ids = five, cache = cache })
    cache:advance(5)
    tensors.assert_raises(function()
      model({ input_ids = five, cache = cache })
    end, "past 7 tokens LongRoPE changes every key")
  end)
end)
