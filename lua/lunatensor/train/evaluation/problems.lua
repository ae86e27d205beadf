--- The kinds of problem that a model's logits and labels can stand for: how each is predicted, and how it is scored.

local class = require("lunatensor.tensor.class")
local dtypes = require("lunatensor.tensor.dtypes")
local join = require("lunatensor.tensor.ops.join")
local metrics = require("lunatensor.train.evaluation.metrics")
local models = require("lunatensor.models.model")

local problems = {}

local function best_classes(outcome, batch)
  return outcome.logits:argmax(-1), batch.labels
end

local function next_tokens(outcome, batch)
  local predictions = outcome.logits:argmax(-1)
  return predictions:slice(2, 1, predictions:axis(2) - 1), batch.labels:slice(2, 2)
end

local function spans(outcome, batch)
  local predictions = join.stack({ outcome.start_logits:argmax(-1), outcome.end_logits:argmax(-1) }, 2)
  return predictions, join.stack({ batch.start_positions, batch.end_positions }, 2)
end

--- `read` gives predictions and labels of one shape, and `score` their metrics.
problems.BY_NAME = {
  classes = { read = best_classes, score = metrics.classes },
  choices = { read = best_classes, score = metrics.accuracy },
  tokens = { read = best_classes, score = metrics.accuracy, perplexity = true },
  next_tokens = { read = next_tokens, score = metrics.accuracy, perplexity = true },
  spans = { read = spans, score = metrics.exact },
  marks = {
    read = function(outcome, batch)
      return outcome.logits:gt(0):to("int64"), batch.labels
    end,
    score = metrics.marks,
  },
  scores = {
    read = function(outcome, batch)
      return outcome.logits:reshape(batch.labels:shape()), batch.labels
    end,
    score = metrics.scores,
  },
}

local BY_HEAD = { masked_lm = "tokens", seq2seq_lm = "tokens", multiple_choice = "choices" }

--- The problem's name, or nil if predictions cannot be told from the outcome.
---@param model lt.Module
---@param head string
---@param outcome lt.Outcome
---@param batch table
---@return string?
function problems.name(model, head, outcome, batch)
  if outcome.start_logits and batch.start_positions then return "spans" end
  if not (outcome.logits and class.is(batch.labels)) then return nil end
  if head == "causal_lm" then
    return models.assembly("evaluate", model).recipe.aligned_labels and "tokens" or "next_tokens"
  end
  local for_each_class = head == "sequence_classification" and #model.labels > 1 and batch.labels:rank() == 2
  if not (dtypes.is_float[batch.labels._dtype] or for_each_class and batch.labels:size(2) == #model.labels) then
    return outcome.logits:rank() == batch.labels:rank() + 1 and (BY_HEAD[head] or "classes") or nil
  end
  local marks = head ~= "base" and #model.labels > 1 and model.config.problem_type ~= "regression"
  return marks and "marks" or "scores"
end

return problems
