--- `lt.trainer`.

local Evaluator = require("lunatensor.train.evaluation")
local Run = require("lunatensor.train.run")
local batching = require("lunatensor.data.batching")
local callbacks = require("lunatensor.train.callbacks")
local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local learner = require("lunatensor.train.learner")
local models = require("lunatensor.models.model")
local module = require("lunatensor.nn.module")
local objective = require("lunatensor.train.objective")
local packing = require("lunatensor.tensor.packing")
local parameters = require("lunatensor.nn.parameters")
local placeholders = require("lunatensor.data.placeholders")
local progresses = require("lunatensor.train.progress")
local shard = require("lunatensor.parallel.shard")
local states = require("lunatensor.parallel.state")
local stray_options = require("lunatensor.util.stray_options")
local tables = require("lunatensor.util.tables")
local trainer_options = require("lunatensor.train.options")

---@class lt.Trainer
---@field model lt.Module what it trains
---@field state lt.State its seed and its ranks
---@field progress lt.Progress of the present or the last run
---@field package options lt.TrainerSettings
---@field package data? lt.Data
---@field package eval? lt.EvalSets
---@field package notify fun(event: string, ...: any)
---@field package run? lt.TrainingRun
local Trainer = { __name = "trainer" }
Trainer.__index = Trainer

--- For each model that is being trained, a mark that only the stack of that call holds. So a job that is dropped in
--- the middle of training frees its model once it is collected.
---@type table<lt.Module, { trainer: lt.Trainer }>
local in_training = setmetatable({}, { __mode = "kv" })

local function trainer_at_work(model)
  if in_training[model] then collectgarbage() end
  return in_training[model] and in_training[model].trainer
end

--- A model that the user has sharded stays so, unless the state asks for other ranks.
local function place_model(model, state)
  local group = states.groups(state).model
  for _, x in pairs(parameters.of(model)) do
    if x._placement and x._placement.group == group then return end
  end
  if group.size > 1 then shard.shard(model, state) end
end

--- What a run has found out about a model is saved with it.
local function describe_model(model, data)
  local labels = data.head == "sequence_classification" and data.columns and data.columns.labels
  local several = labels and (labels.dtype == "float32" or labels.shape == ("[%d]"):format(#model.labels))
  if several and #model.labels > 1 then
    model.config.problem_type = model.config.problem_type or "multi_label_classification"
  end
end

local function note_precision(model)
  for _, x in pairs(parameters.of(model)) do
    local layout = packing.of(x)
    if layout and layout.format:find(model.precision, 1, true) then return end
  end
  model.precision = "float32"
end

local function expect(caller, self)
  check.self(caller, self, Trainer)
  self.state:barrier() -- It raises if the state has been reset.
  return self.options
end

local function next_run(self, resume, pins)
  local in_memory = resume == true and not self.options.output_dir and self.run
  if in_memory then return in_memory end
  return Run.new({
    options = self.options,
    state = self.state,
    data = self.data,
    eval = self.eval,
    pins = pins,
    notify = self.notify,
  })
end

---@class lt.TrainOptions
---@field resume? boolean|string go on from the newest whole checkpoint, if there is one, or from that folder

--- Trains the model, and leaves it in eval mode.
---@param options? lt.TrainOptions
---@return lt.Progress
function Trainer:train(options)
  local model = expect("train", self).model
  local resume = check.options("train", options, { resume = check.either(check.boolean, check.path) }).resume or false
  if not self.data then errors.raise("train: the trainer was given no rows in the option 'train'") end
  if trainer_at_work(model) then
    errors.raise("train: the model is being trained already: let that end, or cancel its job")
  end
  local mark = { trainer = self }
  in_training[model] = mark
  errors.finally(function()
    local pins = objective.pin_adapters(model)
    place_model(model, self.state)
    module.Module.eval(model)
    describe_model(model, self.data)
    self.run = next_run(self, resume, pins)
    self.progress = self.run.progress
    self.run:work(resume)
  end, function()
    in_training[mark.trainer.model] = nil
    if models.is(model) then note_precision(model) end
  end)
  return self.progress
end

local function prepare(self, rows, label)
  return batching.prepare(rows, label, learner(self.model), self.options, self.data)
end

---@return lt.EvalSets
local function eval_sets(self, given, label)
  if given[1] then return { [""] = prepare(self, given, label) } end
  local sets = {}
  for name, rows in tables.sorted_pairs(given) do
    sets[name] = prepare(self, rows, ("%s '%s'"):format(label, name))
  end
  return sets
end

local function new_evaluator(self)
  return Evaluator.new(self.options, self.state, objective.pin_adapters(self.model), self.progress)
end

--- The loss and the metrics of the model as it is now. It raises if the model's outputs are not finite.
---@param rows? lt.Row[]|table<string, lt.Row[]> by default the option `eval`
---@return table
function Trainer:evaluate(rows)
  expect("evaluate", self)
  local evaluator, sets = new_evaluator(self), self.eval
  if rows ~= nil then
    sets = eval_sets(self, check.argument("evaluate", "its argument", rows, trainer_options.SCHEMA.eval), "the rows")
  end
  if not sets then return errors.raise("evaluate: give it rows, or give the trainer the option 'eval'") end
  local metrics = evaluator:metrics(sets)
  self.notify("on_evaluate", metrics)
  return metrics
end

--- What the model predicts for each row. If all rows have labels, those and the metrics come with it.
---@param rows lt.Row[]
---@return lt.Predictions
function Trainer:predict(rows)
  local options, labelled = expect("predict", self), true
  local evaluator = new_evaluator(self)
  check.argument("predict", "its argument", rows, trainer_options.SCHEMA.train)
  if not (options.collate or options.text_fields) then
    rows, labelled = placeholders.fill(rows, learner(self.model), options, self.data --[[@as lt.Examples?]])
  end
  return evaluator:predict(prepare(self, rows, "the rows"), labelled)
end

--- Ends training on every process once the present step is done, with a checkpoint if there is an `output_dir`.
function Trainer:stop()
  check.self("stop", self, Trainer)
  if self.run then self.run.stopping = true end
end

--- Lets go of the optimizer's state, which a stopped run keeps.
function Trainer:close()
  check.self("close", self, Trainer)
  if trainer_at_work(self.model) == self then errors.raise("close: the trainer is at work: stop it first") end
  if self.run then self.run:close() end
  self.run = nil
end

Trainer.__close = Trainer.close

function Trainer:__tostring()
  local examples = self.data and #self.data.lengths or 0
  local how_far = self.run and tostring(self.progress) or "not started"
  return ("trainer of %s on %d examples: %s"):format(errors.describe(self.model), examples, how_far)
end

stray_options.guard_all(Trainer)

--- A trainer of a model. It checks the options and the rows, and shards the model if the state says so.
---@param given lt.TrainerOptions
---@return lt.Trainer
return function(given)
  local options = trainer_options.read(given)
  local self =
    setmetatable({ options = options, model = options.model, state = trainer_options.state(options) }, Trainer)
  if models.is(self.model) and self.model.head == "base" and not options.loss then
    errors.raise("trainer: the model has no head, and so no loss: load it with a head, or give the option 'loss'")
  end
  if not (options.train or options.eval) then errors.raise("trainer: give rows in the option 'train' or 'eval'") end
  self.notify = callbacks(self, options.callbacks or {})
  if options.predict_with_generate then Evaluator.check_generation(options) end
  self.data = options.train and prepare(self, options.train, "train")
  self.eval = options.eval and eval_sets(self, options.eval, "eval")
  self.progress = progresses.new(0, self.data and self.data.truncated or 0)
  place_model(self.model, self.state)
  self.notify("on_init_end")
  return self
end
