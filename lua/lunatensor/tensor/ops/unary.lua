--- The methods that compute each element from the same element of one tensor.

local class = require("lunatensor.tensor.class")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local ops = require("lunatensor.tensor.ops")

---@class lt.Tensor
local Tensor = class.Tensor

--- Any argument is refused, since PyTorch's `x:gelu("tanh")` or `x:round(2)` would otherwise quietly mean less.
local function operand(caller, x, extra)
  if extra ~= nil then errors.raise("%s: takes no argument, but was given %s", caller, errors.describe(extra)) end
  return class.expect(caller, x)
end

--- Each element negated: the same as `-x`.
---@return lt.Tensor
function Tensor:neg(...)
  return ops.neg(operand("neg", self, ...))
end

--- The absolute value of each element.
---@return lt.Tensor
function Tensor:abs(...)
  return ops.abs(operand("abs", self, ...))
end

--- -1, 0 or 1, by the sign of each element.
---@return lt.Tensor
function Tensor:sign(...)
  return ops.sign(operand("sign", self, ...))
end

--- Each element rounded down.
---@return lt.Tensor
function Tensor:floor(...)
  return ops.floor(operand("floor", self, ...))
end

--- e to the power of each element. It is 0 below -87.3.
---@return lt.Tensor
function Tensor:exp(...)
  return ops.exp(operand("exp", self, ...))
end

--- exp(x) - 1, accurate near 0.
---@return lt.Tensor
function Tensor:expm1(...)
  return ops.expm1(operand("expm1", self, ...))
end

--- The natural logarithm of each element.
---@return lt.Tensor
function Tensor:log(...)
  return ops.log(operand("log", self, ...))
end

--- log(1 + x), accurate near 0.
---@return lt.Tensor
function Tensor:log1p(...)
  return ops.log1p(operand("log1p", self, ...))
end

--- The logarithm of each element to base 2.
---@return lt.Tensor
function Tensor:log2(...)
  return ops.log2(operand("log2", self, ...))
end

--- The logarithm of each element to base 10.
---@return lt.Tensor
function Tensor:log10(...)
  return ops.log10(operand("log10", self, ...))
end

--- The square root of each element.
---@return lt.Tensor
function Tensor:sqrt(...)
  return ops.sqrt(operand("sqrt", self, ...))
end

--- 1 over the square root of each element.
---@return lt.Tensor
function Tensor:rsqrt(...)
  return ops.rsqrt(operand("rsqrt", self, ...))
end

--- The sine of each element, an angle in radians.
---@return lt.Tensor
function Tensor:sin(...)
  return ops.sin(operand("sin", self, ...))
end

--- The cosine of each element, an angle in radians.
---@return lt.Tensor
function Tensor:cos(...)
  return ops.cos(operand("cos", self, ...))
end

--- The tangent of each element, an angle in radians.
---@return lt.Tensor
function Tensor:tan(...)
  return ops.tan(operand("tan", self, ...))
end

--- The inverse sine of each element, in radians.
---@return lt.Tensor
function Tensor:asin(...)
  return ops.asin(operand("asin", self, ...))
end

--- The inverse cosine of each element, in radians.
---@return lt.Tensor
function Tensor:acos(...)
  return ops.acos(operand("acos", self, ...))
end

--- The inverse tangent of each element, in radians.
---@return lt.Tensor
function Tensor:atan(...)
  return ops.atan(operand("atan", self, ...))
end

--- The hyperbolic sine of each element.
---@return lt.Tensor
function Tensor:sinh(...)
  return ops.sinh(operand("sinh", self, ...))
end

--- The hyperbolic cosine of each element.
---@return lt.Tensor
function Tensor:cosh(...)
  return ops.cosh(operand("cosh", self, ...))
end

--- The hyperbolic tangent of each element.
---@return lt.Tensor
function Tensor:tanh(...)
  return ops.tanh(operand("tanh", self, ...))
end

--- The inverse hyperbolic sine of each element.
---@return lt.Tensor
function Tensor:asinh(...)
  return ops.asinh(operand("asinh", self, ...))
end

--- The inverse hyperbolic cosine of each element.
---@return lt.Tensor
function Tensor:acosh(...)
  return ops.acosh(operand("acosh", self, ...))
end

--- The inverse hyperbolic tangent of each element.
---@return lt.Tensor
function Tensor:atanh(...)
  return ops.atanh(operand("atanh", self, ...))
end

--- The error function of each element.
---@return lt.Tensor
function Tensor:erf(...)
  return ops.erf(operand("erf", self, ...))
end

--- The logistic function, 1 / (1 + exp(-x)).
---@return lt.Tensor
function Tensor:sigmoid(...)
  return ops.sigmoid(operand("sigmoid", self, ...))
end

--- The rectifier, max(x, 0).
---@return lt.Tensor
function Tensor:relu(...)
  return ops.relu(operand("relu", self, ...))
end

--- The GELU activation: x times the standard normal distribution function of x.
---@return lt.Tensor
function Tensor:gelu(...)
  return ops.gelu(operand("gelu", self, ...))
end

--- The tanh approximation of GELU, which GPT-2 uses.
---@return lt.Tensor
function Tensor:gelu_tanh(...)
  return ops.gelu_tanh(operand("gelu_tanh", self, ...))
end

--- The SiLU (swish) activation, x * sigmoid(x).
---@return lt.Tensor
function Tensor:silu(...)
  return ops.silu(operand("silu", self, ...))
end

--- log(1 + exp(x)), without overflow.
---@return lt.Tensor
function Tensor:softplus(...)
  return ops.softplus(operand("softplus", self, ...))
end

--- True where an element is 0 or false.
---@return lt.Tensor
function Tensor:logical_not(...)
  return ops.logical_not(operand("logical_not", self, ...))
end

--- True where an element is neither infinite nor NaN.
---@return lt.Tensor
function Tensor:isfinite(...)
  return ops.isfinite(operand("isfinite", self, ...))
end

--- Each element rounded up.
---@return lt.Tensor
function Tensor:ceil(...)
  return dtypes.is_float[operand("ceil", self, ...)._dtype] and -ops.floor(-self) or ops.copy(self)
end

--- Each element rounded to the nearest whole number, and a half to the even one.
---@return lt.Tensor
function Tensor:round(...)
  return dtypes.is_float[operand("round", self, ...)._dtype] and ops.round(self) or ops.copy(self)
end

--- True where an element is NaN.
---@return lt.Tensor
function Tensor:isnan(...)
  return ops.ne(operand("isnan", self, ...), self)
end

--- True where an element is infinite, of either sign.
---@return lt.Tensor
function Tensor:isinf(...)
  return ops.abs(operand("isinf", self, ...)):eq(math.huge)
end
