--- One run of a trainer: the loop of updates, and the logging, evaluating and saving between them.

local Evaluator = require("lunatensor.train.evaluation")
local Order = require("lunatensor.data.order")
local Step = require("lunatensor.train.step")
local bars = require("lunatensor.util.progress")
local changes = require("lunatensor.tensor.changes")
local check = require("lunatensor.util.check")
local checkpoints = require("lunatensor.train.checkpoints")
local errors = require("lunatensor.util.errors")
local faults = require("lunatensor.train.faults")
local files = require("lunatensor.util.files")
local jobs = require("lunatensor.util.jobs")
local optimizers = require("lunatensor.train.optim")
local output = require("lunatensor.train.checkpoints.output_dir")
local progresses = require("lunatensor.train.progress")
local replicas = require("lunatensor.train.replicas")
local schedules = require("lunatensor.train.optim.schedules")
local states = require("lunatensor.parallel.state")
local tables = require("lunatensor.util.tables")
local trainer_options = require("lunatensor.train.options")
local weights = require("lunatensor.train.weights")

---@class lt.TrainingRun
---@field options lt.TrainerSettings
---@field state lt.State
---@field data lt.Data
---@field eval? lt.EvalSets
---@field order lt.Order
---@field progress lt.Progress
---@field pins lt.Pins
---@field parameters lt.Trainable[]
---@field optimizer lt.Optimizer
---@field own_optimizer? lt.Optimizer the same, if it is the user's
---@field settings? table
---@field report? fun(entry: table) writes to TensorBoard's file, on the main process
---@field stopping? boolean
---@field private step? lt.Step while it works
---@field private evaluator? lt.Evaluator likewise
---@field private notify fun(event: string, ...: any)
---@field private saved_step integer
---@field private overwrites? boolean the folder still holds an earlier run, which goes once an update has worked
---@field private updating? boolean it stays set if a job is dropped with some weights changed and others not
---@field private restore_best? function where the best weights are in no checkpoint
---@field private restore_latest? function where the best weights have taken their place
local Run = {}
Run.__index = Run

local function own_optimizer(options)
  local given = options.optimizer
  if not given or optimizers.kind.accept(given) then return given end
  return check.argument("trainer", "what 'optimizer' returns", given(options.model), optimizers.kind)
end

---@param parts { options: lt.TrainerSettings, state: lt.State, data: lt.Data, eval: lt.EvalSets?, pins: lt.Pins, notify: function }
---@return lt.TrainingRun
function Run.new(parts)
  local self, options = tables.merge(parts), parts.options
  self.order = Order.new(self.data.lengths, options, self.state.seed)
  self.progress, self.saved_step = progresses.new(self.order.max_steps, self.data.truncated), 0
  self.own_optimizer = own_optimizer(options)
  self.parameters = self.own_optimizer and weights.named(options.model, optimizers.tensors(self.own_optimizer))
    or weights.trainable(options.model, options.freeze, self.pins)
  return setmetatable(self, Run)
end

--- Lets go of the optimizer's state, unless the optimizer is one that the user holds.
function Run:close()
  if self.optimizer and self.optimizer ~= self.options.optimizer then self.optimizer:close() end
end

---@return boolean
function Run:is_finished()
  return self.progress.global_step >= self.progress.max_steps or self.progress.stopped_early
end

---@private
function Run:ends_epoch()
  return self.progress.global_step % self.order.steps_per_epoch == 0 or self:is_finished()
end

--- The last step is due for all that is done at all.
---@private
function Run:is_due(task)
  local strategy, interval = self.options[task .. "_strategy"], self.options[task .. "_steps"]
  if strategy ~= "steps" then return strategy == "epoch" and self:ends_epoch() end
  if interval < 1 then interval = math.ceil(interval * self.progress.max_steps) end
  return self.progress.global_step % interval == 0 or self:is_finished()
end

---@private
function Run:log(values)
  local entry = tables.merge(values, { step = self.progress.global_step, epoch = self.progress.epoch })
  table.insert(self.progress.log_history, entry)
  output.log(self, entry)
  self.notify("on_log", entry)
end

---@private
function Run:log_evaluation()
  local options, metrics, entry = self.options, self.evaluator:metrics(self.eval), {}
  for name, value in pairs(metrics) do
    if type(value) == "number" then entry["eval_" .. name] = value end
  end
  if options.metric_for_best_model then progresses.judge(self.progress, metrics, options) end
  if self:is_best() and options.load_best_model_at_end and not options.output_dir then
    self.restore_best = weights.snapshot(self.parameters)
  end
  self:log(entry)
  self.notify("on_evaluate", metrics)
end

---@private
function Run:is_best()
  return self.progress.best_global_step == self.progress.global_step
end

---@private
function Run:save()
  if not self.options.output_dir or self.saved_step == self.progress.global_step then return end
  faults.check_adapters(self.pins)
  faults.check_weights(self.progress, self.optimizer)
  local path = output.save(self)
  self.saved_step = self.progress.global_step
  if self:is_best() then self.progress.best_model_checkpoint = path end
  output.draw(self)
  self.notify("on_save", path)
end

--- Returns the step's loss, if it had labels, and its figures for the log.
---@private
function Run:update()
  local progress, step = self.progress, self.step --[[@as lt.Step]]
  faults.check_adapters(self.pins)
  local window, epoch = self.order:window(progress.global_step)
  local peak = self.own_optimizer and optimizers.settings(self.own_optimizer).learning_rate
    or self.options.learning_rate
  local rate = schedules.rate(self.options, peak, progress.global_step, progress.max_steps, progress.counters.plateaus)
  local found = step:differentiate(window, progress.global_step, epoch, function()
    self.notify("on_substep_end")
  end)
  faults.check_gradients(progress, found)
  self.notify("on_pre_optimizer_step")
  local update = step:prepare_update(found, rate)
  faults.check_adapters(self.pins)
  changes.writing(optimizers.tensors(self.optimizer), jobs.uncancellable, function()
    self.updating = true
    if update then update() end
    progresses.advance(progress, found.scalars, self.order.steps_per_epoch)
    self.updating = false
  end)
  if self.overwrites then output.open(self, true) end
  self.overwrites = false
  self.notify("on_optimizer_step")
  return found.scalars.loss, { learning_rate = rate, grad_norm = found.norm }
end

---@private
function Run:review(figures)
  local first = self.options.logging_first_step and self.progress.global_step == 1
  local function log_training()
    local means = (first or self:is_due("logging")) and progresses.take_means(self.progress)
    if means then self:log(tables.merge(means, figures)) end
  end
  log_training()
  if self:is_due("eval") then self:log_evaluation() end
  if self.progress.stopped_early then log_training() end
  if self:ends_epoch() then self.notify("on_epoch_end") end
  if self:is_due("save") or self:is_best() then self:save() end
end

---@private
function Run:loop(bar)
  local progress, begun = self.progress, false
  while not self:is_finished() do
    if replicas.any(self.state, self.stopping or false) then return self:save() end
    if not begun or self:ends_epoch() then self.notify("on_epoch_begin") end
    begun = true
    self.notify("on_step_begin")
    local loss, figures = self:update()
    jobs.report("train", progress.global_step, progress.max_steps)
    if bar then bar:update(progress.global_step, loss and ("loss %.4f"):format(loss):gsub(",", ".")) end
    self.notify("on_step_end")
    self:review(figures)
    jobs.pause()
  end
end

---@private
function Run:load_best()
  local progress = self.progress
  if not (self.options.load_best_model_at_end and progress.best_global_step) or self:is_best() then return end
  if not (self:is_finished() or self.options.output_dir) then
    self.restore_latest = weights.snapshot(self.parameters)
  end
  if self.restore_best then return self.restore_best() end
  output.expect(progress.best_model_checkpoint, "load the best model from")
  checkpoints.restore_weights(progress.best_model_checkpoint, self)
end

---@private
function Run:resume_from(path, record)
  local step, best = record.global_step, record.best_global_step
  local best_path = best and (best == step and path or checkpoints.path((files.split(path)), best))
  checkpoints.restore_weights(path, self)
  checkpoints.restore_optimizer(path, self.optimizer)
  progresses.copy(record, self.progress)
  self.saved_step, self.progress.best_model_checkpoint = step, best_path
end

---@private
function Run:prepare(resume, path, record)
  local options, state = self.options, self.state
  if self.updating then
    errors.raise("train: this run was broken off in the middle of an update, so it cannot go on from there")
  end
  local split = options.shard_optimizer and state.replicas > 1 and states.groups(state).data or nil
  self.optimizer = self.optimizer
    or self.own_optimizer
    or optimizers.new(options.optim, self.parameters, trainer_options.for_optimizer(options), split)
  if self.own_optimizer then optimizers.follow_parameters(self.optimizer) end
  replicas.align(state, self.parameters)
  if record then self:resume_from(path, record) end
  if self.restore_latest then self.restore_latest() end
  self.restore_latest, self.stopping, self.progress.diverged = nil, false, nil
  self.overwrites = not resume and options.overwrite_output_dir
  if not self.overwrites then output.open(self, false) end
  self.evaluator = Evaluator.new(options, state, self.pins, self.progress)
  self.step = Step.new(options, state, self.data, self.optimizer, self.pins)
end

--- Lets go of all that a later call to `work` would not need.
---@private
function Run:release(bar)
  if bar then bar:close() end
  if self.step then self.step:close() end
  if self:is_finished() or self.options.output_dir then self:close() end
  self.step, self.evaluator = nil, nil
end

---@private
function Run:train(resume, path, record)
  local bar
  errors.finally(function()
    self:prepare(resume, path, record)
    local shown = self.state.is_main and not self.options.disable_tqdm
    bar = shown and bars.bar("training", self.progress.max_steps, { first = self.progress.global_step }) or nil
    self.notify("on_train_begin")
    self:loop(bar)
    if self.saved_step ~= self.progress.global_step then faults.check_weights(self.progress, self.optimizer) end
    self:load_best()
    if not self.overwrites then output.draw(self) end
  end, function()
    self:release(bar)
  end)
end

--- Trains until the run is finished or stopped. Without an `output_dir` it can be called again, and then goes on.
---@param resume boolean|string
function Run:work(resume)
  output.locked(self, function()
    local path, record = output.find(self, resume)
    weights.promoted(self.parameters, function()
      self:train(resume, path, record)
    end)
  end)
  self.notify("on_train_end")
end

return Run
