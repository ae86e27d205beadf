--- Sends a graph's nodes through `apply` again. Under a new trace that makes a new graph, which is how passes work;
--- under the caller's tape or trace it makes the graph a part of that.

local Trace = require("lunatensor.graph.trace")
local apply = require("lunatensor.tensor.apply")
local errors = require("lunatensor.util.errors")
local expression = require("lunatensor.tensor.sizes.expression")
local guards = require("lunatensor.graph.guards")
local ops = require("lunatensor.tensor.ops")
local scope = require("lunatensor.tensor.scope")
local tables = require("lunatensor.util.tables")
local views = require("lunatensor.tensor.views")

local replay = {}

--- Returns the outputs that take a node's place, or nil to keep it. `tensors` has what stands for each earlier value.
---@alias lt.Visitor fun(node: lt.Node, inputs: (lt.Tensor|false)[], tensors: table<lt.Value, lt.Tensor>): lt.Tensor[]?

--- Attributes or a shape, with symbols replaced. Tables without any are shared.
---@param data any
---@param value_of? fun(symbol: lt.Atom): lt.Dim?
---@return any
function replay.substitute(data, value_of)
  if type(data) ~= "table" or not value_of then return data end
  if getmetatable(data) then return expression.is(data) and expression.substitute(data, value_of) or data end
  local copy
  for key, field in next, data do
    local replaced = key ~= "placement" and replay.substitute(field, value_of) or field
    if type(field) == "table" and replaced ~= field then
      copy = copy or tables.merge(data)
      copy[key] = replaced
    end
  end
  return copy or data
end

local function replay_body(leaf, tensors, value_of)
  replay.nodes(leaf.body, tensors, value_of)
  return tables.map(leaf.outputs, function(value)
    return tensors[value]
  end)
end

--- What a node gives when it is applied to these inputs.
---@param node lt.Node
---@param inputs (lt.Tensor|false)[]
---@param tensors table<lt.Value, lt.Tensor>
---@param value_of? fun(symbol: lt.Atom): lt.Dim?
---@return lt.Tensor[]
function replay.node(node, inputs, tensors, value_of)
  return (node.body and replay_body(node, tensors, value_of))
    or (node.op == "input" and { tensors[node.outputs[1]] })
    or (node.tensor and { views.read(scope.current(), node.tensor) })
    or apply(ops[node.op], replay.substitute(node.attributes, value_of), inputs)
end

local function replay_nodes(nodes, tensors, value_of, visit)
  local current = scope.current()
  for _, node in ipairs(nodes) do
    if current.trace then current.trace.origin = node end
    local inputs = {}
    for i, value in ipairs(node.inputs) do
      inputs[i] = value and tensors[value]
    end
    local outputs = visit and visit(node, inputs, tensors) or replay.node(node, inputs, tensors, value_of)
    for i, value in ipairs(node.outputs) do
      tensors[value] = outputs[i]
    end
  end
end

--- Applies nodes in the present scope, and adds what stands for their outputs to `tensors`.
---@param nodes lt.Node[]
---@param tensors table<lt.Value, lt.Tensor>
---@param value_of? fun(symbol: lt.Atom): lt.Dim?
---@param visit? lt.Visitor
function replay.nodes(nodes, tensors, value_of, visit)
  local trace = scope.current().trace
  local outer = trace and trace.origin
  replay_nodes(nodes, tensors, value_of, visit)
  if trace then trace.origin = outer end
end

--- Whether a value is an input, a parameter or a constant, so that a visitor can have it at any time.
---@param value lt.Value
---@return boolean
function replay.is_source(value)
  return value.node.op == "input" or value.node.tensor ~= nil
end

--- For a visitor: what stands for an earlier value, or for a source whose node is still to come.
---@param value lt.Value
---@param tensors table<lt.Value, lt.Tensor>
---@return lt.Tensor
function replay.early(value, tensors)
  return tensors[value] or views.read(scope.current(), value.node.tensor)
end

--- Gives a trace the guards of a graph, except those that are between plain numbers after the substitution.
---@param trace lt.Trace
---@param list lt.Guard[]
---@param value_of? fun(symbol: lt.Atom): lt.Dim?
function replay.guards(trace, list, value_of)
  for _, guard in ipairs(list) do
    local left, right = replay.substitute(guard.left, value_of), replay.substitute(guard.right, value_of)
    if type(left - right) ~= "number" then
      trace:guard(left, guard.relation, right, guard.where)
    elseif not guards.relations[guard.relation](left, right) then
      errors.raise(
        "no sizes fit this graph: it needs %s %s %s",
        tostring(guard.left),
        guard.relation,
        tostring(guard.right)
      )
    end
  end
end

--- Carries a graph's writes over to a new trace. Their `update` nodes have been replayed already, so this only tells
--- the overlay each written tensor's final value.
---@param trace lt.Trace
---@param writes { target: lt.Value, value: lt.Value }[]
---@param tensors table<lt.Value, lt.Tensor>
function replay.writes(trace, writes, tensors)
  for _, write in ipairs(writes) do
    local target = tensors[write.target]
    if not trace.overlay.values[target] then table.insert(trace.overlay.bases, target) end
    trace.overlay.values[target] = tensors[write.value]
  end
end

--- Gives a trace the inputs of a graph, and returns what stands for them.
---@param trace lt.Trace
---@param graph lt.Graph
---@param value_of? fun(symbol: lt.Atom): lt.Dim?
---@return table<lt.Value, lt.Tensor>
function replay.inputs(trace, graph, value_of)
  local tensors = {}
  for _, input in ipairs(graph.inputs) do
    local layout = { _shape = replay.substitute(input.shape, value_of), _dtype = input.dtype, _packing = input.packing }
    tensors[input] = trace:input(input.name, layout)
  end
  return tensors
end

local function with_sizes(signature, value_of)
  return value_of and tables.merge(signature, { leaves = replay.substitute(signature.leaves, value_of) }) or signature
end

local function module_outputs(graph, tensors)
  if not graph._module_outputs then return nil end
  local found = {}
  for path, value in pairs(graph._module_outputs) do
    found[path] = value and tensors[value] and tensors[value]._value
  end
  return found
end

--- A new graph, in which `visit` may have replaced nodes and `value_of` symbols. Nodes that are no longer needed stay
--- until dead code is removed.
---@param graph lt.Graph
---@param visit? lt.Visitor
---@param value_of? fun(symbol: lt.Atom): lt.Dim?
---@return lt.Graph
function replay.rebuild(graph, visit, value_of)
  local trace = Trace.new(graph)
  return trace:recording(function()
    replay.guards(trace, graph.guards, value_of)
    local tensors = replay.inputs(trace, graph, value_of)
    replay.nodes(graph.nodes, tensors, value_of, visit)
    local outputs = tables.map(graph.outputs, function(value)
      return trace:value_of(tensors[value])
    end)
    replay.writes(trace, graph.writes, tensors)
    local arguments, results = with_sizes(graph._arguments, value_of), with_sizes(graph._results, value_of)
    return trace:finish({
      outputs = outputs,
      _arguments = arguments,
      _results = results,
      _module_outputs = module_outputs(graph, tensors),
    })
  end)
end

return replay
