--- ELECTRA (Clark et al., 2020): BERT with embeddings that may be narrower than its layers, and no pooler.

local bert = require("lunatensor.models.families.bert")
local nn = require("lunatensor.nn")
local pooling = require("lunatensor.models.blocks.pooling")
local readouts = require("lunatensor.models.blocks.readouts")
local stack = require("lunatensor.models.blocks.stack")
local tables = require("lunatensor.util.tables")

local Backbone = nn.module("ElectraModel")

function Backbone:init(config)
  self.embeddings = bert.parts.Embeddings(config)
  if config.embedding_size ~= config.hidden_size then
    self.embeddings_project = nn.Linear(config.embedding_size, config.hidden_size)
  end
  self.encoder = { layer = stack.layers(config.num_hidden_layers, bert.parts.Layer, config) }
end

function Backbone:forward(given)
  local x, context = self.embeddings(given)
  if self.embeddings_project then x = self.embeddings_project(x) end
  return { last_hidden_state = stack.run(self.encoder.layer, x, context) }
end

local GENERATOR = {
  readout = readouts.vocabulary(
    { dense = "generator_predictions.dense", norm = "generator_predictions.LayerNorm", decoder = "generator_lm_head" },
    { activation = "gelu" }
  ),
}

---@type lt.Family
return tables.merge(bert, {
  name = "Electra",
  prefix = "electra",
  Backbone = Backbone,
  config = tables.merge(bert.config, {
    fields = tables.merge(
      bert.config.fields,
      readouts.summary_fields({ type = "first", activation = "gelu", last_dropout = 0.1 }),
      { embedding_size = 128, hidden_size = 256, num_attention_heads = 4, intermediate_size = 1024 }
    ),
    derive = function(config)
      return { word_width = config.embedding_size }
    end,
  }),
  heads = tables.merge(bert.heads, {
    masked_lm = GENERATOR,
    causal_lm = GENERATOR,
    sequence_classification = {
      pool = pooling.first,
      readout = readouts.two_layers("classifier", "gelu", { "classifier_dropout", "hidden_dropout_prob" }),
    },
    multiple_choice = { pool = pooling.summary, readout = readouts.summary("classifier") },
  }),
})
