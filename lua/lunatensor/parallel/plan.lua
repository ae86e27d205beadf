--- Shard plans. A plan is data, a list of rules; for a module and a group it resolves to each parameter's ranges.

local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local packing = require("lunatensor.tensor.packing")
local placement = require("lunatensor.tensor.sharding.placement")
local protocol = require("lunatensor.tensor.protocol")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

---@class lt.Cut
---@field axis integer
---@field unit? integer positions that stay together, such as a head's
---@field groups? integer|integer[] equal blocks along the axis that are each split alike, such as a fused Q, K and V; or their relative sizes

--- The first rule that matches one of a parameter's names splits it. A parameter without one is replicated.
---@class lt.PlanRule: lt.Cut
---@field pattern string a Lua pattern

--- By parameter; false for one that is replicated.
---@alias lt.Placements table<lt.Tensor, lt.Placement|false>

local plan = {}

local RULE = {
  pattern = check.required(check.string),
  axis = check.required(check.integer),
  unit = check.positive_integer,
  groups = check.either(check.positive_integer, check.list_of(check.positive_integer)),
}

local function sum(list)
  local total = 0
  for _, item in ipairs(list) do
    total = total + item
  end
  return total
end

--- The ranges of a block of size `period`, scaled to each of blocks that are `sizes` times as large.
local function in_proportion(ranges, period, sizes)
  local all, start = {}, 0
  for _, size in ipairs(sizes) do
    for _, range in ipairs(ranges) do
      placement.append(all, start + range.offset * size, range.count * size)
    end
    start = start + period * size
  end
  return all
end

--- Where a cut puts a tensor of that shape. Without a unit of its own it keeps, if it can, to the borders on which
--- a packed weight is cut as it is. Then a layer split by columns and the next, split by rows, agree.
---@param name string
---@param shape integer[]
---@param cut lt.Cut
---@param group lt.Group
---@return lt.Placement
function plan.place(name, shape, cut, group)
  local axis, unit = shapes.axis("shard: " .. name, cut.axis, #shape), cut.unit or 1
  local sizes = type(cut.groups) == "table" and cut.groups or nil
  local groups = sizes and sum(sizes) or cut.groups or 1
  ---@cast groups integer
  if groups == 0 or shape[axis] % groups ~= 0 then
    errors.raise("shard: axis %d of %s has the size %d, which is not %d equal groups", axis, name, shape[axis], groups)
  end
  local period = math.floor(shape[axis] / groups)
  if unit == 1 and period >= packing.BLOCK * group.size then unit = packing.BLOCK end
  local one = placement.even(group, axis, period, unit)
  return assert(placement.moved(one, axis, function(ranges)
    return sizes and in_proportion(ranges, period, sizes) or placement.repeated(ranges, period, groups)
  end))
end

local function matches(name, pattern)
  local ok, found = pcall(string.find, name, pattern)
  if not ok then errors.raise("shard: %s is not a Lua pattern: %s", errors.describe(pattern), errors.cause(found)) end
  return found
end

--- Adds the placements that the rules give to a module's parameters, but for those that have theirs already.
---@param module table
---@param rules lt.PlanRule[]
---@param group lt.Group
---@param placements lt.Placements
---@return lt.Placements
function plan.resolve(module, rules, group, placements)
  local methods = protocol.of(module) --[[@as lt.ModuleProtocol]]
  local named, open = methods.tensors(module), {}
  local names = tables.sorted_keys(named)
  for name, x in pairs(methods.parameters(module)) do
    -- A layer's rule would match its adapters too, which are small and of other shapes.
    open[x], placements[x] = placements[x] == nil and not name:find(".adapter.", 1, true), placements[x] or false
  end
  for _, given in ipairs(rules) do
    local rule, used = check.options("shard: a rule", given, RULE), false
    for _, name in ipairs(names) do
      local x = named[name]
      local matched = matches(name, rule.pattern)
      if matched and open[x] then
        placements[x], open[x] = plan.place(name, x._shape, rule, group), false
      end
      used = used or matched ~= nil
    end
    if not used then errors.raise("shard: the rule %s matches no parameter", errors.describe(rule.pattern)) end
  end
  return placements
end

return plan
