--- Cuts a joint graph into a forward, which also returns the saved values, and a backward, which takes them.

local Trace = require("lunatensor.graph.trace")
local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local expression = require("lunatensor.tensor.sizes.expression")
local graph_class = require("lunatensor.graph.class")
local ops = require("lunatensor.tensor.ops")
local record = require("lunatensor.graph.record")
local remove_dead_code = require("lunatensor.graph.passes.remove_dead_code")
local replay = require("lunatensor.graph.replay")
local size = require("lunatensor.tensor.sizes.size")
local tables = require("lunatensor.util.tables")

---@class lt.Descriptor
---@field inputs string[] what `forward` takes
---@field outputs string[] what it gives
---@field saved string[] what it saves for `backward`
---@field output_gradients integer[] the positions of the outputs for which `backward` takes a gradient
---@field input_gradients string[] the inputs, and then the parameters, for which it gives one

---@class lt.Split
---@field descriptor lt.Descriptor
---@field forward fun(inputs: (lt.Tensor|lt.Size)[]): outputs: lt.Tensor[], saved: table
---@field backward fun(saved: table, output_gradients: lt.Tensor[]): lt.Tensor[]
---@field fused lt.Graph both at once: (inputs, output_gradients) to (outputs, input_gradients)
---@field graphs { forward: lt.Graph, backward: lt.Graph }
---@field _joint lt.Joint
---@field _saved lt.Value[]
local Split = { __name = "split graph" }

function Split:__tostring()
  local lines = {}
  for _, field in ipairs({ "inputs", "outputs", "saved", "output_gradients", "input_gradients" }) do
    lines[#lines + 1] = field .. ": " .. table.concat(self.descriptor[field], ", ")
  end
  return table.concat(lines, "\n")
end

local cut = { Split = Split }

local function written_nodes(graph)
  local written = {}
  for _, write in ipairs(graph.writes) do
    written[write.target.node], written[write.value.node] = true, true
  end
  return written
end

--- Views, filled tensors and unwritten parameters cost nothing to recompute, so the forward never saves them.
local function is_free(node, written)
  if node.tensor then return not written[node] end
  return node.op == "full" or (ops[node.op] and ops[node.op].strides ~= nil)
end

--- Every value of the forward that could be saved.
---@param joint lt.Joint
---@return lt.Value[]
function cut.savable(joint)
  local written, values = written_nodes(joint.graph), {}
  for _, node in ipairs(joint.graph.nodes) do
    if joint.in_forward[node] and not is_free(node, written) then tables.extend(values, node.outputs) end
  end
  return values
end

--- The forward's dynamic sizes. The backward takes them as arguments, since its shapes are expressions of them.
local function sizes_of(joint)
  local sizes, seen = {}, {}
  for _, leaf in ipairs(tables.slice(joint.graph._arguments.leaves, 1, joint.input_count)) do
    for _, dim in ipairs(leaf.position and joint.graph.inputs[leaf.position].shape or { leaf.dim }) do
      if expression.is(dim) and not seen[dim] then
        sizes[#sizes + 1], seen[dim] = size.wrap(dim), true
      end
    end
  end
  return sizes
end

local function leaves_of(signature, values, first, last, find)
  return tables.map(tables.slice(signature.leaves, first, last), function(leaf)
    return leaf.position and find(values[leaf.position]) or size.wrap(leaf.dim)
  end)
end

local function new_input(trace, tensors, value)
  tensors[value] = trace:input(value.name, graph_class.layout_of(value))
  return tensors[value]
end

local function forward_graph(trace, joint, saved)
  local graph, tensors, nodes, written = joint.graph, {}, {}, written_nodes(joint.graph)
  replay.guards(trace, graph.guards)
  local inputs = leaves_of(graph._arguments, graph.inputs, 1, joint.input_count, function(value)
    return new_input(trace, tensors, value)
  end)
  for _, node in ipairs(graph.nodes) do
    if joint.in_forward[node] then nodes[#nodes + 1] = node end
  end
  replay.nodes(nodes, tensors)
  local outputs = leaves_of(graph._results, graph.outputs, 1, joint.output_count, function(value)
    return tensors[value]
  end)
  local kept = tables.map(saved, function(value)
    return written[value.node] and ops.copy(tensors[value]) or tensors[value]
  end)
  local values, results = record.results(trace, compat.pack(outputs, kept, sizes_of(joint)))
  local arguments = record.arguments(trace, compat.pack(inputs))
  replay.writes(trace, graph.writes, tensors)
  return trace:finish({ outputs = values, _arguments = arguments, _results = results })
end

--- The nodes from which the gradients come, given the saved values. An op's `unread` inputs don't count.
local function backward_nodes(joint, gradients, is_saved)
  local live, nodes = {}, {}
  for _, value in ipairs(gradients) do
    live[value.node] = true
  end
  for i = #joint.graph.nodes, 1, -1 do
    local node = joint.graph.nodes[i]
    local unread = ops[node.op] and ops[node.op].unread or {}
    for position, value in ipairs(live[node] and node.inputs or {}) do
      if value and not is_saved[value] and (not unread[position] or value.node.op == "parameter") then
        live[value.node] = true
      end
    end
  end
  for _, node in ipairs(joint.graph.nodes) do
    if live[node] and node.op ~= "input" then nodes[#nodes + 1] = node end
  end
  return nodes
end

--- Passes broadcast zeros for each input of which an op reads only the shape, so that the forward need not save it.
local function with_stand_ins(node, inputs)
  for position in pairs(ops[node.op] and ops[node.op].unread or {}) do
    local value = node.inputs[position]
    if value and value.node.op ~= "parameter" then
      inputs[position] = ops.expand(ops.full({ shape = {}, value = 0, dtype = value.dtype }), { shape = value.shape })
    end
  end
end

local function backward_graph(trace, joint, saved)
  local graph, tensors, is_saved = joint.graph, {}, {}
  replay.guards(trace, graph.guards)
  local function input(value)
    return new_input(trace, tensors, value)
  end
  local kept = tables.map(saved, input)
  local seeds = leaves_of(graph._arguments, graph.inputs, joint.input_count + 1, nil, input)
  local gradients = leaves_of(graph._results, graph.outputs, joint.output_count + 1, nil, function(value)
    return value
  end)
  for _, value in ipairs(saved) do
    is_saved[value] = true
  end
  replay.nodes(backward_nodes(joint, gradients, is_saved), tensors, nil, with_stand_ins)
  local values, results = record.results(
    trace,
    compat.pack(tables.map(gradients, function(value)
      return tensors[value]
    end))
  )
  local arguments = record.arguments(trace, compat.pack(sizes_of(joint), kept, seeds))
  return trace:finish({ outputs = values, _arguments = arguments, _results = results })
end

local function build(make, joint, saved)
  local trace = Trace.new(joint.graph)
  return remove_dead_code(trace:recording(make, trace, joint, saved))
end

--- The list of saved values has, in its metatable, what they go with: the sizes, and how often each tensor that the
--- backward reads had been written.
local function run_forward(split, inputs)
  local outputs, saved, sizes = split.graphs.forward(inputs)
  local reads = {}
  for i, x in ipairs(saved) do
    reads[i] = { name = split.descriptor.saved[i], tensor = x, writes = class.write_count(x) }
  end
  for _, node in ipairs(split.graphs.backward.nodes) do
    if node.tensor then
      table.insert(reads, { name = node.name, tensor = node.tensor, writes = class.write_count(node.tensor) })
    end
  end
  return outputs, setmetatable(saved, { split = split, sizes = sizes, reads = reads })
end

local function run_backward(split, saved, output_gradients)
  local forward_run = getmetatable(saved)
  if not (type(forward_run) == "table" and forward_run.split == split) then
    errors.raise("backward: expected the list that this forward saved, not %s", errors.describe(saved))
  end
  for _, read in ipairs(forward_run.reads) do
    if class.write_count(read.tensor) ~= read.writes then
      errors.raise("backward: %s was written after the forward", read.name)
    end
  end
  local expected = #split.descriptor.output_gradients
  if not (tables.is_list(output_gradients) and #output_gradients == expected) then
    errors.raise("backward: expected a list of %d gradients, as descriptor.output_gradients says", expected)
  end
  return split.graphs.backward(forward_run.sizes, tables.slice(saved, 1), output_gradients)
end

---@param joint lt.Joint
---@param saved lt.Value[] enough for the backward
---@return lt.Split
function cut.at(joint, saved)
  local split = { fused = joint.graph, _joint = joint, _saved = saved }
  split.graphs = { forward = build(forward_graph, joint, saved), backward = build(backward_graph, joint, saved) }
  split.descriptor =
    tables.merge(joint.descriptor, { saved = tables.map(saved, function(value)
      return value.name
    end) })
  split.forward = function(inputs)
    return run_forward(split, inputs)
  end
  split.backward = function(kept, output_gradients)
    return run_backward(split, kept, output_gradients)
  end
  return setmetatable(split, Split)
end

return cut
