--- The ways in which a model learns where its tokens are, but for the rotary one.

local class = require("lunatensor.tensor.class")
local create = require("lunatensor.tensor.ops.create")
local dims = require("lunatensor.tensor.sizes.dims")
local errors = require("lunatensor.util.errors")
local inputs = require("lunatensor.models.inputs")
local jobs = require("lunatensor.util.jobs")
local memory = require("lunatensor.tensor.memory")
local nn = require("lunatensor.nn")
local scope = require("lunatensor.tensor.scope")

local positions = {}

--- A tensor that is no part of a checkpoint. Keep it in a closure, where no module counts it as its own.
---@param data table
---@param dtype? lt.Dtype
---@return lt.Tensor
function positions.constant(data, dtype)
  local x = scope.outside(memory.tensor, data, dtype)
  class.mark_constant(x)
  return x
end

--- The positions that were given, or else those that follow the cache's: [batch or 1, length].
---@param given table
---@param context lt.Context
---@return lt.Tensor
function positions.ids(given, context)
  local ids = inputs.by_token(given, "position_ids", context) or context.positions
  if not ids and context.segments then errors.raise("model: segments need position_ids, which start again in each") end
  return ids or create.arange(context.past, context.keys):unsqueeze(1)
end

--- RoBERTa's: the real tokens count from one past the padding id, which is the position of every padding token.
local function after_padding(given, context, padding)
  if context.positions or not given.input_ids then return positions.ids(given, context) + (padding + 1) end
  local real = given.input_ids:ne(padding):to("int64")
  return (real:cumsum(2) + context.past) * real + padding
end

--- The learned vectors of the tokens' positions.
---@param embedding lt.Embedding with a `padding_idx` if positions count from there
---@param given table
---@param context lt.Context
---@param offset? integer the row of the first position
---@return lt.Tensor
function positions.learned(embedding, given, context, offset)
  if given.position_ids or context.segments then return embedding(positions.ids(given, context)) end
  local padding, needed = embedding.padding_idx, context.keys._dim
  local most = embedding.weight:size(1) - (padding and padding + 1 or offset or 0)
  if not dims.require_at_most(needed, most) then
    errors.raise("model: %s tokens are more than the %d positions that it has", dims.text(needed), most)
  end
  if offset then return embedding(positions.ids(given, context) + offset) end
  return embedding(padding and after_padding(given, context, padding) or positions.ids(given, context))
end

--- A table of positions that is learned or, as in the first transformer, fixed at sines and cosines.
---@param config lt.Config
---@param sinusoidal boolean
---@return lt.Embedding
function positions.table(config, sinusoidal)
  local count, width =
    config.max_position_embeddings, --[[@as integer]]
    config.hidden_size
  local embedding, rows = nn.Embedding(count, width), {}
  if not sinusoidal then return embedding end
  for position = 1, count do
    rows[position] = {}
    for i = 0, width - 1 do
      local angle = (position - 1) / 10000 ^ ((i - i % 2) / width)
      rows[position][i + 1] = i % 2 == 0 and math.sin(angle) or math.cos(angle)
    end
    jobs.pause()
  end
  embedding.weight = nn.buffer(scope.outside(memory.tensor, rows))
  return embedding
end

--- How far each key is after each query: [length, keys].
---@param context lt.Context
---@return lt.Tensor
function positions.offsets(context)
  local queries = context.positions and context.positions:select(1, 1) or create.arange(context.past, context.keys)
  return create.arange(context.keys) - queries:unsqueeze(2)
end

--- Half of the buckets hold one distance each, and the rest grow in proportion up to `farthest`.
local function bucket(distance, buckets, farthest)
  local exact = math.floor(buckets / 2)
  if distance < exact then return distance end
  local steps = math.log(distance / exact) / math.log(farthest / exact) * (buckets - exact)
  return math.min(exact + math.floor(steps + 1e-9), buckets - 1) -- Some distances lie exactly on a border.
end

--- T5's relative positions: a function that gives the attention bias, from a table of [buckets, heads].
---@param buckets integer
---@param farthest integer the distance from which all are in the last bucket
---@param causal? boolean no bucket is spent on later keys
---@return fun(embedding: lt.Embedding, context: lt.Context): lt.Tensor
function positions.relative_bias(buckets, farthest, causal)
  local by_offset, each_side = {}, causal and buckets or math.floor(buckets / 2)
  for offset = -farthest, farthest do
    local later = causal and 0 or each_side + bucket(math.abs(offset), each_side, farthest)
    by_offset[#by_offset + 1] = offset > 0 and later or bucket(-offset, each_side, farthest)
  end
  local bucket_of = positions.constant(by_offset, "int64")
  return function(embedding, context)
    local offsets = positions.offsets(context):clamp(-farthest, farthest) + farthest
    local queries, keys = offsets:axis(1), offsets:axis(2)
    local by_head = embedding(bucket_of):transpose(1, 2)
    return by_head:index_select(2, offsets:view({ queries * keys })):view({ 1, by_head:axis(1), queries, keys })
  end
end

--- ALiBi: a function that gives the attention bias, which grows along the keys with a slope for each head.
---@param heads integer
---@return fun(context: lt.Context): lt.Tensor
function positions.alibi(heads)
  local power, list = 1, {}
  while 2 * power <= heads do
    power = 2 * power
  end
  for head = 1, heads do -- The heads past a power of two take the slopes in between.
    list[head] = { { 2 ^ (-8 * (head <= power and head or head - power - 0.5) / power) } }
  end
  local slopes = positions.constant(list)
  return function(context)
    local mask, keys = context.mask, context.keys
    local places = mask and mask:to("int64"):cumsum(2) - 1 or create.arange(keys):unsqueeze(1)
    return slopes * places:view({ places:axis(1), 1, 1, keys })
  end
end

return positions
