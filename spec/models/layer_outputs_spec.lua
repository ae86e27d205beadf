-- Hidden states and attention weights against transformers: the lists of spec/oracle/insides.py.
local checkpoints = require("spec.support.checkpoints")
local lt = require("lunatensor")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")

local BOTH = { output_hidden_states = true, output_attentions = true }

local EXPECTED = {}
for key, x in pairs((lt.safetensors.load("spec/fixtures/insides.safetensors"))) do
  local variant, name = key:match("^(.*)/base/(.*)$")
  if variant then EXPECTED[variant] = tables.merge(EXPECTED[variant], { [name] = x }) end
end

local function last_rows(outputs)
  local found = {}
  for name, list in pairs(outputs) do
    found[name] = not lt.is_tensor(list) and lt.stack(list):select(2, -1) or nil
  end
  return found
end

local function load(variant, head)
  local case = checkpoints.case(variant, head)
  return lt.load(checkpoints.write(case)), case
end

describe("hidden states and attention weights", function()
  for variant, expected in tables.sorted_pairs(EXPECTED) do
    it("of " .. variant .. " are those of transformers", function()
      local model, case = load(variant, "base")
      local outputs = model(tables.merge(case.inputs, BOTH))
      tensors.assert_close(last_rows(outputs), expected, 3e-5)
      tensors.assert_close(outputs.last_hidden_state, case.outputs.last_hidden_state, 3e-5)
    end)
  end

  it("come beside a head's outputs, compiled and sharded too, and leave the gradients as they are", function()
    local model, case = load("qwen2", "causal_lm")
    model:shard(2)
    local _, grads, outputs = lt.compile(lt.value_and_grad(function(m, batch)
      local all = m(batch)
      return all.loss, all
    end))(model, tables.merge(case.inputs, BOTH))
    tensors.assert_close({ last_rows(outputs), checkpoints.joined(grads) }, { EXPECTED.qwen2, case.gradients }, 3e-5)
  end)

  it("are refused where they cannot be given", function()
    local model, case = load("gpt2", "causal_lm")
    local given = { input_ids = case.inputs.input_ids, output_attentions = true }
    tensors.assert_raises(function()
      model.transformer(given)
    end, "only a whole model")
    tensors.assert_raises(function()
      model(tables.merge(given, { cache = model:new_cache(3, 8) }))
    end, "output_attentions cannot go with a cache")
  end)
end)
