--- Attention. The op's result has its heads after its positions, so that merging them is a view; `lt.attention`
--- swaps the two axes back.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local dims = require("lunatensor.tensor.sizes.dims")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local operands = require("lunatensor.tensor.ops.operands")
local ops = require("lunatensor.tensor.ops")
local random = require("lunatensor.tensor.ops.random")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

-- The inputs. From MASK to KEY they are optional, and the backward has the last three as well.
local Q, K, V, MASK, BIAS, SEGMENTS, KEY, OUT, STATISTICS, GRAD = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
local IS_INTEGER_INPUT = { [MASK] = true, [SEGMENTS] = true, [KEY] = true }

local HEADS_FIRST = { false, "heads", false, false }
local POSITIONS_FIRST = { false, false, "heads", false }

local function broadcasts(shape, whole)
  if #shape ~= #whole then return false end
  for axis, size in ipairs(whole) do
    local common = dims.broadcast(shape[axis], size)
    if not (common and dims.require_equal(common, size)) then return false end
  end
  return true
end

local function shares_heads(heads, key_heads)
  if heads == key_heads then return true end
  heads, key_heads = dims.pin(heads), dims.pin(key_heads)
  return key_heads > 0 and heads % key_heads == 0
end

local function check_heads(q, k, v)
  operands.expect_floats("attention", "q", q, { "batch", "heads", "queries", "width" })
  operands.expect_floats("attention", "k", k, { "batch", "key heads", "keys", "width" })
  operands.expect_floats("attention", "v", v, { "batch", "key heads", "keys", "width" })
  operands.expect_shape("attention", "k, to go with q,", k, { q._shape[1], k._shape[2], k._shape[3], q._shape[4] })
  operands.expect_shape("attention", "v, like k,", v, k._shape)
  if not shares_heads(q._shape[2], k._shape[2]) then
    local message = "attention: the %s heads of q cannot share the %s heads of k equally"
    errors.raise(message, dims.text(q._shape[2]), dims.text(k._shape[2]))
  end
  if not dims.require_at_most(1, q._shape[4]) then
    errors.raise("attention: the heads must have a width of 1 or more")
  end
end

local function check_tags(role, tags, k)
  local shape = { k._shape[1], k._shape[3] }
  if tags and (dtypes.is_float[tags._dtype] or not broadcasts(tags._shape, shape)) then
    local message = "attention: %s must be an integer or bool tensor [batch, keys], here %s, not %s"
    errors.raise(message, role, shapes.text(shape), operands.text(tags))
  end
end

local function score_shape(q, k)
  return shapes.replace(q._shape, 4, k._shape[3])
end

local function swapped(x)
  return { x._shape[1], x._shape[3], x._shape[2], x._shape[4] }
end

local function forward_shapes(_, q, k, v, mask, bias, segments)
  check_heads(q, k, v)
  check_tags("the mask", mask, k)
  check_tags("the segments", segments, k)
  if bias and not (dtypes.is_float[bias._dtype] and broadcasts(bias._shape, score_shape(q, k))) then
    local message = "attention: the bias must be a float tensor that broadcasts to %s, not %s"
    errors.raise(message, shapes.text(score_shape(q, k)), operands.text(bias))
  end
  if segments and not dims.require_at_most(q._shape[3], k._shape[3]) then
    errors.raise("attention: with segments there cannot be more queries than keys")
  end
  return swapped(q), "float32", shapes.replace(q._shape, 4, 2), "float32"
end

local function operand(machine, inputs, i)
  local x = inputs[i]
  if not x or IS_INTEGER_INPUT[i] then return x or false end
  return i == BIAS and x._dtype == "float32" and x or machine:dense_last(x, "float32")
end

local function lowering(name, input_count)
  return function(machine, a, inputs, results)
    local given = {}
    for i = 1, input_count do
      given[i] = operand(machine, inputs, i)
    end
    local outputs = operands.allocate(machine, results)
    local integers = { a.causal and 1 or 0, a.window or 0, a.first_head or 0 }
    machine:run(name, { inputs = given, outputs = outputs, integers = integers, reals = { a.scale, a.dropout or 0 } })
    return compat.unpack(outputs)
  end
end

-- Dropout hashes each head's number in the whole model.
local function localize(a, _, ranges)
  return tables.merge(a, { first_head = (a.first_head or 0) + operands.first_of(ranges) })
end

local function sharding_by_head(outputs)
  return function(a, ...)
    if a.dropout and not operands.in_single_ranges(...) then return nil end
    local bias = ({ ... })[BIAS]
    local inputs =
      { HEADS_FIRST, HEADS_FIRST, HEADS_FIRST, [BIAS] = bias and bias._shape[2] ~= 1 and HEADS_FIRST or nil }
    inputs[OUT], inputs[STATISTICS], inputs[GRAD] = POSITIONS_FIRST, HEADS_FIRST, POSITIONS_FIRST
    return { inputs = inputs, outputs = outputs, localize = localize }
  end
end

local function flops(products)
  return function(_, q, k)
    return 2 * products * shapes.count(q._shape) * k._shape[3]
  end
end

local function gradient(call, grad)
  local given = { [OUT] = call.outputs[1], [STATISTICS] = call.outputs[2], [GRAD] = grad }
  for i = Q, KEY do
    given[i] = call.inputs[i] or false
  end
  given[GRAD + 1] = tables.merge(call.attributes, { bias_gradient = call.needs[BIAS] or nil })
  local grads = { ops.attention_backward(compat.unpack(given, 1, GRAD + 1)) }
  return grads[Q]:transpose(2, 3), grads[K]:transpose(2, 3), grads[V]:transpose(2, 3), nil, grads[4]
end

-- Its second output is for the backward: each row's largest score, and the inverse of its sum of exponentials.
ops.define({
  name = "attention",
  shape = forward_shapes,
  lower = lowering("attention", KEY),
  gradient = gradient,
  shard = sharding_by_head({ POSITIONS_FIRST, HEADS_FIRST }),
  flops = flops(2),
})

ops.define({
  name = "attention_backward",
  shape = function(a, q, k, ...)
    local out = forward_shapes(a, q, k, ...)
    local bias = a.bias_gradient and score_shape(q, k) or nil
    return out, "float32", swapped(k), "float32", swapped(k), "float32", bias, "float32"
  end,
  lower = lowering("attention_backward", GRAD),
  shard = sharding_by_head({ POSITIONS_FIRST, POSITIONS_FIRST, POSITIONS_FIRST, HEADS_FIRST }),
  flops = flops(5),
})

---@class lt.AttentionOptions
---@field mask? lt.Tensor integers or bools [batch, keys]: no query sees a key where this is 0
---@field bias? lt.Tensor added to the scaled scores; it broadcasts to [batch, heads, queries, keys]
---@field causal? boolean the last query stands at the last key, and none sees a later key than its own
---@field window? integer a query sees only keys at a smaller distance than this
---@field segments? lt.Tensor integers [keys] or [batch, keys]: a query sees only the run of equal ones it stands in
---@field scale? number by default 1 / sqrt(width)
---@field dropout? number the share of the weights to drop

---@type table<string, lt.Kind>
local OPTIONS = {
  mask = class.kind,
  bias = class.kind,
  causal = check.boolean,
  window = check.positive_integer,
  segments = class.kind,
  scale = check.finite,
  dropout = check.default(check.fraction, 0),
}

local function with_rank(x, rank)
  while x and #x._shape < rank do
    x = x:unsqueeze(1)
  end
  return x
end

--- The op's attributes and its optional inputs, from the arguments of `lt.attention`.
local function operands_of(q, k, v, options)
  check_heads(class.expect("attention", q), class.expect("attention", k), class.expect("attention", v))
  local given = check.options("attention", options, OPTIONS)
  local dropout = given.dropout > 0 and given.dropout or nil
  local scale = given.scale or q:size(4) ^ -0.5
  local attributes = { scale = scale, causal = given.causal or nil, window = given.window, dropout = dropout }
  local mask, bias, segments = with_rank(given.mask, 2), with_rank(given.bias, 4), with_rank(given.segments, 2)
  return attributes, mask, bias, segments, dropout and random.key()
end

--- softmax(q k' * scale + bias) v, as [batch, heads, queries, width]. A query that sees no key gives zeros.
---@param q lt.Tensor [batch, heads, queries, width]
---@param k lt.Tensor [batch, key heads, keys, width]; each serves an equal run of the heads of q
---@param v lt.Tensor like k
---@param options? lt.AttentionOptions
---@return lt.Tensor
local function attention(q, k, v, options)
  local attributes, mask, bias, segments, key = operands_of(q, k, v, options)
  return ops.attention(q, k, v, mask, bias, segments, key, attributes):transpose(2, 3)
end

return { attention = attention, operands = operands_of }
