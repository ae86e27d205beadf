--- One run of a trainer: the loop of updates, and the logging, evaluating and saving between them.

local Order = require("lunatensor.data.order")
local Step = require("lunatensor.train.step")
local bars = require("lunatensor.util.progress")
local checkpoints = require("lunatensor.train.checkpoints")
local errors = require("lunatensor.util.errors")
local evaluation = require("lunatensor.train.evaluation")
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
---@field options lt.TrainerOptions
---@field state lt.State
---@field data lt.Data
---@field order lt.Order
---@field progress lt.Progress
---@field parameters lt.Trainable[]
---@field optimizer lt.Optimizer
---@field step? lt.Step while it works
---@field settings? table
---@field stopping? boolean
---@field private eval? lt.Data
---@field private notify fun(event: string, ...: any)
---@field private evaluate fun(data: lt.Data): table
---@field private saved_step integer
---@field private restore_best? function where the best weights are in no checkpoint
---@field private restore_latest? function where the best weights have taken their place
local Run = {}
Run.__index = Run

---@param parts { options: lt.TrainerOptions, state: lt.State, data: lt.Data, eval: lt.Data?, notify: function }
---@return lt.TrainingRun
function Run.new(parts)
  local self, options = tables.merge(parts), parts.options
  self.order = Order.new(self.data.examples, options, self.state.seed)
  self.progress, self.saved_step = progresses.new(self.order.max_steps, self.data.truncated), 0
  self.parameters = weights.trainable(options.model, options.freeze)
  return setmetatable(self, Run)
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
  local options, metrics, entry = self.options, self.evaluate(self.eval), {}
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
  local path = output.save(self)
  self.saved_step = self.progress.global_step
  if self:is_best() then self.progress.best_model_checkpoint = path end
  output.draw(self)
  self.notify("on_save", path)
end

---@private
function Run:refuse_unless_finite(what, value)
  if not value or math.abs(value) < math.huge then return end
  self.progress.diverged = true
  local message = "train: %s is not finite at step %d, so the weights stay as they were before it"
  errors.raise(message, what, self.progress.global_step + 1)
end

--- Returns the step's loss, if it had labels, and its figures for the log.
---@private
function Run:update()
  local progress, step = self.progress, self.step --[[@as lt.Step]]
  local window, epoch = self.order:window(progress.global_step)
  local rate = schedules.rate(self.options, progress.global_step, progress.max_steps, progress.counters.plateaus)
  local found = step:differentiate(window, progress.global_step, epoch, function()
    self.notify("on_substep_end")
  end)
  self:refuse_unless_finite("the loss", found.scalars.loss)
  self:refuse_unless_finite("the gradient", found.norm)
  self.notify("on_pre_optimizer_step")
  local update = step:prepare_update(found, rate)
  jobs.uncancellable(function()
    if update then update() end
    progresses.advance(progress, found.scalars, self.order.steps_per_epoch)
  end)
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
  checkpoints.restore_weights(progress.best_model_checkpoint, self.options.model, self.parameters)
end

---@private
function Run:resume_from(path, record)
  local progress = progresses.copy(record, self.progress)
  checkpoints.restore_weights(path, self.options.model, self.parameters)
  checkpoints.restore_optimizer(path, self.optimizer)
  self.saved_step = progress.global_step
  if progress.best_global_step then
    progress.best_model_checkpoint = self:is_best() and path
      or checkpoints.path((files.split(path)), progress.best_global_step)
  end
end

---@private
function Run:prepare(resume, path, record)
  local options, state = self.options, self.state
  local split = options.shard_optimizer and state.replicas > 1 and states.groups(state).data or nil
  self.optimizer = self.optimizer
    or optimizers.new(options.optim, self.parameters, trainer_options.for_optimizer(options), split)
  replicas.align(state, self.parameters)
  if record then self:resume_from(path, record) end
  if self.restore_latest then self.restore_latest() end
  self.restore_latest, self.stopping, self.progress.diverged = nil, false, nil
  output.open(self, not resume)
  self.evaluate = evaluation.new(options, state)
  self.step = Step.new(options, state, self.data, self.parameters, self.optimizer)
end

--- Lets go of all that a later call to `work` would not need.
---@private
function Run:release(bar)
  if bar then bar:close() end
  if self.step then self.step:close() end
  if self.optimizer and (self:is_finished() or self.options.output_dir) then self.optimizer:close() end
  self.step, self.evaluate = nil, nil
end

--- Trains until the run is finished or stopped. Without an `output_dir` it can be called again, and then goes on.
---@param resume boolean|string
function Run:work(resume)
  local path, record = output.find(self, resume)
  local bar
  weights.promoted(self.parameters, function()
    errors.finally(function()
      self:prepare(resume, path, record)
      local shown = self.state.is_main and not self.options.disable_tqdm
      bar = shown and bars.bar("training", self.progress.max_steps, { first = self.progress.global_step }) or nil
      self.notify("on_train_begin")
      self:loop(bar)
      self:load_best()
      output.draw(self)
    end, function()
      self:release(bar)
    end)
  end)
  self.notify("on_train_end")
end

return Run
