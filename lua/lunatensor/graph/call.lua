--- Calling a graph whose guards have passed: as a program, or as a part of the caller's tape or trace.

local Program = require("lunatensor.graph.program")
local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local expression = require("lunatensor.tensor.sizes.expression")
local graph_class = require("lunatensor.graph.class")
local ops = require("lunatensor.tensor.ops")
local replay = require("lunatensor.graph.replay")
local scope = require("lunatensor.tensor.scope")
local sharding = require("lunatensor.tensor.sharding")
local size = require("lunatensor.tensor.sizes.size")
local tables = require("lunatensor.util.tables")
local tree = require("lunatensor.tensor.tree")
local views = require("lunatensor.tensor.views")

--- How many programs a graph keeps. It needs one for each way in which its arguments are sharded or packed.
local MOST_PROGRAMS = 4

--- What all calls of a graph share.
---@class lt.Callable
---@field graph lt.Graph without the outputs that are inputs or parameters
---@field sources { output: integer?, input: integer?, tensor: lt.Tensor? }[] where each output comes from
---@field written table<integer, true> inputs
---@field written_tensors lt.Tensor[]
---@field programs lt.Program[] the last used first

local call = {}

--- Eager code that returns a tensor that it was given, or holds, returns that very tensor. So does a graph.
local function new_callable(graph)
  local position, tensor_of, outputs = {}, {}, {}
  local callable = { written = {}, written_tensors = {}, programs = {} }
  for i, input in ipairs(graph.inputs) do
    position[input] = i
  end
  for _, write in ipairs(graph.writes) do
    local target = write.target
    tensor_of[target], tensor_of[write.value] = false, target
    if position[target] then callable.written[position[target]] = true end
    if target.node.tensor then table.insert(callable.written_tensors, target.node.tensor) end
  end
  callable.sources = tables.map(graph.outputs, function(value)
    local own = tensor_of[value] == nil and value or tensor_of[value]
    if own and (position[own] or own.node.op == "parameter") then
      return { input = position[own], tensor = own.node.tensor }
    end
    outputs[#outputs + 1] = value
    return { output = #outputs }
  end)
  callable.graph = graph_class.new({ outputs = outputs }, graph)
  return callable
end

---@return lt.Callable
local function callable_of(graph)
  graph._callable = graph._callable or new_callable(graph)
  return graph._callable
end

--- The program for inputs with this sharding and packing, made now if there is none.
---@param graph lt.Graph
---@param inputs lt.Layout[]
---@return lt.Program
function call.program(graph, inputs)
  local programs = callable_of(graph).programs
  for i = #programs, 1, -1 do
    if not programs[i]:is_current() then table.remove(programs, i) end
  end
  for _, program in ipairs(programs) do
    if program:takes(inputs) then return program end
  end
  local program = Program.new(callable_of(graph).graph, inputs, graph._bf16)
  table.insert(programs, 1, program)
  programs[MOST_PROGRAMS + 1] = nil
  return call.program(graph, inputs)
end

---@param graph lt.Graph
function call.forget(graph)
  graph._callable = nil
end

--- Whether a program can use the tensor's memory as it is. If not, the call passes a dense, unsharded copy.
local function is_direct(x, written)
  local pieces, base = class.pieces(x), class.base(x)
  if not pieces then
    return not (x._strides or (written and (x._packing or (base and (class.pieces(base) or base._packing)))))
  end
  for _, piece in ipairs(pieces) do
    if piece._strides or (written and piece._packing) then return false end
  end
  return not (x._placement.partial or (written and base))
end

--- Makes the program for a call ahead of it, unless some input must first be copied.
---@param graph lt.Graph
---@param binding lt.Binding
function call.prepare(graph, binding)
  for i, x in ipairs(binding.inputs) do
    if not is_direct(x, callable_of(graph).written[i]) then return end
  end
  call.program(graph, binding.inputs)
end

local function note_writes(callable, binding)
  for i in pairs(callable.written) do
    views.note_write(binding.inputs[i])
  end
  for _, x in ipairs(callable.written_tensors) do
    views.note_write(x)
  end
end

local function run(graph, callable, binding)
  local current, inputs = scope.current(), {}
  for i, x in ipairs(binding.inputs) do
    views.handle(current, x)
    if callable.written[i] then views.check_writable("graph", x) end
    inputs[i] = is_direct(x, callable.written[i]) and x or ops.copy(sharding.replicate(x))
  end
  local program = call.program(graph, inputs)
  if #graph.writes == 0 then return program:run(inputs, binding) end
  -- A run that fails or is cancelled may have written too.
  local outputs = errors.finally(program.run, function()
    note_writes(callable, binding)
  end, program, inputs, binding)
  for i, x in ipairs(binding.inputs) do
    if callable.written[i] and inputs[i] ~= x then views.write("graph", x, inputs[i]) end
  end
  return outputs
end

local function inline(graph, binding)
  local current, tensors, targets = scope.current(), {}, {}
  for i, input in ipairs(graph.inputs) do
    local x = views.read(current, binding.inputs[i])
    tensors[input], targets[input] = x._strides and ops.copy(x) or x, binding.inputs[i]
  end
  replay.nodes(graph.nodes, tensors, binding.value_of)
  local outputs = tables.map(graph.outputs, function(value)
    return ops.copy(tensors[value])
  end)
  local values = tables.map(graph.writes, function(write)
    return ops.copy(tensors[write.value])
  end)
  for i, write in ipairs(graph.writes) do
    views.write("graph", targets[write.target] or write.target.node.tensor, values[i])
  end
  return outputs
end

--- Returns what the traced function would.
---@param graph lt.Graph
---@param binding lt.Binding
---@return any ...
function call.bound(graph, binding)
  local callable = callable_of(graph)
  local outputs = scope.current().overlay and inline(callable.graph, binding) or run(graph, callable, binding)
  local leaves = {}
  for i, leaf in ipairs(graph._results.leaves) do
    local source = callable.sources[leaf.position]
    leaves[i] = source and (source.tensor or binding.inputs[source.input] or outputs[source.output])
      or size.wrap(expression.substitute(leaf.dim, binding.value_of))
  end
  local results = tree.build(graph._results.skeleton, leaves)
  return compat.unpack(results, 1, results.n)
end

return call
