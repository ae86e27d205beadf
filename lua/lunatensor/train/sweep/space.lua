--- The settings that a sweep tries.

local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local shuffle = require("lunatensor.util.shuffle")
local tables = require("lunatensor.util.tables")

---@class lt.SearchRange
---@field min number
---@field max number
---@field log? boolean draw evenly in the logarithm
---@field integer? boolean

local RANGE = {
  min = check.required(check.number),
  max = check.required(check.number),
  log = check.boolean,
  integer = check.boolean,
}

local USUAL_TRIALS, MOST_IN_GRID, RESOLUTION = 20, 100000, 1073741824

local function is_choice(values)
  return tables.is_list(values) and #values > 0
end

local function check_range(name, given)
  local label = "sweep: " .. errors.describe(name)
  if type(given) ~= "table" or next(given) == nil then
    errors.raise("%s must be a list of values or { min, max }, not %s", label, errors.describe(given))
  end
  local range = check.options(label, given, RANGE)
  if range.min > range.max or (range.log and range.min <= 0) then
    errors.raise("%s: min must be at most max, and above 0 for a logarithmic range", label)
  end
  if range.integer and not (check.to_integer(range.min) and check.to_integer(range.max)) then
    errors.raise("%s: an integer range needs integer ends", label)
  end
end

local function draw_from(values, draw)
  if is_choice(values) then return values[draw(#values)] end
  local part, low, high = (draw(RESOLUTION) - 0.5) / RESOLUTION, values.min, values.max + (values.integer and 1 or 0)
  local value = values.log and low * (high / low) ^ part or low + (high - low) * part
  return values.integer and math.floor(value) or value
end

local function random_trials(space, count, seed)
  local trials, draw = {}, shuffle.generator(seed)
  for number = 1, count do
    trials[number] = {}
    for name, values in tables.sorted_pairs(space) do
      trials[number][name] = draw_from(values, draw)
    end
  end
  return trials
end

local function grid(space)
  local trials = { {} }
  for name, values in tables.sorted_pairs(space) do
    if #trials * #values > MOST_IN_GRID then errors.raise("sweep: the grid has over %d points", MOST_IN_GRID) end
    local longer = {}
    for _, trial in ipairs(trials) do
      tables.extend(
        longer,
        tables.map(values, function(value)
          return tables.merge(trial, { [name] = value })
        end)
      )
    end
    trials = longer
  end
  return trials
end

local spaces = {}

---@param space table<string, any[]|lt.SearchRange>
---@param options lt.SweepOptions
---@param seed integer
---@return table[]
function spaces.trials(space, options, seed)
  if next(space) == nil then errors.raise("sweep: give something to vary in 'space' or 'model_space'") end
  local ranged
  for name, values in tables.sorted_pairs(space) do
    if not is_choice(values) then
      check_range(name, values)
      ranged = name
    end
  end
  if options.search == "grid" and (ranged or options.trials) then
    errors.raise(
      "sweep: a grid tries all of its lists, so it cannot have %s",
      ranged and "a range for " .. ranged or "'trials'"
    )
  end
  if options.search == "random" or ranged or options.trials then
    return random_trials(space, options.trials or USUAL_TRIALS, seed)
  end
  return grid(space)
end

return spaces
