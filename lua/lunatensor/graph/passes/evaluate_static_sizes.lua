--- Replaces each symbol that a guard ties to a number, or to another symbol. Dynamic sizes stay symbolic.

local expression = require("lunatensor.tensor.sizes.expression")
local replay = require("lunatensor.graph.replay")

---@param graph lt.Graph
---@return lt.Graph
return function(graph)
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
  return next(known) and replay.rebuild(graph, nil, value_of) or graph
end
