--- Type promotion: the common dtype of mixed operands, and how Lua numbers become operands.

local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local dtypes = require("lunatensor.tensor.dtypes")
local eager = require("lunatensor.tensor.eager")
local errors = require("lunatensor.util.errors")
local ops = require("lunatensor.tensor.ops")
local scope = require("lunatensor.tensor.scope")
local size = require("lunatensor.tensor.sizes.size")

---@alias lt.TensorLike lt.Tensor|lt.Size|number|boolean

local promotion = {}

local ORDER = { bool = 1, uint8 = 2, int32 = 3, int64 = 4, float16 = 5, bfloat16 = 5, float32 = 6 }
local FAMILY = { bool = 1, uint8 = 2, int32 = 2, int64 = 2, float16 = 3, bfloat16 = 3, float32 = 3 }
local WIDEST = { "bool", "int64", "float32" }

--- The dtype that holds both. `a` may be nil.
---@param a lt.Dtype?
---@param b lt.Dtype
---@return lt.Dtype
function promotion.join(a, b)
  if not a or a == b then return b end
  if ORDER[a] == ORDER[b] then return "float32" end
  return ORDER[a] > ORDER[b] and a or b
end

--- The dtype that holds the tensors from the `first` on.
---@param tensors lt.Layout[]
---@param first? integer
---@return lt.Dtype
function promotion.common(tensors, first)
  local dtype
  for i = first or 1, #tensors do
    dtype = promotion.join(dtype, tensors[i]._dtype)
  end
  return dtype
end

--- Whether `dtype` is of a higher family than `other`: bool, then the integers, then the floats.
---@param dtype lt.Dtype
---@param other lt.Dtype
---@return boolean
function promotion.outranks(dtype, other)
  return FAMILY[dtype] > FAMILY[other]
end

--- The dtype itself if it is a float, or else float32.
---@param dtype lt.Dtype
---@return lt.Dtype
function promotion.float(dtype)
  return dtypes.is_float[dtype] and dtype or "float32"
end

--- `x` if it has that dtype, or else a copy that has.
---@param x lt.Tensor
---@param dtype lt.Dtype
---@return lt.Tensor
function promotion.cast(x, dtype)
  return x._dtype == dtype and x or ops.copy(x, { dtype = dtype })
end

--- The number or dim that a number, boolean or size object stands for, and its dtype.
---@param caller string
---@param value any
---@return lt.Dim|number, lt.Dtype
function promotion.constant(caller, value)
  if type(value) == "boolean" then return value and 1 or 0, "bool" end
  if compat.number_kind(value) == "float" then return value, "float32" end
  local dim = size.to_dim(value)
  if not dim then errors.raise("%s: expected a tensor or a number, not %s", caller, errors.describe(value)) end
  ---@cast dim -nil
  return dim, "int64"
end

local NO_AXES = {}

--- Outside a trace the number is written at once, which is several times quicker than running an op.
local function scalar(value, dtype)
  local current = scope.current()
  if type(value) ~= "number" or current.trace or current.rewriter then
    return ops.full({ shape = NO_AXES, value = value, dtype = dtype })
  end
  local x = eager:allocate(NO_AXES, dtype)
  x._native:write(0, { value })
  return x
end

--- Makes 0-d tensors of those among the first `count` values that aren't tensors, in place. Returns the promoted dtype.
--- Numbers are weakly typed: they can turn integers into floats but never widen, so bfloat16 times 0.5 is bfloat16.
---@param caller string
---@param values any[]
---@param count integer
---@return lt.Dtype
function promotion.operands(caller, values, count)
  local strong, weak
  for i = 1, count do
    if class.is(values[i]) then
      strong = promotion.join(strong, values[i]._dtype)
    else
      weak = promotion.join(weak, (select(2, promotion.constant(caller, values[i]))))
    end
  end
  local dtype = weak and (not strong or promotion.outranks(weak, strong)) and weak or strong
  for i = 1, weak and count or 0 do
    if not class.is(values[i]) then values[i] = scalar(promotion.constant(caller, values[i]), WIDEST[FAMILY[dtype]]) end
  end
  return dtype
end

return promotion
