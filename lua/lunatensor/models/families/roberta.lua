--- RoBERTa (Liu et al., 2019): BERT with positions that count from past the padding id, and other heads.

local bert = require("lunatensor.models.families.bert")
local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local pooling = require("lunatensor.models.blocks.pooling")
local readouts = require("lunatensor.models.blocks.readouts")
local tables = require("lunatensor.util.tables")

local LM_HEAD = {
  readout = readouts.vocabulary(
    { dense = "lm_head.dense", norm = "lm_head.layer_norm", decoder = "lm_head.decoder" },
    { activation = "gelu" }
  ),
  bias_name = "lm_head.bias",
}

---@type lt.Family
return tables.merge(bert, {
  name = "Roberta",
  prefix = "roberta",
  config = tables.merge(bert.config, {
    fields = tables.merge(bert.config.fields, {
      vocab_size = 50265,
      pad_token_id = check.default(check.count, 1),
      bos_token_id = configs.token(0),
      eos_token_id = configs.token(2),
    }),
    derive = function(config)
      return { padding_position = config.pad_token_id }
    end,
  }),
  heads = tables.merge(bert.heads, {
    masked_lm = LM_HEAD,
    causal_lm = LM_HEAD,
    sequence_classification = {
      pool = pooling.first,
      readout = readouts.two_layers("classifier", "tanh", { "classifier_dropout", "hidden_dropout_prob" }),
    },
  }),
})
