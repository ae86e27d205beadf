--- The methods and operators of the elementwise ops. Numbers, booleans and size objects may stand for tensors.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local ops = require("lunatensor.tensor.ops")
local promotion = require("lunatensor.tensor.promotion")
local views = require("lunatensor.tensor.views")

local UNARY = {
  "neg",
  "abs",
  "sign",
  "floor",
  "exp",
  "log",
  "sqrt",
  "rsqrt",
  "sin",
  "cos",
  "erf",
  "tanh",
  "sigmoid",
  "relu",
  "gelu",
  "gelu_tanh",
  "silu",
  "softplus",
  "logical_not",
  "isfinite",
}
local BINARY = {
  "add",
  "sub",
  "mul",
  "div",
  "floor_divide",
  "mod",
  "pow",
  "minimum",
  "maximum",
  "eq",
  "ne",
  "lt",
  "le",
  "gt",
  "ge",
  "logical_and",
  "logical_or",
}
local OPERATORS =
  { __add = "add", __sub = "sub", __mul = "mul", __div = "div", __idiv = "floor_divide", __mod = "mod", __pow = "pow" }

---@class lt.Tensor
local Tensor = class.Tensor

local arithmetic = {}

--- Numbers enter as float32 or int64, so that only the result is rounded to a narrower dtype.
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
  local power = name == "pow" and small_power(a, b)
  if power then return power end
  local operands = { a, b }
  local dtype = promotion.operands(name, operands, 2)
  return narrowed(ops[name](operands[1], operands[2]), dtype)
end

for _, name in ipairs(UNARY) do
  Tensor[name] = function(self, extra)
    if extra ~= nil then errors.raise("%s: takes no argument, but was given %s", name, errors.describe(extra)) end
    return ops[name](class.expect(name, self))
  end
end

for _, name in ipairs(BINARY) do
  Tensor[name] = function(self, other)
    return binary(name, class.expect(name, self), other)
  end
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

for _, name in ipairs({ "add", "sub", "mul", "div" }) do
  local caller = name .. "_"
  Tensor[caller] = function(self, other)
    if not dtypes.is_float[class.expect(caller, self)._dtype] then other = check.to_integer(other) or other end
    local result = binary(name, self, other)
    if promotion.outranks(result._dtype, self._dtype) then
      errors.raise("%s: the result is %s, which a tensor of %s cannot hold", caller, result._dtype, self._dtype)
    end
    views.write(caller, self, result)
    return self
  end
end

return arithmetic
