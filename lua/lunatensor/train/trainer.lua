--- `lt.trainer`.

local Data = require("lunatensor.data.examples")
local Run = require("lunatensor.train.run")
local callbacks = require("lunatensor.train.callbacks")
local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local evaluation = require("lunatensor.train.evaluation")
local learner = require("lunatensor.train.learner")
local models = require("lunatensor.models.model")
local module = require("lunatensor.nn.module")
local packing = require("lunatensor.tensor.packing")
local parameters = require("lunatensor.nn.parameters")
local progresses = require("lunatensor.train.progress")
local shard = require("lunatensor.parallel.shard")
local states = require("lunatensor.parallel.state")
local trainer_options = require("lunatensor.train.options")

---@class lt.Trainer
---@field model lt.Module
---@field state lt.State
---@field progress lt.Progress of the present or the last run
---@field package options lt.TrainerOptions
---@field package data? lt.Data
---@field package eval? lt.Data
---@field package notify fun(event: string, ...: any)
---@field package run? lt.TrainingRun
local Trainer = { __name = "trainer" }
Trainer.__index = Trainer

---@type table<lt.Module, true>
local in_training = setmetatable({}, { __mode = "k" })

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
  local labels = data.head == "sequence_classification" and data.columns.labels
  if labels and labels.dtype == "float32" and #model.labels > 1 then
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

local function next_run(self, resume)
  local in_memory = resume == true and not self.options.output_dir and self.run
  if in_memory then return in_memory end
  return Run.new({
    options = self.options,
    state = self.state,
    data = self.data,
    eval = self.eval,
    notify = self.notify,
  })
end

--- Trains the model, and leaves it in eval mode.
---@param options? { resume?: boolean|string } from the newest whole checkpoint, if there is one, or from that folder
---@return lt.Progress
function Trainer:train(options)
  local model = expect("train", self).model
  local resume = check.options("train", options, { resume = check.either(check.boolean, check.path) }).resume or false
  if not self.data then errors.raise("train: the trainer was given no rows in the option 'train'") end
  if in_training[model] then errors.raise("train: the model is being trained already") end
  in_training[model] = true
  errors.finally(function()
    place_model(model, self.state)
    module.Module.eval(model)
    describe_model(model, self.data)
    self.run = next_run(self, resume)
    self.progress = self.run.progress
    self.run:work(resume)
  end, function()
    in_training[model] = nil
    if models.is(model) then note_precision(model) end
  end)
  return self.progress
end

--- The loss and the metrics of the model as it is now.
---@param rows? lt.Row[] by default the option `eval`
---@return table
function Trainer:evaluate(rows)
  local options, data = expect("evaluate", self), self.eval
  if rows ~= nil then
    rows = check.argument("evaluate", "its argument", rows, trainer_options.SCHEMA.eval)
    data = Data.new(rows, "the rows", learner(options.model), options, self.data)
  end
  if not data then return errors.raise("evaluate: give it rows, or give the trainer the option 'eval'") end
  local metrics = evaluation.new(options, self.state)(data)
  self.notify("on_evaluate", metrics)
  return metrics
end

--- Ends training on every process once the present step is done, with a checkpoint if there is an `output_dir`.
function Trainer:stop()
  check.self("stop", self, Trainer)
  if self.run then self.run.stopping = true end
end

--- Lets go of the optimizer's state, which a stopped run keeps.
function Trainer:close()
  check.self("close", self, Trainer)
  if self.run and self.run.step then errors.raise("close: the trainer is at work: stop it first") end
  if self.run and self.run.optimizer then self.run.optimizer:close() end
  self.run = nil
end

Trainer.__close = Trainer.close

function Trainer:__tostring()
  local examples = self.data and #self.data.examples or 0
  local how_far = self.run and tostring(self.progress) or "not started"
  return ("trainer of %s on %d examples: %s"):format(errors.describe(self.model), examples, how_far)
end

--- Checks the options and the rows, and shards the model if the state says so.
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
  self.data = options.train and Data.new(options.train, "train", learner(options.model), options)
  self.eval = options.eval and Data.new(options.eval, "eval", learner(options.model), options, self.data)
  self.progress = progresses.new(0, self.data and self.data.truncated or 0)
  place_model(self.model, self.state)
  self.notify("on_init_end")
  return self
end
