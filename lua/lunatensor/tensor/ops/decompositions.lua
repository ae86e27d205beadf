--- Fused ops written with simpler ones. These forms are slower and hold more memory, but they can be differentiated any
--- number of times, exported, and looked into. Each takes the op's attributes and inputs, and gives its first output.

local create = require("lunatensor.tensor.ops.create")
local join = require("lunatensor.tensor.ops.join")
local ops = require("lunatensor.tensor.ops")
local size = require("lunatensor.tensor.sizes.size")

local decompositions = {}

--- The score of a hidden key. It is finite so that a row of such scores has a softmax, which is then zeroed.
local HIDDEN_SCORE = -3e38

local function float32(x)
  return x._dtype == "float32" and x or x:to("float32")
end

local function normalize(x, a, gain, bias)
  local y = x * ((x * x):mean(-1, { keepdim = true }) + a.epsilon):rsqrt()
  y = gain and y * float32(gain) or y
  return bias and y + float32(bias) or y
end

function decompositions.rms_norm(a, x, gain, bias)
  return normalize(float32(x), a, gain, bias)
end

function decompositions.layer_norm(a, x, gain, bias)
  x = float32(x)
  return normalize(x - x:mean(-1, { keepdim = true }), a, gain, bias)
end

function decompositions.gelu(_, x)
  return x * 0.5 * ((x / math.sqrt(2)):erf() + 1)
end

function decompositions.gelu_tanh(_, x)
  return x * 0.5 * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)):tanh() + 1)
end

function decompositions.silu(_, x)
  return x * x:sigmoid()
end

function decompositions.rope(a, x, cos, sin)
  local count, width = cos:axis(3), x:axis(4)
  local first, second = x:slice(4, 1, count), x:slice(4, count + 1, 2 * count)
  if a.interleaved then
    local by_pair = x:slice(4, 1, 2 * count):reshape({ x:axis(1), x:axis(2), x:axis(3), count, 2 })
    first, second = by_pair:select(5, 1), by_pair:select(5, 2)
  end
  cos, sin = float32(cos):unsqueeze(3), float32(a.inverse and -sin or sin):unsqueeze(3)
  local halves = { first * cos - second * sin, second * cos + first * sin }
  local turned = a.interleaved and join.stack(halves, 5):view({ x:axis(1), x:axis(2), x:axis(3), 2 * count })
    or join.cat(halves, 4)
  return (2 * count)._dim == width._dim and turned or join.cat({ turned, x:slice(4, 2 * count + 1) }, 4)
end

function decompositions.cross_entropy(_, logits, labels)
  labels = labels:to("int64")
  local picked = float32(logits):log_softmax():gather(-1, labels:clamp(0):unsqueeze(-1)):squeeze(-1)
  return picked:neg():masked_fill(labels:lt(0), 0)
end

--- Grouped-query attention: each key head is repeated for its query heads.
local function repeat_heads(x, q)
  if x._shape[2] == q._shape[2] then return float32(x) end
  local repeats = q:axis(2):floor_div(x:axis(2))
  local wide = float32(x):unsqueeze(3):expand({ x:axis(1), x:axis(2), repeats, x:axis(3), x:axis(4) })
  return wide:reshape({ x:axis(1), q:axis(2), x:axis(3), x:axis(4) })
end

--- Bools [batch, 1, queries, keys]: whether the query and the key stand in one run of equal segment ids.
local function same_run(segments, queries, keys)
  segments = segments:expand({ segments:axis(1), keys })
  local previous = join.cat({ segments:slice(2, 1, 1), segments:slice(2, 1, keys - 1) }, 2)
  local runs = segments:ne(previous):cumsum(2)
  return runs:slice(2, keys - queries + 1):unsqueeze(3):eq(runs:unsqueeze(2)):unsqueeze(2)
end

--- Bools that broadcast to [batch, heads, queries, keys], or nil if every query sees every key.
local function visible_keys(a, queries, keys, mask, segments)
  local visible = mask and mask:ne(0):unsqueeze(2):unsqueeze(2)
  local function also(condition)
    visible = visible and visible:logical_and(condition) or condition
  end
  if a.causal or a.window then
    local distance = (create.arange(queries) + (keys - queries)):unsqueeze(2) - create.arange(keys)
    if a.causal then also(distance:ge(0)) end
    if a.window then also(distance:abs():lt(a.window)) end
  end
  if segments then also(same_run(segments, queries, keys)) end
  return visible or nil
end

--- The weights of the op `attention` after dropout, [batch, heads, queries, keys], which the op itself never holds.
---@param a table
---@param q lt.Tensor
---@param k lt.Tensor
---@param mask? lt.Tensor|false
---@param bias? lt.Tensor|false
---@param segments? lt.Tensor|false
---@param key? lt.Tensor|false the random key of the dropout
---@return lt.Tensor
function decompositions.attention_weights(a, q, k, mask, bias, segments, key)
  local scores = float32(q):matmul(repeat_heads(k, q):transpose(3, 4)) * a.scale
  if bias then scores = scores + float32(bias) end
  local visible = visible_keys(a, size.wrap(q._shape[3]), size.wrap(k._shape[3]), mask, segments)
  local hidden = visible and visible:logical_not()
  local weights = hidden and scores:masked_fill(hidden, HIDDEN_SCORE):softmax():masked_fill(hidden, 0)
    or scores:softmax()
  return a.dropout and ops.dropout(weights, key, { rate = a.dropout }) or weights
end

--- The rest of the op `attention`: its result, [batch, queries, heads, width], from its weights.
---@param weights lt.Tensor
---@param v lt.Tensor
---@return lt.Tensor
function decompositions.weigh_values(weights, v)
  return weights:matmul(repeat_heads(v, weights)):transpose(2, 3)
end

function decompositions.attention(a, q, k, v, ...)
  return decompositions.weigh_values(decompositions.attention_weights(a, q, k, ...), v)
end

return decompositions
