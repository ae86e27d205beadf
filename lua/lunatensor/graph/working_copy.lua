--- Replacing some of a graph's nodes, for the passes.
---
--- Nothing changes a graph that a user can see, so replacing one node there means replaying them all. Making a program
--- takes up to eight such passes, and their garbage would stall a game's frames. So it starts with one copy of the graph,
--- a working copy, which the passes edit in place. Their new nodes still go through `apply`, and so are well-typed.

local Trace = require("lunatensor.graph.trace")
local class = require("lunatensor.tensor.class")
local graph_class = require("lunatensor.graph.class")
local jobs = require("lunatensor.util.jobs")
local replay = require("lunatensor.graph.replay")
local tables = require("lunatensor.util.tables")

local working_copy = {}

--- Puts `value_of(symbol)` in shapes and attributes. Many nodes share one shape, and go on doing so.
local function substitution(value_of)
  local known = {}
  return function(data)
    known[data] = known[data] or replay.substitute(data, value_of)
    return known[data]
  end
end

local function copy_node(node, copy_of, substituted)
  local shape, attributes = substituted(node.shape), substituted(node.attributes)
  local copy = {
    name = node.name,
    op = node.op,
    inputs = tables.map(node.inputs, copy_of),
    attributes = attributes,
    outputs = {},
    shape = shape,
    dtype = node.dtype,
    module = node.module,
    where = node.where,
    tensor = node.tensor,
  }
  for i, value in ipairs(node.outputs) do
    copy.outputs[i] = { name = value.name, node = copy, shape = substituted(value.shape), dtype = value.dtype }
  end
  return copy
end

--- A copy, with symbols replaced, which the next pass may use up. What passes make from it is a working copy too.
---@param graph lt.Graph
---@param value_of? fun(symbol: lt.Atom): lt.Dim?
---@return lt.Graph
function working_copy.new(graph, value_of)
  local copies, substituted, trace = {}, substitution(value_of), Trace.new()
  local function copy_of(value)
    return value and copies[value]
  end
  local nodes = jobs.map(graph.nodes, function(node)
    local copy = copy_node(node, copy_of, substituted)
    for i, value in ipairs(node.outputs) do
      copies[value] = copy.outputs[i]
    end
    return copy
  end)
  local writes = jobs.map(graph.writes, function(write)
    return { target = copies[write.target], value = copies[write.value] }
  end)
  replay.guards(trace, graph.guards, value_of)
  local inputs, outputs = tables.map(graph.inputs, copy_of), tables.map(graph.outputs, copy_of)
  local fields = { nodes = nodes, inputs = inputs, outputs = outputs, writes = writes, guards = trace.guards }
  fields._is_working_copy = true
  return graph_class.new(fields, graph)
end

--- What stands for each value, made when it is first asked for. A parameter's node moves up to its first use.
local function stand_ins(trace, placed)
  local function find(tensors, value)
    if not value then return nil end
    if replay.is_source(value) and not placed[value.node] then
      placed[value.node], trace.nodes[#trace.nodes + 1] = true, value.node
    end
    local fields =
      { _shape = value.shape, _dtype = value.dtype, _packing = value.packing, _trace = trace, _value = value }
    tensors[value] = class.new(fields)
    return tensors[value]
  end
  return setmetatable({}, { __index = find })
end

local function replace_in_place(trace, graph, selected, visit)
  local placed, nodes, rewired = {}, trace.nodes, {}
  local tensors = stand_ins(trace, placed)
  local function stand_in(value)
    return value and tensors[value]
  end
  local function current(value)
    local x = rawget(tensors, value)
    return x and x._value or value
  end
  for _, node in jobs.ipairs(graph.nodes) do
    trace.origin = node
    local outputs = selected[node] and visit(node, tables.map(node.inputs, stand_in), tensors)
    if outputs then
      for i, value in ipairs(node.outputs) do
        tensors[value] = outputs[i]
      end
    elseif not placed[node] then
      nodes[#nodes + 1], placed[node] = node, replay.is_source(node.outputs[1]) or nil
      for _, value in ipairs(node.inputs) do
        if current(value) ~= value then rewired[#rewired + 1] = node end
      end
    end
  end
  -- Only now, since a visitor looks at earlier nodes as its pass found them.
  for _, node in jobs.ipairs(rewired) do
    for i, value in ipairs(node.inputs) do
      node.inputs[i] = current(value)
    end
  end
  local writes = jobs.map(graph.writes, function(write)
    return { target = write.target, value = current(write.value) }
  end)
  local fields = { nodes = nodes, outputs = tables.map(graph.outputs, current), writes = writes, guards = trace.guards }
  fields._names = trace.names
  return graph_class.new(fields, graph)
end

--- A graph in which `visit` may have replaced the selected nodes. Those that are no longer needed stay until dead code
--- is removed.
---@param graph lt.Graph
---@param selected table<lt.Node, any>
---@param visit lt.Visitor
---@return lt.Graph
function working_copy.replace(graph, selected, visit)
  if not next(selected) then return graph end
  if not graph._is_working_copy then
    return replay.rebuild(graph, function(node, inputs, tensors)
      return selected[node] and visit(node, inputs, tensors) or nil
    end)
  end
  local trace = Trace.new(graph)
  replay.guards(trace, graph.guards)
  return trace:recording(replace_in_place, trace, graph, selected, visit)
end

return working_copy
