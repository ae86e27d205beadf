--- Computes each thing once: a node with the op, inputs and attributes of an earlier one gives way to it.

local compat = require("lunatensor.util.compat")
local expression = require("lunatensor.tensor.sizes.expression")
local jobs = require("lunatensor.util.jobs")
local ops = require("lunatensor.tensor.ops")
local replay = require("lunatensor.graph.replay")
local tables = require("lunatensor.util.tables")

local function key_of(data)
  if type(data) == "number" then
    return compat.number_kind(data) == "float" and ("%a"):format(data) or tostring(data)
  end
  if type(data) ~= "table" then return ("%q"):format(tostring(data)) end
  if expression.is(data) then return "<" .. data.key .. ">" end
  local parts = {}
  for name, field in tables.sorted_pairs(data) do
    parts[#parts + 1] = name .. "=" .. key_of(field)
  end
  return "{" .. table.concat(parts, ",") .. "}"
end

--- A filled tensor costs less to make again than to keep.
local function mergeable(node)
  local op = ops[node.op]
  return op and not op.collective and not ((node.op == "full" or node.op == "zeros_like") and #node.shape > 0)
end

---@param graph lt.Graph
---@return lt.Graph
return function(graph)
  local first, original, same = {}, {}, {}
  for _, node in ipairs(graph.nodes) do
    if mergeable(node) then
      local names = tables.map(node.inputs, function(value)
        return value and (same[value] or value).name or ""
      end)
      local key = node.op .. "\0" .. table.concat(names, "\0") .. "\0" .. key_of(node.attributes)
      original[node], first[key] = first[key], first[key] or node
      for i, value in ipairs(original[node] and node.outputs or {}) do
        same[value] = original[node].outputs[i]
      end
    end
    jobs.pause()
  end
  if not next(original) then return graph end
  return replay.rebuild(graph, function(node, _, tensors)
    return original[node] and tables.map(original[node].outputs, function(value)
      return tensors[value]
    end)
  end)
end
