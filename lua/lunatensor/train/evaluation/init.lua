--- Evaluation: the loss over a set of examples, and the metrics that suit their labels.

local IGNORED = require("lunatensor.tensor.ignored_label")
local Order = require("lunatensor.data.order")
local check = require("lunatensor.util.check")
local dtypes = require("lunatensor.tensor.dtypes")
local groups = require("lunatensor.tensor.sharding.groups")
local join = require("lunatensor.tensor.ops.join")
local metrics = require("lunatensor.train.evaluation.metrics")
local models = require("lunatensor.models.model")
local objective = require("lunatensor.train.objective")
local random = require("lunatensor.tensor.ops.random")
local replicas = require("lunatensor.train.replicas")
local states = require("lunatensor.parallel.state")
local tables = require("lunatensor.util.tables")

local evaluation = {}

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
local PROBLEMS = {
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

--- nil if predictions cannot be told from the outcome.
local function problem_of(model, head, outcome, batch)
  if outcome.start_logits and batch.start_positions then return "spans" end
  if not (outcome.logits and batch.labels) then return nil end
  if head == "causal_lm" then
    return models.assembly("evaluate", model).recipe.aligned_labels and "tokens" or "next_tokens"
  end
  if not dtypes.is_float[batch.labels._dtype] then
    return outcome.logits:rank() == batch.labels:rank() + 1 and (BY_HEAD[head] or "classes") or nil
  end
  local marks = head ~= "base" and #model.labels > 1 and model.config.problem_type ~= "regression"
  return marks and "marks" or "scores"
end

local function predictor(options, head)
  local compute = objective.new(options, false)
  return function(batch, stream)
    local outcome = random.with_stream(stream, compute, batch)
    local result = { scalars = outcome.scalars, problem = problem_of(options.model, head, outcome, batch) }
    if result.problem then
      result.predictions, result.labels = PROBLEMS[result.problem].read(outcome, batch)
      result.logits = options.compute_metrics and outcome.logits and outcome.logits:rank() <= 2 and outcome.logits
        or nil
    end
    return result
  end
end

--- A row of tokens keeps only the positions that count, so that padding leaves no trace.
local function counted(prediction, label)
  if type(label) ~= "table" then return prediction, label end
  local predictions, labels = {}, {}
  for i, each in ipairs(label) do
    if each ~= IGNORED then
      predictions[#predictions + 1], labels[#labels + 1] = prediction[i], each
    end
  end
  return predictions, labels
end

local function add_rows(rows, positions, result)
  local predictions, labels = result.predictions:totable(), result.labels:totable()
  local logits = result.logits and result.logits:totable() or {}
  for i, position in ipairs(positions) do
    local prediction, label = counted(predictions[i], labels[i])
    rows[#rows + 1] = { position = position, prediction = prediction, label = label, logits = logits[i] }
  end
end

local function predict_share(predict, data, options, state)
  local positions = tables.map(data.examples, function(_, position)
    return position
  end)
  local share = { sums = {}, rows = {} }
  for _, part in ipairs(replicas.shares(state, Order.longest_first(data.examples, positions), options.eval_batch_size)) do
    local batch = data:batch(part.positions, state.seed, -1)
    local count = objective.count(options, batch, #part.positions)
    local result = predict(batch, random.new_stream(state.seed, 0, part.before))
    if count > 0 then objective.add(share.sums, result.scalars, count) end
    if result.problem then add_rows(share.rows, part.positions, result) end
    share.problem = result.problem
  end
  return share
end

--- What `compute_metrics` is given: an item for each example, in their order.
---@class lt.Predictions
---@field predictions any[]
---@field labels any[]
---@field logits? number[][] where an example has one list of them

---@return lt.Predictions, table?
local function gather(state, share)
  local all, problem = { predictions = {}, labels = {}, logits = {} }, nil
  for _, each in
    ipairs(groups.exchange("evaluate", states.groups(state).data, { rows = share.rows, problem = share.problem }))
  do
    problem = problem or each.problem
    for _, row in ipairs(each.rows) do
      local at = row.position
      all.predictions[at], all.labels[at], all.logits[at] = row.prediction, row.label, row.logits
    end
  end
  all.logits = all.logits[1] and all.logits
  return all, PROBLEMS[problem]
end

--- Gives a function from data to its metrics, which are the same on every process.
---@param options lt.TrainerOptions
---@param state lt.State
---@return fun(data: lt.Data): table
function evaluation.new(options, state)
  local predict
  return function(data)
    predict = predict or objective.compiled(options, predictor(options, data.head))
    local share = predict_share(predict, data, options, state)
    local found = objective.means(replicas.sum(state, share.sums))
    local all, problem = gather(state, share)
    if problem and problem.perplexity and found.loss then found.perplexity = math.exp(found.loss) end
    local scores = problem and problem.score(all.predictions, all.labels, data.labels)
    local own = options.compute_metrics
      and check.argument("trainer", "what compute_metrics returns", options.compute_metrics(all), check.table)
    return tables.merge(scores, found, own)
  end
end

return evaluation
