--- An eager op leaves its result sharded, and the all-gather runs when it is read. Under MPI that would deadlock a
--- script in which only rank 0 reads. So there the results of a module or of `value_and_grad` are gathered at once.

local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local placement = require("lunatensor.tensor.sharding.placement")
local scope = require("lunatensor.tensor.scope")
local sharding = require("lunatensor.tensor.sharding")
local tables = require("lunatensor.util.tables")

local whole_results = {}

local function is_container(value)
  local kind = getmetatable(value)
  return type(value) == "table" and not class.is(value) and not (type(kind) == "table" and rawget(kind, "__module"))
end

local function keep(value, gathered)
  if type(value) ~= "table" or gathered[value] then return gathered end
  gathered[value] = value
  for _, field in next, is_container(value) and value or {} do
    keep(field, gathered)
  end
  return gathered
end

--- Gathers the tensors in a value. A table that holds one is copied, never changed.
local function gather(value, gathered)
  if type(value) ~= "table" or gathered[value] then return gathered[value or false] or value end
  gathered[value] = class.is(value) and sharding.spans_processes(value) and sharding.replicate(value) or value
  for _, key in ipairs(is_container(value) and tables.sorted_keys(value) or {}) do
    local field = rawget(value, key)
    local whole = gather(field, gathered)
    if type(field) == "table" and not rawequal(whole, field) then
      if rawequal(gathered[value], value) then
        gathered[value] = setmetatable(tables.merge(value), getmetatable(value))
      end
      rawset(gathered[value], key, whole)
    end
  end
  return gathered[value]
end

--- Traces gather their own outputs, and a tape must go on seeing the very tensors that it recorded.
local function is_due()
  local current = placement.has_processes() and scope.current()
  return current and not (current.outer_call_gathers or current.trace or current.tapes[1])
end

--- A call's results, with each tensor that spans processes made whole, unless it is an argument such as a cache.
---@param results table
---@param arguments table
---@return table
function whole_results.of(results, arguments)
  return is_due() and gather(results, keep(arguments, {})) or results
end

--- Calls `body(...)`, and makes its results whole unless an outer call will.
---@param body function
---@param ... any
---@return any ...
function whole_results.call(body, ...)
  if not is_due() then return body(...) end
  local results = whole_results.of(compat.pack(scope.with({ outer_call_gathers = true }, body, ...)), { ... })
  return compat.unpack(results, 1, results.n)
end

return whole_results
