--- Shows chosen modules as single nodes, whose op is "module". Only the list of nodes changes: the graph still runs,
--- is saved and is differentiated as the ops that it stands for.

local graph_class = require("lunatensor.graph.class")
local tables = require("lunatensor.util.tables")

local leaf_modules = {}

--- The outermost leaf on a node's path.
local function leaf_of(node, paths)
  local prefix
  for part in (node.op ~= "input" and node.module or ""):gmatch("[^.]+") do
    prefix = prefix and prefix .. "." .. part or part
    if paths[prefix] then return prefix end
  end
end

--- Appends the node for a run of one leaf's nodes, after those of its parameters that other nodes use too.
local function append_leaf(nodes, path, run, users)
  local leaf, inside, seen =
    { op = "module", attributes = {}, module = path, inputs = {}, outputs = {}, body = {} }, {}, {}
  for _, node in ipairs(run) do
    inside[node] = true
  end
  local function escapes(value)
    for _, user in ipairs(users[value]) do
      if not inside[user] then return true end
    end
  end
  for _, node in ipairs(run) do
    table.insert(node.tensor and escapes(node.outputs[1]) and nodes or leaf.body, node)
    for _, value in ipairs(node.inputs) do
      if value and not (inside[value.node] or value.node.tensor or seen[value]) then
        leaf.inputs[#leaf.inputs + 1], seen[value] = value, true
      end
    end
    for _, value in ipairs(node.tensor and {} or node.outputs) do
      if escapes(value) then table.insert(leaf.outputs, value) end
    end
  end
  local first = leaf.outputs[1]
  if not first then return tables.extend(nodes, leaf.body) end
  leaf.name, leaf.shape, leaf.dtype, leaf.where = first.name, first.shape, first.dtype, first.node.where
  nodes[#nodes + 1] = leaf
end

---@param graph lt.Graph
---@param paths table<string, true>?
---@return lt.Graph
function leaf_modules.collapse(graph, paths)
  if not paths then return graph end
  local users, nodes, run = graph_class.users(graph), {}, {}
  for i, node in ipairs(graph.nodes) do
    local path, following = leaf_of(node, paths), graph.nodes[i + 1]
    table.insert(path and run or nodes, node)
    if path and not (following and leaf_of(following, paths) == path) then
      append_leaf(nodes, path, run, users)
      run = {}
    end
  end
  return graph_class.new({ nodes = nodes, _traced = graph_class.traced(graph), _leaf_modules = paths }, graph)
end

--- Applies a function from graph to graph to the ops themselves, and shows the same leaves in its result.
---@param graph lt.Graph
---@param transform fun(graph: lt.Graph): lt.Graph
---@return lt.Graph
function leaf_modules.through(graph, transform)
  return leaf_modules.collapse(
    transform(graph._leaf_modules and graph_class.traced(graph) or graph),
    graph._leaf_modules
  )
end

return leaf_modules
