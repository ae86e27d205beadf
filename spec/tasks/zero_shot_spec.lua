local lt = require("lunatensor")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")
local tiny = require("spec.support.tiny")

describe("zero-shot classification", function()
  local LABELS, model = { "trade", "100% {}" }, nil

  local function logits(label)
    local row = { text = "a fine sword", pair = "About " .. label .. "." }
    return model:classify(row, { function_to_apply = "none" }).scores
  end

  lazy_setup(function()
    model = lt.load(tiny.folder("classifier"), { labels = { "contradiction", "neutral", "entailment" } })
  end)

  it("shares the entailment among the labels, or scores each against its contradiction", function()
    local options = { candidate_labels = LABELS, hypothesis_template = "About {}." }
    local first, second = logits(LABELS[1]), logits(LABELS[2])
    local shared = model:classify({ "other", "a fine sword" }, options)[2]
    assert.near(1 / (1 + math.exp(second.entailment - first.entailment)), shared.scores.trade, 1e-6)
    assert.equal(LABELS[first.entailment > second.entailment and 1 or 2], shared.label)
    local apart = model:classify("a fine sword", tables.merge(options, { multi_label = true }))
    assert.near(1 / (1 + math.exp(second.contradiction - second.entailment)), apart.scores[LABELS[2]], 1e-6)
  end)

  it("refuses other models, and options that make no sense", function()
    for message, options in pairs({
      ["need candidate_labels"] = { multi_label = true },
      ["at least one label"] = { candidate_labels = {} },
      ["is there twice"] = { candidate_labels = { "a", "a" } },
      ["a sentence with {} in it"] = { candidate_labels = LABELS, hypothesis_template = "About" },
    }) do
      tensors.assert_raises(function()
        model:classify("a", options)
      end, message)
    end
    tensors.assert_raises(function()
      lt.load(tiny.folder("classifier")):classify("a", { candidate_labels = LABELS })
    end, "the label 'entailment'")
  end)
end)
