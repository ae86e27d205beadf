--- The loss of a batch, be it the model's own or the user's, and how many labels it is the mean of.

local IGNORED = require("lunatensor.tensor.ignored_label")
local adapters = require("lunatensor.nn.adapters")
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local compile = require("lunatensor.graph.compile")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local fields = require("lunatensor.nn.fields")
local models = require("lunatensor.models.model")
local module = require("lunatensor.nn.module")
local scope = require("lunatensor.tensor.scope")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

--- `scalars` holds `loss` and whatever else is to be logged. The rest are logits, where there are any.
---@alias lt.Outcome { scalars: table<string, lt.Tensor>, logits: lt.Tensor?, start_logits: lt.Tensor?, end_logits: lt.Tensor? }

local objective = {}

local LOGITS = { "logits", "start_logits", "end_logits" }
local LOG_FIELDS = { "step", "epoch", "learning_rate", "grad_norm" }

local function is_scalar(value)
  return class.is(value) and shapes.count(value._shape) == 1
end

local function as_table(first, further, source)
  local results = class.is(first)
      and tables.merge(type(further) == "table" and not class.is(further) and further or nil, { loss = first })
    or first
  local loss = type(results) == "table" and results.loss or nil --[[@as any]]
  if loss and is_scalar(loss) and dtypes.is_float[loss._dtype] then return results end
  local given = class.is(loss) and loss._dtype .. " " .. shapes.text(loss._shape) or errors.describe(first)
  errors.raise(
    "trainer: %s must give a float tensor of one element, or a table with that as 'loss', not %s",
    source,
    given
  )
end

local function outcome_of(results, strict)
  local outcome = { scalars = {} }
  for name, value in tables.sorted_pairs(results) do
    if tables.find(LOGITS, name) then
      outcome[name] = value
    elseif is_scalar(value) and not tables.find(LOG_FIELDS, name) then
      outcome.scalars[name] = value:reshape({}):to("float32")
    elseif strict then
      local message = "trainer: cannot log the loss function's '%s': it must be a tensor of one element, not named %s"
      errors.raise(message, name, table.concat(LOG_FIELDS, ", "))
    end
  end
  return outcome
end

local function has_head(model)
  return models.is(model) and model.head ~= "base"
end

local function compute(options, batch, training)
  local model = options.model
  if not options.loss then
    return outcome_of(as_table(model(batch), nil, "without the option 'loss', the model"), false)
  end
  local first, further = options.loss(model, batch)
  local outcome = outcome_of(as_table(first, further, "the option 'loss'"), true)
  if training or outcome.logits or not (has_head(model) and batch.labels) then return outcome end
  -- A program merges this call with the one in the user's function.
  local unlabelled = tables.merge(batch)
  unlabelled.labels = nil
  return tables.merge(outcome_of(model(unlabelled), false), outcome)
end

--- Gives a function from a batch to its outcome. While that runs, and in its coroutine alone, the model is in the
--- given mode and under the adapter that is active now. Other modules, such as a teacher, stay as they are.
---@param options lt.TrainerOptions
---@param training boolean
---@return fun(batch: table): lt.Outcome
function objective.new(options, training)
  local within = {}
  local overrides = { training = training, within = within }
  for _, each in pairs(module.Module.modules(options.model)) do
    within[fields.watched(each)] = true
  end
  local registry = adapters.registry(options.model)
  if registry then
    within[registry], overrides.active_adapter = true, registry.active_adapter
  end
  return function(batch)
    return scope.with({ overrides = overrides }, compute, options, batch, training)
  end
end

--- `f` as a compiled function, unless the options say otherwise.
---@param options lt.TrainerOptions
---@param f function
---@return function|lt.Compiled
function objective.compiled(options, f)
  return options.compile and compile.new(f) or f
end

--- The weight of a batch's loss among others.
---@param options lt.TrainerOptions
---@param batch table<string, lt.Tensor>
---@param rows integer
---@return number
function objective.count(options, batch, rows)
  local model, labels = options.model, batch.labels
  if options.count_labels then
    return check.argument("trainer", "what count_labels returns", options.count_labels(batch), check.non_negative)
  end
  if has_head(model) and (labels or batch.start_positions) then return model:count_labels(batch) end
  return labels and labels._dtype == "int64" and labels:ne(IGNORED):sum():item() or rows
end

--- Adds a batch's scalars, times their weight, to running sums. The weights add up under the key "".
---@param sums table<string, number>
---@param scalars table<string, lt.Tensor>
---@param weight number
function objective.add(sums, scalars, weight)
  sums[""] = (sums[""] or 0) + weight
  for name, x in tables.sorted_pairs(scalars) do
    sums[name] = (sums[name] or 0) + weight * x:item()
  end
end

--- The weighted means of those sums, and the whole weight.
---@param sums table<string, number>
---@return table<string, number>, number
function objective.means(sums)
  local means, weight = {}, sums[""] or 0
  for name, sum in pairs(sums) do
    if name ~= "" then means[name] = sum / weight end
  end
  return means, weight
end

return objective
