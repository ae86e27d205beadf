--- The pass that fits a graph to its tensors as they are now. It replays the graph with each sharded tensor in
--- pieces, so that `apply` inserts the collectives, and with each packed one in its present layout.

local Trace = require("lunatensor.graph.trace")
local class = require("lunatensor.tensor.class")
local expression = require("lunatensor.tensor.sizes.expression")
local graph_class = require("lunatensor.graph.class")
local jobs = require("lunatensor.util.jobs")
local ops = require("lunatensor.tensor.ops")
local replay = require("lunatensor.graph.replay")
local shapes = require("lunatensor.tensor.sizes.shapes")
local sharding = require("lunatensor.tensor.sharding")
local tables = require("lunatensor.util.tables")
local working_copy = require("lunatensor.graph.working_copy")

--- A sharded axis has the size that its ranges add up to.
local function sharded_sizes(graph, inputs)
  local sizes = {}
  for i, x in ipairs(inputs) do
    local axis = x._placement and x._placement.axis
    local symbol = axis and expression.as_symbol(graph.inputs[i].shape[axis])
    if symbol then sizes[symbol] = x._shape[axis] end
  end
  return next(sizes) and function(symbol)
    return sizes[symbol]
  end
end

local function add_input(trace, name, shape, x)
  if not x._placement then return trace:input(name, { _shape = shape, _dtype = x._dtype, _packing = x._packing }) end
  local axis = x._placement.axis
  local pieces = tables.map(class.parts(x), function(piece)
    return add_input(trace, name, shapes.replace(shape, axis, piece._shape[axis]), piece)
  end)
  return sharding.wrap(pieces, x._placement, shape)
end

--- `zeros_like` and `copy_like` read an input only for its placement. Once that is known to be none, they become plain
--- ops, so that the input need not stay alive.
local function without_placement(node, inputs)
  if node.op == "zeros_like" and not inputs[1]._placement then
    return { ops.full({ shape = inputs[1]._shape, value = 0, dtype = "float32" }) }
  end
  if node.op == "copy_like" and not inputs[2]._placement then return { ops.copy(sharding.replicate(inputs[1])) } end
end

--- A partial sum that several nodes read is reduced once, rather than after each of them.
local function reduce_shared(node, inputs, uses)
  for i, x in ipairs(inputs) do
    if x and x._placement and x._placement.partial and uses[node.inputs[i]] > 1 then sharding.replicate(x) end
  end
end

local function has_sharded_tensors(graph, inputs)
  for _, x in ipairs(inputs) do
    if x._placement then return true end
  end
  for _, node in jobs.ipairs(graph.nodes) do
    if node.tensor and node.tensor._placement then return true end
  end
  return false
end

--- With nothing sharded, a working copy needs no replay: only the layouts of its inputs and parameters change.
local function fit_unsharded(graph, inputs)
  local placing = {}
  for i, input in ipairs(graph.inputs) do
    input.packing = inputs[i]._packing
  end
  for _, node in jobs.ipairs(graph.nodes) do
    if node.tensor then node.outputs[1].packing = node.tensor._packing end
    placing[node] = node.op == "zeros_like" or node.op == "copy_like" or nil
  end
  local forms = tables.map(graph.outputs, function(value)
    return { shape = value.shape }
  end)
  return working_copy.replace(graph, placing, without_placement), forms
end

--- The new graph takes each sharded input as its pieces. It gives each gradient as its pieces too, and gathers the
--- other outputs. The second result has, for each old output, its shape and any placement that it keeps.
---@param graph lt.Graph
---@param inputs lt.Layout[] how each input is held
---@return lt.Graph, { shape: lt.Shape, placement: lt.Placement?, stamp: integer? }[]
return function(graph, inputs)
  if graph._is_working_copy and not has_sharded_tensors(graph, inputs) then return fit_unsharded(graph, inputs) end
  local trace, value_of = Trace.new(graph), sharded_sizes(graph, inputs)
  trace.expands = true
  return trace:recording(function()
    replay.guards(trace, graph.guards, value_of)
    local tensors, outputs, forms = {}, {}, {}
    for i, input in ipairs(graph.inputs) do
      tensors[input] = add_input(trace, input.name, replay.substitute(input.shape, value_of), inputs[i])
    end
    local uses = graph_class.use_counts(graph)
    replay.nodes(graph.nodes, tensors, value_of, function(node, operands)
      reduce_shared(node, operands, uses)
      return without_placement(node, operands)
    end)
    for i, value in ipairs(graph.outputs) do
      local is_gradient = value.node.op == "copy_like" or value.node.op == "zeros_like"
      local x = is_gradient and tensors[value] or sharding.replicate(tensors[value])
      forms[i] = { shape = x._shape, placement = x._placement, stamp = x._stamp }
      tables.extend(
        outputs,
        tables.map(class.parts(x), function(piece)
          return piece._value
        end)
      )
    end
    replay.writes(trace, graph.writes, tensors)
    return trace:finish({ outputs = outputs }), forms
  end)
end
