--- An ONNX graph under construction: its nodes, its small constants, and the arithmetic of its dynamic sizes.
---
--- Runtimes have few kernels for narrow types. So inside the graph every float is float32 and every integer int64, and
--- a value of a narrower dtype is only rounded to it.

local dtypes = require("lunatensor.tensor.dtypes")
local expression = require("lunatensor.tensor.sizes.expression")
local tables = require("lunatensor.util.tables")

---@class lt.OnnxBuilder
---@field nodes table[] NodeProtos
---@field constants table[] TensorProtos
---@field names table<lt.Value, string> of the source graph's values, as they are held
---@field symbols table<lt.Atom, fun(): string> each reads its symbol from the inputs
---@field stem string what the names of new nodes start with
---@field private taken table<string, integer>
---@field private known table<any, string> constants and sizes that have been made
local Builder = {}
Builder.__index = Builder

--- TensorProto.DataType.
Builder.TYPES = { float32 = 1, uint8 = 2, int32 = 6, int64 = 7, bool = 9, float16 = 10, bfloat16 = 16 }

-- AttributeProto.AttributeType.
local FLOAT, INT, STRING, GRAPH, INTS = 1, 2, 3, 5, 7

---@return lt.OnnxBuilder
function Builder.new()
  return setmetatable(
    { nodes = {}, constants = {}, names = {}, symbols = {}, stem = "", taken = {}, known = {} },
    Builder
  )
end

--- The dtype in which the graph holds values of this one.
---@param dtype lt.Dtype
---@return lt.Dtype
function Builder.held(dtype)
  return dtypes.is_float[dtype] and "float32" or dtype == "bool" and "bool" or "int64"
end

--- A name that nothing else has: the wanted one, if it is free.
---@param wanted string
---@return string
function Builder:name(wanted)
  local count = self.taken[wanted]
  self.taken[wanted] = (count or 0) + 1
  return count and self:name(wanted .. "_" .. count) or wanted
end

--- Names for the outputs of a node that has several.
---@param count integer
---@return string[]
function Builder:new_names(count)
  local names = {}
  for i = 1, count do
    names[i] = self:name(self.stem .. "/" .. i)
  end
  return names
end

local function attribute(name, value)
  if name == "body" then return { name = name, type = GRAPH, g = value } end
  if type(value) == "table" then return { name = name, type = INTS, ints = value } end
  if type(value) == "string" then return { name = name, type = STRING, s = value } end
  if name == "epsilon" then return { name = name, type = FLOAT, f = value } end
  return { name = name, type = INT, i = value == true and 1 or value or 0 }
end

--- Adds a node, and returns the name of its first output.
---@param op_type string
---@param inputs string[]
---@param attributes? table
---@param outputs? string[] by default one, with a new name
---@return string
function Builder:node(op_type, inputs, attributes, outputs)
  outputs = outputs or { self:name(self.stem .. "/" .. op_type) }
  local listed = tables.map(tables.sorted_keys(attributes or {}), function(name)
    return attribute(name, (attributes or {})[name])
  end)
  table.insert(
    self.nodes,
    { name = outputs[1], op_type = op_type, input = inputs, output = outputs, attribute = listed }
  )
  return outputs[1]
end

local function float32_value(name)
  return { name = name, type = { tensor_type = { elem_type = Builder.TYPES.float32 } } }
end

--- The body of a loop, as a GraphProto of float32 values. It may use values from outside, but must make no size.
---@param count integer of its inputs
---@param build fun(inputs: string[]): string[] adds its nodes, and returns its outputs
---@return table
function Builder:subgraph(count, build)
  local outer, inputs = self.nodes, self:new_names(count)
  self.nodes = {}
  local outputs = tables.map(build(inputs), function(name)
    return float32_value(self:node("Identity", { name }))
  end)
  local body = { name = self.stem, node = self.nodes, input = tables.map(inputs, float32_value), output = outputs }
  self.nodes = outer
  return body
end

--- A float32 or int64 constant.
---@param values number[]
---@param dtype lt.Dtype
---@param shape? integer[] by default one axis
---@return string
function Builder:constant(values, dtype, shape)
  shape = shape or { #values }
  local key = dtype
    .. table.concat(shape, "x")
    .. ":"
    .. table.concat(tables.map(values, function(value)
      return (dtype == "int64" and "%d," or "%a,"):format(value)
    end))
  if not self.known[key] then
    self.known[key] = self:name("constant")
    local field = dtype == "float32" and "float_data" or "int64_data"
    table.insert(
      self.constants,
      { name = self.known[key], data_type = self.TYPES[dtype], dims = shape, [field] = values }
    )
  end
  return self.known[key]
end

---@param name string
---@param from lt.Dtype
---@param to lt.Dtype
---@return string
function Builder:cast(name, from, to)
  return from == to and name or self:node("Cast", { name }, { to = self.TYPES[to] })
end

--- A value of the source graph, in that dtype.
---@param value lt.Value
---@param dtype lt.Dtype
---@return string
function Builder:operand(value, dtype)
  return self:cast(self.names[value], self.held(value.dtype), dtype)
end

--- Floor division of integers. ONNX's Div truncates, while its Mod has the divisor's sign, as Lua's does.
---@param a string
---@param b string
---@return string
function Builder:floor_divide(a, b)
  return self:node("Div", { self:node("Sub", { a, self:node("Mod", { a, b }) }), b })
end

local COMBINATIONS = { mod = "Mod", min = "Min", max = "Max" }

---@private
function Builder:atom(atom)
  if self.known[atom] then return self.known[atom] end
  if atom.kind == "symbol" then
    self.known[atom] = self.symbols[atom]()
  else
    local left, right = self:size(atom.left), self:size(atom.right)
    self.known[atom] = atom.kind == "div" and self:floor_divide(left, right)
      or self:node(COMBINATIONS[atom.kind], { left, right })
  end
  return self.known[atom]
end

--- A size, as int64 [1].
---@param dim lt.Dim
---@return string
function Builder:size(dim)
  if type(dim) == "number" then return self:constant({ dim }, "int64") end
  if not self.known[dim] then
    local sum
    for _, term in ipairs(dim.terms) do
      local product = (term.coefficient ~= 1 or #term.atoms == 0) and self:size(term.coefficient)
      for _, atom in ipairs(term.atoms) do
        product = product and self:node("Mul", { product, self:atom(atom) }) or self:atom(atom)
      end
      sum = sum and self:node("Add", { sum, product }) or product
    end
    self.known[dim] = sum
  end
  return self.known[dim]
end

--- A shape, as int64 [rank].
---@param shape lt.Shape
---@return string
function Builder:shape(shape)
  for _, dim in ipairs(shape) do
    if expression.is(dim) then
      local sizes = tables.map(shape, function(each)
        return self:size(each)
      end)
      local key = table.concat(sizes, "\0")
      self.known[key] = self.known[key] or self:node("Concat", sizes, { axis = 0 })
      return self.known[key]
    end
  end
  return self:constant(shape, "int64")
end

--- A number or a size, with no axes.
---@param value lt.Dim|number
---@param dtype "float32"|"int64"
---@return string
function Builder:scalar(value, dtype)
  if type(value) == "number" then return self:constant({ value }, dtype, {}) end
  return self:cast(self:node("Squeeze", { self:size(value) }), "int64", dtype)
end

--- A zero, for an int64 that must be zero. ONNX has no assertion, but a runtime refuses an index that is out of range,
--- and its error names the node, whose name is the message.
---@param count string
---@param message string
---@return string
function Builder:assert_zero(count, message)
  return self:node("Gather", { self:size(0), count }, nil, { self:name(message) })
end

--- The same value, but only once that zero has been computed.
---@param name string
---@param zero string
---@return string
function Builder:after(name, zero)
  local shape = self:node("Add", { self:node("Shape", { name }), zero })
  return self:node("Reshape", { name, shape }, { allowzero = true })
end

return Builder
