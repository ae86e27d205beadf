--- Tensors made from a shape and a few numbers.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local dims = require("lunatensor.tensor.sizes.dims")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local ops = require("lunatensor.tensor.ops")
local shapes = require("lunatensor.tensor.sizes.shapes")
local size = require("lunatensor.tensor.sizes.size")
local views = require("lunatensor.tensor.views")

---@class lt.Tensor
local Tensor = class.Tensor

local create = {}

local DTYPE = check.default(dtypes.kind, "float32")
local RANGES = { bool = { 0, 1 }, uint8 = { 0, 255 }, int32 = { -0x80000000, 0x7fffffff } }

local function in_range(dim, dtype)
  local range = RANGES[dtype]
  return not range or (dims.require_at_most(range[1], dim) and dims.require_at_most(dim, range[2]))
end

--- The number or dim with which `full` writes a user's value.
local function held(caller, value, dtype)
  if type(value) == "boolean" then return value and 1 or 0 end
  if type(value) == "number" and dtypes.is_float[dtype] then return value end
  local dim = size.to_dim(value)
  if dim and in_range(dim, dtype) then return dim end
  local given = dim and dims.text(dim) or errors.describe(value)
  errors.raise("%s: expected a number that %s can hold, not %s", caller, dtype, given)
end

create.held = held

local function full(caller, shape, value, dtype)
  shape, dtype = shapes.argument(caller, shape), check.argument(caller, "the dtype", dtype, DTYPE)
  return ops.full({ shape = shape, value = held(caller, value, dtype), dtype = dtype })
end

--- A tensor with one value throughout.
---@param shape (integer|lt.Size)[]
---@param value number|boolean|lt.Size
---@param dtype? lt.Dtype float32 by default
---@return lt.Tensor
function create.full(shape, value, dtype)
  return full("full", shape, value, dtype)
end

--- A tensor of zeros.
---@param shape (integer|lt.Size)[]
---@param dtype? lt.Dtype float32 by default
---@return lt.Tensor
function create.zeros(shape, dtype)
  return full("zeros", shape, 0, dtype)
end

--- A tensor of ones.
---@param shape (integer|lt.Size)[]
---@param dtype? lt.Dtype float32 by default
---@return lt.Tensor
function create.ones(shape, dtype)
  return full("ones", shape, 1, dtype)
end

--- A user's value that is to be written into a tensor of `dtype`: a tensor as it is, and a number as a 0-d tensor.
--- Raises if that dtype cannot hold the number.
---@param caller string
---@param value lt.TensorLike
---@param dtype lt.Dtype
---@return lt.Tensor
function create.operand(caller, value, dtype)
  return class.is(value) and value --[[@as lt.Tensor]] or full(caller, {}, value, dtype)
end

local function full_like(caller, x, value, dtype)
  return full(caller, class.expect(caller, x)._shape, value, dtype == nil and x._dtype or dtype)
end

--- A tensor of the shape of `x`, with one value throughout.
---@param x lt.Tensor
---@param value number|boolean|lt.Size
---@param dtype? lt.Dtype that of `x` by default
---@return lt.Tensor
function create.full_like(x, value, dtype)
  return full_like("full_like", x, value, dtype)
end

--- Zeros in the shape of `x`.
---@param x lt.Tensor
---@param dtype? lt.Dtype that of `x` by default
---@return lt.Tensor
function create.zeros_like(x, dtype)
  return full_like("zeros_like", x, 0, dtype)
end

--- Ones in the shape of `x`.
---@param x lt.Tensor
---@param dtype? lt.Dtype that of `x` by default
---@return lt.Tensor
function create.ones_like(x, dtype)
  return full_like("ones_like", x, 1, dtype)
end

--- Writes one value, which may be a 0-d tensor, to every element.
---@param value lt.TensorLike
---@return lt.Tensor self
function Tensor:fill_(value)
  views.write("fill_", self, create.operand("fill_", value, class.expect("fill_", self)._dtype))
  return self
end

-- `start` and `step` are dims, or for a float dtype any numbers.
ops.define({
  name = "arange",
  shape = function(a)
    return { a.count }, a.dtype
  end,
  lower = function(machine, a, _, results)
    local y, integers, reals = machine:allocate(results[1]._shape, a.dtype), {}, {}
    for i, value in ipairs({ a.start, a.step }) do
      local dim = size.to_dim(value)
      integers[i], reals[i] = dim or 0, dim and 0 or value
    end
    machine:run("arange", { outputs = { y }, integers = integers, reals = reals })
    return y
  end,
  gradient = false,
})

local FINITE = check.kind("a finite number", function(v)
  return type(v) == "number" and v - v == 0
end)
create.FINITE = FINITE
local BOUND = check.either(size.kind, FINITE)

local function count_steps(start, stop, step)
  if size.to_dim(start) and size.to_dim(stop) and size.to_dim(step) then
    local sign = step > 0 and 1 or -1
    local span = sign * (stop - start)
    return dims.max(sign == step and span or dims.floor_div(span + sign * step - 1, sign * step), 0)
  end
  local function number(value)
    return type(value) == "number" and value or dims.pin(value)
  end
  return math.ceil(math.min(math.max((number(stop) - number(start)) / step, 0), 2 ^ 62))
end

--- `arange(stop)` or `arange(start, stop, step)`: from `start`, 0 by default, up to but without `stop`. The last
--- argument may be a dtype; by default it is int64, or float32 if a number has a fraction.
---@param ... number|lt.Size|lt.Dtype
---@return lt.Tensor
function create.arange(...)
  local bounds, count, dtype = { ... }, select("#", ...), nil
  while count > 0 and bounds[count] == nil do
    count = count - 1
  end
  if type(bounds[count]) == "string" then
    dtype, count = check.argument("arange", "the dtype", bounds[count], dtypes.kind), count - 1
  end
  if count < 1 or count > 3 then
    errors.raise("arange: takes a stop, or a start, a stop and a step, not %d numbers", count)
  end
  local start = count > 1 and check.argument("arange", "the start", bounds[1], BOUND) or 0
  local stop = check.argument("arange", "the stop", bounds[math.min(count, 2)], BOUND)
  local step = count > 2 and check.argument("arange", "the step", bounds[3], BOUND) or 1
  if type(step) ~= "number" then step = dims.pin(step) end
  if step == 0 then errors.raise("arange: the step must not be 0") end
  dtype = dtype or size.to_dim(start) and size.to_dim(stop) and size.to_dim(step) and "int64" or "float32"
  local length = shapes.validate("arange", { count_steps(start, stop, step) })[1]
  if not dtypes.is_float[dtype] then
    held("arange", step, "int64")
    held("arange", start, dtype)
    held("arange", start + dims.max(length - 1, 0) * step, dtype)
  end
  return ops.arange({ start = start, step = step, count = length, dtype = dtype })
end

--- The int64 positions 0 to `count` - 1.
---@param count lt.Dim
---@return lt.Tensor
function create.positions(count)
  return ops.arange({ start = 0, step = 1, count = count, dtype = "int64" })
end

--- The identity matrix: `eye(rows, dtype)`, or `eye(rows, columns, dtype)`.
---@param rows integer|lt.Size
---@param columns? integer|lt.Size|lt.Dtype as many as the rows by default
---@param dtype? lt.Dtype float32 by default
---@return lt.Tensor
function create.eye(rows, columns, dtype)
  if type(columns) == "string" and dtype == nil then
    columns, dtype = nil, columns
  end
  rows = check.argument("eye", "the number of rows", rows, size.kind)
  columns = check.argument("eye", "the number of columns", columns, check.default(size.kind, rows))
  local shape = shapes.validate("eye", { rows, columns })
  local diagonal = create.positions(shape[1]):unsqueeze(2):eq(create.positions(shape[2]))
  return diagonal:to(check.argument("eye", "the dtype", dtype, DTYPE))
end

--- The points from `first` to `last` that cut the way into `gaps` equal steps, exact and then rounded towards 0.
local function whole_points(first, last, taken, gaps)
  local span = create.full({}, last - first, "int64")
  local remainders = taken * (span % gaps)
  local below = first + taken * span:floor_divide(gaps) + remainders:floor_divide(gaps)
  return below + below:lt(0):logical_and(remainders % gaps)
end

--- `steps` evenly spaced numbers from `start` to `stop`, both included.
---@param start number
---@param stop number
---@param steps integer|lt.Size
---@param dtype? lt.Dtype float32 by default
---@return lt.Tensor
function create.linspace(start, stop, steps, dtype)
  start, stop =
    check.argument("linspace", "the start", start, FINITE), check.argument("linspace", "the stop", stop, FINITE)
  local count = shapes.validate("linspace", { check.argument("linspace", "the steps", steps, size.kind) })[1]
  local taken, gaps = create.positions(count), size.wrap(dims.max(count - 1, 1))
  dtype = check.argument("linspace", "the dtype", dtype, DTYPE)
  if not dtypes.is_float[dtype] then
    return whole_points(held("linspace", start, dtype), held("linspace", stop, dtype), taken, gaps):to(dtype)
  end
  local before, all = taken:to("float32"), gaps:scalar()
  local step = (stop - start) / all
  -- Each half is counted from its own end, so that both ends are exact.
  local values = ops.where((before * 2):lt(all), start + before * step, stop - (all - before) * step)
  return values:to(dtype)
end

return create
