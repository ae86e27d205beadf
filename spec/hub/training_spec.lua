-- The examples that fine-tune real models, against what spec/oracle/training_examples.py got from PyTorch.

local json = require("lunatensor.util.json")
local run_example = require("spec.support.training_examples")
local tensors = require("spec.support.tensors")

local EXPECTED = json.read("spec/fixtures/training/examples.json")

describe("the example of #hub", function()
  it("contrastive fine-tuning takes PyTorch's ten steps, and improves the encoder", function()
    local losses, printed = run_example("train_contrastive")
    tensors.assert_close(losses, EXPECTED.train_contrastive, 2e-4)
    assert.is_true(tonumber(printed:match("after: (%S+)")) > tonumber(printed:match("before: (%S+)")))
  end)

  it("DPO takes PyTorch's ten steps", function()
    tensors.assert_close(run_example("train_dpo"), EXPECTED.train_dpo, 2e-4)
  end)
end)
