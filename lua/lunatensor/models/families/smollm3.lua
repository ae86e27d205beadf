--- SmolLM3 (Bakouch et al., 2025): Llama in which every fourth layer has no rotary positions.

local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local layer_types = require("lunatensor.models.blocks.layer_types")
local llama = require("lunatensor.models.families.llama")
local tables = require("lunatensor.util.tables")

local function variant(config, label)
  local rotating = layer_types.list(config, label, function(layer)
    return layer % config.no_rope_layer_interval == 0 and 0 or 1
  end, "no_rope_layers")
  local types = layer_types.list(config, label, function(layer)
    return config.use_sliding_window and rotating[layer] == 0 and "sliding_attention" or "full_attention"
  end)
  return {
    attention_bias = config.attention_bias,
    mlp_bias = config.mlp_bias,
    rotary = { theta = config.rope_theta or 2e6 },
    rotates = function(layer)
      return rotating[layer] ~= 0
    end,
    window = function(layer)
      return types[layer] == "sliding_attention" and config.sliding_window or nil
    end,
  }
end

---@type lt.Family
return tables.merge(llama, {
  name = "SmolLM3",
  config = {
    fields = tables.merge(llama.config.fields, {
      vocab_size = 128256,
      hidden_size = 2048,
      num_hidden_layers = 36,
      num_attention_heads = 16,
      num_key_value_heads = configs.optional(check.positive_integer, 4),
      max_position_embeddings = 32768,
      use_sliding_window = false,
      sliding_window = configs.optional(check.positive_integer),
      no_rope_layers = configs.optional(check.list_of(check.count)),
      no_rope_layer_interval = 4,
      layer_types = layer_types.kind(),
      tie_word_embeddings = true,
      pad_token_id = configs.optional(check.integer, 128004),
      bos_token_id = configs.token(128000),
      eos_token_id = configs.token(128001),
    }),
    only = llama.config.only,
    derive = llama.parts.derive(variant),
  },
})
