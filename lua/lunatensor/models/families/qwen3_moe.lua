--- Qwen3's mixtures of experts (Yang et al., 2025): Qwen3 with routed experts in place of its MLPs.

local Experts = require("lunatensor.models.blocks.experts")
local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local llama = require("lunatensor.models.families.llama")
local qwen3 = require("lunatensor.models.families.qwen3")
local tables = require("lunatensor.util.tables")

-- Each expert's weight is an argument of one op.
local MOST_EXPERTS = 1024

local function variant(config, label)
  if config.num_experts > MOST_EXPERTS then configs.refuse(label, "num_experts", config.num_experts) end
  if config.num_experts_per_tok > config.num_experts then
    configs.refuse(label, "num_experts_per_tok", config.num_experts_per_tok, "up to num_experts")
  end
  return {
    attention_bias = config.attention_bias,
    head_norm = config.rms_norm_eps,
    window = function()
      return config.use_sliding_window and config.sliding_window or nil
    end,
    mlp = function(layer)
      local is_dense = tables.find(config.mlp_only_layers or {}, layer - 1) or layer % config.decoder_sparse_step ~= 0
      return not is_dense and Experts(config) or nil
    end,
  }
end

---@type lt.Family
return tables.merge(qwen3, {
  name = "Qwen3Moe",
  config = {
    fields = tables.merge(qwen3.config.fields, {
      hidden_size = 2048,
      intermediate_size = 6144,
      num_hidden_layers = 24,
      num_key_value_heads = configs.optional(check.positive_integer, 4),
      head_dim = configs.optional(check.positive_integer),
      decoder_sparse_step = 1,
      moe_intermediate_size = 768,
      num_experts = 128,
      num_experts_per_tok = 8,
      norm_topk_prob = false,
      mlp_only_layers = configs.optional(check.list_of(check.count)),
    }),
    aliases = { num_local_experts = "num_experts" },
    only = { is_causal = true, output_router_logits = false }, -- That would add a load-balancing term to the loss.
    derive = llama.parts.derive(variant),
  },
})
