--- Shard plans. A plan is data, a list of rules; for a module and a group it resolves to each parameter's ranges.

local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local packing = require("lunatensor.tensor.packing")
local placement = require("lunatensor.tensor.placement")
local protocol = require("lunatensor.tensor.protocol")
local shapes = require("lunatensor.tensor.shapes")
local tables = require("lunatensor.util.tables")

--- The first rule that matches one of a parameter's names splits it. A parameter without one is replicated.
---@class lt.PlanRule
---@field pattern string a Lua pattern
---@field axis integer
---@field unit? integer positions that stay together, such as a head's
---@field groups? integer equal blocks along the axis that are each split alike, such as a fused Q, K and V

---@class lt.PlanEntry
---@field name string
---@field tensor lt.Tensor
---@field placement? lt.Placement

local plan = {}

--- A packed weight is cut as it is on borders of this, whichever its axis. An axis with no unit of its own keeps to
--- them too, so that a layer split by columns and the next, split by rows, agree.
local BLOCK = 32

local RULE = {
  pattern = check.required(check.string),
  axis = check.required(check.integer),
  unit = check.default(check.positive_integer, 1),
  groups = check.default(check.positive_integer, 1),
}

local function place(rule, name, x, group, block)
  local axis = shapes.axis("shard: " .. name, rule.axis, #x._shape)
  local length = x._shape[axis]
  if length % rule.groups ~= 0 then
    errors.raise("shard: axis %d of %s has the size %d, which is not %d equal groups", axis, name, length, rule.groups)
  end
  local period = math.floor(length / rule.groups)
  local unit = rule.unit == 1 and period >= block * group.size and block or rule.unit
  local one = placement.even(group, axis, period, unit)
  return placement.moved(one, axis, function(ranges) return placement.repeated(ranges, period, rule.groups) end)
end

local function matches(name, pattern)
  local ok, found = pcall(string.find, name, pattern)
  if not ok then errors.raise("shard: %s is not a Lua pattern: %s", errors.describe(pattern), errors.cause(found)) end
  return found
end

--- Each parameter of the module, by name, with the placement that the rules give it.
---@param module table
---@param rules lt.PlanRule[]
---@param group lt.Group
---@return lt.PlanEntry[]
function plan.resolve(module, rules, group)
  local methods = protocol.of(module) --[[@as lt.ModuleProtocol]]
  local named, rule_of, block = methods.tensors(module), {}, BLOCK
  for _, x in pairs(named) do
    block = math.max(block, packing.unit(x, 1), packing.unit(x, 2))
  end
  for _, given in ipairs(rules) do
    local rule, used = check.options("shard: a rule", given, RULE), false
    for name, x in pairs(named) do
      if matches(name, rule.pattern) then
        rule_of[x], used = rule_of[x] or rule, true
      end
    end
    if not used then errors.raise("shard: the rule %s matches no parameter", errors.describe(rule.pattern)) end
  end
  local parameters = methods.parameters(module)
  return tables.map(tables.sorted_keys(parameters), function(name)
    local x = parameters[name]
    return { name = name, tensor = x, placement = rule_of[x] and place(rule_of[x], name, x, group, block) }
  end)
end

return plan
