--- New graphs from old ones: with other outputs, or with nodes replaced.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local graph_class = require("lunatensor.graph.class")
local leaf_modules = require("lunatensor.graph.leaf_modules")
local ops = require("lunatensor.tensor.ops")
local remove_dead_code = require("lunatensor.graph.passes.remove_dead_code")
local replay = require("lunatensor.graph.replay")
local scope = require("lunatensor.tensor.scope")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")
local text = require("lunatensor.graph.text")
local tree = require("lunatensor.tensor.tree")

local edit = {}

--- The value that a name stands for: a node's, or else the output of the module with that path.
local function find_value(graph, values, name)
  local by_path = graph._module_outputs or {}
  local output = by_path[name]
  if values[name] or (output and values[output.name] == output) then return values[name] or output end
  if output == false then errors.raise("with_outputs: the module '%s' is called more than once: name a node", name) end
  if output then errors.raise("with_outputs: this graph no longer computes the output of '%s'", name) end
  local suggestion = check.suggest(name, tables.extend(tables.sorted_keys(values), tables.sorted_keys(by_path)))
  local message = "with_outputs: there is no node %s%s, nor a module of that path that gave a tensor"
  return errors.raise(message, errors.describe(name), suggestion)
end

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
    return find_value(graph, values, name)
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

--- Checks what a user's function returned for a node. Gives nil if the node is to stay as it is.
---@param node lt.Node
---@param originals lt.Tensor[]
---@param ... any
---@return lt.Tensor[]?
function edit.replacements(node, originals, ...)
  local outputs, changed = { ... }, false
  for i, value in ipairs(outputs[1] and node.outputs or {}) do
    if i > 1 and outputs[i] == nil then outputs[i] = originals[i] end
    check_replacement(node, value, outputs[i])
    changed = changed or outputs[i] ~= originals[i]
  end
  return changed and tables.slice(outputs, 1, #originals) or nil
end

--- An op's original is recorded without its name, which a replacement with the same op takes over.
local function visit(replace, node, inputs, tensors)
  local is_op, trace = ops[node.op] ~= nil, assert(scope.current().trace)
  trace.origin = is_op and { module = node.module, where = node.where } or node
  local originals = replay.node(node, tables.slice(inputs, 1), tensors)
  trace.origin = node
  local given = node.op == "input" and originals or inputs
  local outputs = edit.replacements(node, originals, replace(node, tables.slice(given, 1), compat.unpack(originals)))
  if is_op then trace:rename(originals[1]._value.node, node.name) end
  return outputs, originals
end

---@param graph lt.Graph
---@param replace fun(node: lt.Node, inputs: (lt.Tensor|false)[], original: lt.Tensor, ...): lt.Tensor?, ...
---@return lt.Graph
function edit.rewrite(graph, replace)
  check.argument("rewrite", "its argument", replace, check.callable)
  local written = {}
  for _, write in ipairs(graph.writes) do
    written[write.target.node] = true
  end
  local rewritten = replay.rebuild(graph, function(node, inputs, tensors)
    local outputs, originals = visit(replace, node, inputs, tensors)
    if not outputs then return originals end
    if written[node] then errors.raise("rewrite: the graph writes to %s, so it cannot be replaced", node.name) end
    return tables.map(outputs, function(x)
      return x._strides and x:clone() or x -- Later views were traced on another layout.
    end)
  end)
  return leaf_modules.collapse(remove_dead_code(rewritten), graph._leaf_modules)
end

return edit
