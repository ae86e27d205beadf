--- Writes planned instructions as the flat lists of src/exec/program.h.

local core = require("lunatensor.util.core")
local dtypes = require("lunatensor.tensor.dtypes")
local jobs = require("lunatensor.util.jobs")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

local SIZE_KINDS = { constant = 0, argument = 1, add = 2, mul = 3, div = 4, mod = 5, min = 6, max = 7 }
local DTYPES = { float32 = 0, float16 = 1, bfloat16 = 2, int64 = 3, int32 = 4, uint8 = 5, bool = 6 }
local NONE = {}

local Encoder = {}
Encoder.__index = Encoder

--- Appends a record, whose fields are `...`, to a flat list, and returns its index.
function Encoder:append(name, ...)
  local list, width = self.lists[name], select("#", ...)
  for i = 1, width do
    list[#list + 1] = select(i, ...)
  end
  return math.floor(#list / width) - 1
end

function Encoder:entry(kind, left, right)
  return self:append("sizes", SIZE_KINDS[kind], left, right or 0)
end

function Encoder:atom(atom)
  if not self.sizes[atom] then
    if atom.kind == "symbol" then table.insert(self.symbols, atom) end
    self.sizes[atom] = atom.kind == "symbol" and self:entry("argument", #self.symbols - 1)
      or self:entry(atom.kind, self:size(atom.left), self:size(atom.right))
  end
  return self.sizes[atom]
end

function Encoder:sum(terms)
  local sum
  for _, term in ipairs(terms) do
    local product = self:size(term.coefficient)
    for _, atom in ipairs(term.atoms) do
      product = self:entry("mul", product, self:atom(atom))
    end
    sum = sum and self:entry("add", sum, product) or product
  end
  return sum
end

function Encoder:size(dim)
  self.sizes[dim] = self.sizes[dim] or (type(dim) == "number" and self:entry("constant", dim) or self:sum(dim.terms))
  return self.sizes[dim]
end

function Encoder:buffer(buffer)
  local region = self.regions[buffer]
  if not self.buffers[region.buffer] then
    local bytes = self:size(region.buffer.count * dtypes.bytes[region.buffer.dtype])
    self.buffers[region.buffer] = self.externals + self:append("buffers", bytes, region.first, region.last)
  end
  return self.buffers[region.buffer]
end

--- Where a layout's sizes, and then its strides, start in the list of indices. Dense layouts of one shape share them.
function Encoder:sizes_and_strides(layout)
  local indices, shape = self.lists.indices, layout._shape
  if not layout._strides and self.dense[shape] then return self.dense[shape] end
  local first = #indices
  for _, list in ipairs({ shape, shapes.strides(layout) }) do
    for _, dim in ipairs(list) do
      indices[#indices + 1] = self:size(dim)
    end
  end
  if not layout._strides then self.dense[shape] = first end
  return first
end

function Encoder:view(operand)
  if self.views[operand] then return self.views[operand] end
  local layout = operand._packing and { _shape = { operand._packing.bytes }, _dtype = "uint8" } or operand
  local buffer, offset, first = self:buffer(operand._buffer), self:size(operand._offset), self:sizes_and_strides(layout)
  self.views[operand] = self:append("views", buffer, DTYPES[layout._dtype], offset, #layout._shape, first)
  return self.views[operand]
end

function Encoder:instruction(instruction)
  local inputs, outputs = instruction.inputs or NONE, instruction.outputs
  local integers, reals, indices = instruction.integers or NONE, instruction.reals or NONE, {}
  for _, list in ipairs({ inputs, outputs }) do
    for _, operand in ipairs(list) do
      indices[#indices + 1] = operand and self:view(operand) or -1
    end
  end
  for _, integer in ipairs(integers) do
    indices[#indices + 1] = self:size(integer)
  end
  local lists = self.lists
  self:append("instructions", #lists.indices, #inputs, #outputs, #integers, #lists.reals, #reals)
  tables.extend(lists.indices, indices)
  tables.extend(lists.reals, reals)
  table.insert(lists.ops, instruction.name)
end

--- The native program, and the symbols whose values it takes, in order.
---@param instructions table[]
---@param regions table<lt.Buffer, lt.Region>
---@param externals lt.Buffer[] in the order in which a call passes them
---@return lt.NativeProgram, lt.Atom[]
return function(instructions, regions, externals)
  local lists = { sizes = {}, buffers = {}, views = {}, instructions = {}, indices = {}, reals = {}, ops = {} }
  local encoder = { lists = lists, regions = regions, externals = #externals }
  encoder.sizes, encoder.symbols, encoder.buffers, encoder.views, encoder.dense = {}, {}, {}, {}, {}
  setmetatable(encoder, Encoder)
  for position, buffer in ipairs(externals) do
    encoder.buffers[buffer] = position - 1
  end
  for _, instruction in ipairs(instructions) do
    encoder:instruction(instruction)
    jobs.pause()
  end
  return core.new_program(lists, #encoder.symbols, #externals), encoder.symbols
end
