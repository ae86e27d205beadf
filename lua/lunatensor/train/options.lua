--- The trainer's options: their kinds, the defaults that depend on others, and the state that they ask for.

local algorithms = require("lunatensor.train.optim.algorithms")
local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local module = require("lunatensor.nn.module")
local schedules = require("lunatensor.train.optim.schedules")
local states = require("lunatensor.parallel.state")
local tables = require("lunatensor.util.tables")

--- docs/training.md describes each.
---@class lt.TrainerOptions
---@field model lt.Module
---@field train? lt.Row[]
---@field eval? lt.Row[]
---@field loss? fun(model: lt.Module, batch: table<string, lt.Tensor>): (lt.Tensor|table), table?
---@field [string] any

local options = {}

local OFF, ON = check.default(check.boolean, false), check.default(check.boolean, true)
local STRATEGY = check.one_of({ "no", "steps", "epoch" })
local ROWS = check.kind("a list of one or more rows", function(list)
  return tables.is_list(list) and #list > 0
end)
local INTERVAL = check.either(
  check.positive_integer,
  check.kind("a fraction of the run", function(value)
    return check.positive.accept(value) and value < 1
  end)
)

--- The options that decide the weights of a run, and so may not change when it is resumed.
local DECISIVE = {
  batch_size = check.default(check.positive_integer, 8),
  gradient_accumulation_steps = check.default(check.positive_integer, 1),
  shuffle = ON,
  group_by_length = OFF,
  dataloader_drop_last = OFF,
  mlm_probability = check.default(check.fraction, 0.15),
  optim = check.default(check.one_of(tables.sorted_keys(algorithms)), "adamw"),
  learning_rate = check.default(check.non_negative, 5e-5),
  weight_decay = check.default(check.non_negative, 0),
  max_grad_norm = check.default(check.non_negative, 1),
  adam_beta1 = algorithms.adamw.options.beta1,
  adam_beta2 = algorithms.adamw.options.beta2,
  adam_epsilon = algorithms.adamw.options.epsilon,
  momentum = algorithms.sgd.options.momentum,
  nesterov = algorithms.sgd.options.nesterov,
  schedule = check.default(schedules.kind, "linear"),
  lr_scheduler_kwargs = check.table,
  warmup_steps = check.default(check.count, 0),
  warmup_ratio = check.default(check.fraction, 0),
  loss = check.callable,
  count_labels = check.callable,
  metric_for_best_model = check.string,
  greater_is_better = check.boolean,
  early_stopping_patience = check.positive_integer,
  early_stopping_threshold = check.default(check.non_negative, 0),
}

options.SCHEMA = tables.merge(DECISIVE, states.OPTIONS, {
  model = check.required(module.kind),
  train = ROWS,
  eval = ROWS,
  block_size = check.positive_integer,
  block_separator = check.default(check.string, "\n"),
  epochs = check.default(check.positive, 3),
  max_steps = check.positive_integer,
  freeze = check.list_of(check.string),
  gradient_checkpointing = OFF,
  compile = ON,
  eval_batch_size = check.positive_integer,
  eval_strategy = STRATEGY,
  eval_steps = INTERVAL,
  compute_metrics = check.callable,
  load_best_model_at_end = OFF,
  logging_strategy = STRATEGY,
  logging_steps = check.default(INTERVAL, 500),
  logging_first_step = OFF,
  disable_tqdm = OFF,
  output_dir = check.path,
  overwrite_output_dir = OFF,
  save_strategy = STRATEGY,
  save_steps = check.default(INTERVAL, 500),
  save_total_limit = check.positive_integer,
  callbacks = check.list_of(check.table),
  state = states.kind,
  use_configured_state = OFF,
  shard_optimizer = OFF,
})

-- An option on the left means nothing without the one on the right.
local NEEDS = {
  save_steps = "output_dir",
  save_total_limit = "output_dir",
  overwrite_output_dir = "output_dir",
  block_separator = "block_size",
  nesterov = "momentum",
}

local ONLY_FOR = { adam_beta1 = "adamw", adam_beta2 = "adamw", adam_epsilon = "adamw", momentum = "sgd" }

local function check_unused(given, chosen)
  for name, needed in tables.sorted_pairs(NEEDS) do
    if given[name] and not given[needed] then errors.raise("trainer: option '%s' needs '%s'", name, needed) end
  end
  for name, optim in tables.sorted_pairs(ONLY_FOR) do
    if given[name] and chosen.optim ~= optim then
      errors.raise("trainer: option '%s' is for optim = '%s', not '%s'", name, optim, chosen.optim)
    end
  end
  for _, task in ipairs({ "eval", "logging", "save" }) do
    local strategy = given[task .. "_strategy"]
    if given[task .. "_steps"] and strategy and strategy ~= "steps" then
      errors.raise("trainer: option '%s_steps' does not go with %s_strategy = '%s'", task, task, strategy)
    end
  end
  if chosen.warmup_steps > 0 and chosen.warmup_ratio > 0 then
    errors.raise("trainer: give warmup_steps or warmup_ratio, not both")
  end
end

--- Whether more of that metric is better, going by its name.
---@param metric string
---@return boolean
function options.is_gain(metric)
  return not (metric:find("loss$") or metric:find("perplexity$") or metric:find("mse$"))
end

local function settle_evaluation(chosen)
  local watches = chosen.metric_for_best_model
    or chosen.load_best_model_at_end
    or chosen.early_stopping_patience
    or chosen.schedule == "reduce_lr_on_plateau"
  chosen.eval_strategy = chosen.eval_strategy or chosen.eval_steps and "steps" or watches and "epoch" or "no"
  chosen.eval_steps = chosen.eval_steps or chosen.logging_steps
  chosen.eval_batch_size = chosen.eval_batch_size or chosen.batch_size
  if watches and chosen.eval_strategy == "no" then
    errors.raise("trainer: the best model, early stopping and plateaus need evaluation, but eval_strategy is 'no'")
  end
  if chosen.eval_strategy ~= "no" and not chosen.eval then
    errors.raise("trainer: evaluating during training needs rows in the option 'eval'")
  end
  if not watches then return end
  chosen.metric_for_best_model = (chosen.metric_for_best_model or "loss"):gsub("^eval_", "")
  if chosen.greater_is_better == nil then chosen.greater_is_better = options.is_gain(chosen.metric_for_best_model) end
end

---@param given any
---@return lt.TrainerOptions
function options.read(given)
  local chosen = check.options("trainer", given, options.SCHEMA)
  check_unused(given, chosen)
  settle_evaluation(chosen)
  chosen.lr_scheduler_kwargs = schedules.options(chosen.schedule, chosen.lr_scheduler_kwargs)
  chosen.logging_strategy = chosen.logging_strategy or "steps"
  chosen.save_strategy = chosen.output_dir and (chosen.save_strategy or "steps") or "no"
  return chosen
end

local function adopted_state(chosen)
  if not chosen.use_configured_state then return chosen.state, "the given state" end
  local configured = states.public.configured()
  if not configured then
    errors.raise(
      "trainer: use_configured_state is set, but there is no configured state: call lt.state.configure first"
    )
  end
  if chosen.state and chosen.state ~= configured then
    errors.raise("trainer: use_configured_state is set, but the option 'state' is another state")
  end
  return configured, "the configured state"
end

--- The state that was given or configured, or else a private one.
---@param chosen lt.TrainerOptions
---@return lt.State
function options.state(chosen)
  local state, label = adopted_state(chosen)
  local own = {}
  for name in tables.sorted_pairs(states.OPTIONS) do
    own[name] = chosen[name]
    if state and state[name] ~= own[name] and own[name] ~= nil then
      local message = "trainer: option '%s' is %s, but %s has %s"
      errors.raise(message, name, errors.describe(own[name]), label, errors.describe(state[name]))
    end
  end
  return state or states.public.new(own)
end

--- The settings of the algorithm that `optim` names.
---@param chosen lt.TrainerOptions
---@return table
function options.for_optimizer(chosen)
  local settings = { weight_decay = chosen.weight_decay }
  for name in pairs(algorithms[chosen.optim].options) do
    settings[name] = chosen["adam_" .. name] or chosen[name]
  end
  return settings
end

--- The options that decide the result, in a form for JSON. Of a function, only its presence can be told.
---@param chosen lt.TrainerOptions
---@return table
function options.decisive(chosen)
  local values = {}
  for name in pairs(DECISIVE) do
    values[name] = check.callable.accept(chosen[name]) and "(a function)" or chosen[name]
  end
  values.lr_scheduler_kwargs = nil
  if chosen.metric_for_best_model then
    values.eval_steps = chosen.eval_strategy == "steps" and chosen.eval_steps or "epoch"
  end
  return tables.merge(chosen.lr_scheduler_kwargs, values)
end

return options
