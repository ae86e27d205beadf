--- Turns nodes into instructions over buffers. Views vanish here, into the strides and offsets of operands. Each value
--- still has a buffer of its own: plan.lua decides which of them are the same memory.

local Machine = require("lunatensor.tensor.machine")
local class = require("lunatensor.tensor.class")
local graph_class = require("lunatensor.graph.class")
local jobs = require("lunatensor.util.jobs")
local ops = require("lunatensor.tensor.ops")
local scope = require("lunatensor.tensor.scope")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

---@class lt.Buffer
---@field count lt.Dim
---@field dtype lt.Dtype
---@field external? boolean its memory is the caller's, and not the arena's: an input, a parameter or a result
---@field is_result? boolean
---@field destination? lt.Buffer the written input or parameter of which it is a successive value, and whose memory it may use

---@class lt.Operand: lt.Layout
---@field _buffer lt.Buffer
---@field _offset lt.Dim

---@class lt.Listing
---@field instructions table[] each an `lt.Instruction` with its C op's `name` and its `node`
---@field held { tensor: lt.Tensor, buffer: lt.Buffer }[]
---@field inputs lt.Buffer[]
---@field results lt.Operand[]
---@field write_backs { from: lt.Operand, to: lt.Operand, node: lt.Node }[] copies into written tensors, made after all instructions

---@class lt.ProgramMachine: lt.Machine
---@field instructions table[]
---@field node lt.Node
local ProgramMachine = setmetatable({ shares_values = true }, Machine)
ProgramMachine.__index = ProgramMachine

---@return lt.Operand
function ProgramMachine:allocate(shape, dtype)
  return { _shape = shape, _dtype = dtype, _buffer = { count = shapes.count(shape), dtype = dtype }, _offset = 0 }
end

---@param x lt.Operand
---@return lt.Operand
function ProgramMachine:view(x, shape, strides, offset)
  strides, offset = shapes.unless_dense(shape, strides), x._offset + (offset or 0)
  return { _shape = shape, _dtype = x._dtype, _strides = strides, _buffer = x._buffer, _offset = offset }
end

function ProgramMachine:run(name, instruction)
  instruction.name, instruction.node = name, self.node
  self.instructions[#self.instructions + 1] = instruction
end

local function external(machine, value)
  local operand = machine:allocate(value.shape, value.dtype)
  operand._buffer.external, operand._packing = true, value.packing
  return operand
end

local function lower_nodes(machine, graph, listing)
  local operands, trace = {}, scope.current().trace
  local function operand_of(value)
    return value and operands[value]
  end
  for _, node in ipairs(graph.nodes) do
    machine.node, trace.origin = node, node
    local outputs
    if ops[node.op] then
      local inputs = tables.map(node.inputs, operand_of)
      outputs = machine:lower(ops[node.op], node.attributes, inputs, tables.map(node.outputs, graph_class.layout_of))
    else
      outputs = { external(machine, node.outputs[1]) }
    end
    if node.tensor then table.insert(listing.held, { tensor = node.tensor, buffer = outputs[1]._buffer }) end
    for i, value in ipairs(node.outputs) do
      operands[value] = outputs[i]
    end
    jobs.pause()
  end
  return operands
end

--- A dense copy of a value in a buffer of its own. The plan drops the copy if the two can share memory.
local function own_copy(machine, value, operand)
  machine.node = value.node
  if operand._packing then operand = machine:call(ops.unpack, {}, operand) end
  return machine:copy(operand, machine:allocate(value.shape, value.dtype))
end

local function offer(buffer, destination)
  local fits = buffer.count == destination.count and buffer.dtype == destination.dtype
  if fits and not (buffer.external or buffer.destination) then buffer.destination = destination end
end

--- The ops through which a gradient is summed, each with the input that holds the sum so far.
local PARTIAL_SUM = { update = 2, copy = 1, copy_like = 1, add_outer_sum = 1, add_embedding_backward = 1 }

--- Marks the successive values of a written tensor, so that the plan may compute them in its memory. Write into a
--- user's tensor early only values that eager code would also have put there, so that a cancelled run never exposes an
--- intermediate. A scratch tensor takes partial sums too, so a tied embedding's gradient needs no second buffer.
local function mark_destinations(write, operands)
  local value, destination = write.value, operands[write.target]._buffer
  while value.node.op == "update" or (value.node.op == "copy" and value ~= write.value) do
    offer(operands[value]._buffer, destination)
    value = value.node.inputs[1] --[[@as lt.Value]]
  end
  local target, sum = write.target.node.tensor, write.value
  while target and class.is_scratch(target) and PARTIAL_SUM[sum.node.op] do
    sum = sum.node.inputs[PARTIAL_SUM[sum.node.op]] --[[@as lt.Value]]
    offer(operands[sum]._buffer, destination)
  end
end

--- Call it under a trace, which collects any guards that the ops' rules add.
---@param graph lt.Graph
---@return lt.Listing
return function(graph)
  local machine = setmetatable({ instructions = {} }, ProgramMachine)
  local listing = { instructions = machine.instructions, held = {} }
  local operands = lower_nodes(machine, graph, listing)
  listing.inputs = tables.map(graph.inputs, function(value)
    return operands[value]._buffer
  end)
  listing.results = jobs.map(graph.outputs, function(value)
    local result = own_copy(machine, value, operands[value])
    result._buffer.external, result._buffer.is_result = true, true
    return result
  end)
  -- Every written tensor's final value is copied before any is written back, since one may alias another's memory, as
  -- in a swap.
  listing.write_backs = jobs.map(graph.writes, function(write)
    mark_destinations(write, operands)
    local last, target = own_copy(machine, write.value, operands[write.value]), operands[write.target]
    last._buffer.destination = target._buffer
    return { from = last, to = target, node = write.value.node }
  end)
  return listing
end
