--- Qwen3 (Yang et al., 2025): Qwen2 with a norm on each head's queries and keys in place of the biases.

local llama = require("lunatensor.models.families.llama")
local qwen2 = require("lunatensor.models.families.qwen2")
local tables = require("lunatensor.util.tables")

---@type lt.Family
return tables.merge(qwen2, {
  name = "Qwen3",
  config = {
    fields = tables.merge(qwen2.config.fields, { head_dim = 128 }),
    only = llama.config.only,
    derive = llama.parts.derive(function(config)
      return {
        attention_bias = config.attention_bias,
        head_norm = config.rms_norm_eps,
        window = qwen2.parts.window_of(config),
      }
    end),
  },
})
