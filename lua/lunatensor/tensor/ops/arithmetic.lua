--- The operators, and the elementwise methods of several operands. Numbers, booleans and size objects may stand for tensors.

local apply = require("lunatensor.tensor.apply")
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local create = require("lunatensor.tensor.ops.create")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local ops = require("lunatensor.tensor.ops")
local promotion = require("lunatensor.tensor.promotion")
local views = require("lunatensor.tensor.views")

local OPERATORS =
  { __add = "add", __sub = "sub", __mul = "mul", __div = "div", __idiv = "floor_divide", __mod = "mod", __pow = "pow" }

---@class lt.Tensor
local Tensor = class.Tensor

local arithmetic = {}

local NO_ATTRIBUTES = {}

--- Casts a result to the promoted dtype. Lua numbers enter an op as float32 or int64, so this is the only rounding.
local function narrowed(y, dtype)
  if y._dtype == "bool" or promotion.outranks(y._dtype, dtype) then return y end
  return promotion.cast(y, dtype)
end

--- Small whole powers are products, which are much faster.
local function small_power(x, exponent)
  if not (class.is(x) and x._dtype == "float32") then return nil end
  return exponent == 2 and ops.mul(x, x) or exponent == 3 and ops.mul(ops.mul(x, x), x) or nil
end

local function binary(name, a, b)
  if class.is(a) and class.is(b) then return apply(ops[name], NO_ATTRIBUTES, { a, b })[1] end
  local power = name == "pow" and small_power(a, b)
  if power then return power end
  local operands = { a, b }
  local dtype = promotion.operands(name, operands, 2)
  return narrowed(ops[name](operands[1], operands[2]), dtype)
end

local function method(name, x, other)
  return binary(name, class.expect(name, x), other)
end

--- The sum: the same as `x + other`.
---@param other lt.TensorLike
---@return lt.Tensor
function Tensor:add(other)
  return method("add", self, other)
end

--- The difference: the same as `x - other`.
---@param other lt.TensorLike
---@return lt.Tensor
function Tensor:sub(other)
  return method("sub", self, other)
end

--- The elementwise product: the same as `x * other`.
---@param other lt.TensorLike
---@return lt.Tensor
function Tensor:mul(other)
  return method("mul", self, other)
end

--- The quotient, always a float: the same as `x / other`.
---@param other lt.TensorLike
---@return lt.Tensor
function Tensor:div(other)
  return method("div", self, other)
end

--- The quotient rounded down, as Lua's `//` gives it.
---@param other lt.TensorLike
---@return lt.Tensor
function Tensor:floor_divide(other)
  return method("floor_divide", self, other)
end

--- The remainder, with the divisor's sign: the same as `x % other`.
---@param other lt.TensorLike
---@return lt.Tensor
function Tensor:mod(other)
  return method("mod", self, other)
end

--- Each element to a power: the same as `x ^ other`.
---@param other lt.TensorLike
---@return lt.Tensor
function Tensor:pow(other)
  return method("pow", self, other)
end

--- The angle of the point (`other`, x), from -pi to pi.
---@param other lt.TensorLike
---@return lt.Tensor
function Tensor:atan2(other)
  return method("atan2", self, other)
end

--- The smaller of each pair of elements, or NaN if either is.
---@param other lt.TensorLike
---@return lt.Tensor
function Tensor:minimum(other)
  return method("minimum", self, other)
end

--- The larger of each pair of elements, or NaN if either is.
---@param other lt.TensorLike
---@return lt.Tensor
function Tensor:maximum(other)
  return method("maximum", self, other)
end

--- True where the elements are equal.
---@param other lt.TensorLike
---@return lt.Tensor
function Tensor:eq(other)
  return method("eq", self, other)
end

--- True where the elements differ.
---@param other lt.TensorLike
---@return lt.Tensor
function Tensor:ne(other)
  return method("ne", self, other)
end

--- True where an element is less than the other's.
---@param other lt.TensorLike
---@return lt.Tensor
function Tensor:lt(other)
  return method("lt", self, other)
end

--- True where an element is at most the other's.
---@param other lt.TensorLike
---@return lt.Tensor
function Tensor:le(other)
  return method("le", self, other)
end

--- True where an element is greater than the other's.
---@param other lt.TensorLike
---@return lt.Tensor
function Tensor:gt(other)
  return method("gt", self, other)
end

--- True where an element is at least the other's.
---@param other lt.TensorLike
---@return lt.Tensor
function Tensor:ge(other)
  return method("ge", self, other)
end

--- True where neither element is 0 or false.
---@param other lt.TensorLike
---@return lt.Tensor
function Tensor:logical_and(other)
  return method("logical_and", self, other)
end

--- True where either element is not 0 or false.
---@param other lt.TensorLike
---@return lt.Tensor
function Tensor:logical_or(other)
  return method("logical_or", self, other)
end

for event, name in pairs(OPERATORS) do
  Tensor[event] = function(a, b)
    return binary(name, a, b)
  end
end

function Tensor:__unm()
  return ops.neg(self)
end

function Tensor:__len()
  return self:size(1)
end

function Tensor.__lt()
  errors.raise("Lua's <, <=, > and >= cannot compare tensors: use x:lt(y), le, gt or ge, or x:item()")
end

Tensor.__le = Tensor.__lt

local function choose(caller, condition, yes, no)
  if class.expect(caller, condition)._dtype ~= "bool" then
    errors.raise("%s: the condition must be bool, not %s: compare it, as in x:ne(0)", caller, condition._dtype)
  end
  local operands = { yes, no }
  local dtype = promotion.operands(caller, operands, 2)
  return promotion.cast(ops.where(condition, operands[1], operands[2]), dtype)
end

--- Elements of `yes` where the condition is true, and of `no` elsewhere.
---@param condition lt.Tensor bool
---@param yes lt.TensorLike
---@param no lt.TensorLike
---@return lt.Tensor
function arithmetic.where(condition, yes, no)
  return choose("where", condition, yes, no)
end

--- A new tensor with `value` where the mask is true.
---@param mask lt.Tensor bool
---@param value lt.TensorLike
---@return lt.Tensor
function Tensor:masked_fill(mask, value)
  return choose("masked_fill", mask, value, class.expect("masked_fill", self))
end

--- Each element, moved into the range from `low` to `high`. One of them may be nil.
---@param low? lt.TensorLike
---@param high? lt.TensorLike
---@return lt.Tensor
function Tensor:clamp(low, high)
  if low == nil and high == nil then errors.raise("clamp: give a lower bound, an upper bound, or both") end
  local both = low ~= nil and high ~= nil
  local operands = { class.expect("clamp", self), low == nil and high or low, high }
  local dtype = promotion.operands("clamp", operands, both and 3 or 2)
  if both then return promotion.cast(ops.clamp(compat.unpack(operands)), dtype) end
  -- Unlike `maximum` and `minimum`, this leaves the whole gradient to an element that is at the bound.
  local beyond = (high == nil and ops.lt or ops.gt)(self, operands[2])
  return promotion.cast(ops.where(beyond, operands[2], self), dtype)
end

local function in_place(name, x, other)
  local caller = name .. "_"
  if not dtypes.is_float[class.expect(caller, x)._dtype] then other = check.to_integer(other) or other end
  local result = binary(name, x, other)
  if promotion.outranks(result._dtype, x._dtype) then
    errors.raise("%s: the result is %s, which a tensor of %s cannot hold", caller, result._dtype, x._dtype)
  end
  views.write(caller, x, result)
  return x
end

--- Adds `other` in place.
---@param other lt.TensorLike
---@return lt.Tensor self
function Tensor:add_(other)
  return in_place("add", self, other)
end

--- Subtracts `other` in place.
---@param other lt.TensorLike
---@return lt.Tensor self
function Tensor:sub_(other)
  return in_place("sub", self, other)
end

--- Multiplies by `other` in place.
---@param other lt.TensorLike
---@return lt.Tensor self
function Tensor:mul_(other)
  return in_place("mul", self, other)
end

--- Divides by `other` in place.
---@param other lt.TensorLike
---@return lt.Tensor self
function Tensor:div_(other)
  return in_place("div", self, other)
end

--- Writes `value` where the mask is true.
---@param mask lt.Tensor bool; it broadcasts to this tensor's shape
---@param value lt.TensorLike
---@return lt.Tensor self
function Tensor:masked_fill_(mask, value)
  local filling = create.operand("masked_fill_", value, class.expect("masked_fill_", self)._dtype)
  views.write("masked_fill_", self, choose("masked_fill_", mask, filling, self))
  return self
end

return arithmetic
