--- Replaces each symbol that a guard ties to a number, or to another symbol. Dynamic sizes stay symbolic.

local expression = require("lunatensor.tensor.sizes.expression")
local replay = require("lunatensor.graph.replay")
local working_copy = require("lunatensor.graph.working_copy")

---@param graph lt.Graph
---@param as_working_copy? boolean
---@return lt.Graph
return function(graph, as_working_copy)
  local known = {}
  local function value_of(symbol)
    return known[symbol] and expression.substitute(known[symbol], value_of)
  end
  for _, guard in ipairs(graph.guards) do
    if guard.relation == "==" then
      local left, right = expression.substitute(guard.left, value_of), expression.substitute(guard.right, value_of)
      local a, b = expression.as_symbol(left), expression.as_symbol(right)
      if a and (type(right) == "number" or (b and b.id < a.id)) then
        known[a] = right
      elseif b and a ~= b and (a or type(left) == "number") then
        known[b] = left
      end
    end
  end
  if as_working_copy then return working_copy.new(graph, next(known) and value_of) end
  return next(known) and replay.rebuild(graph, nil, value_of) or graph
end
