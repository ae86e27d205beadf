--- Phi-3 (Abdin et al., 2024): Llama with its queries, keys and values in one matrix, and its gate and `up` in another.

local MLP = require("lunatensor.models.blocks.mlp")
local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local llama = require("lunatensor.models.families.llama")
local readouts = require("lunatensor.models.blocks.readouts")
local tables = require("lunatensor.util.tables")

local function variant(config)
  return {
    attention_names = { fused = "qkv_proj", output = "o_proj" },
    dropout = config.resid_pdrop,
    rotary = { share = config.partial_rotary_factor, names = { su = "longrope", yarn = "longrope" } },
    window = function()
      return config.sliding_window
    end,
    mlp = function()
      return MLP(config, { names = { fused = "gate_up_proj", down = "down_proj" }, bias = false })
    end,
  }
end

---@type lt.Family
return tables.merge(llama, {
  name = "Phi3",
  config = {
    fields = tables.merge(llama.config.fields, {
      vocab_size = 32064,
      hidden_size = 3072,
      intermediate_size = 8192,
      max_position_embeddings = 4096,
      original_max_position_embeddings = 4096,
      partial_rotary_factor = check.default(check.positive, 1.0),
      rms_norm_eps = 1e-5,
      resid_pdrop = check.default(check.fraction, 0),
      sliding_window = configs.optional(check.positive_integer),
      pad_token_id = configs.optional(check.integer, 32000),
      eos_token_id = configs.token(32000),
    }),
    only = llama.config.only,
    derive = llama.parts.derive(variant),
  },
  heads = {
    causal_lm = readouts.DECODER_HEADS.causal_lm,
    sequence_classification = llama.heads.sequence_classification,
    token_classification = llama.heads.token_classification,
  },
  shard_rules = function(config)
    local queries_a_key = math.floor(config.num_attention_heads / config.num_key_value_heads)
    return {
      { pattern = "%.qkv_proj%.", axis = 1, unit = config.head_dim, groups = { queries_a_key, 1, 1 } },
      { pattern = "%.o_proj%.weight", axis = 2, unit = queries_a_key * config.head_dim },
      { pattern = "%.gate_up_proj%.", axis = 1, groups = 2 },
      { pattern = "%.down_proj%.weight", axis = 2 },
    }
  end,
})
