--- PyTorch's multi-head attention layer, on `lt.attention`.

local attention = require("lunatensor.tensor.ops.attention").attention
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local create = require("lunatensor.tensor.ops.create")
local dims = require("lunatensor.tensor.sizes.dims")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local initializers = require("lunatensor.nn.initializers")
local layers = require("lunatensor.nn.layers")
local module = require("lunatensor.nn.module")
local operands = require("lunatensor.tensor.ops.operands")
local parameters = require("lunatensor.nn.parameters")
local shapes = require("lunatensor.tensor.sizes.shapes")

local NAME = "MultiheadAttention"
local ON = check.default(check.boolean, true)

---@class lt.MultiheadAttentionOptions
---@field dropout? number the share of the attention weights to drop while training; 0 by default
---@field bias? boolean the projections have biases; true by default
---@field batch_first? boolean inputs and outputs are [batch, length, width], not [length, batch, width]

local OPTIONS = { dropout = check.default(check.fraction, 0), bias = ON, batch_first = check.boolean }

local CALL_OPTIONS = {
  key_padding_mask = class.kind,
  attn_mask = class.kind,
  is_causal = check.boolean,
  need_weights = check.boolean,
  average_attn_weights = ON,
}

--- `layer(query, key, value, options)` gives the attention's result. The options are `key_padding_mask` [batch, keys],
--- `attn_mask` [queries, keys] or [batch * heads, queries, keys], `is_causal`, and `need_weights`, with which the weights
--- come second, averaged over the heads unless `average_attn_weights` is false. A bool mask hides where it is true, and
--- a float mask is added to the scores.
---@class lt.MultiheadAttention: lt.Module
---@field in_proj_weight lt.Tensor [3 * embed_dim, embed_dim]: for queries, keys and values
---@field in_proj_bias? lt.Tensor
---@field out_proj lt.Linear
local MultiheadAttention = module.class(NAME)

---@param embed_dim integer
---@param num_heads integer divides `embed_dim`
---@param options? lt.MultiheadAttentionOptions
function MultiheadAttention:init(embed_dim, num_heads, options)
  options = check.options(NAME, options, OPTIONS)
  self.embed_dim = check.argument(NAME, "the width", embed_dim, check.positive_integer)
  self.num_heads = check.argument(NAME, "the number of heads", num_heads, check.positive_integer)
  if embed_dim % num_heads ~= 0 then
    errors.raise("%s: a width of %d doesn't make %d equal heads", NAME, embed_dim, num_heads)
  end
  self.dropout, self.batch_first = options.dropout, options.batch_first or nil
  self.in_proj_weight = parameters.new({ 3 * self.embed_dim, self.embed_dim }, "weight", function(shape)
    return initializers.public.xavier_uniform_(create.zeros(shape))
  end)
  self.in_proj_bias = options.bias and parameters.new({ 3 * self.embed_dim }, "bias", create.zeros) or nil
  self.out_proj = layers.Linear(embed_dim, embed_dim, { bias = false })
  self.out_proj.bias = options.bias and parameters.new({ self.embed_dim }, "bias", create.zeros) or nil
end

--- Queries, keys and values, each as [batch, heads, length, head width].
local function project(self, inputs, batched)
  local width, weight, bias, projected = self.embed_dim, self.in_proj_weight, self.in_proj_bias, {}
  local together = inputs[1] == inputs[2] and inputs[2] == inputs[3] and inputs[1]:linear(weight, bias)
  for i, x in ipairs(inputs) do
    local first, last = (i - 1) * width + 1, i * width
    local y = together and together:slice(-1, first, last)
      or x:linear(weight:slice(1, first, last), bias and bias:slice(1, first, last))
    y = not batched and y:unsqueeze(1) or self.batch_first and y or y:transpose(1, 2)
    projected[i] = y:view({ y:axis(1), y:axis(2), self.num_heads, math.floor(width / self.num_heads) }):transpose(2, 3)
  end
  return projected[1], projected[2], projected[3]
end

--- A mask as something to add to the scores.
local function additive(role, mask, shape)
  operands.expect_shape(NAME, role, mask, shape)
  if dtypes.is_float[mask._dtype] then return mask end
  if mask._dtype ~= "bool" then errors.raise("%s: %s must be bool or float, not %s", NAME, role, mask._dtype) end
  return create.zeros({}):masked_fill(mask, -math.huge)
end

--- The sum of the masks, which broadcasts to [batch, heads, queries, keys]; nil if there is none.
local function score_bias(q, k, batched, options)
  local batch, heads, queries, keys, bias = q._shape[1], q._shape[2], q._shape[3], k._shape[3], nil
  if options.attn_mask and #options.attn_mask._shape == 3 then
    bias = additive("attn_mask", options.attn_mask, { batch * heads, queries, keys }):reshape({
      batch,
      heads,
      queries,
      keys,
    })
  elseif options.attn_mask then
    bias = additive("attn_mask", options.attn_mask, { queries, keys })
  end
  if not options.key_padding_mask then return bias end
  local padding = additive("key_padding_mask", options.key_padding_mask, batched and { batch, keys } or { keys })
  padding = padding:reshape({ batch, 1, 1, keys })
  return bias and bias + padding or padding
end

--- What `lt.attention` needs to know of the masks. Its `causal` puts the last query at the last key, where PyTorch puts
--- the first at the first, so it serves only where there are as many of each.
local function masking(q, k, batched, options)
  local bias, queries, keys = score_bias(q, k, batched, options), q._shape[3], k._shape[3]
  if not options.is_causal then return { bias = bias } end
  if not options.need_weights and dims.equal(queries, keys) then return { bias = bias, causal = true } end
  local later = create.full({ queries, keys }, -math.huge):triu(1)
  return { bias = bias and bias + later or later }
end

--- What `lt.attention` computes, spelt out so that the weights can be returned.
local function attend_with_weights(q, k, v, settings)
  local scores = q:matmul(k:transpose(3, 4)) * q:size(4) ^ -0.5
  if settings.bias then scores = scores + settings.bias end
  local blind = scores:eq(-math.huge):all(4, { keepdim = true })
  local weights = scores:masked_fill(blind, 0):softmax():masked_fill(blind, 0)
  if settings.dropout > 0 then weights = weights:dropout(settings.dropout) end
  return weights:matmul(v), weights
end

function MultiheadAttention:forward(query, key, value, given)
  local options, inputs = check.options(NAME, given, CALL_OPTIONS), { query, key, value }
  local batched = #class.expect(NAME, query)._shape ~= 2
  local axes = self.batch_first and { "batch", "length", "width" } or { "length", "batch", "width" }
  for i, role in ipairs({ "the query", "the key", "the value" }) do
    operands.expect_floats(
      NAME,
      role,
      check.argument(NAME, role, inputs[i], class.kind),
      batched and axes or { "length", "width" }
    )
  end
  local length_axis = batched and self.batch_first and 2 or 1
  operands.expect_shape(NAME, "the key", key, shapes.replace(query._shape, length_axis, key._shape[length_axis]))
  operands.expect_shape(NAME, "the value", value, key._shape)
  local q, k, v = project(self, inputs, batched)
  local settings = masking(q, k, batched, options)
  settings.dropout = self.dropout > 0 and self.training and self.dropout or 0
  local heads, weights = (options.need_weights and attend_with_weights or attention)(q, k, v, settings)
  local joined = heads:transpose(2, 3):flatten(3)
  local y = self.out_proj(not batched and joined:squeeze(1) or self.batch_first and joined or joined:transpose(1, 2))
  if not weights then return y end
  if options.average_attn_weights then weights = weights:mean(2) end
  return y, batched and weights or weights:squeeze(1)
end

function MultiheadAttention:describe()
  return self.embed_dim .. ", " .. self.num_heads .. " heads"
end

return { MultiheadAttention = MultiheadAttention }
