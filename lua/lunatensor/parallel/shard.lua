--- The methods that shard a module in place. Only its parameters change: ops follow their placements.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local memory = require("lunatensor.tensor.memory")
local packing = require("lunatensor.tensor.packing")
local placement = require("lunatensor.tensor.placement")
local plan = require("lunatensor.parallel.plan")
local protocol = require("lunatensor.tensor.protocol")
local state = require("lunatensor.parallel.state")
local tables = require("lunatensor.util.tables")

local shard = {}

local MODULE = check.kind("a module", protocol.of)
local RANKS = check.either(check.positive_integer, state.kind)

local function move(x, where)
  if placement.same(x._placement, where) then return end
  local moved = packing.place(x, where)
  memory.release_pages(x)
  class.rebind(x, moved)
  jobs.pause()
end

--- Gives every parameter its whole self again.
---@param module table
---@return table module
function shard.unshard(module)
  check.argument("unshard", "what it is called on", module, MODULE)
  for _, x in tables.sorted_pairs(protocol.of(module).parameters(module)) do
    move(x, nil)
  end
  return module
end

--- Where `shard` would put each parameter. It looks only at shapes, so a loader can ask before it reads a weight.
---@param module table
---@param ranks integer|lt.State
---@param options? { plan?: lt.PlanRule[] }
---@return lt.PlanEntry[]
function shard.entries(module, ranks, options)
  check.argument("shard", "what it is called on", module, MODULE)
  ranks = check.argument("shard", "the ranks", ranks, RANKS)
  options = check.options("shard", options, { plan = check.list_of(check.table) })
  local group = type(ranks) == "number" and placement.threads(ranks) or ranks._model_group
  local rules = options.plan or protocol.of(module).shard_rules(module)
  if not rules then errors.raise("shard: %s has no predefined plan: give one", errors.describe(module)) end
  return plan.resolve(module, group.size > 1 and rules or {}, group)
end

--- Splits the module's parameters over that many thread ranks, or over a state's.
---@param module table
---@param ranks integer|lt.State
---@param options? { plan?: lt.PlanRule[] }
---@return table module
function shard.shard(module, ranks, options)
  for _, entry in ipairs(shard.entries(module, ranks, options)) do
    move(entry.tensor, entry.placement)
  end
  return module
end

return shard
