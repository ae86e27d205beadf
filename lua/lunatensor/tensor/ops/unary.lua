--- The methods that compute each element from the same element of one tensor.

local class = require("lunatensor.tensor.class")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local ops = require("lunatensor.tensor.ops")

---@alias lt.Unary fun(self: lt.Tensor): lt.Tensor

---@class lt.Tensor
---@field neg lt.Unary Each element negated: the same as `-x`.
---@field abs lt.Unary The absolute value of each element.
---@field sign lt.Unary -1, 0 or 1, by the sign of each element.
---@field floor lt.Unary Each element rounded down.
---@field exp lt.Unary e to the power of each element. It is 0 below -87.3.
---@field expm1 lt.Unary exp(x) - 1, accurate near 0.
---@field log lt.Unary The natural logarithm of each element.
---@field log1p lt.Unary log(1 + x), accurate near 0.
---@field log2 lt.Unary The logarithm of each element to base 2.
---@field log10 lt.Unary The logarithm of each element to base 10.
---@field sqrt lt.Unary The square root of each element.
---@field rsqrt lt.Unary 1 over the square root of each element.
---@field sin lt.Unary The sine of each element, an angle in radians.
---@field cos lt.Unary The cosine of each element, an angle in radians.
---@field tan lt.Unary The tangent of each element, an angle in radians.
---@field asin lt.Unary The inverse sine of each element, in radians.
---@field acos lt.Unary The inverse cosine of each element, in radians.
---@field atan lt.Unary The inverse tangent of each element, in radians.
---@field sinh lt.Unary The hyperbolic sine of each element.
---@field cosh lt.Unary The hyperbolic cosine of each element.
---@field tanh lt.Unary The hyperbolic tangent of each element.
---@field asinh lt.Unary The inverse hyperbolic sine of each element.
---@field acosh lt.Unary The inverse hyperbolic cosine of each element.
---@field atanh lt.Unary The inverse hyperbolic tangent of each element.
---@field erf lt.Unary The error function of each element.
---@field sigmoid lt.Unary The logistic function, 1 / (1 + exp(-x)).
---@field relu lt.Unary The rectifier, max(x, 0).
---@field gelu lt.Unary The GELU activation: x times the standard normal distribution function of x.
---@field gelu_tanh lt.Unary The tanh approximation of GELU, which GPT-2 uses.
---@field silu lt.Unary The SiLU (swish) activation, x * sigmoid(x).
---@field softplus lt.Unary log(1 + exp(x)), without overflow.
---@field logical_not lt.Unary True where an element is 0 or false.
---@field isfinite lt.Unary True where an element is neither infinite nor NaN.
---@field ceil lt.Unary Each element rounded up.
---@field round lt.Unary Each element rounded to the nearest whole number, and a half to the even one.
---@field isnan lt.Unary True where an element is NaN.
---@field isinf lt.Unary True where an element is infinite, of either sign.
local Tensor = class.Tensor

local function define(name, compute)
  Tensor[name] = function(self, extra)
    -- PyTorch's `x:gelu("tanh")` or `x:round(2)` would otherwise quietly mean something else.
    if extra ~= nil then errors.raise("%s: takes no argument, but was given %s", name, errors.describe(extra)) end
    return compute(class.expect(name, self))
  end
end

local SAME_AS_OPS = [[
  neg abs sign floor exp expm1 log log1p log2 log10 sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh
  atanh erf sigmoid relu gelu gelu_tanh silu softplus logical_not isfinite
]]

for name in SAME_AS_OPS:gmatch("[a-z0-9_]+") do
  define(name, ops[name])
end

define("ceil", function(x)
  return dtypes.is_float[x._dtype] and -ops.floor(-x) or ops.copy(x)
end)

define("round", function(x)
  return dtypes.is_float[x._dtype] and ops.round(x) or ops.copy(x)
end)

define("isnan", function(x)
  return ops.ne(x, x)
end)

define("isinf", function(x)
  return ops.abs(x):eq(math.huge)
end)
