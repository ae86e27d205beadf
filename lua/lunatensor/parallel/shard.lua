--- The methods that shard a module in place. Only its parameters change: ops follow their placements.

local automatic = require("lunatensor.parallel.automatic")
local changes = require("lunatensor.tensor.changes")
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor")
local eager = require("lunatensor.tensor.eager")
local errors = require("lunatensor.util.errors")
local forward = require("lunatensor.parallel.forward")
local groups = require("lunatensor.tensor.sharding.groups")
local jobs = require("lunatensor.util.jobs")
local memory = require("lunatensor.tensor.memory")
local ops = require("lunatensor.tensor.ops")
local packing = require("lunatensor.tensor.packing")
local placement = require("lunatensor.tensor.sharding.placement")
local plan = require("lunatensor.parallel.plan")
local protocol = require("lunatensor.tensor.protocol")
local report = require("lunatensor.parallel.report")
local scope = require("lunatensor.tensor.scope")
local shapes = require("lunatensor.tensor.sizes.shapes")
local sharding = require("lunatensor.tensor.sharding")
local state = require("lunatensor.parallel.state")
local tables = require("lunatensor.util.tables")

local shard = {}

--- The kind of what a module is split over, for `check`.
shard.RANKS = check.either(state.RANKS, state.kind)

local MODULE = check.kind("a module", protocol.of)
local SAMPLED_BYTES = 16

---@class lt.ShardOptions
---@field plan? lt.PlanRule[] in place of the predefined or the automatic one
---@field inputs? any[] the module's arguments, as for `lt.trace`, where they cannot be guessed
local OPTIONS = { plan = check.list_of(check.table), inputs = check.list }

---@type table<table, any[]>
local given_inputs = setmetatable({}, { __mode = "k" })

local function parameters_of(caller, module)
  check.argument(caller, "what it is called on", module, MODULE)
  if scope.current().overlay then errors.raise("%s: it cannot be called while tracing or taking gradients", caller) end
  local parameters = protocol.of(module).parameters(module)
  for name, x in tables.sorted_pairs(parameters) do
    if x._closed then errors.raise("%s: the parameter %s is closed", caller, name) end
  end
  return parameters
end

local function group_of(ranks)
  return type(ranks) == "number" and placement.threads(ranks) or state.groups(ranks).model
end

local function placements_for(module, parameters, group, options)
  local placements = options.plan and plan.resolve(module, options.plan, group, {})
  if group.size == 1 then return {} end
  placements = placements or automatic.predefined(module, group)
  for _, x in pairs(parameters) do
    if placements[x] == nil then
      automatic.complete(placements, parameters, group, forward.trace(module, options.inputs))
    end
  end
  return placements
end

--- Enough of a tensor's bytes to tell one checkpoint from another, without reading it.
local function sample(x)
  if not class.native(x) or x._strides then return "" end
  local bytes = class.native(x):read_bytes(0, SAMPLED_BYTES)
  memory.release_pages(x)
  return ", starting 0x" .. bytes:gsub(".", function(byte)
    return ("%02x"):format(byte:byte())
  end)
end

--- Raises unless all processes have the same parameters and plan, and gives each parameter its stamp.
local function agree(caller, group, parameters, placements, samples)
  if not group.transport then return end
  local tensors, cuts = {}, {}
  for name, x in tables.sorted_pairs(parameters) do
    sharding.stamp(x, name)
    local format = packing.of(x) and packing.of(x).format or x._dtype
    table.insert(tensors, ("%s as %s %s%s"):format(name, format, shapes.text(x._shape), samples[x] or sample(x)))
    table.insert(cuts, name .. " " .. (placements[x] and "split on " .. placement.text(placements[x]) or "replicated"))
  end
  groups.agree(caller, group, "the model", table.concat(tensors, "\n"))
  groups.agree(caller, group, "the plan", table.concat(cuts, "\n"))
end

local function stage_move(caller, parameters, placements)
  local change = changes.new(caller)
  for _, x in tables.sorted_pairs(parameters) do
    if not placement.same(x._placement, placements[x] or nil) then
      change:depend(x)
      change:replace(x, packing.place(x, placements[x] or nil))
      memory.release_pages(x)
      jobs.pause()
    end
  end
  return change
end

--- All or none, on every process: the module changes only once they all have their new pieces.
local function move(caller, group, parameters, placements)
  local made, change = pcall(stage_move, caller, parameters, placements)
  jobs.uncancellable(function()
    groups.exchange(caller, group, nil, not made and change or nil)
    change:commit()
  end)
end

--- Gives every parameter its whole self again.
---@param module table
---@return table module
function shard.unshard(module)
  local parameters, group = parameters_of("unshard", module), placement.threads(1)
  for _, x in tables.sorted_pairs(parameters) do
    group = sharding.spans_processes(x) and x._placement.group or group
  end
  move("unshard", group, parameters, {})
  return module
end

--- Splits the module's parameters over that many thread ranks, or over a state's.
---@param module table
---@param ranks integer|lt.State
---@param options? lt.ShardOptions
---@return table module
function shard.shard(module, ranks, options)
  local parameters = parameters_of("shard", module)
  local group = group_of(check.argument("shard", "the ranks", ranks, shard.RANKS))
  options = check.options("shard", options, OPTIONS)
  local placements = placements_for(module, parameters, group, options)
  jobs.uncancellable(agree, "shard", group, parameters, placements, {})
  move("shard", group, parameters, placements)
  given_inputs[module] = options.inputs
  return module
end

--- How the module is split now.
---@param module table
---@return lt.ShardPlan
function shard.shard_plan(module)
  return report(parameters_of("shard_plan", module), function()
    return forward.trace(module, given_inputs[module])
  end)
end

--- Whole rows of a file are used where they lie, and other ranges are copied.
local function stored_piece(x, axis, ranges)
  local in_place = axis == 1 and #ranges == 1 and class.native(x):is_mapped()
  return in_place and eager:narrow(x, 1, ranges[1].offset, ranges[1].count)
    or ops.split(x, { axis = axis, ranges = ranges })
end

--- Calls `fill(placements, split)`, which gives a model its weights, and calls `split` on each that has a placement
--- as soon as it is bound. So a process reads only its own slices of the files, and holds little more than them.
---@param model table
---@param ranks integer|lt.State
---@param settings fun(): string what else the processes must agree on, a line each
---@param fill fun(placements: lt.Placements, split: fun(x: lt.Tensor))
function shard.while_loading(model, ranks, settings, fill)
  local parameters, group, samples = parameters_of("load", model), group_of(ranks), {}
  local placements = placements_for(model, parameters, group, {})
  local function split(x)
    local where = placements[x] --[[@as lt.Placement]]
    local function piece(rank)
      return stored_piece(x, where.axis, where.ranges[rank + 1])
    end
    samples[x] = sample(x)
    if packing.of(x) then return class.rebind(x, packing.place(x, where)) end
    class.rebind(x, sharding.wrap(tables.map(group.ranks, piece), where, x._shape))
  end
  if not group.transport then return fill(placements, split) end
  groups.agree("load", group, "the model", settings())
  local filled, problem = pcall(fill, placements, split)
  groups.exchange("load", group, nil, not filled and problem or nil)
  agree("load", group, parameters, placements, samples)
end

return shard
