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
  if training or outcome.logits or not (has_head(model) and batch.labels and batch.input_ids) then return outcome end
  -- A program merges this call with the one in the user's function.
  local unlabelled = tables.merge(batch)
  unlabelled.labels = nil
  return tables.merge(outcome_of(model(unlabelled), false), outcome)
end

--- The adapter that is active now in each module of a model that has any, by its registry.
---@alias lt.Pins table<lt.AdapterRegistry, lt.Adapter|false>

---@param model lt.Module
---@return lt.Pins
function objective.pin_adapters(model)
  local pins = {}
  local function pin(each)
    local registry = adapters.registry(each)
    if registry and pins[registry] == nil then pins[registry] = adapters.pin("trainer", each) end
  end
  pin(model) -- Before the walk, at which a job may pause.
  for _, each in pairs(module.Module.modules(model)) do
    pin(each)
  end
  return pins
end

-- A mode that stays, even if the loss calls `train()` after a pass in eval mode.
local NO_DROPOUT = setmetatable({}, { __index = { training = false }, __newindex = function() end })

--- Gives a function from a batch to its outcome. While that runs, and in its coroutine alone, the model is in the
--- given mode and under the pinned adapters. A loss may change either, and that lasts until it returns. Other modules,
--- such as a teacher, stay as they are.
---@param options lt.TrainerSettings
---@param training boolean
---@param pins lt.Pins
---@return fun(batch: table): lt.Outcome
function objective.new(options, training, pins)
  local modules = module.Module.modules(options.model)
  return function(batch)
    local pinned = {}
    for _, each in pairs(modules) do
      -- Batch normalization has a mode too, in which it goes on learning its statistics.
      local is_quiet = not options.dropout and not fields.watched(each).running_mean
      pinned[fields.watched(each)] = is_quiet and NO_DROPOUT or { training = training }
    end
    for registry, adapter in pairs(pins) do
      pinned[registry] = { active_adapter = adapter }
    end
    return scope.with({ pinned = pinned }, compute, options, batch, training)
  end
end

--- `f` as a compiled function, unless the options say otherwise.
---@param options lt.TrainerSettings
---@param f function
---@param bf16? boolean
---@return function|lt.Compiled
function objective.compiled(options, f, bf16)
  return options.compile and compile.hidden(f, "trainer", bf16) or f
end

--- The weight of a batch's loss among others.
---@param options lt.TrainerSettings
---@param batch table<string, lt.Tensor>
---@param rows integer
---@return number
function objective.count(options, batch, rows)
  local model, labels = options.model, class.is(batch.labels) and batch.labels
  if options.count_labels then
    return check.argument("trainer", "what count_labels returns", options.count_labels(batch), check.non_negative)
  end
  local is_for_model = has_head(model) and not options.text_fields and (batch.input_ids or not options.collate)
  if is_for_model and (labels or batch.start_positions) then return model:count_labels(batch) end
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
