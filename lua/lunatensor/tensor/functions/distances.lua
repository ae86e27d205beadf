--- Norms, and the similarities and distances that are made of them. They compute in float32.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local dims = require("lunatensor.tensor.sizes.dims")
local errors = require("lunatensor.util.errors")
local ops = require("lunatensor.tensor.ops")
local promotion = require("lunatensor.tensor.promotion")
local reduce = require("lunatensor.tensor.ops.reduce")
local shapes = require("lunatensor.tensor.sizes.shapes")

---@class lt.Tensor
local Tensor = class.Tensor

local KEEP = { keepdim = true }
local ORDER = check.default(check.number, 2)

--- The most elements of a difference [rows, rows, width] that `cdist` holds to get the Euclidean distance exactly.
--- Beyond that it expands the square into a matrix product, which is far faster but loses digits near 0.
local MOST_DIFFERENCES = 2 ^ 20

local function widened(caller, x)
  return promotion.cast(class.expect(caller, x), "float32")
end

--- A power of a magnitude. At 0 its gradient is 0, where that of an exponent below 1 would be infinite.
local function power(x, exponent)
  if exponent >= 1 then return x ^ exponent end
  local is_zero = x:le(0)
  local safe = x:masked_fill(is_zero, 1)
  return (exponent == 0.5 and safe:sqrt() or safe ^ exponent):masked_fill(is_zero, 0 ^ exponent)
end

local function norm(x, p, attributes)
  if p == 2 then return power(ops.sum(x * x, attributes), 0.5) end
  if p == 1 then return ops.sum(x:abs(), attributes) end
  if p == 0 then return ops.sum(x:ne(0), attributes):to("float32") end
  if math.abs(p) == math.huge then return (p > 0 and ops.max or ops.min)(x:abs(), attributes) end
  return power(ops.sum(power(x:abs(), p), attributes), 1 / p)
end

---@class lt.NormOptions: lt.ReduceOptions
---@field p? number the order: 2 (the default) is Euclidean, 1 sums magnitudes, and math.huge takes the largest

--- The vector norm of the elements.
---@param axes? integer|integer[] the axes to reduce; by default all
---@param options? lt.NormOptions
---@return lt.Tensor
function Tensor:norm(axes, options)
  local attributes, given = reduce.attributes("norm", self, axes, options, { p = ORDER })
  return promotion.cast(norm(widened("norm", self), given.p, attributes), promotion.float(self._dtype))
end

local function normalize(caller, x, axes, p, eps)
  return x / norm(x, p, (reduce.attributes(caller, x, axes == nil and -1 or axes, KEEP))):clamp(eps)
end

---@class lt.NormalizeOptions
---@field p? number the order of the norm; 2 by default
---@field eps? number the least that is divided by; 1e-12 by default

--- Each vector along an axis divided by its norm.
---@param axis? integer|integer[] the last by default
---@param options? lt.NormalizeOptions
---@return lt.Tensor
function Tensor:normalize(axis, options)
  options = check.options("normalize", options, { p = ORDER, eps = check.default(check.non_negative, 1e-12) })
  local y = normalize("normalize", widened("normalize", self), axis, options.p, options.eps)
  return promotion.cast(y, promotion.float(self._dtype))
end

---@class lt.CosineOptions
---@field eps? number the least norm that is divided by; 1e-8 by default

--- The cosine of the angle between this tensor's vectors and another's, which broadcast.
---@param other lt.Tensor
---@param axis? integer along which the vectors lie; the last by default
---@param options? lt.CosineOptions
---@return lt.Tensor
function Tensor:cosine_similarity(other, axis, options)
  local caller = "cosine_similarity"
  local eps = check.options(caller, options, { eps = check.default(check.non_negative, 1e-8) }).eps
  local a, b = widened(caller, self), widened(caller, other)
  local shape = shapes.broadcast(caller, a._shape, b._shape)
  axis = shapes.axis(caller, axis == nil and -1 or axis, #shape)
  return (normalize(caller, a:expand(shape), axis, 2, eps) * normalize(caller, b:expand(shape), axis, 2, eps)):sum(axis)
end

---@class lt.CdistOptions
---@field p? number the order of the norm; 2 by default

--- The distance from each row of this [..., m, width] to each row of another [..., n, width], as [..., m, n].
---@param other lt.Tensor
---@param options? lt.CdistOptions
---@return lt.Tensor
function Tensor:cdist(other, options)
  local p = check.options("cdist", options, { p = ORDER }).p
  if p < 0 then errors.raise("cdist: option 'p' must be 0 or more, not %s", errors.describe(p)) end
  local a, b = widened("cdist", self), widened("cdist", other)
  if #a._shape < 2 or #b._shape < 2 or not dims.require_equal(a._shape[#a._shape], b._shape[#b._shape]) then
    errors.raise("cdist: expected matrices of one width, not %s and %s", shapes.text(a._shape), shapes.text(b._shape))
  end
  local left, right = a:unsqueeze(-2), b:unsqueeze(-3)
  local shape = shapes.broadcast("cdist", left._shape, right._shape)
  if p ~= 2 or dims.at_most(shapes.count(shape), MOST_DIFFERENCES) then
    return norm(left - right, p, { axes = { #shape }, keepdim = false })
  end
  return power((a * a):sum(-1, KEEP) + (b * b):sum(-1):unsqueeze(-2) - 2 * a:matmul(b:transpose(-1, -2)), 0.5)
end

--- The outer product of two vectors: element [i, j] is this one's i-th times the other's j-th.
---@param other lt.Tensor
---@return lt.Tensor
function Tensor:outer(other)
  local rank, other_rank = #class.expect("outer", self)._shape, #class.expect("outer", other)._shape
  if rank ~= 1 or other_rank ~= 1 then
    errors.raise("outer: expected two vectors, not %s and %s", shapes.text(self._shape), shapes.text(other._shape))
  end
  return self:unsqueeze(2) * other
end
