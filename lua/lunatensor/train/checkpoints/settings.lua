--- All that decides a run's weights. A checkpoint stores it, and is resumed only by a run that has the same.

local errors = require("lunatensor.util.errors")
local files = require("lunatensor.util.files")
local json = require("lunatensor.util.json")
local optimizers = require("lunatensor.train.optim")
local peft = require("lunatensor.nn.adapters.peft")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")
local trainer_options = require("lunatensor.train.options")

local settings = {}

-- Each with its name in PEFT's config.
local ADAPTER_SETTINGS = { rank = "r", alpha = "lora_alpha", dropout = "lora_dropout", use_rslora = "use_rslora" }

local function fingerprint(data)
  return ("%d examples with checksum %d"):format(#data.lengths, data:checksum())
end

--- 2 and 2.0 are the same setting.
local function setting_text(value)
  return type(value) == "number" and ("%.9g"):format(value):gsub(",", ".") or tostring(value)
end

local function add_adapters(values, pins)
  for name in pairs(ADAPTER_SETTINGS) do
    local found = {}
    for _, adapter in pairs(pins) do
      if adapter then found[#found + 1] = setting_text(adapter.config[name]) end
    end
    table.sort(found, tables.bytewise)
    values["adapter " .. name] = found[1] and table.concat(found, ", ")
  end
end

--- Evaluation decides the result only where a metric is watched.
local function add_evaluation(values, run)
  for name, data in pairs(run.options.metric_for_best_model and run.eval or {}) do
    values[name == "" and "eval rows" or "eval rows " .. name] = fingerprint(data)
  end
end

---@param run lt.TrainingRun
---@return table
function settings.of(run)
  if run.settings then return run.settings end
  local count = 0 ---@type lt.Dim
  for _, parameter in ipairs(run.parameters) do
    count = count + shapes.count(parameter.tensor._shape)
  end
  local values = tables.merge(trainer_options.decisive(run.options), {
    seed = run.state.seed,
    max_steps = run.order.max_steps,
    train = fingerprint(run.data),
    trained_parameters = ("%d values in %d tensors"):format(count, #run.parameters),
  })
  for name, value in pairs(run.own_optimizer and optimizers.settings(run.own_optimizer) or {}) do
    values["optimizer " .. name] = value
  end
  add_adapters(values, run.pins)
  add_evaluation(values, run)
  run.settings = values
  return values
end

--- Version 1 stored nothing of adapters or of the rows for evaluation. The adapter's own config, if there is one, tells
--- the former, and the rest is taken on trust.
local function upgraded(path, stored, present)
  local config, completed = files.join(path, peft.CONFIG), tables.merge(stored)
  for name, value in pairs(present) do
    if name:find("^adapter ") or name:find("^eval rows") then completed[name] = value end
  end
  for name, key in pairs(files.is_file(config) and ADAPTER_SETTINGS or {}) do
    completed["adapter " .. name] = setting_text(json.read(config)[key])
  end
  return completed
end

--- Raises unless the run would go on from that checkpoint as the one that wrote it would have.
---@param run lt.TrainingRun
---@param path string
---@param record table
function settings.check(run, path, record)
  local present, differences = settings.of(run), {}
  local stored = record.version == 1 and upgraded(path, record.settings, present) or record.settings
  for name in tables.sorted_pairs(tables.merge(stored, present)) do
    if stored[name] ~= present[name] then
      local before, now = errors.describe(stored[name]), errors.describe(present[name])
      differences[#differences + 1] = ("%s was %s and is now %s"):format(name, before, now)
    end
  end
  if differences[1] then
    errors.raise("train: resuming from %s would change the result: %s", path, table.concat(differences, "; "))
  end
end

return settings
