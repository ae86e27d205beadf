--- The table that a model is called with: checking it, and the context that a stack of layers takes from it.

local batches = require("lunatensor.nn.state.batch")
local cache = require("lunatensor.nn.state.cache")
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local dims = require("lunatensor.tensor.sizes.dims")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local layer_outputs = require("lunatensor.models.layer_outputs")
local shapes = require("lunatensor.tensor.sizes.shapes")
local size = require("lunatensor.tensor.sizes.size")
local tables = require("lunatensor.util.tables")

--- What the layers of one stack share in one call.
---@class lt.Context
---@field batch lt.Size
---@field length lt.Size of the new tokens
---@field past? lt.Size|integer how many positions the cache has before them. Nil in generation, which has `positions`
---@field positions? lt.Tensor [1, length], in generation: the row holds several sequences, and this is each token's place in its own
---@field keys lt.Size the most positions that a token can attend to
---@field causal? boolean
---@field mask? lt.Tensor [batch, keys]
---@field segments? lt.Tensor
---@field cache? lt.Cache|lt.PagedBatch
---@field cached_layers? table<integer, true> the layers that have used the cache, if the model wants to know
---@field outputs? lt.LayerOutputs the lists that the caller asked for
---@field bias? lt.Tensor for the attention scores
---@field rotate? fun(x: lt.Tensor): lt.Tensor gives queries and keys their positions
---@field [string] any what a family adds for its own layers

local inputs = {}

--- The inputs that hold one entry a token.
inputs.BY_TOKEN = { "input_ids", "inputs_embeds", "attention_mask", "token_type_ids", "position_ids", "langs" }

-- Inputs of transformers that would change the result, so that ignoring them would be wrong.
local UNSUPPORTED = {
  past_key_values = "pass a cache from model:new_cache as 'cache'",
  head_mask = "use a hook, or model:rewrite",
  encoder_hidden_states = "only encoder-decoders have cross-attention",
  encoder_outputs = "a cache keeps what the encoder gave",
  input_mask = "use attention_mask",
  lengths = "use attention_mask",
  mems = "pass the whole text",
}

--- Raises unless it is a table of inputs that the models support.
---@param given any
function inputs.check(given)
  if type(given) ~= "table" or class.is(given) then
    errors.raise("model: expected a table of inputs, such as { input_ids = ids }, not %s", errors.describe(given))
  end
  for name, advice in pairs(UNSUPPORTED) do
    if given[name] then errors.raise("model: the input '%s' is not supported: %s", name, advice) end
  end
end

local function text(x)
  return x._dtype .. " " .. shapes.text(x._shape)
end

--- The input of that name, or nil. It must be a tensor of that shape, in which a string is a size that may be any.
---@param given table
---@param name string
---@param shape (lt.Size|integer|string)[]
---@param kind? "integers"|"floats"
---@return lt.Tensor?
function inputs.tensor(given, name, shape, kind)
  local x = given[name]
  if x == nil then return nil end
  check.argument("model", name, x, class.kind)
  local fits = #x._shape == #shape and (not kind or (kind == "floats") == (dtypes.is_float[x._dtype] or false))
  for axis, wanted in ipairs(shape) do
    fits = fits
      and (
        type(wanted) == "string" or dims.require_equal(x._shape[axis], size.to_dim(wanted) --[[@as lt.Dim]])
      )
  end
  if fits then return x end
  local sizes = tables.map(shape, function(s)
    return type(s) == "string" and s or dims.text(size.to_dim(s) --[[@as lt.Dim]])
  end)
  errors.raise("model: %s must be %s [%s], not %s", name, kind or "a tensor", table.concat(sizes, ", "), text(x))
end

--- Integers for each token, [batch, length]; or [1, length], to serve every row. Nil if there are none.
---@param given table
---@param name string
---@param context lt.Context
---@return lt.Tensor?
function inputs.by_token(given, name, context)
  local x = given[name]
  local rows = class.is(x) and #x._shape == 2 and x:axis(1)
  local shared = rows and (rows._dim == 1 or rows ~= context.batch and rows:eq(1))
  return inputs.tensor(given, name, { shared and 1 or context.batch, context.length }, "integers")
end

--- The mask of that name as attention takes it, or nil.
---@param given table
---@param name string
---@param batch lt.Size
---@param keys lt.Size
---@return lt.Tensor?
function inputs.mask(given, name, batch, keys)
  local mask = inputs.tensor(given, name, { batch, keys })
  return mask and dtypes.is_float[mask._dtype] and mask:ne(0) or mask
end

local function read_cache(given, context)
  if not given.cache then
    context.past, context.keys = 0, context.length
    return
  end
  context.cache = batches.is(given.cache) and given.cache or check.argument("model", "cache", given.cache, cache.kind)
  if not context.causal then errors.raise("model: only a decoder takes a cache") end
  context.cache:enter(context)
  context.cached_layers = given.cached_layers
end

--- The vectors of the tokens, [batch, length, width], and the context for the layers that take them.
---@param given table
---@param embedding lt.Embedding
---@param options? { causal?: boolean, prefix?: string } the prefix is that of the inputs' names
---@return lt.Tensor, lt.Context
function inputs.embed(given, embedding, options)
  inputs.check(given)
  if type(embedding) ~= "table" or not class.is(embedding.weight) then
    errors.raise("embed: the embedding must be an lt.nn.Embedding, not %s", errors.describe(embedding))
  end
  local prefix = options and options.prefix or ""
  local ids = inputs.tensor(given, prefix .. "input_ids", { "batch", "length" }, "integers")
  local x = inputs.tensor(given, prefix .. "inputs_embeds", { "batch", "length", embedding.weight:axis(2) }, "floats")
  if (ids == nil) == (x == nil) then
    errors.raise("model: give either %sinput_ids or %sinputs_embeds%s", prefix, prefix, ids and ", not both" or "")
  end
  x = x or embedding(ids)
  if not dims.require_at_most(1, x._shape[2]) then errors.raise("model: each row needs at least one token") end
  local context = { batch = x:axis(1), length = x:axis(2), causal = options and options.causal }
  context.outputs = layer_outputs.begin(given, prefix)
  read_cache(given, context)
  context.mask = inputs.mask(given, prefix .. "attention_mask", context.batch, context.keys)
  context.segments = inputs.by_token(given, "segments", context)
  return x, context
end

return inputs
