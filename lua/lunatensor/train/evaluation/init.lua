--- Evaluation: the loss over a set of examples, the predictions, and the metrics that suit their labels.

local IGNORED = require("lunatensor.tensor.ignored_label")
local Order = require("lunatensor.data.order")
local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local generated = require("lunatensor.train.evaluation.generated")
local groups = require("lunatensor.tensor.sharding.groups")
local objective = require("lunatensor.train.objective")
local problems = require("lunatensor.train.evaluation.problems")
local random = require("lunatensor.tensor.ops.random")
local replicas = require("lunatensor.train.replicas")
local states = require("lunatensor.parallel.state")
local tables = require("lunatensor.util.tables")

--- By name. A single set has the name "".
---@alias lt.EvalSets table<string, lt.Data>

--- Lists with an item for each example, in their order.
---@class lt.Predictions
---@field predictions any[] a class's id, a score, a list of them, or a generated text
---@field labels? any[] in the same form
---@field logits? number[][] where an example has one list of them
---@field metrics? table from `predict`, if the rows have labels

--- Its results are the same on every process.
---@class lt.Evaluator
---@field private options lt.TrainerSettings
---@field private state lt.State
---@field private pins lt.Pins
---@field private progress lt.Progress
---@field private programs table<string, function> by whether they keep the logits, and by the data's head
local Evaluator = { check_generation = generated.check }
Evaluator.__index = Evaluator

---@param options lt.TrainerSettings
---@param state lt.State
---@param pins lt.Pins
---@param progress lt.Progress is told if the model has diverged
---@return lt.Evaluator
function Evaluator.new(options, state, pins, progress)
  return setmetatable({ options = options, state = state, pins = pins, progress = progress, programs = {} }, Evaluator)
end

local function predictor(options, pins, head, keeps_logits)
  local compute = objective.new(options, false, pins)
  return function(batch, stream)
    local outcome = random.with_stream(stream, compute, batch)
    local result = { scalars = outcome.scalars, problem = problems.name(options.model, head, outcome, batch) }
    local logits = outcome.logits
    if result.problem then
      result.predictions, result.labels = problems.BY_NAME[result.problem].read(outcome, batch)
      result.logits = keeps_logits and logits and logits:rank() <= 2 and logits or nil
    elseif keeps_logits and logits and logits:rank() > 0 then
      result.predictions = logits
    end
    -- A loss of the user's own need not depend on every logit.
    result.logit_sum = options.loss and logits and logits:sum()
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
  local predictions, labels = result.predictions:totable(), result.labels and result.labels:totable() or {}
  local logits = result.logits and result.logits:totable() or {}
  for i, position in ipairs(positions) do
    local prediction, label = counted(predictions[i], labels[i])
    rows[#rows + 1] = { position = position, prediction = prediction, label = label, logits = logits[i] }
  end
end

--- This replica's part of the work. Logits may be minus infinity, as masks make them, but nothing else that is not finite.
---@private
function Evaluator:run_share(data, keeps_logits)
  local options, state, key = self.options, self.state, tostring(keeps_logits) .. data.head
  self.programs[key] = self.programs[key]
    or objective.compiled(options, predictor(options, self.pins, data.head, keeps_logits))
  local positions, share = Order.all(#data.lengths), { sums = {}, rows = {}, finite = true }
  -- Sorting saves padding, but a loss over several texts may compare a batch's rows with each other.
  if not (options.collate or options.text_fields) then Order.longest_first(data.lengths, positions) end
  for _, part in ipairs(replicas.shares(state, positions, options.eval_batch_size)) do
    local batch = data:batch(part.positions, state.seed, -1)
    local count = objective.count(options, batch, #part.positions)
    local result = self.programs[key](batch, random.new_stream(state.seed, 0, part.before))
    if count > 0 then objective.add(share.sums, result.scalars, count) end
    if result.logit_sum then share.finite = share.finite and result.logit_sum:item() < math.huge end
    if options.predict_with_generate then
      tables.extend(share.rows, generated.rows(options, self.pins, data --[[@as lt.Examples]], part.positions))
    elseif result.predictions then
      add_rows(share.rows, part.positions, result)
    end
    share.problem = result.problem
  end
  return share
end

local function join_shares(shares)
  local all, finite, problem = { predictions = {}, labels = {}, logits = {} }, true, nil
  for _, share in ipairs(shares) do
    problem, finite = problem or share.problem, finite and share.finite
    for _, row in ipairs(share.rows) do
      local at = row.position
      all.predictions[at], all.labels[at], all.logits[at] = row.prediction, row.label, row.logits
    end
  end
  all.logits = all.logits[1] and all.logits
  return all, problems.BY_NAME[problem], finite
end

--- The predictions, and a function that gives their metrics.
---@private
---@return lt.Predictions, fun(): table
function Evaluator:run(caller, data, keeps_logits)
  local options, share = self.options, self:run_share(data, keeps_logits)
  local found = objective.means(replicas.sum(self.state, share.sums))
  local all, problem, finite = join_shares(groups.exchange(caller, states.groups(self.state).data, share))
  if not (finite and math.abs(found.loss or 0) < math.huge) then
    self.progress.diverged = true
    errors.raise("%s: the %s not finite: the weights may have diverged", caller, finite and "loss is" or "logits are")
  end
  return all,
    function()
      local perplexity = problem and problem.perplexity and found.loss and check.positive.accept(math.exp(found.loss))
      local score = options.predict_with_generate and generated.score or problem and problem.score ---@type function?
      local own = options.compute_metrics
        and check.argument("trainer", "what compute_metrics returns", options.compute_metrics(all), check.table)
      return tables.merge(
        score and score(all.predictions, all.labels, data.labels),
        { perplexity = perplexity or nil },
        found,
        own
      )
    end
end

--- The metrics of every set, each after its set's name.
---@param sets lt.EvalSets
---@return table
function Evaluator:metrics(sets)
  local all = {}
  for set, data in tables.sorted_pairs(sets) do
    local _, measure = self:run("evaluate", data, self.options.compute_metrics ~= nil)
    for name, value in pairs(measure()) do
      all[set == "" and name or set .. "_" .. name] = value
    end
  end
  return all
end

---@param data lt.Data
---@param labelled boolean whether its labels are real, and not placeholders
---@return lt.Predictions
function Evaluator:predict(data, labelled)
  local all, measure = self:run("predict", data, true)
  if all.predictions[1] == nil then errors.raise("predict: the loss function must return 'logits' beside the loss") end
  all.metrics = labelled and measure() or nil
  all.labels = labelled and all.labels[1] ~= nil and all.labels or nil
  return all
end

return Evaluator
