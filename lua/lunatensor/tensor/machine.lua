--- The backend interface that an op's `lower` targets. The eager machine runs each C op at once, and a program's
--- machine emits it as an instruction. Each implements `allocate`, `view` and `run`; this file builds the rest on those.

local compat = require("lunatensor.util.compat")
local ops = require("lunatensor.tensor.ops")
local shapes = require("lunatensor.tensor.sizes.shapes")

---@class lt.Instruction
---@field inputs? (lt.Layout|false)[] a packed one reaches C as its bytes
---@field outputs lt.Layout[] new from `allocate`, or views of such
---@field integers? lt.Dim[]
---@field reals? number[]
--- Pairs `{ output, input }` that may alias, so that the C op can run in place. The memory plan aliases them if both
--- are whole dense buffers of one size and dtype, and the input is dead afterwards.
---@field overwrites? lt.Layout[][]

---@class lt.Machine
---@field allocate fun(self, shape: lt.Shape, dtype: lt.Dtype): lt.Layout dense and uninitialised
--- Without strides it is dense. The offset is in elements, from the first of `x`.
---@field view fun(self, x: lt.Layout, shape: lt.Shape, strides?: lt.Dim[], offset?: lt.Dim): lt.Layout
---@field run fun(self, name: string, instruction: lt.Instruction)
---@field shares_values boolean values are immutable, as in a graph, so `lower` may return an input as its output
local Machine = {}
Machine.__index = Machine

local function layouts(shape, dtype, ...)
  if shape then return { _shape = shape, _dtype = dtype }, layouts(...) end
end

--- The layouts of an op's outputs.
---@param op lt.Op
---@param attributes table
---@param inputs (lt.Layout|false)[]
---@return lt.Layout[]
function Machine.results(op, attributes, inputs)
  return { layouts(op.shape(attributes, compat.unpack(inputs))) }
end

---@param op lt.Op
---@param attributes table
---@param inputs (lt.Layout|false)[]
---@param results lt.Layout[]
---@return any[] outputs
function Machine:lower(op, attributes, inputs, results)
  local operands = {}
  for i = 1, #inputs do
    local x = inputs[i]
    local as_it_is = not (x and x._packing) or (op.packed and op.packed[i]) or (op.unread and op.unread[i])
    operands[i] = as_it_is and x or (x and self:call(ops.unpack, {}, x))
  end
  if not op.strides then return { op.lower(self, attributes, operands, results) } end
  local x, shape = operands[1], results[1]._shape
  local strides, offset = op.strides(attributes, x, shape)
  return { strides and self:view(x, shape, strides, offset) or self:view(self:dense(x), shape) }
end

--- Lowers another op, as a part of this one.
---@param op lt.Op
---@param attributes table
---@param ... lt.Layout|false
---@return lt.Layout ...
function Machine:call(op, attributes, ...)
  local inputs = { ... }
  return compat.unpack(self:lower(op, attributes, inputs, self.results(op, attributes, inputs)))
end

--- Copies, and casts, between two layouts of one shape.
---@param from lt.Layout
---@param to lt.Layout
---@return lt.Layout to
function Machine:copy(from, to)
  self:run("copy", { inputs = { from }, outputs = { to }, overwrites = { { to, from } } })
  return to
end

--- `x` if it is dense and of that dtype (by default its own), and otherwise a copy that is.
---@param x lt.Layout
---@param dtype? lt.Dtype
---@return lt.Layout
function Machine:dense(x, dtype)
  dtype = dtype or x._dtype
  if not x._strides and x._dtype == dtype then return x end
  return self:copy(x, self:allocate(x._shape, dtype))
end

--- Like `dense`, but only the last axis needs to be.
---@param x lt.Layout
---@param dtype? lt.Dtype
---@return lt.Layout
function Machine:dense_last(x, dtype)
  local rank = #x._shape
  local fits = not x._strides or x._strides[rank] == 1
  return fits and x._dtype == (dtype or x._dtype) and x or self:dense(x, dtype)
end

--- Like `dense`, but evenly spaced rows will do: what C's `lt_as_rows` accepts.
---@param x lt.Layout
---@param dtype? lt.Dtype
---@return lt.Layout
function Machine:rows(x, dtype)
  local shape = x._shape
  local even = not x._strides or shapes.view_strides(x, { shapes.count(shape, 1, #shape - 1), shape[#shape] })
  return even and self:dense_last(x, dtype) or self:dense(x, dtype)
end

--- `x` in another shape of as many elements: a view if there is one, or else a copy.
---@param x lt.Layout
---@param shape lt.Shape
---@return lt.Layout
function Machine:reshape(x, shape)
  local strides = shapes.view_strides(x, shape)
  return strides and self:view(x, shape, strides) or self:view(self:dense(x), shape)
end

--- A second handle on `x`. If an op reads `x` twice, `overwrites` can then allow aliasing for just one of the two.
---@param x lt.Layout
---@return lt.Layout
function Machine:alias(x)
  return self:view(x, x._shape, x._strides)
end

--- A view of `x` in a shape to which it broadcasts.
---@param x lt.Layout
---@param shape lt.Shape
---@return lt.Layout
function Machine:broadcast(x, shape)
  return shapes.same(x._shape, shape) and x or self:view(x, shape, shapes.broadcast_strides(x, shape))
end

--- A view of `count` positions along an axis, after the first `offset`.
---@param x lt.Layout
---@param axis integer
---@param offset lt.Dim
---@param count lt.Dim
---@return lt.Layout
function Machine:narrow(x, axis, offset, count)
  local strides = shapes.strides(x)
  return self:view(x, shapes.replace(x._shape, axis, count), strides, offset * strides[axis])
end

return Machine
