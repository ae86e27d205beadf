--- `state:all_reduce`. Sums of float32 tensors are a collective op, so they can be compiled and need no copy from each
--- process. Everything else travels as a Lua value.

local class = require("lunatensor.tensor.class")
local errors = require("lunatensor.util.errors")
local groups = require("lunatensor.tensor.sharding.groups")
local scope = require("lunatensor.tensor.scope")
local shapes = require("lunatensor.tensor.sizes.shapes")
local sharding = require("lunatensor.tensor.sharding")
local tables = require("lunatensor.util.tables")
local tree = require("lunatensor.tensor.tree")

local function add(a, b)
  return a + b
end

local function extreme(of_numbers, method)
  return function(a, b)
    if class.is(a) then return a[method](a, b) end
    return a ~= a and a or b ~= b and b or of_numbers(a, b)
  end
end

local COMBINE = { sum = add, mean = add, max = extreme(math.max, "maximum"), min = extreme(math.min, "minimum") }

local function is_leaf(value)
  return class.is(value) or type(value) ~= "table"
end

--- A line for each leaf, by which the processes can tell that they have given alike.
local function form_of(leaves, paths, op)
  local lines = tables.map(leaves, function(leaf, i)
    local place = paths[i] == "" and "" or " at " .. paths[i]
    if class.is(leaf) then return ("%s %s%s"):format(leaf._dtype, shapes.text(leaf._shape), place) end
    if type(leaf) == "number" then return "a number" .. place end
    errors.raise("all_reduce: expected numbers and tensors, not %s%s", errors.describe(leaf), place)
  end)
  return "op " .. op .. "\n" .. table.concat(lines, "\n")
end

local function reduce(leaf, group, op)
  if class.is(leaf) and leaf._dtype == "float32" and COMBINE[op] == add then return groups.sum(leaf, group) end
  local all = groups.exchange("all_reduce", group, class.is(leaf) and sharding.replicate(leaf) or leaf)
  local result = all[1]
  for i = 2, #all do
    result = COMBINE[op](result, all[i])
  end
  return result
end

---@param value any
---@param group lt.Group
---@param op "sum"|"mean"|"max"|"min"
---@param by_replica boolean the group's members hold like pieces of a sharded tensor, so it can stay in pieces
---@return any
return function(value, group, op, by_replica)
  if value == nil then errors.raise("all_reduce: expected numbers and tensors, not nil") end
  local leaves, skeleton, paths = tree.flatten(value, is_leaf)
  local form = form_of(leaves, paths, op)
  if not scope.current().trace then groups.agree("all_reduce", group, "what they give", form) end
  return tree.build(
    skeleton,
    tables.map(leaves, function(leaf)
      local result = reduce(class.is(leaf) and not by_replica and sharding.replicate(leaf) or leaf, group, op)
      if op == "mean" then return result / group.size end
      return class.is(result) and rawequal(result, leaf) and result:clone() or result
    end)
  )
end
