--- Computes now what depends on no input, parameter or dynamic size, if the result is small.

local apply = require("lunatensor.tensor.apply")
local class = require("lunatensor.tensor.class")
local jobs = require("lunatensor.util.jobs")
local ops = require("lunatensor.tensor.ops")
local replay = require("lunatensor.graph.replay")
local scope = require("lunatensor.tensor.scope")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")
local working_copy = require("lunatensor.graph.working_copy")

local MOST_ELEMENTS = 65536
local NONE = {}

local function is_static(data)
  local static = true
  replay.substitute(data, function()
    static = false
  end)
  return static
end

local function foldable(node, known)
  if not ops[node.op] or ops[node.op].collective then return false end
  for _, value in ipairs(node.inputs) do
    if value and not known[value] then return false end
  end
  for _, value in ipairs(node.outputs) do
    if not is_static(value.shape) or shapes.count(value.shape) > MOST_ELEMENTS then return false end
  end
  return is_static(node.attributes)
end

---@param graph lt.Graph
---@return lt.Graph
return function(graph)
  local known, folded = {}, {}
  for _, node in jobs.ipairs(graph.nodes) do
    local ok = node.op == "constant"
    local outputs = ok and { node.tensor } or NONE
    if foldable(node, known) then -- A fault in the data is left for the call to raise.
      local inputs = tables.map(node.inputs, function(value)
        return value and known[value]
      end)
      ok, outputs = pcall(scope.outside, apply, ops[node.op], node.attributes, inputs)
      -- Views are free, and fused ops take a `full` as a number.
      folded[node] = ok and not ops[node.op].strides and node.op ~= "full" and outputs or nil
    end
    for i, value in ipairs(ok and node.outputs or NONE) do
      known[value] = outputs[i]
      class.mark_constant(outputs[i])
    end
  end
  return working_copy.replace(graph, folded, function(node)
    return tables.map(folded[node], function(x)
      return scope.current().trace:capture(x)
    end)
  end)
end
