--- What the processes of a group do together, besides running a sharded tensor's ops. Every member makes the same
--- calls in the same order. A group within one process needs no traffic, so callers have one path for both backends.

local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local memory = require("lunatensor.tensor.memory")
local ops = require("lunatensor.tensor.ops")
local placement = require("lunatensor.tensor.sharding.placement")
local scope = require("lunatensor.tensor.scope")
local tables = require("lunatensor.util.tables")
local wire = require("lunatensor.tensor.sharding.wire")

local groups = {}

--- All the processes of the job. It is this one alone until a state joins an MPI job.
---@type lt.Group
groups.world = placement.threads(1)

--- The sum of each member's `x`, in rank order. It can be traced, but not differentiated.
---@param x lt.Tensor may be sharded over another group, and then the sum is too
---@param group lt.Group
---@return lt.Tensor
function groups.sum(x, group)
  return group.transport and ops.all_reduce(x, { placement = placement.partial(group) }) or x
end

--- Every member's bytes, given how many each has.
local function gather_bytes(group, own, lengths)
  local where, total = { group = group, axis = 1, ranges = {} }, 0
  for i, length in ipairs(lengths) do
    where.ranges[i], total = { { offset = total, count = length } }, total + length
  end
  local piece = memory.from_string(own, 0, { #own }, "uint8")
  local all = ops.all_gather(piece, { placement = where, size = total })._native --[[@as lt.Native]]
  return tables.map(where.ranges, function(ranges)
    return all:read_bytes(ranges[1].offset, ranges[1].count)
  end)
end

local function gather_strings(group, own)
  local eights = tables.map(placement.threads(group.size).ranks, function()
    return 8
  end)
  local lengths = gather_bytes(group, compat.pack_bytes("<i8", #own), eights)
  return gather_bytes(
    group,
    own,
    tables.map(lengths, function(length)
      return (compat.unpack_bytes("<i8", length))
    end)
  )
end

--- The process of the member at that place in a list.
local function process_at(group, position)
  return group.transport.first + (position - 1) * group.transport.stride
end

--- Every member's value, at its rank + 1. If one gives a `problem` instead, all raise it.
---@param caller string members that give different ones all raise
---@param group lt.Group
---@param value any booleans, numbers, strings, tensors, and tables of them
---@param problem? any an error that was caught
---@return any[]
function groups.exchange(caller, group, value, problem)
  if not group.transport then return problem == nil and { value } or error(problem, 0) end
  local current = scope.current()
  if current.trace then current.trace:fail("%s: other processes cannot be reached while tracing", caller) end
  if current.alone then errors.raise("%s: other processes cannot be reached from inside %s", caller, current.alone) end
  local encoded, letter = pcall(wire.encode, { caller = caller, value = value })
  if problem ~= nil or not encoded then
    letter = wire.encode({ caller = caller, problem = errors.cause(problem == nil and letter or problem) })
  end
  local reached, letters = pcall(scope.outside, gather_strings, group, letter)
  if problem ~= nil then error(problem, 0) end
  if not reached then errors.raise("%s: %s", caller, (errors.cause(letters):gsub("^all_gather: ", ""))) end
  local values = {}
  for i, other in ipairs(tables.map(letters, wire.decode)) do
    if other.problem then errors.raise("%s: rank %d failed: %s", caller, process_at(group, i), other.problem) end
    if other.caller ~= caller then
      errors.raise("%s: the ranks disagree on the call: rank %d calls %s", caller, process_at(group, i), other.caller)
    end
    values[i] = other.value
  end
  return values
end

local function first_difference(a, b)
  local next_line = b:gmatch("[^\n]+")
  for line in a:gmatch("[^\n]+") do
    local other = next_line()
    if line ~= other then return line, other or "nothing" end
  end
  return "nothing", next_line() or "nothing"
end

--- Raises on every member unless all have the same text, quoting the first line that differs.
---@param caller string
---@param group lt.Group
---@param what string
---@param text string
function groups.agree(caller, group, what, text)
  local texts = groups.exchange(caller, group, text)
  for i, other in ipairs(texts) do
    if other ~= texts[1] then
      local first, second = first_difference(texts[1], other)
      local message = "%s: the ranks disagree on %s: rank %d has %s, and rank %d has %s"
      errors.raise(message, caller, what, process_at(group, 1), first, process_at(group, i), second)
    end
  end
end

--- Whether this process is the group's first.
---@param group lt.Group
---@return boolean
function groups.leads(group)
  return group.ranks[1] == 0
end

--- Calls `body(...)` as the work of this process alone. It may save files, but raises if it would wait for others.
---@param caller string
---@param body function
---@param ... any
---@return any ...
function groups.alone(caller, body, ...)
  return scope.with({ alone = caller }, body, ...)
end

--- Calls `body(...)` on the first member while the others wait. All get its results, or its error.
---@param caller string
---@param group lt.Group
---@param body function
---@param ... any
---@return any ...
function groups.on_main(caller, group, body, ...)
  if not group.transport then return body(...) end
  local outcome = groups.leads(group) and compat.pack(pcall(groups.alone, caller, body, ...)) or { true }
  local problem = not outcome[1] and (outcome[2] or "an error without a message") or nil
  local main = groups.exchange(caller, group, outcome, problem)[1]
  return compat.unpack(groups.leads(group) and outcome or main, 2, main.n)
end

return groups
