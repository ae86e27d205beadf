--- XLM-RoBERTa (Conneau et al., 2019): RoBERTa with another tokenizer.

local roberta = require("lunatensor.models.families.roberta")
local tables = require("lunatensor.util.tables")

---@type lt.Family
return tables.merge(roberta, {
  name = "XLMRoberta",
  config = tables.merge(roberta.config, { fields = tables.merge(roberta.config.fields, { vocab_size = 30522 }) }),
})
