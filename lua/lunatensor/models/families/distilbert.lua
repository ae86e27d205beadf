--- DistilBERT (Sanh et al., 2019): a shallower BERT under other names, without token types or a pooler.

local Attention = require("lunatensor.models.blocks.attention")
local MLP = require("lunatensor.models.blocks.mlp")
local activations = require("lunatensor.models.blocks.activations")
local bert = require("lunatensor.models.families.bert")
local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local nn = require("lunatensor.nn")
local pooling = require("lunatensor.models.blocks.pooling")
local positions = require("lunatensor.models.blocks.positions")
local readouts = require("lunatensor.models.blocks.readouts")
local stack = require("lunatensor.models.blocks.stack")

local function attention(config, layer)
  local names = { query = "q_lin", key = "k_lin", value = "v_lin", output = "out_lin" }
  return Attention(config, { names = names, layer = layer, dropout = config.attention_dropout })
end

local function feed_forward(config)
  return MLP(config, { names = { up = "lin1", down = "lin2" } })
end

local Layer = nn.module("DistilBertLayer")

function Layer:init(config)
  self.attention, self.sa_layer_norm = attention(config), bert.parts.layer_norm(config)
  self.ffn, self.dropout = feed_forward(config), nn.Dropout(config.dropout)
  self.output_layer_norm = bert.parts.layer_norm(config)
end

function Layer:forward(x, context)
  x = self.sa_layer_norm(self.attention(x, context) + x)
  return self.output_layer_norm(self.dropout(self.ffn(x)) + x)
end

local Backbone = nn.module("DistilBertModel")

function Backbone:init(config)
  self.embeddings = bert.parts.Embeddings(config)
  self.embeddings.position_embeddings = positions.table(config, config.sinusoidal_pos_embds)
  self.embeddings.token_type_embeddings = nil
  self.transformer = { layer = stack.layers(config.num_hidden_layers, Layer, config) }
end

function Backbone:forward(given)
  return { last_hidden_state = stack.run(self.transformer.layer, self.embeddings(given)) }
end

local CLASSIFIER = {
  pool = pooling.first,
  readout = function(config, logits)
    return {
      { "pre_classifier", nn.Linear(config.dim, config.dim) },
      activations.by_name.relu,
      { "dropout", nn.Dropout(config.seq_classif_dropout) },
      { "classifier", nn.Linear(config.dim, logits) },
    }
  end,
}

---@type lt.Family|{ parts: table }
return {
  name = "DistilBert",
  prefix = "distilbert",
  Backbone = Backbone,
  words = bert.words,
  accepts_segments = true,
  config = {
    fields = {
      vocab_size = 30522,
      max_position_embeddings = 512,
      sinusoidal_pos_embds = false,
      n_layers = 6,
      n_heads = 12,
      dim = 768,
      hidden_dim = 3072,
      activation = activations.kind("gelu"),
      dropout = 0.1,
      attention_dropout = 0.1,
      qa_dropout = 0.1,
      seq_classif_dropout = 0.2,
      pad_token_id = configs.optional(check.integer, 0),
    },
    only = { is_decoder = false },
    aliases = {
      hidden_size = "dim",
      num_attention_heads = "n_heads",
      num_hidden_layers = "n_layers",
    },
    derive = function(config)
      return {
        intermediate_size = config.hidden_dim,
        hidden_act = config.activation,
        hidden_dropout_prob = config.dropout,
        layer_norm_eps = 1e-12,
      }
    end,
  },
  heads = {
    masked_lm = {
      readout = readouts.vocabulary({
        dense = "vocab_transform",
        norm = "vocab_layer_norm",
        decoder = "vocab_projector",
      }),
    },
    sequence_classification = CLASSIFIER,
    token_classification = { readout = readouts.linear("classifier", { dropout = { "dropout" } }) },
    question_answering = { readout = readouts.linear("qa_outputs", { dropout = { "qa_dropout" } }) },
    multiple_choice = CLASSIFIER,
  },
  shard_rules = function(config)
    return {
      { pattern = "%.[qkv]_lin%.", axis = 1, unit = config.head_dim },
      { pattern = "%.out_lin%.weight", axis = 2, unit = config.head_dim },
      { pattern = "%.lin1%.", axis = 1 },
      { pattern = "%.lin2%.weight", axis = 2 },
    }
  end,
  parts = { attention = attention, feed_forward = feed_forward },
}
