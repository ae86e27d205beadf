--- `lt.sweep`: a search over settings, with a new model and a new trainer for each trial. The trials follow from the
--- seed, so every process of a job runs the same ones.

local check = require("lunatensor.util.check")
local curves = require("lunatensor.train.curves")
local errors = require("lunatensor.util.errors")
local files = require("lunatensor.util.files")
local module = require("lunatensor.nn.module")
local new_trainer = require("lunatensor.train.trainer")
local progresses = require("lunatensor.train.progress")
local random = require("lunatensor.tensor.ops.random")
local spaces = require("lunatensor.train.sweep.space")
local tables = require("lunatensor.util.tables")
local trainer_options = require("lunatensor.train.options")

---@class lt.SweepOptions
---@field model fun(settings: table): lt.Module makes a trial's model
---@field trainer table the options of `lt.trainer` that all trials share, `eval` among them
---@field space? table<string, any[]|lt.SearchRange> options of the trainer to vary
---@field model_space? table<string, any[]|lt.SearchRange> further settings, which only `model` reads
---@field search? "grid"|"random" a grid by default, unless there is a range or `trials`
---@field trials? integer of a random search; 20 by default
---@field metric? string "loss" by default
---@field greater_is_better? boolean by default, unless the metric is a loss
---@field on_trial? fun(trial: lt.Trial) called after each

local OPTIONS = {
  model = check.required(check.kind("a function that makes a model", function(v)
    return type(v) == "function"
  end)),
  trainer = check.required(check.table),
  space = check.table,
  model_space = check.table,
  search = check.one_of({ "grid", "random" }),
  trials = check.positive_integer,
  metric = check.default(check.string, "loss"),
  greater_is_better = check.boolean,
  on_trial = check.callable,
}

---@class lt.Trial
---@field number integer from 1
---@field settings table
---@field progress lt.Progress
---@field metrics? table absent if it diverged
---@field objective? number
local Trial = { __name = "trial" }

local function value_text(value)
  return type(value) == "number" and ("%.4g"):format(value):gsub(",", ".") or tostring(value)
end

function Trial:__tostring()
  local parts = {}
  for name, value in tables.sorted_pairs(self.settings) do
    parts[#parts + 1] = name .. " = " .. value_text(value)
  end
  local outcome = self.objective and value_text(self.objective) or "diverged"
  return ("trial %d (%s): %s"):format(self.number, table.concat(parts, ", "), outcome)
end

--- The best trial, with its model and all the trials.
---@class lt.SweepResult: lt.Trial
---@field model lt.Module
---@field trials lt.Trial[]
---@field package greater_is_better boolean
local Result = { __name = "trial", __tostring = Trial.__tostring }
Result.__index = Result

--- An overview of the sweep: the loss curves of its best trials, each under its settings.
---@return lt.Plot
function Result:plot()
  check.self("plot", self, Result)
  return curves.of_trials(self.trials, self.greater_is_better)
end

--- Lets options be checked before there is a model.
local STAND_IN = module.class("Model")()

local function options_for(options, settings)
  local chosen = tables.merge(options.trainer, { model = STAND_IN })
  for name in pairs(settings and options.space or {}) do
    chosen[name] = settings[name]
  end
  return chosen
end

--- Each trial's options are checked before the first one starts.
local function plan(options)
  if options.trainer.model then errors.raise("sweep: each trial makes its own model, so 'trainer' cannot have one") end
  local shared = check.options("sweep: trainer", options_for(options), trainer_options.SCHEMA)
  if shared.optimizer and not check.callable.accept(shared.optimizer) then
    errors.raise("sweep: each trial makes its own model, so 'optimizer' must be a function of the model")
  end
  if not shared.eval then errors.raise("sweep: 'trainer' needs rows in 'eval', to judge the trials by") end
  local all =
    spaces.trials(tables.merge(options.model_space, options.space), options, trainer_options.state(shared).seed)
  for _, settings in ipairs(all) do
    trainer_options.read(options_for(options, settings))
  end
  return all
end

--- The metrics at the end, or nil if it diverged.
local function train(trainer)
  local ok, result = pcall(function()
    trainer:train()
    trainer:close()
    return trainer:evaluate()
  end)
  trainer:close()
  if not (ok or trainer.progress.diverged) then error(result, 0) end
  return ok and result or nil
end

local function run_trial(options, number, settings)
  local chosen = options_for(options, settings)
  local seed = trainer_options.state(chosen).seed
  local model = random.with_stream(random.new_stream(seed), options.model, tables.merge(settings))
  chosen.model = check.argument("sweep", "what 'model' returns", model, module.kind)
  chosen.output_dir = chosen.output_dir and files.join(chosen.output_dir, "trial-" .. number)
  chosen.logging_dir = chosen.logging_dir and files.join(chosen.logging_dir, "trial-" .. number)
  local trainer, trial = new_trainer(chosen), setmetatable({ number = number, settings = settings }, Trial)
  trial.metrics = train(trainer)
  trial.progress = trainer.progress
  trial.objective = trial.metrics and check.number.accept(progresses.metric("sweep", trial.metrics, options.metric))
  return trial, model
end

local function is_better(trial, best, options)
  if not (trial.objective and best) then return trial.objective ~= nil end
  return (trial.objective - best.objective) * (options.greater_is_better and 1 or -1) > 0
end

local function draw(options, trials)
  local chosen = options_for(options)
  if chosen.output_dir and trainer_options.state(chosen).is_main then
    curves.of_trials(trials, options.greater_is_better):save(files.join(chosen.output_dir, "sweep.svg"))
  end
end

--- Trains a new model for each setting, and returns the best run. A trial that diverges is noted, and the rest go on.
---@param options lt.SweepOptions
---@return lt.SweepResult
return function(options)
  options = check.options("sweep", options, OPTIONS)
  options.metric = options.metric:gsub("^eval_", "")
  if options.greater_is_better == nil then options.greater_is_better = trainer_options.is_gain(options.metric) end
  local planned = plan(options)
  local trials, used, best = {}, setmetatable({}, { __mode = "k" }), nil
  local function try(number)
    local trial, model = run_trial(options, number, planned[number])
    if used[model] then errors.raise("sweep: 'model' must make a new model for each trial") end
    used[model], trials[number] = true, trial
    if is_better(trial, best, options) then
      best = tables.merge(trial, { model = model, trials = trials, greater_is_better = options.greater_is_better })
    end
  end
  for number = 1, #planned do
    try(number)
    collectgarbage() -- The loser goes before the next model comes.
    draw(options, trials)
    if options.on_trial then options.on_trial(trials[number]) end
  end
  if not best then errors.raise("sweep: all %d trials diverged", #trials) end
  return setmetatable(assert(best), Result)
end
