--- Cuts a split graph again, so that its forward saves only what its backward reads. Any other graph saves nothing,
--- and stays as it is.

local cut = require("lunatensor.graph.cut")
local graph_class = require("lunatensor.graph.class")

---@generic T
---@param split T
---@return T
return function(split)
  if getmetatable(split) ~= cut.Split then return split end
  local backward, used = split.graphs.backward, {}
  local users = graph_class.users(backward)
  for i, value in ipairs(split._saved) do
    if #users[backward.inputs[i]] > 0 then used[#used + 1] = value end
  end
  return #used < #split._saved and cut.at(split._joint, used) or split
end
