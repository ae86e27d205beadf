-- What the first release saved: a classifier, an adapter for it, and its graph in three precisions, with the logits
-- that it gave for one text. These files must never be made again.

local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local tensors = require("spec.support.tensors")

local FOLDER = "spec/fixtures/released-v1/"

describe("the first release's", function()
  local expected = lt.safetensors.load(FOLDER .. "logits.safetensors")
  local inputs = { input_ids = lt.tensor({ { 1, 2, 3 } }, "int64") }

  it("model opens with its labels, tokenizer and settings", function()
    local model = lt.load(FOLDER .. "model")
    assert.same({ "open", "shut", "neither" }, model.labels)
    assert.same(inputs.input_ids:totable(), model.tensorizer({ "open the gate shut" }).input_ids:totable())
    tensors.assert_close(model(inputs).logits, expected.model)
  end)

  it("adapter opens, and merges", function()
    local model = lt.load(FOLDER .. "model"):load_adapter("a", FOLDER .. "adapter")
    tensors.assert_close(model(inputs).logits, expected.adapter)
    tensors.assert_close(model:merge_adapter()(inputs).logits, expected.adapter)
  end)

  for _, precision in ipairs({ "float32", "int8", "int4" }) do
    it("graph in " .. precision .. " runs, and is saved again", function()
      local name, again = "graph-" .. precision, scratch.path()
      local graph = lt.load_graph(FOLDER .. name)
      tensors.assert_close(graph(inputs).logits, expected[name])
      graph:save(again)
      tensors.assert_close(lt.load_graph(again)(inputs).logits, expected[name])
    end)
  end
end)
