--- How each view op maps the ranges of a sharded tensor. Each function is the op's `distribute`.

local ops = require("lunatensor.tensor.ops")
local placement = require("lunatensor.tensor.sharding.placement")
local shapes = require("lunatensor.tensor.sizes.shapes")
local sharding = require("lunatensor.tensor.sharding")
local tables = require("lunatensor.util.tables")

--- Merging an outer axis into a sharded one repeats each rank's ranges once for each outer position. Beyond this many
--- repeats, an all-gather is cheaper than tracking them.
local MOST_PERIODS = 256

local sharded_views = {}

--- `map(attributes, x, shape)` gives the result's placement, or nil if there is none; and then, if the ranks'
--- attributes differ, a function from a rank's ranges before and after to its attributes.
local function define(name, map)
  sharded_views[name] = function(attributes, inputs, results)
    local x, shape = inputs[1], results[1]._shape
    if not (x._placement and x._placement.axis) then return nil end
    local where, localize = map(attributes, x, shape)
    if not where then return nil end
    local pieces = sharding.on_ranks(ops[name], where.group, inputs, function(rank)
      return localize and localize(x._placement.ranges[rank + 1], where.ranges[rank + 1]) or attributes
    end)
    return { sharding.wrap(pieces[1], where, shape) }
  end
end

local function with_local_shape(where, shape)
  return where,
    function(_, ranges)
      return { shape = shapes.replace(shape, where.axis, placement.count(ranges)) }
    end
end

define("slice", function(a, x)
  if a.axis ~= x._placement.axis then return x._placement end
  if a.step or type(a.offset) ~= "number" or type(a.count) ~= "number" then return nil end
  local function window(ranges)
    return placement.window(ranges, a.offset, a.count)
  end
  return placement.moved(x._placement, a.axis, window),
    function(before, after)
      return { axis = a.axis, offset = select(2, window(before)), count = placement.count(after) }
    end
end)

define("select", function(a, x)
  local axis = x._placement.axis
  return a.axis ~= axis and placement.moved(x._placement, a.axis < axis and axis - 1 or axis) or nil
end)

define("transpose", function(a, x)
  local axis = x._placement.axis
  return placement.moved(x._placement, axis == a.first and a.second or axis == a.second and a.first or axis)
end)

define("expand", function(_, x, shape)
  local axis = x._placement.axis + #shape - #x._shape
  if shape[axis] ~= x._shape[x._placement.axis] then return nil end
  return with_local_shape(placement.moved(x._placement, axis), shape)
end)

--- The placement that shards `axis` of the new shape without moving data, or nil. In row-major order, which rank owns
--- an element repeats with a period: the product of the sharded axis and those after it. The new axis fits if ownership
--- also repeats with its period, and changes only at whole positions of it.
local function reshaped(x, shape, axis)
  local from, length = x._placement, x._shape[x._placement.axis]
  local period, new_period = shapes.count(x._shape, from.axis), shapes.count(shape, axis)
  if type(shape[axis]) ~= "number" or period == 0 or new_period == 0 then return nil end
  if period == new_period and shape[axis] == length then return placement.moved(from, axis) end
  if type(period) ~= "number" or type(new_period) ~= "number" then return nil end
  local longer, shorter = math.max(period, new_period), math.min(period, new_period)
  local times = math.floor(longer / shorter)
  if longer % shorter ~= 0 or times > MOST_PERIODS then return nil end
  return placement.moved(from, axis, function(ranges)
    local flat = placement.scaled(ranges, length, period) --[[@as lt.Range[] ]]
    if new_period >= period then
      return placement.scaled(placement.repeated(flat, period, times), longer, shape[axis])
    end
    local first = placement.window(flat, 0, shorter)
    local periodic = placement.ranges_text(placement.repeated(first, shorter, times)) == placement.ranges_text(flat)
    return periodic and placement.scaled(first, shorter, shape[axis]) or nil
  end)
end

define("view", function(_, x, shape)
  local own = x._placement.axis
  local period = shapes.count(x._shape, own)
  local function distance(axis) -- Prefer an equal period; then the nearest axis; of two, the later.
    return (shapes.count(shape, axis) == period and 0 or 100) + math.abs(axis - own - 0.25)
  end
  local candidates = tables.map(shape, function(_, axis)
    return axis
  end)
  table.sort(candidates, function(a, b)
    return distance(a) < distance(b)
  end)
  for _, axis in ipairs(candidates) do
    local where = reshaped(x, shape, axis)
    if where then
      local _, localize = with_local_shape(where, shape)
      local viewable = true
      for slot, rank in ipairs(where.group.ranks) do
        viewable = viewable and shapes.view_strides(x._pieces[slot], localize(nil, where.ranges[rank + 1]).shape) ~= nil
      end
      if viewable then return where, localize end
    end
  end
end)

return sharded_views
