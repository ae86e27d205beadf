--- Random tensors of other kinds than uniform and normal, which are made of those two.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local create = require("lunatensor.tensor.ops.create")
local dims = require("lunatensor.tensor.sizes.dims")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local operands = require("lunatensor.tensor.ops.operands")
local ops = require("lunatensor.tensor.ops")
local promotion = require("lunatensor.tensor.promotion")
local random = require("lunatensor.tensor.ops.random")
local shapes = require("lunatensor.tensor.sizes.shapes")
local size = require("lunatensor.tensor.sizes.size")
local stray_options = require("lunatensor.util.stray_options")
local tables = require("lunatensor.util.tables")
local views = require("lunatensor.tensor.views")

---@class lt.Tensor
local Tensor = class.Tensor

local sampling = {}

--- A uniform float32 has more random bits than this, so scaling it gives each of these integers equally often.
local DIGIT = 0x200000

--- Up to this magnitude a float dtype holds every integer.
local EXACT_UP_TO = { float32 = 0x1000000, float16 = 2048, bfloat16 = 256 }

--- int64 numbers of 63 random bits, from three draws.
local function random_bits(shape)
  local function digit()
    return (random.rand(shape) * DIGIT):to("int64")
  end
  return (digit() * DIGIT + digit()) * DIGIT + digit()
end

local function float_like(caller, x, dtype)
  class.expect(caller, x)
  if dtype == nil and not dtypes.is_float[x._dtype] then
    errors.raise("%s: expected a float tensor, not one of %s", caller, x._dtype)
  end
  return x._shape, dtype or x._dtype
end

--- Uniform in [0, 1), in the shape of `x`.
---@param x lt.Tensor
---@param dtype? lt.Dtype that of `x` by default
---@return lt.Tensor
function sampling.rand_like(x, dtype)
  return random.rand(float_like("rand_like", x, dtype))
end

--- Standard normal, in the shape of `x`.
---@param x lt.Tensor
---@param dtype? lt.Dtype that of `x` by default
---@return lt.Tensor
function sampling.randn_like(x, dtype)
  return random.randn(float_like("randn_like", x, dtype))
end

--- Integers from `low` up to but without `high`: `randint(high, shape)`, or `randint(low, high, shape)`. A dtype may
--- follow; it is int64 by default.
---@param ... integer|lt.Size|(integer|lt.Size)[]|lt.Dtype
---@return lt.Tensor
function sampling.randint(...)
  local given = compat.pack(...)
  if tables.is_list(given[2]) then given = compat.pack(0, ...) end
  stray_options.refuse("randint", given[5])
  local low = check.argument("randint", "the low end", given[1], size.kind)
  local high = check.argument("randint", "the high end", given[2], size.kind)
  local shape = shapes.argument("randint", given[3])
  local dtype = check.argument("randint", "the dtype", given[4], check.default(dtypes.kind, "int64"))
  if not dims.require_at_most(1, high - low) then
    errors.raise("randint: there is no integer from %s up to but without %s", dims.text(low), dims.text(high))
  end
  local exact = EXACT_UP_TO[dtype]
  if exact and not (dims.require_at_most(-exact, low) and dims.require_at_most(high - 1, exact)) then
    errors.raise("randint: %s holds every integer only from %d to %d", dtype, -exact, exact)
  end
  create.held("randint", low, dtype)
  create.held("randint", high - 1, dtype)
  return promotion.cast(random_bits(shape) % size.wrap(high - low) + size.wrap(low), dtype)
end

--- The int64 numbers 0 to `count` - 1, in a random order.
---@param count integer|lt.Size
---@return lt.Tensor
function sampling.randperm(count)
  return random_bits(shapes.validate("randperm", { check.argument("randperm", "the count", count, size.kind) })):argsort()
end

--- 1 with the probability that each element gives, and otherwise 0, in this tensor's dtype.
---@return lt.Tensor
function Tensor:bernoulli()
  local shape, dtype = float_like("bernoulli", self)
  local message = "the probabilities of bernoulli must be from 0 to 1"
  return random.rand(shape):lt(ops.checked(self, self:ge(0):logical_and(self:le(1)), { message = message })):to(dtype)
end

---@class lt.MultinomialOptions
---@field replacement? boolean an index may be drawn more than once

--- Draws `count` indices, from 0, along the last axis, with chances in proportion to the elements.
---@param count integer|lt.Size
---@param options? lt.MultinomialOptions
---@return lt.Tensor
function Tensor:multinomial(count, options)
  operands.expect_floats("multinomial", "the weights", class.expect("multinomial", self))
  local replacement = check.options("multinomial", options, { replacement = check.boolean }).replacement
  local draws = check.argument("multinomial", "the count", count, size.kind)
  local shape = shapes.validate("multinomial", shapes.replace(self._shape, #self._shape, draws))
  local weights = promotion.cast(self, "float32")
  local valid = weights:ge(0):logical_and(weights:isfinite()):all(-1, { keepdim = true })
  local possible = weights:gt(0):sum(-1, { keepdim = true })
  weights = ops.checked(weights, valid:logical_and(possible:ge(replacement and 1 or size.wrap(draws))), {
    message = "the weights of multinomial must be finite and not negative, with "
      .. (replacement and "one above 0" or "one above 0 for each draw"),
  })
  if replacement then
    -- Unscaled, a sum of large weights would overflow, and a share of tiny ones would round to 0.
    local ends = (weights / weights:max(-1, { keepdim = true })):cumsum()
    return ends:searchsorted((1 - random.rand(shape)) * ends:slice(-1, -1))
  end
  -- A race of exponential clocks: index i rings first with a chance in proportion to its weight.
  local times = (-(1 - random.rand(self._shape)):log()):log() - weights:log()
  return (select(2, times:topk(size.wrap(draws), -1, { largest = false })))
end

--- Fills it with normal random numbers.
---@param mean? number 0 by default
---@param std? number the standard deviation; 1 by default
---@return lt.Tensor self
function Tensor:normal_(mean, std)
  local shape, dtype = float_like("normal_", self)
  mean = check.argument("normal_", "the mean", mean, check.default(create.FINITE, 0))
  std = check.argument("normal_", "the standard deviation", std, check.default(check.non_negative, 1))
  views.write("normal_", self, ops.normal(random.key(), { shape = shape, dtype = dtype, mean = mean, deviation = std }))
  return self
end

--- Fills it with uniform random numbers.
---@param low? number 0 by default
---@param high? number 1 by default
---@return lt.Tensor self
function Tensor:uniform_(low, high)
  local shape, dtype = float_like("uniform_", self)
  low = check.argument("uniform_", "the low end", low, check.default(create.FINITE, 0))
  high = check.argument("uniform_", "the high end", high, check.default(create.FINITE, 1))
  if low > high then errors.raise("uniform_: the low end is above the high end") end
  views.write("uniform_", self, ops.uniform(random.key(), { shape = shape, dtype = dtype, low = low, high = high }))
  return self
end

return sampling
