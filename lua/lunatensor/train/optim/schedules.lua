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
      return at.part < 1 and wave(options.num_cycles * at.part % 1) or 0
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
---@param options table the trainer's `schedule`, `lr_scheduler_kwargs`, `warmup_steps` and `warmup_ratio`
---@param rate number the base rate
---@param step integer
---@param total integer
---@param plateaus integer
---@return number
function schedules.rate(options, rate, step, total, plateaus)
  local schedule = options.schedule
  local warmup = options.warmup_steps > 0 and options.warmup_steps or math.ceil(options.warmup_ratio * total)
  if rate == 0 then return 0 end
  if step < warmup then return rate * step / warmup end
  if type(schedule) == "string" then
    local part = math.min((step - warmup) / math.max(total - warmup, 1), 1)
    local at = { step = step, warmup = warmup, part = part, rate = rate, plateaus = plateaus }
    return rate * SCHEDULES[schedule].factor(at, options.lr_scheduler_kwargs)
  end
  local factor = schedule(step, total)
  if check.non_negative.accept(factor) then return rate * factor end
  return errors.raise("trainer: the schedule must return a number, 0 or more, not %s", errors.describe(factor))
end

---@class lt.ScheduleOptions
---@field learning_rate number the rate at the peak
---@field max_steps? integer the updates in all, after which the rate stays; every schedule that ends needs it
---@field warmup_steps? integer the rate rises from 0 over that many updates
---@field warmup_ratio? number or over that share of `max_steps`
---@field num_cycles? number for the cosines
---@field min_lr? number for `cosine_with_min_lr`
---@field power? number for `polynomial`
---@field lr_end? number for `polynomial`
---@field timescale? number for `inverse_sqrt`

local ENDLESS = { constant = true, constant_with_warmup = true, inverse_sqrt = true }
local OPTIONS = {
  learning_rate = check.required(check.non_negative),
  max_steps = check.positive_integer,
  warmup_steps = check.default(check.count, 0),
  warmup_ratio = check.default(check.fraction, 0),
}

--- One of the trainer's schedules, as a function from the number of updates done to the rate of the next.
---@param name string any but `reduce_lr_on_plateau`, which needs a trainer's evaluations
---@param options lt.ScheduleOptions
---@return fun(steps_done: integer): number
function schedules.new(name, options)
  check.argument("schedule", "the name", name, check.one_of(tables.sorted_keys(SCHEDULES)))
  if name == "reduce_lr_on_plateau" then errors.raise("schedule: %s needs a trainer's evaluations", name) end
  options = check.options("schedule", options, tables.merge(OPTIONS, SCHEDULES[name].options))
  if not options.max_steps and (not ENDLESS[name] or options.warmup_ratio > 0) then
    errors.raise("schedule: %s needs the option 'max_steps'", ENDLESS[name] and "warmup_ratio" or name)
  end
  if options.warmup_steps > 0 and options.warmup_ratio > 0 then
    errors.raise("schedule: give warmup_steps or warmup_ratio, not both")
  end
  local chosen = tables.merge(options, { schedule = name, lr_scheduler_kwargs = options })
  return function(steps_done)
    local step = check.argument("schedule", "the number of updates done", steps_done, check.count)
    return schedules.rate(chosen, options.learning_rate, step, options.max_steps or 0, 0)
  end
end

return schedules
