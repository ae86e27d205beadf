-- The tasks batch, pack and cache in the same way for every family, and must give what the plain model gives.

local checkpoints = require("spec.support.checkpoints")
local lt = require("lunatensor")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")

local function ids_row(length, row)
  local ids = {}
  for i = 1, length do
    ids[i] = 6 + (i * 7 + row) % 17
  end
  ids[length] = 1 -- T5 classifies at its end token.
  return { input_ids = ids }
end

local ROWS = tables.map({ 3, 11, 10, 11 }, ids_row)

local function plain(model, row)
  return model(model.tensorizer({ row }))
end

local CHECKS = {}

function CHECKS.causal_lm(model)
  if model.config.model_type == "xlnet" then
    return tensors.assert_raises(function()
      model:generate(ROWS)
    end, "does not decode from left to right")
  end
  local rows = tables.map(ROWS, function(row)
    return { input_ids = tables.slice(row.input_ids, 1, #row.input_ids - 1) }
  end)
  local options = { max_new_tokens = 4, logprobs = true, eos_token_id = {}, suppress_tokens = { 0, 1 } }
  for i, reply in ipairs(model:generate(rows, options)) do
    local whole = tables.extend(tables.slice(rows[i].input_ids, 1), reply.ids)
    local logprobs = plain(model, { input_ids = whole }).logits:log_softmax():totable()[1]
    local expected = tables.map(reply.ids, function(id, step)
      return logprobs[#rows[i].input_ids + step - 1][id + 1]
    end)
    tensors.assert_close(reply.logprobs, expected, 1e-4)
  end
end

function CHECKS.sequence_classification(model)
  for i, result in ipairs(model:classify(ROWS, { function_to_apply = "none" })) do
    local logits = tables.map(model.labels, function(label)
      return result.scores[label]
    end)
    tensors.assert_close({ logits }, plain(model, ROWS[i]).logits, 1e-4)
  end
end

function CHECKS.base(model)
  local alone = tables.map(ROWS, function(row)
    return plain(model, row).last_hidden_state:mean(2)
  end)
  tensors.assert_close(model:embed(ROWS), lt.cat(alone), 1e-4)
end

describe("a batch of unequal rows", function()
  for _, case in ipairs(checkpoints.all()) do
    local is_family = checkpoints.case(case.variant, case.head).config.model_type == case.variant
    if is_family and CHECKS[case.head] and case.variant ~= "whisper" then
      it(("gives what each gives alone, with %s's %s head"):format(case.variant, case.head), function()
        CHECKS[case.head](lt.load(checkpoints.folder(case.variant, case.head)))
      end)
    end
  end
end)
