--- The trainer's options: their kinds, the defaults that depend on others, and the state that they ask for.

local algorithms = require("lunatensor.train.optim.algorithms")
local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local files = require("lunatensor.util.files")
local module = require("lunatensor.nn.module")
local optimizers = require("lunatensor.train.optim")
local schedules = require("lunatensor.train.optim.schedules")
local states = require("lunatensor.parallel.state")
local tables = require("lunatensor.util.tables")

---@alias lt.Strategy "no"|"steps"|"epoch"

---@class lt.TrainerOptions
---@field model lt.Module a model with a head, or a module of your own
---@field train? lt.Row[] the rows to learn from
---@field eval? lt.Row[]|table<string, lt.Row[]> the rows to evaluate on; or several sets by name, which then begins their metrics' names
---@field epochs? number passes over the rows; 3 by default
---@field max_steps? integer updates of the weights, in place of `epochs`
---@field batch_size? integer rows a batch, over all replicas; 8 by default
---@field gradient_accumulation_steps? integer batches an update; 1 by default
---@field shuffle? boolean anew in each epoch; true by default
---@field group_by_length? boolean put rows of like length in one batch, which saves padding
---@field dataloader_drop_last? boolean leave out an epoch's last update if it is short
---@field block_size? integer join the texts, and cut them into blocks of that many tokens
---@field block_separator? string follows each of those texts; a line break by default
---@field mlm_probability? number the share of tokens that a masked language model must predict; 0.15 by default
---@field text_fields? string[] the fields of a row that are texts: the batch has each one's tensors under its name
---@field collate? fun(rows: any[]): table makes each batch from the rows as they were given
---@field loss? fun(model: lt.Module, batch: table): (lt.Tensor|table), table? gives a batch's mean loss, and any scalars to log
---@field count_labels? fun(batch: table): number how much a batch weighs; by default its labels, or else its rows
---@field dropout? boolean false turns the model's dropout off while it is trained
---@field bf16? boolean do the products of linear layers in bfloat16; weights and the optimizer stay float32
---@field compile? boolean false runs the loss eagerly, so that it can read tensors' elements
---@field freeze? string[] Lua patterns on the names of the parameters to leave alone
---@field gradient_checkpointing? boolean compute each block again for the backward, in place of keeping its values
---@field optim? "adamw"|"sgd" AdamW by default
---@field optimizer? lt.Optimizer|(fun(model: lt.Module): lt.Optimizer) one of your own, in place of `optim`, its options and `freeze`
---@field learning_rate? number at its peak; 5e-5 by default
---@field weight_decay? number of all but biases and norms; 0 by default
---@field max_grad_norm? number longer gradients are scaled down to it; 1 by default, and 0 for no limit
---@field adam_beta1? number 0.9 by default
---@field adam_beta2? number 0.999 by default
---@field adam_epsilon? number 1e-8 by default
---@field momentum? number for SGD; 0 by default
---@field nesterov? boolean Nesterov's form of it
---@field schedule? string|(fun(steps_done: integer, max_steps: integer): number) a name of transformers', or the rate's factor; "linear" by default
---@field lr_scheduler_kwargs? table that schedule's own options, such as `num_cycles`
---@field warmup_steps? integer the rate rises from 0 over that many updates
---@field warmup_ratio? number or over that share of the run
---@field eval_strategy? lt.Strategy by default "no", unless another option needs evaluation
---@field eval_steps? number updates between evaluations; below 1, a share of the run
---@field eval_batch_size? integer `batch_size` by default
---@field compute_metrics? fun(found: lt.Predictions): table gives further metrics
---@field predict_with_generate? boolean predictions are generated texts, and labels the texts that were wanted
---@field generation_config? table the options of `generate` for those
---@field metric_for_best_model? string "loss" by default
---@field greater_is_better? boolean by default, unless that metric is a loss
---@field load_best_model_at_end? boolean end with the weights of the best evaluation
---@field early_stopping_patience? integer stop after that many evaluations without a gain
---@field early_stopping_threshold? number the gain that counts; 0 by default
---@field logging_strategy? lt.Strategy "steps" by default
---@field logging_steps? number updates between entries of the log, or a share of the run; 500 by default
---@field logging_first_step? boolean log the first update too
---@field report_to? "tensorboard"|"none" also write the log as TensorBoard's event files
---@field logging_dir? string the folder for those; by default `runs` in `output_dir`
---@field disable_tqdm? boolean show no progress bar, even on a terminal
---@field output_dir? string the folder for checkpoints, the log and the loss curves
---@field overwrite_output_dir? boolean remove an earlier run's checkpoints there, once the first update has worked
---@field save_strategy? lt.Strategy "steps" by default
---@field save_steps? number updates between checkpoints, or a share of the run; 500 by default
---@field save_total_limit? integer the checkpoints to keep, among them the newest and the best
---@field callbacks? table[] tables of functions such as `on_step_end`
---@field seed? integer decides the order of rows and the dropout; 42 by default
---@field backend? "threads"|"mpi" "threads" by default
---@field tensor_parallel? integer the ranks that share one model; 1 by default
---@field state? lt.State in place of those three
---@field use_configured_state? boolean take the one that `lt.state.configure` made
---@field shard_optimizer? boolean split the optimizer's state over the replicas

local options = {}

local OFF, ON = check.default(check.boolean, false), check.default(check.boolean, true)
local STRATEGY = check.one_of({ "no", "steps", "epoch" })
local ROWS = check.kind("a list of one or more rows", function(list)
  return tables.is_list(list) and #list > 0
end)
local NAMED_ROWS = check.kind("such lists by name", function(sets)
  for name, rows in pairs(type(sets) == "table" and sets or {}) do
    if type(name) ~= "string" or not ROWS.accept(rows) then return false end
  end
  return type(sets) == "table" and next(sets) ~= nil
end)
local REPORTER = check.one_of({ "tensorboard", "none" })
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
  collate = check.callable,
  count_labels = check.callable,
  metric_for_best_model = check.string,
  greater_is_better = check.boolean,
  early_stopping_patience = check.positive_integer,
  early_stopping_threshold = check.default(check.non_negative, 0),
}

options.SCHEMA = tables.merge(DECISIVE, states.OPTIONS, {
  model = check.required(module.kind),
  train = ROWS,
  eval = check.either(ROWS, NAMED_ROWS),
  text_fields = check.kind("a list of one or more names", function(names)
    return check.list_of(check.string).accept(names) and names[1]
  end),
  dropout = ON,
  bf16 = OFF,
  optimizer = check.either(optimizers.kind, check.callable),
  predict_with_generate = OFF,
  generation_config = check.table,
  report_to = check.either(REPORTER, check.list_of(REPORTER)),
  logging_dir = check.path,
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
  text_fields = "loss",
  generation_config = "predict_with_generate",
  logging_dir = "report_to",
}

-- An option on the left leaves no place for those on the right.
local REPLACES = {
  collate = { "text_fields", "block_size", "mlm_probability", "predict_with_generate" },
  text_fields = { "block_size", "predict_with_generate" },
  optimizer = { "optim", "learning_rate", "weight_decay", "freeze", "shard_optimizer", "momentum" },
}
tables.extend(REPLACES.optimizer, { "adam_beta1", "adam_beta2", "adam_epsilon" })

local ONLY_FOR = { adam_beta1 = "adamw", adam_beta2 = "adamw", adam_epsilon = "adamw", momentum = "sgd" }

local function check_unused(given, chosen)
  for name, needed in tables.sorted_pairs(NEEDS) do
    if given[name] and not given[needed] then errors.raise("trainer: option '%s' needs '%s'", name, needed) end
  end
  for name, others in tables.sorted_pairs(REPLACES) do
    for _, other in ipairs(given[name] and others or {}) do
      if given[other] then errors.raise("trainer: option '%s' does not go with '%s'", other, name) end
    end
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
  if chosen.bf16 and not chosen.compile then errors.raise("trainer: option 'bf16' does not go with compile = false") end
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
  if not (chosen.metric_for_best_model or chosen.eval[1]) then
    local example = tables.sorted_keys(chosen.eval)[1]
    errors.raise("trainer: with several sets in 'eval', give metric_for_best_model, such as '%s_loss'", example)
  end
  chosen.metric_for_best_model = (chosen.metric_for_best_model or "loss"):gsub("^eval_", "")
  if chosen.greater_is_better == nil then chosen.greater_is_better = options.is_gain(chosen.metric_for_best_model) end
end

--- Afterwards `logging_dir` is set if, and only if, event files are to be written.
local function settle_reports(chosen)
  local wanted = chosen.report_to
  if wanted ~= "tensorboard" and not (type(wanted) == "table" and tables.find(wanted, "tensorboard")) then
    chosen.logging_dir = nil
  elseif not chosen.logging_dir then
    if not chosen.output_dir then errors.raise("trainer: option 'report_to' needs 'output_dir' or 'logging_dir'") end
    chosen.logging_dir = files.join(chosen.output_dir, "runs")
  end
end

--- The options once they are checked, with every default filled in.
---@class lt.TrainerSettings
---@field model lt.Module
---@field [string] any

---@param given any
---@return lt.TrainerSettings
function options.read(given)
  local chosen = check.options("trainer", given, options.SCHEMA)
  check_unused(given, chosen)
  settle_evaluation(chosen)
  settle_reports(chosen)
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
---@param chosen lt.TrainerSettings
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
---@param chosen lt.TrainerSettings
---@return table
function options.for_optimizer(chosen)
  local settings = { weight_decay = chosen.weight_decay }
  for name in pairs(algorithms[chosen.optim].options) do
    settings[name] = chosen["adam_" .. name] or chosen[name]
  end
  return settings
end

--- The options that decide the result, in a form for JSON. Of a function, only its presence can be told.
---@param chosen lt.TrainerSettings
---@return table
function options.decisive(chosen)
  local values = {}
  for name in pairs(DECISIVE) do
    values[name] = check.callable.accept(chosen[name]) and "(a function)" or chosen[name]
  end
  values.lr_scheduler_kwargs = nil
  if not chosen.dropout then values.dropout = false end
  values.bf16 = chosen.bf16 or nil
  if chosen.metric_for_best_model then
    values.eval_steps = chosen.eval_strategy == "steps" and chosen.eval_steps or "epoch"
  end
  return tables.merge(chosen.lr_scheduler_kwargs, values)
end

return options
