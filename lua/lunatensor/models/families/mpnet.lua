--- MPNet (Song et al., 2020): RoBERTa without token types, and with one relative position bias for all layers.

local Attention = require("lunatensor.models.blocks.attention")
local bert = require("lunatensor.models.families.bert")
local nn = require("lunatensor.nn")
local positions = require("lunatensor.models.blocks.positions")
local roberta = require("lunatensor.models.families.roberta")
local stack = require("lunatensor.models.blocks.stack")
local tables = require("lunatensor.util.tables")

local parts = bert.parts

-- transformers fixes these, whatever the config says.
local BUCKETS, FARTHEST, PADDING = 32, 128, 1

local Layer = nn.module("MPNetLayer")

function Layer:init(config)
  local names = { query = "q", key = "k", value = "v", output = "o" }
  self.attention = {
    attn = Attention(config, { names = names, dropout = config.attention_probs_dropout_prob }),
    dropout = nn.Dropout(config.hidden_dropout_prob),
    LayerNorm = parts.layer_norm(config),
  }
  self.intermediate = parts.Intermediate(config)
  self.output = parts.output(config, config.intermediate_size)
end

function Layer:forward(x, context)
  local attention = self.attention
  x = attention.LayerNorm(attention.dropout(attention.attn(x, context)) + x)
  return self.output(self.intermediate(x), x)
end

local Backbone = nn.module("MPNetModel")

function Backbone:init(config, options)
  self.embeddings = parts.Embeddings(config)
  self.embeddings.token_type_embeddings = nil
  self.encoder = {
    layer = stack.layers(config.num_hidden_layers, Layer, config),
    relative_attention_bias = nn.Embedding(config.relative_attention_num_buckets, config.num_attention_heads),
  }
  self.relative_bias = positions.relative_bias(BUCKETS, FARTHEST)
  self.pooler = parts.pooler(config, options)
end

function Backbone:forward(given)
  local x, context = self.embeddings(given)
  context.bias = self.relative_bias(self.encoder.relative_attention_bias, context)
  return parts.outputs(stack.run(self.encoder.layer, x, context), given, self.pooler and self.pooler.dense)
end

local fields = tables.merge(roberta.config.fields, { vocab_size = 30527, relative_attention_num_buckets = BUCKETS })
local heads = tables.merge(roberta.heads)
fields.type_vocab_size, heads.causal_lm = nil, nil

---@type lt.Family
return {
  name = "MPNet",
  prefix = "mpnet",
  Backbone = Backbone,
  words = bert.words,
  accepts_segments = true,
  config = { fields = fields, only = { pad_token_id = PADDING, is_decoder = false }, derive = roberta.config.derive },
  heads = heads,
  shard_rules = function(config)
    return tables.extend({
      { pattern = "attn%.[qkv]%.", axis = 1, unit = config.head_dim },
      { pattern = "attn%.o%.weight", axis = 2, unit = config.head_dim },
      { pattern = "relative_attention_bias", axis = 2 },
    }, bert.shard_rules(config))
  end,
}
