local check = require("lunatensor.util.check")

describe("a suggestion", function()
  local NAMES = { "seed", "learning_rate", "batch_size", "temperature", "top_k", "repetition_penalty", "label" }

  it("names what was misspelt, or what another library calls it", function()
    for given, wanted in pairs({
      sead = "seed",
      lable = "label",
      topk = "top_k",
      Temperature = "temperature",
      lr = "learning_rate",
      per_device_train_batch_size = "batch_size",
    }) do
      assert.equal((" (did you mean '%s'?)"):format(wanted), check.suggest(given, NAMES))
    end
  end)

  it("is left out when nothing is near", function()
    for _, given in ipairs({ "grammar", "presence_penalty", "x", "", "torch_dtype" }) do
      assert.equal("", check.suggest(given, NAMES), given)
    end
  end)
end)
