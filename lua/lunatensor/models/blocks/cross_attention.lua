--- A decoder's attention to the encoder's output, which a cache remembers as keys and values. The context has that
--- output as `source`, unless the cache has it already, and its padding as `source_mask`.

local Attention = require("lunatensor.models.blocks.attention")
local nn = require("lunatensor.nn")

---@class lt.CrossAttentionBlock: lt.AttentionBlock
local CrossAttention = nn.module("CrossAttention", Attention)

---@param x lt.Tensor [batch, length, width]
---@param context lt.Context
---@return lt.Tensor
function CrossAttention:forward(x, context)
  local function by_head(role, from)
    return from and self:project(role, from):transpose(2, 3)
  end
  local k, v = by_head("key", context.source), by_head("value", context.source)
  local of_source = { mask = context.source_mask, cache = context.cache, outputs = context.outputs }
  return self:attend(by_head("query", x), k, v, of_source, "source")
end

return CrossAttention
