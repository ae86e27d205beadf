local checkpoints = require("spec.support.checkpoints")
local families = require("lunatensor.models")
local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")

describe("a family of one's own", function()
  local case = checkpoints.case("../ported/olmo", "causal_lm")
  local PROMPT, OPTIONS = { input_ids = { 7, 8, 9 } }, { max_new_tokens = 8, eos_token_id = {} }

  local function uncached(model)
    local ids = tables.slice(PROMPT.input_ids, 1)
    for _ = 1, OPTIONS.max_new_tokens do
      ids[#ids + 1] = model({ input_ids = lt.tensor({ ids }, "int64"), logits_to_keep = 1 }).logits:argmax(-1):item()
    end
    return tables.slice(ids, #PROMPT.input_ids + 1)
  end

  lazy_setup(function()
    dofile("examples/olmo.lua")
  end)
  lazy_teardown(function()
    families.registered = {}
  end)

  it("gives transformers' logits and gradients, whole and on two ranks", function()
    for _, ranks in ipairs({ 1, 2 }) do
      local model = lt.load(checkpoints.write(case), { shard = ranks })
      local _, gradients = lt.value_and_grad(function(own)
        return own(case.inputs).loss
      end)(model)
      tensors.assert_close(model(case.inputs).logits, case.outputs.logits, 3e-5)
      tensors.assert_close(checkpoints.joined(gradients), case.gradients, 3e-5)
    end
  end)

  it("generates, quantizes, takes an adapter and saves", function()
    local model, folder = lt.load(checkpoints.write(case)), scratch.path()
    assert.same(uncached(model), model:generate(PROMPT, OPTIONS).ids)
    model:save(folder)
    local small = lt.load(folder, { precision = "int8", cache_precision = "float32" }):add_adapter("voice")
    assert.same(uncached(small), small:generate(PROMPT, OPTIONS).ids)
  end)

  it("refuses a config that it does not follow", function()
    tensors.assert_raises(function()
      lt.new(tables.merge(case.config, { clip_qkv = 8 }))
    end, "clip_qkv = 8 is not supported")
  end)

  it("refuses to generate with a layer that looks back without the cache", function()
    local Backbone = lt.nn.module("Forgetful")
    function Backbone:init(config)
      self.words = lt.nn.Embedding(config.vocab_size, config.hidden_size)
    end
    function Backbone:forward(given)
      return { last_hidden_state = lt.blocks.embed(given, self.words, { causal = true }):cumsum(2) }
    end
    local config =
      { vocab_size = 10, hidden_size = 4, intermediate_size = 4, num_hidden_layers = 1, num_attention_heads = 1 }
    lt.register_family(
      "forgetful",
      { name = "Forgetful", Backbone = Backbone, words = "words", causal = true, config = config }
    )
    tensors.assert_raises(function()
      lt.new({ model_type = "forgetful" }):generate(PROMPT, OPTIONS)
    end, "layer 1 of forgetful does not use the cache")
    tensors.assert_raises(function()
      lt.register_family("llama", { name = "Mine", Backbone = Backbone, words = "words", config = config })
    end, "one of the library's own")
  end)
end)
