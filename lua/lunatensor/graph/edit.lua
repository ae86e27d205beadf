--- New graphs from old ones: with other outputs, or with nodes replaced.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local graph_class = require("lunatensor.graph.class")
local leaf_modules = require("lunatensor.graph.leaf_modules")
local remove_dead_code = require("lunatensor.graph.passes.remove_dead_code")
local replay = require("lunatensor.graph.replay")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")
local text = require("lunatensor.graph.text")
local tree = require("lunatensor.tensor.tree")

local edit = {}

local function select_outputs(graph, wanted)
  local values = {}
  for _, node in ipairs(graph.nodes) do
    for _, value in ipairs(node.outputs) do
      values[value.name] = value
    end
  end
  local names, skeleton, paths = tree.flatten(compat.pack(wanted), function(leaf)
    return type(leaf) == "string"
  end)
  local outputs = tables.map(names, function(name)
    if values[name] then return values[name] end
    errors.raise(
      "with_outputs: there is no node %s%s",
      errors.describe(name),
      check.suggest(name, tables.sorted_keys(values))
    )
  end)
  local positions = tables.map(paths, function(path, i)
    return { path = path:gsub("^%[1%]%.?", ""), position = i }
  end)
  return remove_dead_code(
    graph_class.new({ outputs = outputs, _results = { skeleton = skeleton, leaves = positions } }, graph)
  )
end

---@param graph lt.Graph
---@param wanted table<string|integer, string>
---@return lt.Graph
function edit.with_outputs(graph, wanted)
  for key, name in pairs(check.argument("with_outputs", "its argument", wanted, check.table)) do
    check.argument("with_outputs", "the node for " .. errors.describe(key), name, check.string)
  end
  return leaf_modules.through(graph, function(plain)
    return select_outputs(plain, wanted)
  end)
end

local function check_replacement(node, value, x)
  if class.is(x) and x._dtype == value.dtype and shapes.require_same(x._shape, value.shape) then return end
  local given = class.is(x) and x._dtype .. " " .. shapes.text(x._shape) or errors.describe(x)
  errors.raise("rewrite: %s is %s, so it cannot be replaced by %s", node.name, text.type(value), given)
end

---@param graph lt.Graph
---@param replace fun(node: lt.Node, inputs: (lt.Tensor|false)[]): lt.Tensor?, ...
---@return lt.Graph
function edit.rewrite(graph, replace)
  check.argument("rewrite", "its argument", replace, check.callable)
  local written = {}
  for _, write in ipairs(graph.writes) do
    written[write.target.node] = true
  end
  local rewritten = replay.rebuild(graph, function(node, inputs, tensors)
    local outputs = { replace(node, node.op == "input" and { tensors[node.outputs[1]] } or tables.slice(inputs, 1)) }
    if not outputs[1] then return nil end
    if written[node] then errors.raise("rewrite: the graph writes to %s, so it cannot be replaced", node.name) end
    for i, value in ipairs(node.outputs) do
      check_replacement(node, value, outputs[i])
      if outputs[i]._strides then outputs[i] = outputs[i]:clone() end -- Later views were traced on another layout.
    end
    return outputs
  end)
  return leaf_modules.collapse(remove_dead_code(rewritten), graph._leaf_modules)
end

return edit
