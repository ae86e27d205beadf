--- How far a run has come, and what it has seen. All of it goes into a checkpoint.

local check = require("lunatensor.util.check")
local curves = require("lunatensor.train.curves")
local errors = require("lunatensor.util.errors")
local json = require("lunatensor.util.json")
local tables = require("lunatensor.util.tables")

---@class lt.Progress
---@field global_step integer updates done
---@field max_steps integer updates in the whole run
---@field epoch number passes over the rows so far
---@field log_history table[] the entries of the log
---@field truncated_rows integer training rows that were cut to the tensorizer's length
---@field best_metric? number the best value so far of `metric_for_best_model`
---@field best_global_step? integer the step that had it
---@field best_model_checkpoint? string that step's folder
---@field stopped_early boolean whether early stopping has ended the run
---@field diverged? boolean whether a value that is not finite has ended it
---@field counters lt.ProgressCounters private
local Progress = { __name = "progress" }
Progress.__index = Progress

---@class lt.ProgressCounters
---@field unlogged table<string, number> sums of the steps' scalars since the last entry
---@field unlogged_steps integer
---@field misses integer evaluations in a row without enough of an improvement
---@field plateaus integer

local progress = {}

function Progress:__tostring()
  local text = ("step %d of %d, epoch %.2f"):format(self.global_step, self.max_steps, self.epoch)
  for i = #self.log_history, 1, -1 do
    local loss = self.log_history[i].loss
    if loss then return (("%s, loss %.4g"):format(text, loss):gsub("(%d),(%d)", "%1.%2")) end
  end
  return (text:gsub("(%d),(%d)", "%1.%2"))
end

--- The curves of the run's losses; or of the log's other values, such as "eval_accuracy".
---@param names? string[] fields of the log's entries
---@return lt.Plot
function Progress:plot(names)
  check.self("plot", self, Progress)
  return curves.of_run(
    self,
    names ~= nil and check.argument("plot", "the names", names, check.list_of(check.string)) or nil
  )
end

---@param max_steps integer
---@param truncated_rows integer
---@return lt.Progress
function progress.new(max_steps, truncated_rows)
  return setmetatable({
    global_step = 0,
    max_steps = max_steps,
    epoch = 0.0,
    log_history = json.array(),
    truncated_rows = truncated_rows,
    stopped_early = false,
    counters = { unlogged = {}, unlogged_steps = 0, misses = 0, plateaus = 0 },
  }, Progress)
end

local STORED = { "global_step", "epoch", "log_history", "best_metric", "best_global_step", "stopped_early", "counters" }

--- Copies what a checkpoint keeps of a run, from a progress to a record or back.
---@param from table
---@param to table
---@return table to
function progress.copy(from, to)
  for _, name in ipairs(STORED) do
    to[name] = from[name]
  end
  return to
end

--- Counts an update.
---@param self lt.Progress
---@param scalars table<string, number> none if its window had no label
---@param steps_per_epoch integer
function progress.advance(self, scalars, steps_per_epoch)
  local counters = self.counters
  self.global_step = self.global_step + 1
  self.epoch = self.global_step / steps_per_epoch
  for name, value in pairs(scalars) do
    counters.unlogged[name] = (counters.unlogged[name] or 0) + value
  end
  if scalars.loss then counters.unlogged_steps = counters.unlogged_steps + 1 end
end

--- The mean of each scalar since the last call, or nil if there are none.
---@param self lt.Progress
---@return table<string, number>?
function progress.take_means(self)
  local counters, means = self.counters, {}
  for name, sum in pairs(counters.unlogged) do
    means[name] = sum / counters.unlogged_steps
  end
  counters.unlogged, counters.unlogged_steps = {}, 0
  return next(means) and means or nil
end

--- The number that a table of metrics has under a name.
---@param caller string
---@param metrics table
---@param name string
---@return number
function progress.metric(caller, metrics, name)
  if type(metrics[name]) == "number" then return metrics[name] end
  local names = table.concat(tables.sorted_keys(metrics), ", ")
  return errors.raise("%s: there is no number '%s' among the metrics, which are %s", caller, name, names)
end

--- Takes in an evaluation: for the best model, early stopping and plateaus.
---@param self lt.Progress
---@param metrics table
---@param options lt.TrainerSettings
function progress.judge(self, metrics, options)
  local value, counters = progress.metric("trainer", metrics, options.metric_for_best_model), self.counters
  local gain = self.best_metric and (value - self.best_metric) * (options.greater_is_better and 1 or -1)
  gain = gain or check.number.accept(value) and math.huge or 0
  if gain > 0 then
    self.best_metric, self.best_global_step = value, self.global_step
  end
  counters.misses = gain > options.early_stopping_threshold and 0 or counters.misses + 1
  local patience = options.lr_scheduler_kwargs.patience
  if patience and counters.misses > 0 and counters.misses % (patience + 1) == 0 then
    counters.plateaus = counters.plateaus + 1
  end
  self.stopped_early = counters.misses >= (options.early_stopping_patience or math.huge)
end

return progress
