--- Learning-rate schedules, under transformers' names and with its formulas.

local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local tables = require("lunatensor.util.tables")

--- Where a run is, after its warm-up.
---@class lt.SchedulePoint
---@field step integer updates done
---@field warmup integer
---@field part number of the updates after the warm-up, from 0 to 1
---@field rate number the base rate
---@field plateaus integer how often the metric has stopped improving

local function wave(turns)
  return (1 + math.cos(math.pi * turns)) / 2
end

local function number(default)
  return check.default(check.non_negative, default)
end

local CONSTANT = {
  factor = function()
    return 1
  end,
}

--- `factor` multiplies the base rate, and `options` are what `lr_scheduler_kwargs` may hold.
---@type table<string, { factor: (fun(at: lt.SchedulePoint, options: table): number), options: table? }>
local SCHEDULES = {
  constant = CONSTANT,
  constant_with_warmup = CONSTANT,
  linear = {
    factor = function(at)
      return 1 - at.part
    end,
  },
  cosine = {
    options = { num_cycles = number(0.5) },
    factor = function(at, options)
      return wave(2 * options.num_cycles * at.part)
    end,
  },
  cosine_with_restarts = {
    options = { num_cycles = number(1) },
    factor = function(at, options)
      return wave(options.num_cycles * at.part % 1)
    end,
  },
  cosine_with_min_lr = {
    options = { num_cycles = number(0.5), min_lr = check.required(check.non_negative) },
    factor = function(at, options)
      local least = options.min_lr / at.rate
      return least + (1 - least) * wave(2 * options.num_cycles * at.part)
    end,
  },
  polynomial = {
    options = { power = number(1), lr_end = number(1e-7) },
    factor = function(at, options)
      local least = options.lr_end / at.rate
      return least + (1 - least) * (1 - at.part) ^ options.power
    end,
  },
  inverse_sqrt = {
    options = { timescale = check.positive },
    factor = function(at, options)
      local timescale = options.timescale or at.warmup > 0 and at.warmup or 10000
      return math.sqrt(timescale / (at.step + timescale - at.warmup))
    end,
  },
  reduce_lr_on_plateau = {
    options = {
      factor = check.default(check.fraction, 0.1),
      patience = check.default(check.count, 10),
      min_lr = number(0),
    },
    factor = function(at, options)
      return math.max(options.factor ^ at.plateaus, options.min_lr / at.rate)
    end,
  },
}

local schedules = {}

--- The kind of the trainer's option `schedule`.
schedules.kind = check.either(check.one_of(tables.sorted_keys(SCHEDULES)), check.callable)

--- Checks `lr_scheduler_kwargs`, and fills in its defaults.
---@param schedule string|function
---@param given? table
---@return table
function schedules.options(schedule, given)
  local schema = SCHEDULES[schedule] and SCHEDULES[schedule].options
  return check.options("trainer: lr_scheduler_kwargs", given, schema or {})
end

--- The rate of the update that follows `step` others.
---@param options lt.TrainerOptions
---@param step integer
---@param total integer
---@param plateaus integer
---@return number
function schedules.rate(options, step, total, plateaus)
  local rate, schedule = options.learning_rate, options.schedule
  local warmup = options.warmup_steps > 0 and options.warmup_steps or math.ceil(options.warmup_ratio * total)
  if rate == 0 then return 0 end
  if step < warmup then return rate * step / warmup end
  if type(schedule) == "string" then
    local at =
      { step = step, warmup = warmup, part = (step - warmup) / (total - warmup), rate = rate, plateaus = plateaus }
    return rate * SCHEDULES[schedule].factor(at, options.lr_scheduler_kwargs)
  end
  local factor = schedule(step, total)
  if check.non_negative.accept(factor) then return rate * factor end
  return errors.raise("trainer: the schedule must return a number, 0 or more, not %s", errors.describe(factor))
end

return schedules
