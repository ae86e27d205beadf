--- Rotary positions, and the ways in which configs stretch them to longer texts.

local check = require("lunatensor.util.check")
local arithmetic = require("lunatensor.tensor.ops.arithmetic")
local configs = require("lunatensor.models.config")
local json = require("lunatensor.util.json")
local ops = require("lunatensor.tensor.ops")
local positions = require("lunatensor.models.blocks.positions")
local tables = require("lunatensor.util.tables")

local rotary = {}

---@class lt.RotarySettings
---@field frequencies number[] radians a position, for each pair
---@field gain? number scales the cosines and sines
---@field interleaved? boolean
---@field stretch? fun(frequencies: lt.Tensor, length: lt.Tensor): lt.Tensor for frequencies that depend on a text's length
---@field most_cached? integer beyond this length the frequencies change at once, and cached keys would be wrong

---@param theta number
---@param width integer
---@return number[]
function rotary.frequencies(theta, width)
  local frequencies = {}
  for pair = 0, math.floor(width / 2) - 1 do
    frequencies[pair + 1] = theta ^ (-2 * pair / width)
  end
  return frequencies
end

local function clamped(share)
  return math.min(math.max(share, 0), 1)
end

local function yarn_gain(field, factor)
  local function gain(weight)
    return factor > 1 and 0.1 * weight * math.log(factor) + 1 or 1
  end
  local above, below = field("mscale", 0, check.non_negative), field("mscale_all_dim", 0, check.non_negative)
  return field("attention_factor", above > 0 and below > 0 and gain(above) / gain(below) or gain(1))
end

-- Each gives a function that tells how far a pair's frequency is slowed by the factor, from 0 to 1; and a gain.
local SCALINGS = {}

function SCALINGS.linear()
  return function()
    return 1
  end
end

function SCALINGS.llama3(field)
  local low, high = field("low_freq_factor"), field("high_freq_factor")
  local trained = field("original_max_position_embeddings")
  return function(frequency)
    return clamped((high - trained * frequency / (2 * math.pi)) / (high - low))
  end
end

function SCALINGS.yarn(field, config, theta, width)
  local trained = field("original_max_position_embeddings", config.max_position_embeddings)
  local function pair_that_turns(times)
    return width * math.log(trained / (times * 2 * math.pi)) / (2 * math.log(theta))
  end
  local first, last = pair_that_turns(field("beta_fast", 32)), pair_that_turns(field("beta_slow", 1))
  if field("truncate", true, check.boolean) then
    first, last = math.floor(first), math.ceil(last)
  end
  first, last = math.max(first, 0), math.min(last, width - 1)
  local function share(_, pair)
    return clamped((pair - first) / (last == first and 0.001 or last - first))
  end
  return share, yarn_gain(field, field("factor"))
end

-- These depend on the length of the text. Each fills in the settings.
local BY_LENGTH = {}

--- Past the trained length, the base grows with the text (NTK scaling).
function BY_LENGTH.dynamic(settings, field, config, width)
  local factor, trained = field("factor"), config.max_position_embeddings
  local powers = positions.constant(
    tables.map(settings.frequencies, function(_, pair)
      return pair > 1 and -2 * (pair - 1) / (width - 2) or 0.0
    end),
    "float32"
  )
  function settings.stretch(frequencies, length)
    local growth = (length:to("float32") * (factor / trained) - (factor - 1)):clamp(1)
    return frequencies * (growth:log() * powers):exp()
  end
end

--- LongRoPE has two lists of divisors: one for texts within the trained length, and one for longer texts.
function BY_LENGTH.longrope(settings, field, config)
  local pairs_count, list = #settings.frequencies, check.list_of(check.positive)
  local divisors = check.kind(("a list of %d positive numbers"):format(pairs_count), function(value)
    return list.accept(value) and #value == pairs_count
  end)
  local short = positions.constant(field("short_factor", nil, divisors), "float32")
  local long = positions.constant(field("long_factor", nil, divisors), "float32")
  local trained = config.original_max_position_embeddings
    or field("original_max_position_embeddings", config.max_position_embeddings)
  local factor = field("factor", config.max_position_embeddings / trained)
  settings.gain = field("attention_factor", factor > 1 and math.sqrt(1 + math.log(factor) / math.log(trained)) or 1)
  settings.most_cached = trained
  function settings.stretch(frequencies, length)
    return frequencies / arithmetic.where(length:gt(trained), long, short)
  end
end

--- How a family reads the settings, where it differs from Llama.
---@class lt.RotaryDefaults
---@field theta? number where the parameters have none; by default the config's `rope_theta`, or 10000
---@field share? number of each head that is rotated, where the parameters have none. Without one, all must be
---@field layer_type? string the family has settings for each type of layer, and these are this one's
---@field unscaled? boolean `rope_scaling` is not for this type of layer
---@field names? table<string, string> the family's old names for types of scaling

--- transformers 5 has one object, which may be nested by layer type; 4 has `rope_scaling` and a theta beside it.
local function parameters_of(config, label, defaults)
  local given = config.rope_parameters or not defaults.unscaled and config.rope_scaling or {}
  if given.sliding_attention and not defaults.layer_type then
    configs.refuse(label, "rope_parameters for each layer type", given)
  end
  if given.full_attention or given.sliding_attention then
    given = check.argument(label, "rope_parameters", given[defaults.layer_type or "full_attention"] or {}, check.table)
  end
  return function(name, default, kind)
    local value = given[name]
    if value == json.null then value = nil end
    return check.argument(label, "the RoPE setting " .. name, value, check.default(kind or check.positive, default))
  end
end

--- The config fields that `settings` reads.
rotary.FIELDS = {
  rope_theta = configs.optional(check.positive),
  rope_scaling = configs.optional(check.table),
  rope_parameters = configs.optional(check.table),
}

---@param config lt.Config
---@param width integer of a head
---@param label string
---@param defaults? lt.RotaryDefaults
---@return lt.RotarySettings
function rotary.settings(config, width, label, defaults)
  defaults = defaults or {}
  local field = parameters_of(config, label, defaults)
  local theta = field("rope_theta", defaults.theta or config.rope_theta or 10000)
  local name = field("rope_type", field("type", "default", check.string), check.string)
  name = defaults.names and defaults.names[name] or name
  local part = field("partial_rotary_factor", defaults.share or config.partial_rotary_factor or 1)
  if part > 1 or (part < 1 and not defaults.share) then configs.refuse(label, "partial_rotary_factor", part, "1") end
  width = math.floor(width * part)
  if width == 0 or width % 2 ~= 0 then configs.refuse(label, "head_dim", width, "even widths") end
  local frequencies = rotary.frequencies(theta, width)
  if name == "default" or BY_LENGTH[name] then
    local settings = { frequencies = frequencies }
    if BY_LENGTH[name] then BY_LENGTH[name](settings, field, config, width) end
    return settings
  end
  if not SCALINGS[name] then
    configs.refuse(label, "rope_type", name, "default, linear, dynamic, llama3, longrope and yarn")
  end
  local factor, share, gain = field("factor"), SCALINGS[name](field, config, theta, width)
  local function slowed(frequency, i)
    return frequency * (1 - share(frequency, i - 1) * (1 - 1 / factor))
  end
  return { frequencies = tables.map(frequencies, slowed), gain = gain }
end

--- A function that takes the positions of a call, and gives its context's `rotate`.
---@param settings lt.RotarySettings
---@return fun(position_ids: lt.Tensor): fun(x: lt.Tensor): lt.Tensor
function rotary.new(settings)
  local frequencies = positions.constant(settings.frequencies)
  return function(position_ids)
    local now = settings.stretch and settings.stretch(frequencies, position_ids:max() + 1) or frequencies
    local angles = position_ids:unsqueeze(3):to("float32") * now
    local cos, sin = angles:cos(), angles:sin()
    if settings.gain then
      cos, sin = cos * settings.gain, sin * settings.gain
    end
    return function(x)
      return ops.rope(x, cos, sin, { interleaved = settings.interleaved or false })
    end
  end
end

return rotary
