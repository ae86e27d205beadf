local checkpoints = require("spec.support.checkpoints")
local lt = require("lunatensor")
local ops = require("lunatensor.tensor.ops")
local packing = require("lunatensor.tensor.packing")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")

local function weights(count, precision)
  local list = {}
  for i = 1, count do
    list[i] = lt.randn({ 70, 96 })
    if precision then packing.pack(list[i], precision, {}) end
  end
  return list
end

describe("routed_linear", function()
  for _, precision in ipairs({ "float32", "bfloat16", "int8", "int4" }) do
    it("gives each row the bits of linear with the weight that it chose, in " .. precision, function()
      lt.seed(1)
      local experts, x, choices = weights(3, precision), lt.randn({ 130, 1, 96 }), lt.randint(0, 3, { 130, 2 })
      local y = ops.routed_linear(x, choices, table.unpack(experts))
      for number, weight in ipairs(experts) do
        local chosen = choices:eq(number - 1):unsqueeze(3)
        assert.is_true(lt.where(chosen, x:linear(weight), y):equal(y))
      end
    end)
  end

  it("never reads a weight that no row chose", function()
    local experts = weights(2)
    experts[1]:fill_(0 / 0)
    assert.is_true(
      ops.routed_linear(lt.ones({ 1, 96 }), lt.ones({ 1 }, "int64"), table.unpack(experts)):isfinite():all():item()
    )
  end)

  it("refuses a choice that is no expert, and takes no rows", function()
    local expert = weights(1)[1]
    tensors.assert_raises(function()
      ops.routed_linear(lt.ones({ 1, 96 }), lt.ones({ 1 }, "int64"), expert)
    end, "the choice 1 is not from 0 to 0")
    assert.same({ 0, 70 }, ops.routed_linear(lt.ones({ 0, 96 }), lt.ones({ 0 }, "int64"), expert):shape())
  end)
end)

describe("a mixture of experts", function()
  local PROMPT, OPTIONS = { input_ids = { 7, 8, 9 } }, { max_new_tokens = 6, eos_token_id = {} }

  it("packs its experts but not its router, and saves them packed", function()
    local model, folder = lt.load(checkpoints.folder("qwen3_moe", "causal_lm"), { precision = "int8" }), scratch.path()
    local named = model:parameters()
    assert.equal("int8", packing.of(named["model.layers.0.mlp.experts.3.up_proj.weight"]).format)
    assert.is_nil(packing.of(named["model.layers.0.mlp.gate.weight"]))
    model:save(folder, { packed = true })
    assert.same(model:generate(PROMPT, OPTIONS).ids, lt.load(folder):generate(PROMPT, OPTIONS).ids)
  end)

  it("trains an adapter through quantized experts, on two ranks", function()
    local model = lt.load(checkpoints.folder("qwen3_moe", "causal_lm"), { precision = "int8", shard = 2 })
    model:add_adapter("voice")
    local rows = tables.map({ 6, 7, 8, 9 }, function(id)
      return { input_ids = { id, 10, 11, 12 } }
    end)
    local trainer = lt.trainer({ model = model, train = rows, eval = rows, max_steps = 6, learning_rate = 0.02 })
    local before = trainer:evaluate().loss
    trainer:train()
    assert.is_true(trainer:evaluate().loss < before)
  end)
end)
