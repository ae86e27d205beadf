--- Qwen2 (Yang et al., 2024): Llama with biases on its queries, keys and values, and a window in its later layers.

local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local llama = require("lunatensor.models.families.llama")
local tables = require("lunatensor.util.tables")

local function window_of(config)
  return function(layer)
    local slides = layer > config.max_window_layers
    if config.layer_types then slides = config.layer_types[layer] == "sliding_attention" end
    return config.use_sliding_window and slides and config.sliding_window or nil
  end
end

---@type lt.Family|{ parts: table }
return tables.merge(llama, {
  name = "Qwen2",
  config = {
    fields = tables.merge(llama.config.fields, {
      vocab_size = 151936,
      intermediate_size = 22016,
      num_key_value_heads = configs.optional(check.positive_integer, 32),
      max_position_embeddings = 32768,
      use_sliding_window = false,
      sliding_window = configs.optional(check.positive_integer, 4096),
      max_window_layers = check.default(check.count, 28),
      layer_types = configs.optional(check.list_of(check.one_of({ "full_attention", "sliding_attention" }))),
      bos_token_id = configs.token(),
      eos_token_id = configs.token(),
    }),
    only = llama.config.only,
    derive = llama.parts.derive(function(config)
      return { attention_bias = true, output_bias = false, window = window_of(config) }
    end),
  },
  parts = { window_of = window_of },
})
