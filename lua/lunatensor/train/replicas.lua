--- What the processes of a run do together. Each of them makes the same calls.

local errors = require("lunatensor.util.errors")
local placement = require("lunatensor.tensor.placement")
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
      placement.even(state._data_group, 1, math.min(batch_size, #positions - done)).ranges[state.replica + 1][1]
    if range then
      local before = done + range.offset
      shares[#shares + 1] = { positions = tables.slice(positions, before + 1, before + range.count), before = before }
    end
  end
  return shares
end

--- Each replica's value, in order.
---@generic T
---@param state lt.State
---@param value T
---@return T[]
function replicas.gather(state, value)
  if state.replicas == 1 then return { value } end
  local values = {}
  for _, sent in ipairs(state:gather({ state._model_group.ranks[1] == 0 and { state.replica, value } or nil })) do
    values[sent[1] + 1] = sent[2]
  end
  return values
end

--- The sums of the replicas' numbers, by name.
---@param state lt.State
---@param numbers table<string, number>
---@return table<string, number>
function replicas.sum(state, numbers)
  local sums = {}
  for _, each in ipairs(replicas.gather(state, numbers)) do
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
function replicas.any(state, flag) return #state:gather({ flag or nil }) > 0 end

--- Calls `body(...)` where `here` is true. If it raises on any process, it raises on all, so that none waits forever.
---@param state lt.State
---@param here boolean
---@param body function
---@param ... any
function replicas.attempt(state, here, body, ...)
  local ok, message = true, nil
  if here then
    ok, message = pcall(body, ...)
  end
  local failures = state:gather({ not ok and errors.cause(message) or nil })
  if not ok then error(message, 0) end
  if failures[1] then errors.raise("%s", failures[1]) end
end

return replicas
