--- Size objects: what `x:axis(d)` and `lt.size(n)` give, under a trace or not. Their arithmetic stays symbolic.

local check = require("lunatensor.util.check")
local dims = require("lunatensor.tensor.sizes.dims")
local expression = require("lunatensor.tensor.sizes.expression")
local ops = require("lunatensor.tensor.ops")
local stray_options = require("lunatensor.util.stray_options")

---@class lt.Size
---@field _dim lt.Dim
---@operator add(lt.Size|integer): lt.Size
---@operator sub(lt.Size|integer): lt.Size
---@operator mul(lt.Size|integer): lt.Size
---@operator mod(lt.Size|integer): lt.Size
---@operator div(lt.Size|number): lt.Tensor
---@operator pow(lt.Size|number): lt.Tensor
---@operator unm: lt.Size
---@field [string] any
local Size = { __name = "size" }
Size.__index = Size

local size = {}

---@param dim lt.Dim
---@return lt.Size
function size.wrap(dim)
  return setmetatable({ _dim = dim }, Size)
end

---@param value any
---@return boolean
function size.is(value)
  return getmetatable(value) == Size
end

--- The dim that an integer or a size object stands for, or nil.
---@param value any
---@return lt.Dim?
function size.to_dim(value)
  local class = getmetatable(value)
  if class == Size then return value._dim end
  return class and expression.is(value) and value or check.to_integer(value)
end

--- The kind, for `check`, of an integer or a size object. It gives a dim.
---@type lt.Kind
size.kind = { expected = "an integer or a size", accept = size.to_dim }

--- A number that may differ between the calls of a graph or a compiled function.
---@param count integer|lt.Size
---@return lt.Size
function size.new(count)
  return size.wrap(size.is(count) and size.to_dim(count) or check.argument("size", "the size", count, check.count))
end

local function operands(caller, a, b)
  return check.argument(caller, "an operand", a, size.kind), check.argument(caller, "an operand", b, size.kind)
end

--- The size as a 0-d tensor, float32 by default.
---@param dtype? lt.Dtype
---@return lt.Tensor
function Size:scalar(dtype)
  check.self("scalar", self, Size)
  return ops.full({ shape = {}, value = self._dim, dtype = "int64" }):to(dtype or "float32")
end

local function as_scalar(value)
  return size.is(value) and value:scalar() or value
end

-- Integers and sizes give a size. With a tensor the tensor's rules hold, and a fraction gives a 0-d tensor.
local function arithmetic(event, on_numbers, on_dims)
  Size[event] = function(a, b)
    local left, right = size.to_dim(a), size.to_dim(b)
    if left and right and on_dims then return size.wrap(on_dims(left, right)) end
    local other = getmetatable(size.is(a) and b or a)
    if other ~= Size and type(other) == "table" and other.__name == "tensor" then return other[event](a, b) end
    if not ((left or type(a) == "number") and (right or type(b) == "number")) then operands("size", a, b) end
    return on_numbers(as_scalar(a), as_scalar(b))
  end
end

local function add(a, b)
  return a + b
end
local function subtract(a, b)
  return a - b
end
local function multiply(a, b)
  return a * b
end

arithmetic("__add", add, add)
arithmetic("__sub", subtract, subtract)
arithmetic("__mul", multiply, multiply)
arithmetic("__mod", function(a, b)
  return a % b
end, dims.mod)
arithmetic("__idiv", function(a, b)
  return (a / b):floor()
end, dims.floor_div)
arithmetic("__div", function(a, b)
  return a / b
end)
arithmetic("__pow", function(a, b)
  return a ^ b
end)

function Size:__unm()
  return size.wrap(-self._dim)
end

-- Sizes are whole, so a fraction in a comparison can be rounded without changing the answer: n <= 2.5 is n <= 2.
local function rounded(value, round)
  return type(value) == "number" and round(value) or value
end

function Size.__le(a, b)
  return dims.at_most(operands("<=", rounded(a, math.ceil), rounded(b, math.floor)))
end

function Size.__lt(a, b)
  local left, right = operands("<", rounded(a, math.floor), rounded(b, math.ceil))
  return not dims.at_most(right, left)
end

--- `self < other`, which LuaJIT's operator refuses between a size and a number.
---@param other lt.Size|number
---@return boolean
function Size:lt(other)
  return Size.__lt(self, other)
end

--- `self <= other`.
---@param other lt.Size|number
---@return boolean
function Size:le(other)
  return Size.__le(self, other)
end

--- `self > other`.
---@param other lt.Size|number
---@return boolean
function Size:gt(other)
  return Size.__lt(other, self)
end

--- `self >= other`.
---@param other lt.Size|number
---@return boolean
function Size:ge(other)
  return Size.__le(other, self)
end

function Size.__eq(a, b)
  return size.is(a) and size.is(b) and dims.equal(a._dim, b._dim)
end

--- Equality with a number, which Lua's `==` cannot give.
---@param other lt.Size|integer
---@return boolean
function Size:eq(other)
  return dims.equal(operands("eq", self, other))
end

--- The smaller of two sizes, which stays dynamic under a trace.
---@param other lt.Size|integer
---@return lt.Size
function Size:min(other)
  return size.wrap(dims.min(operands("min", self, other)))
end

--- The larger of two sizes, which stays dynamic under a trace.
---@param other lt.Size|integer
---@return lt.Size
function Size:max(other)
  return size.wrap(dims.max(operands("max", self, other)))
end

--- The same as `//`.
---@param other lt.Size|integer
---@return lt.Size
function Size:floor_div(other)
  return size.wrap(dims.floor_div(operands("floor_div", self, other)))
end

--- The integer. Like `x:size(d)`, it ties a trace to that value.
---@return integer
function Size:value()
  check.self("value", self, Size)
  return dims.pin(self._dim)
end

function Size:__tostring()
  return tostring(self:value())
end

stray_options.guard_all(Size)

function Size.__concat(a, b)
  return tostring(a) .. tostring(b)
end

return size
