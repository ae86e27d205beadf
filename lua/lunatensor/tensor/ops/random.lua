--- Random streams, and the ops that draw from them.
---
--- A stream is an int64 tensor [3]: its number, the next draw, and the global row at which the batch starts. A key is a
--- stream's value at one draw. Drawing writes to the stream, so a graph that draws advances it as eager code does.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local dims = require("lunatensor.tensor.sizes.dims")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local memory = require("lunatensor.tensor.memory")
local ops = require("lunatensor.tensor.ops")
local promotion = require("lunatensor.tensor.promotion")
local rules = require("lunatensor.tensor.ops.rules")
local scope = require("lunatensor.tensor.scope")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

---@class lt.Tensor
local Tensor = class.Tensor

local random = {}

local FLOAT = check.default(check.one_of({ "float32", "float16", "bfloat16" }), "float32")

local default_stream, one_draw

---@param number integer
---@param draw? integer
---@param first_row? integer
---@return lt.Tensor
function random.new_stream(number, draw, first_row)
  return scope.outside(memory.tensor, { number, draw or 0, first_row or 0 }, "int64")
end

local function current_stream()
  default_stream = default_stream or random.new_stream(0)
  return scope.current().stream or default_stream
end

--- Calls `body(...)` with random ops drawing from that stream.
---@param stream lt.Tensor
---@param body function
---@param ... any
---@return any ...
function random.with_stream(stream, body, ...)
  return scope.with({ stream = stream }, body, ...)
end

--- Starts the random numbers again. The same seed gives the same numbers.
---@param seed integer
function random.seed(seed)
  current_stream():copy_(random.new_stream(check.argument("seed", "the seed", seed, check.integer)))
end

--- The key of the next draw from the current stream.
---@return lt.Tensor
function random.key()
  one_draw = one_draw or random.new_stream(0, 1)
  local stream = current_stream()
  local key = stream:clone()
  stream:add_(one_draw)
  return key
end

--- For a shard: its axis and its index ranges, from which C finds each element's global coordinates.
local function piece_integers(a)
  local integers = { a.ranges and a.axis - 1 }
  for _, range in ipairs(a.ranges or {}) do
    tables.extend(integers, { range.offset, range.count })
  end
  return integers
end

local function define_distribution(name, first, second)
  ops.define({
    name = name,
    shape = function(a)
      return a.shape, a.dtype
    end,
    lower = function(machine, a, inputs)
      local y = machine:allocate(a.shape, a.dtype)
      machine:run(name, { inputs = { machine:dense(inputs[1]) }, outputs = { y }, reals = { a[first], a[second] } })
      return y
    end,
    gradient = false,
  })
end

-- Their one input is a key.
define_distribution("uniform", "low", "high")
define_distribution("normal", "mean", "deviation")

-- dropout(x, key, { rate })
ops.define({
  name = "dropout",
  shape = function(_, x)
    return x._shape, promotion.float(x._dtype)
  end,
  lower = function(machine, a, inputs, results)
    local x, y = inputs[1], machine:allocate(results[1]._shape, results[1]._dtype)
    machine:run("dropout", {
      inputs = { x, machine:dense(inputs[2]) },
      outputs = { y },
      integers = piece_integers(a),
      reals = { a.rate },
      overwrites = { { y, x } },
    })
    return y
  end,
  gradient = function(call, grad)
    return ops.dropout(grad, call.inputs[2], call.attributes)
  end,
  shard = function(_, x)
    local labels = rules.labels(#x._shape)
    local function localize(a, axis, ranges)
      return { rate = a.rate, axis = axis, ranges = ranges }
    end
    return { inputs = { labels }, outputs = { labels }, localize = localize }
  end,
})

-- sample(logits [rows, vocabulary], settings, key) gives an id for each row. The settings are float32 [4]:
-- temperature (0 is greedy), top_k (0 for none), top_p (1 for none) and min_p (0 for none).
ops.define({
  name = "sample",
  shape = function(_, logits)
    if #logits._shape ~= 2 or not dtypes.is_float[logits._dtype] or not dims.require_at_most(1, logits._shape[2]) then
      errors.raise(
        "sample: expected float logits [rows, vocabulary], not %s %s",
        logits._dtype,
        shapes.text(logits._shape)
      )
    end
    return { logits._shape[1] }, "int64"
  end,
  lower = function(machine, _, inputs, results)
    local ids = machine:allocate(results[1]._shape, "int64")
    local operands = { inputs[1], machine:dense(inputs[2], "float32"), machine:dense(inputs[3]) }
    machine:run("sample", { inputs = operands, outputs = { ids } })
    return ids
  end,
  gradient = false,
})

local function draw(caller, op, shape, dtype, attributes)
  attributes.shape, attributes.dtype = shapes.argument(caller, shape), check.argument(caller, "the dtype", dtype, FLOAT)
  return op(random.key(), attributes)
end

--- The upper ends for the 16-bit floats, to which a float32 just below 1 would otherwise round up as 1.
local BELOW_ONE = { float16 = 1 - 2 ^ -11, bfloat16 = 1 - 2 ^ -8 }

--- Uniform in [0, 1).
---@param shape (integer|lt.Size)[]
---@param dtype? lt.Dtype float32 by default
---@return lt.Tensor
function random.rand(shape, dtype)
  return draw("rand", ops.uniform, shape, dtype, { low = 0, high = BELOW_ONE[dtype] or 1 })
end

--- Normal, with mean 0 and deviation 1.
---@param shape (integer|lt.Size)[]
---@param dtype? lt.Dtype float32 by default
---@return lt.Tensor
function random.randn(shape, dtype)
  return draw("randn", ops.normal, shape, dtype, { mean = 0, deviation = 1 })
end

--- Zeroes each element with probability `rate`, and scales the others by 1 / (1 - rate).
---@param rate number
---@return lt.Tensor
function Tensor:dropout(rate)
  rate = check.argument("dropout", "the rate", rate, check.fraction)
  return ops.dropout(class.expect("dropout", self), random.key(), { rate = rate })
end

return random
