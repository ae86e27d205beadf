--- Appends a graph's backward to it. That joint graph runs both as one program, and cut.lua splits it into a forward
--- and a backward.

local Tape = require("lunatensor.tensor.autograd.tape")
local Trace = require("lunatensor.graph.trace")
local compat = require("lunatensor.util.compat")
local dtypes = require("lunatensor.tensor.dtypes")
local jobs = require("lunatensor.util.jobs")
local record = require("lunatensor.graph.record")
local remove_dead_code = require("lunatensor.graph.passes.remove_dead_code")
local replay = require("lunatensor.graph.replay")
local size = require("lunatensor.tensor.sizes.size")
local tables = require("lunatensor.util.tables")

---@class lt.Joint
---@field graph lt.Graph (inputs, output gradients) to (outputs, input gradients), each a list
---@field in_forward table<lt.Node, true>
---@field input_count integer the first leaves of its arguments are the source graph's
---@field output_count integer and so are the first leaves of its results
---@field descriptor lt.Descriptor without `saved`

--- The values that get gradients: float inputs, and float parameters that are neither buffers nor written.
local function sources_of(graph)
  local written, sources = {}, {}
  for _, write in ipairs(graph.writes) do
    written[write.target.node] = true
  end
  for _, node in jobs.ipairs(graph.nodes) do
    local trained = node.op == "parameter" and not (written[node] or node.attributes.buffer)
    if (trained or node.op == "input") and dtypes.is_float[node.dtype] then sources[#sources + 1] = node.outputs[1] end
  end
  return sources
end

local function listed(signature, values, tensors)
  return tables.map(signature.leaves, function(leaf)
    return leaf.position and tensors[values[leaf.position]] or size.wrap(leaf.dim)
  end)
end

local function path_of(leaf)
  return leaf.path
end

local function add_backward(trace, graph, tape)
  local tensors, sources = replay.inputs(trace, graph), sources_of(graph)
  local watched = tape:recording(function()
    local watched = tables.map(sources, function(value)
      return tape:watch(tensors[value] or value.node.tensor)
    end)
    replay.nodes(graph.nodes, tensors)
    return watched
  end)
  local in_forward, outputs, positions = {}, listed(graph._results, graph.outputs, tensors), {}
  for _, node in ipairs(trace.nodes) do
    in_forward[node] = true
  end
  for i, output in ipairs(outputs) do
    if tape:tracks(output) then positions[#positions + 1] = i end
  end
  local roots = tables.map(positions, function(i)
    return outputs[i]
  end)
  local seeds = tables.map(positions, function(i)
    return trace:input(
      "gradient_of_" .. graph._results.leaves[i].path,
      { _shape = outputs[i]._shape, _dtype = "float32" }
    )
  end)
  local grads = tape:gradients(roots, seeds, watched)
  local arguments = record.arguments(trace, compat.pack(listed(graph._arguments, graph.inputs, tensors), seeds))
  local values, results = record.results(trace, compat.pack(outputs, grads))
  replay.writes(trace, graph.writes, tensors)
  return trace:finish({ outputs = values, _arguments = arguments, _results = results }),
    in_forward,
    {
      inputs = tables.map(graph._arguments.leaves, path_of),
      outputs = tables.map(graph._results.leaves, path_of),
      output_gradients = positions,
      input_gradients = tables.map(sources, function(value)
        return value.name
      end),
    }
end

---@param graph lt.Graph
---@param recompute? boolean
---@return lt.Joint
return function(graph, recompute)
  local trace = Trace.new(graph)
  replay.guards(trace, graph.guards)
  local joint, in_forward, descriptor = trace:recording(add_backward, trace, graph, Tape.new(recompute))
  joint._uses_identity = graph._uses_identity -- The gradients are for each input by itself, whatever is passed for it.
  return {
    graph = remove_dead_code(joint),
    in_forward = in_forward,
    input_count = #descriptor.inputs,
    output_count = #descriptor.outputs,
    descriptor = descriptor,
  }
end
