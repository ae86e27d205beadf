--- Multi-head attention, with grouped queries, rotary positions and a cache where the context has them.

local layer_outputs = require("lunatensor.models.layer_outputs")
local nn = require("lunatensor.nn")

---@class lt.AttentionBlockOptions
---@field names { query?: string, key?: string, value?: string, fused?: string, output?: string, query_norm?: string, key_norm?: string }
---@field layer? integer its place in a cache
---@field dropout number of the attention weights
---@field bias? boolean true by default
---@field key_bias? boolean as `bias` by default
---@field output_bias? boolean as `bias` by default
---@field transposed? boolean
---@field interleaved? boolean a fused projection holds each head's query, key and value together
---@field head_norm? number queries and keys are RMS-normalised in each head, with this epsilon
---@field head_norm_class? table of those norms, if not RMSNorm
---@field rotation? string|false the context's field that gives queries and keys their positions; "rotate" by default
---@field scale? number
---@field window? integer
---@field widths? { query: integer, value: integer } of the inputs, if they aren't the hidden size

--- Without an `output` name, its result is the heads side by side.
---@class lt.AttentionBlock: lt.Module
local Attention = nn.module("Attention")

---@param config lt.Config
---@param options lt.AttentionBlockOptions
function Attention:init(config, options)
  local names, widths = options.names, options.widths or { query = config.hidden_size, value = config.hidden_size }
  local queries, keys = config.num_attention_heads * config.head_dim, config.num_key_value_heads * config.head_dim
  local function linear(from, to, bias)
    return nn.Linear(from, to, { bias = bias, transposed = options.transposed })
  end
  local function bias_of(role)
    if options[role] == nil then return options.bias end
    return options[role]
  end
  self.options, self.head_dim = options, config.head_dim
  self.queries_a_key = math.floor(config.num_attention_heads / config.num_key_value_heads)
  if names.fused then
    self[names.fused] = linear(widths.query, queries + 2 * keys, options.bias)
  else
    self[names.query] = linear(widths.query, queries, options.bias)
    self[names.key] = linear(widths.query, keys, bias_of("key_bias"))
    self[names.value] = linear(widths.value, keys, options.bias)
    self[names.value].sensitive = true -- In SmolLM2 these are 3% of the weights, and a fifth of what int4 loses.
  end
  if names.output then self[names.output] = linear(queries, config.hidden_size, bias_of("output_bias")) end
  if options.head_norm then
    local Norm = options.head_norm_class or nn.RMSNorm
    self[names.query_norm or "q_norm"] = Norm(config.head_dim, { eps = options.head_norm })
    self[names.key_norm or "k_norm"] = Norm(config.head_dim, { eps = options.head_norm })
  end
  self.dropout = nn.Dropout(options.dropout)
end

--- [batch, length, heads * width] as [batch, length, heads, width].
---@param x lt.Tensor
---@return lt.Tensor
function Attention:split_heads(x)
  return x:view({ x:axis(1), x:axis(2), x:axis(3):floor_div(self.head_dim), self.head_dim })
end

local function split_fused(self, fused)
  local width = fused:axis(3):floor_div(self.queries_a_key + 2)
  if self.options.interleaved then
    local by_head = fused:view({ fused:axis(1), fused:axis(2), width:floor_div(self.head_dim), 3, self.head_dim })
    return by_head:select(4, 1), by_head:select(4, 2), by_head:select(4, 3)
  end
  local function part(before, count)
    return self:split_heads(fused:slice(3, width * before + 1, width * (before + count)))
  end
  return part(0, self.queries_a_key), part(self.queries_a_key, 1), part(self.queries_a_key + 1, 1)
end

--- One of the projections, by heads.
---@param role "query"|"key"|"value"
---@param x lt.Tensor
---@return lt.Tensor
function Attention:project(role, x)
  return self:split_heads(self[self.options.names[role]](x))
end

--- Attends, merges the heads, and applies the output projection.
---@param q lt.Tensor [batch, heads, queries, width]
---@param k? lt.Tensor [batch, key heads, keys, width]; with a cache, only the new ones
---@param v? lt.Tensor
---@param context lt.Context|table
---@param kind? lt.StateKind as which state a cache keeps them; "attention" by default
---@return lt.Tensor
function Attention:attend(q, k, v, context, kind)
  local options, cache = self.options, context.cache
  local how = {
    mask = context.mask,
    segments = context.segments,
    causal = context.causal,
    bias = context.bias,
    window = options.window,
    scale = options.scale,
    dropout = self.dropout:active_rate(),
  }
  if context.cached_layers and options.layer then context.cached_layers[options.layer] = true end
  local wanted = context.outputs and context.outputs[kind and "cross_attentions" or "attentions"]
  local heads = cache and cache:attend(kind or "attention", options.layer, q, k, v, how)
    or layer_outputs.attention(wanted, q, assert(k), assert(v), how)
  local merged = heads:transpose(2, 3):view({ q:axis(1), q:axis(3), q:axis(2) * q:axis(4) })
  return options.names.output and self[options.names.output](merged) or merged
end

---@param x lt.Tensor [batch, length, width]
---@param context lt.Context
---@param value_input? lt.Tensor what the values are made from, if not from `x`
---@return lt.Tensor
function Attention:forward(x, context, value_input)
  local names = self.options.names
  local q, k, v
  if names.fused then
    q, k, v = split_fused(self, self[names.fused](x))
  else
    q, k, v = self:project("query", x), self:project("key", x), self:project("value", value_input or x)
  end
  if self.options.head_norm then
    q, k = self[names.query_norm or "q_norm"](q), self[names.key_norm or "k_norm"](k)
  end
  local rotate = self.options.rotation ~= false and context[self.options.rotation or "rotate"]
  if rotate then
    q, k = rotate(q), rotate(k)
  end
  return self:attend(q:transpose(2, 3), k:transpose(2, 3), v:transpose(2, 3), context)
end

return Attention
