--- ALBERT (Lan et al., 2019): BERT with narrow embeddings, and layers that share their weights in groups.

local Attention = require("lunatensor.models.blocks.attention")
local activations = require("lunatensor.models.blocks.activations")
local bert = require("lunatensor.models.families.bert")
local nn = require("lunatensor.nn")
local pooling = require("lunatensor.models.blocks.pooling")
local readouts = require("lunatensor.models.blocks.readouts")
local stack = require("lunatensor.models.blocks.stack")
local tables = require("lunatensor.util.tables")

local parts = bert.parts

local Layer = nn.module("AlbertLayer")

function Layer:init(config)
  local names = { query = "query", key = "key", value = "value", output = "dense" }
  self.attention = Attention(config, { names = names, dropout = config.attention_probs_dropout_prob })
  self.attention.LayerNorm = parts.layer_norm(config)
  self.dropout = nn.Dropout(config.hidden_dropout_prob)
  self.ffn = nn.Linear(config.hidden_size, config.intermediate_size)
  self.activation = activations.by_name[config.hidden_act]
  self.ffn_output = nn.Linear(config.intermediate_size, config.hidden_size)
  self.full_layer_layer_norm = parts.layer_norm(config)
end

function Layer:forward(x, context)
  x = self.attention.LayerNorm(x + self.dropout(self.attention(x, context)))
  return self.full_layer_layer_norm(x + self.ffn_output(self.activation(self.ffn(x))))
end

local function group(config)
  return { albert_layers = stack.layers(config.inner_group_num, Layer, config) }
end

local Backbone = nn.module("AlbertModel")

function Backbone:init(config, options)
  self.depth = config.num_hidden_layers
  self.embeddings = parts.Embeddings(config)
  self.encoder = {
    embedding_hidden_mapping_in = nn.Linear(config.embedding_size, config.hidden_size),
    albert_layer_groups = stack.layers(config.num_hidden_groups, group, config),
  }
  self.pooler = options.pooler and nn.Linear(config.hidden_size, config.hidden_size) or nil
end

function Backbone:forward(given)
  local x, context = self.embeddings(given)
  local groups = self.encoder.albert_layer_groups
  x = self.encoder.embedding_hidden_mapping_in(x)
  for layer = 0, self.depth - 1 do
    x = stack.run(groups[math.floor(layer / (self.depth / #groups)) + 1].albert_layers, x, context)
  end
  return parts.outputs(x, given, self.pooler)
end

local CLASSIFIER = readouts.linear("classifier", { dropout = { "classifier_dropout_prob" } })

---@type lt.Family
return {
  name = "Albert",
  prefix = "albert",
  Backbone = Backbone,
  words = bert.words,
  accepts_segments = true,
  config = {
    fields = tables.merge(bert.config.fields, {
      vocab_size = 30000,
      embedding_size = 128,
      hidden_size = 4096,
      num_hidden_groups = 1,
      inner_group_num = 1,
      num_attention_heads = 64,
      intermediate_size = 16384,
      hidden_act = activations.kind("gelu_new"),
      hidden_dropout_prob = 0.0,
      attention_probs_dropout_prob = 0.0,
      classifier_dropout_prob = 0.1,
    }),
    only = tables.merge(bert.config.only, { is_decoder = false }),
    derive = function(config)
      return { word_width = config.embedding_size }
    end,
  },
  heads = {
    masked_lm = {
      readout = readouts.vocabulary({
        dense = "predictions.dense",
        norm = "predictions.LayerNorm",
        decoder = "predictions.decoder",
      }),
      bias_name = "predictions.bias",
    },
    sequence_classification = { pool = pooling.pooler, readout = CLASSIFIER },
    token_classification = { readout = CLASSIFIER },
    question_answering = bert.heads.question_answering,
    multiple_choice = { pool = pooling.pooler, readout = CLASSIFIER },
  },
  shard_rules = function(config)
    return {
      { pattern = "attention%.query%.", axis = 1, unit = config.head_dim },
      { pattern = "attention%.key%.", axis = 1, unit = config.head_dim },
      { pattern = "attention%.value%.", axis = 1, unit = config.head_dim },
      { pattern = "attention%.dense%.weight", axis = 2, unit = config.head_dim },
      { pattern = "%.ffn%.", axis = 1 },
      { pattern = "%.ffn_output%.weight", axis = 2 },
    }
  end,
}
