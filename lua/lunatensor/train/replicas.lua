--- What the processes of a run do together. Each of them makes the same calls.

local groups = require("lunatensor.tensor.sharding.groups")
local ops = require("lunatensor.tensor.ops")
local placement = require("lunatensor.tensor.sharding.placement")
local states = require("lunatensor.parallel.state")
local tables = require("lunatensor.util.tables")

local replicas = {}

--- This replica's part of each batch of a list, and how many items of the list come before it. None is empty.
---@param state lt.State
---@param positions integer[]
---@param batch_size integer
---@return { positions: integer[], before: integer }[]
function replicas.shares(state, positions, batch_size)
  local shares = {}
  for done = 0, #positions - 1, batch_size do
    local range =
      placement.even(states.groups(state).data, 1, math.min(batch_size, #positions - done)).ranges[state.replica + 1][1]
    if range then
      local before = done + range.offset
      shares[#shares + 1] = { positions = tables.slice(positions, before + 1, before + range.count), before = before }
    end
  end
  return shares
end

--- The sums of the replicas' numbers, by name.
---@param state lt.State
---@param numbers table<string, number>
---@return table<string, number>
function replicas.sum(state, numbers)
  local sums = {}
  for _, each in ipairs(groups.exchange("trainer", states.groups(state).data, numbers)) do
    for name, number in pairs(each) do
      sums[name] = (sums[name] or 0) + number
    end
  end
  return sums
end

--- Whether any process says so.
---@param state lt.State
---@param flag boolean
---@return boolean
function replicas.any(state, flag)
  return #state:gather({ flag or nil }) > 0
end

--- Gives every replica the first one's values, since each has drawn its own.
---@param state lt.State
---@param parameters lt.Trainable[]
function replicas.align(state, parameters)
  for _, parameter in ipairs(state.replicas > 1 and parameters or {}) do
    local x = parameter.tensor
    x:copy_(groups.sum(state.replica == 0 and x or ops.zeros_like(x), states.groups(state).data))
  end
end

return replicas
