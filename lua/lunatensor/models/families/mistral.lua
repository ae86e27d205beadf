--- Mistral (Jiang et al., 2023): Llama whose attention may see only a window.

local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local llama = require("lunatensor.models.families.llama")
local tables = require("lunatensor.util.tables")

---@type lt.Family
return tables.merge(llama, {
  name = "Mistral",
  config = {
    fields = tables.merge(llama.config.fields, {
      intermediate_size = 14336,
      num_key_value_heads = configs.optional(check.positive_integer, 8),
      max_position_embeddings = 131072,
      sliding_window = configs.optional(check.positive_integer, 4096),
    }),
    only = { layer_types = false, is_causal = true },
    derive = llama.parts.derive(function(config)
      return {
        window = function()
          return config.sliding_window
        end,
      }
    end),
  },
  heads = tables.merge(llama.heads, { question_answering = { readout = llama.heads.question_answering.readout } }),
})
