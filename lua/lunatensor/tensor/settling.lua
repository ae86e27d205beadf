--- An eager op leaves its result sharded, and whoever reads it runs the collective. Between processes that would hang
--- a script in which only the main one reads. So what a module or `value_and_grad` returns there is made whole first.

local class = require("lunatensor.tensor.class")
local placement = require("lunatensor.tensor.placement")
local scope = require("lunatensor.tensor.scope")
local sharding = require("lunatensor.tensor.sharding")
local tables = require("lunatensor.util.tables")

local settling = {}

local function is_container(value)
  local kind = getmetatable(value)
  return type(value) == "table" and not class.is(value) and not (type(kind) == "table" and rawget(kind, "__module"))
end

local function keep(value, settled)
  if type(value) ~= "table" or settled[value] then return settled end
  settled[value] = value
  for _, field in next, is_container(value) and value or {} do
    keep(field, settled)
  end
  return settled
end

--- A table in which something changes is copied.
local function settle(value, settled)
  if type(value) ~= "table" or settled[value] then return settled[value or false] or value end
  settled[value] = class.is(value) and sharding.spans_processes(value) and sharding.replicate(value) or value
  for _, key in ipairs(is_container(value) and tables.sorted_keys(value) or {}) do
    local field = rawget(value, key)
    local whole = settle(field, settled)
    if type(field) == "table" and not rawequal(whole, field) then
      if rawequal(settled[value], value) then
        settled[value] = setmetatable(tables.merge(value), getmetatable(value))
      end
      rawset(settled[value], key, whole)
    end
  end
  return settled[value]
end

--- Traces gather their own outputs, and a tape must go on seeing the very tensors that it recorded.
local function is_due()
  local current = placement.has_processes() and scope.current()
  return current and not (current.settling or current.trace or current.tapes[1])
end

--- A call's results, with each tensor that spans processes made whole, unless it is an argument such as a cache.
---@param results table
---@param arguments table
---@return table
function settling.whole(results, arguments)
  return is_due() and settle(results, keep(arguments, {})) or results
end

--- Calls `body(...)`, and makes its results whole unless an outer call will.
---@param body function
---@param ... any
---@return any ...
function settling.call(body, ...)
  if not is_due() then return body(...) end
  local results = settling.whole(table.pack(scope.with({ settling = true }, body, ...)), { ... })
  return table.unpack(results, 1, results.n)
end

return settling
