--- A graph as text, one line a node.

local expression = require("lunatensor.tensor.sizes.expression")
local placement = require("lunatensor.tensor.sharding.placement")
local tables = require("lunatensor.util.tables")

local text = {}

local function data_text(data)
  if type(data) == "number" then return (("%.7g"):format(data):gsub(",", ".")) end
  if type(data) == "function" then return "function" end
  if type(data) ~= "table" or expression.is(data) then return tostring(data) end
  if data.group then return placement.text(data) end
  if tables.is_list(data) then return "[" .. table.concat(tables.map(data, data_text), ", ") .. "]" end
  if data.op then return data.op .. "(" .. table.concat(text.attributes(data.attributes), ", ") .. ")" end
  return "{" .. table.concat(text.attributes(data), ", ") .. "}"
end

--- "axis=2", for each.
---@param attributes table
---@return string[]
function text.attributes(attributes)
  return tables.map(tables.sorted_keys(attributes), function(name)
    return name .. "=" .. data_text(attributes[name])
  end)
end

--- "float32[batch, 768]"
---@param value lt.Value
---@return string
function text.type(value)
  return value.dtype .. "[" .. table.concat(tables.map(value.shape, tostring), ", ") .. "]"
end

local function name_of(value)
  return value and value.name or "_"
end

local function node_line(node)
  local operands = table.concat(tables.extend(tables.map(node.inputs, name_of), text.attributes(node.attributes)), ", ")
  local call = (node.tensor or node.op == "input") and node.op or node.op .. "(" .. operands .. ")"
  local types = table.concat(tables.map(node.outputs, text.type), ", ")
  local module = node.module and node.module ~= "" and not node.tensor and "  -- " .. node.module or ""
  return ("  %s = %s : %s%s"):format(table.concat(tables.map(node.outputs, name_of), ", "), call, types, module)
end

---@param graph lt.Graph
---@return string
function text.graph(graph)
  local lines = {
    "graph(" .. table.concat(
      tables.map(graph._arguments.leaves, function(leaf)
        return leaf.path
      end),
      ", "
    ) .. ")",
  }
  for _, guard in ipairs(graph.guards) do
    lines[#lines + 1] = ("  guard %s %s %s"):format(tostring(guard.left), guard.relation, tostring(guard.right))
  end
  tables.extend(lines, tables.map(graph.nodes, node_line))
  for _, write in ipairs(graph.writes) do
    lines[#lines + 1] = ("  write %s = %s"):format(write.target.name, write.value.name)
  end
  for _, leaf in ipairs(graph._results.leaves) do
    lines[#lines + 1] = ("  return %s = %s"):format(
      leaf.path,
      leaf.position and graph.outputs[leaf.position].name or tostring(leaf.dim)
    )
  end
  return table.concat(lines, "\n")
end

return text
