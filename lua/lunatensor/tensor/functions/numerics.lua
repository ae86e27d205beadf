--- Methods that compare whole tensors, and that clean up values which are not finite.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local dtypes = require("lunatensor.tensor.dtypes")
local memory = require("lunatensor.tensor.memory")
local promotion = require("lunatensor.tensor.promotion")
local shapes = require("lunatensor.tensor.sizes.shapes")

---@class lt.Tensor
local Tensor = class.Tensor

local LARGEST = { float32 = (2 - 2 ^ -23) * 2 ^ 127, bfloat16 = (2 - 2 ^ -7) * 2 ^ 127, float16 = 65504 }

---@class lt.NanToNumOptions
---@field nan? number what NaN becomes; 0 by default
---@field posinf? number what infinity becomes; by default the dtype's largest number
---@field neginf? number what minus infinity becomes; by default the dtype's lowest number

local NAN_OPTIONS = { nan = check.default(check.number, 0), posinf = check.number, neginf = check.number }

--- A copy with numbers in place of NaN and the infinities.
---@param options? lt.NanToNumOptions
---@return lt.Tensor
function Tensor:nan_to_num(options)
  options = check.options("nan_to_num", options, NAN_OPTIONS)
  if not dtypes.is_float[class.expect("nan_to_num", self)._dtype] then return self:clone() end
  return self
    :masked_fill(self:isnan(), options.nan)
    :masked_fill(self:eq(math.huge), options.posinf or LARGEST[self._dtype])
    :masked_fill(self:eq(-math.huge), options.neginf or -LARGEST[self._dtype])
end

local function holds_everywhere(caller, truths)
  return memory.readable(caller, truths:all()):read(0, 1)[1]
end

--- Whether another tensor has the same shape and equal elements. Lua's `==` only tells whether it is the same object.
---@param other lt.Tensor
---@return boolean
function Tensor:equal(other)
  local same_shape = shapes.require_same(class.expect("equal", self)._shape, class.expect("equal", other)._shape)
  return same_shape and holds_everywhere("equal", self:eq(other))
end

---@class lt.AllcloseOptions
---@field rtol? number the tolerance relative to `other`; 1e-5 by default
---@field atol? number the absolute tolerance, which is added to that; 1e-8 by default
---@field equal_nan? boolean NaN counts as close to NaN

local CLOSE_OPTIONS = {
  rtol = check.default(check.non_negative, 1e-5),
  atol = check.default(check.non_negative, 1e-8),
  equal_nan = check.boolean,
}

--- Whether |x - other| <= atol + rtol * |other| for all elements, which broadcast.
---@param other lt.Tensor
---@param options? lt.AllcloseOptions
---@return boolean
function Tensor:allclose(other, options)
  options = check.options("allclose", options, CLOSE_OPTIONS)
  shapes.broadcast("allclose", class.expect("allclose", self)._shape, class.expect("allclose", other)._shape)
  local wide = dtypes.is_float[promotion.common({ self, other })] and "float32" or "int64"
  local a, b = promotion.cast(self, wide), promotion.cast(other, wide)
  local distance = (a - b):abs()
  local close = distance:le(options.atol + options.rtol * b:abs()):logical_and(distance:isfinite()):logical_or(a:eq(b))
  return holds_everywhere("allclose", options.equal_nan and close:logical_or(a:isnan():logical_and(b:isnan())) or close)
end
