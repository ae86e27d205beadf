--- BERT (Devlin et al., 2018). The encoders that descend from it are built from its `parts`.

local Attention = require("lunatensor.models.blocks.attention")
local activations = require("lunatensor.models.blocks.activations")
local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local create = require("lunatensor.tensor.ops.create")
local inputs = require("lunatensor.models.inputs")
local nn = require("lunatensor.nn")
local pooling = require("lunatensor.models.blocks.pooling")
local positions = require("lunatensor.models.blocks.positions")
local readouts = require("lunatensor.models.blocks.readouts")
local stack = require("lunatensor.models.blocks.stack")

local function layer_norm(config, width)
  return nn.LayerNorm(width or config.hidden_size, { eps = config.layer_norm_eps })
end

local Embeddings = nn.module("Embeddings")

function Embeddings:init(config)
  local width = config.word_width or config.hidden_size
  self.causal = config.is_decoder
  self.word_embeddings = stack.padded_embedding(config.vocab_size, width, config.pad_token_id)
  self.position_embeddings = stack.padded_embedding(config.max_position_embeddings, width, config.padding_position)
  self.token_type_embeddings = config.type_vocab_size and nn.Embedding(config.type_vocab_size, width)
  self.LayerNorm = layer_norm(config, width)
  self.dropout = nn.Dropout(config.hidden_dropout_prob)
end

--- The words' vectors, with those of their types and positions added.
function Embeddings:locate(x, given, context)
  local types = self.token_type_embeddings
  if types then
    local ids = inputs.by_token(given, "token_type_ids", context)
    x = x + types(ids or create.zeros({ 1 }, "int64"))
  end
  x = x + positions.learned(self.position_embeddings, given, context)
  return self.dropout(self.LayerNorm and self.LayerNorm(x) or x)
end

function Embeddings:forward(given)
  local x, context = inputs.embed(given, self.word_embeddings, { causal = self.causal })
  return self:locate(x, given, context), context
end

--- A linear layer whose result joins the residual stream, which is then normalised if there is a norm.
local Output = nn.module("Output")

function Output:init(from, to, dropout, norm)
  self.dense, self.dropout, self.LayerNorm = nn.Linear(from, to), nn.Dropout(dropout), norm
end

function Output:forward(x, residual)
  x = self.dropout(self.dense(x)) + residual
  return self.LayerNorm and self.LayerNorm(x) or x
end

local Intermediate = nn.module("Intermediate")

function Intermediate:init(config, width)
  self.dense = nn.Linear(width or config.hidden_size, config.intermediate_size)
  self.activation = activations.by_name[config.hidden_act]
end

function Intermediate:forward(x)
  return self.activation(self.dense(x))
end

local function self_attention(config, layer, widths)
  local names = { query = "query", key = "key", value = "value" }
  return Attention(
    config,
    { names = names, layer = layer, dropout = config.attention_probs_dropout_prob, widths = widths }
  )
end

local function output(config, from)
  return Output(from, config.hidden_size, config.hidden_dropout_prob, layer_norm(config))
end

local Layer = nn.module("BertLayer")

function Layer:init(config, layer)
  self.attention = { self = self_attention(config, layer), output = output(config, config.hidden_size) }
  self.intermediate = Intermediate(config)
  self.output = output(config, config.intermediate_size)
end

function Layer:forward(x, context)
  x = self.attention.output(self.attention.self(x, context), x)
  return self.output(self.intermediate(x), x)
end

--- The `pooler` field of a backbone, or nil if it isn't wanted.
---@return table?
local function pooler(config, options)
  return options.pooler and { dense = nn.Linear(config.hidden_size, config.hidden_size) } or nil
end

local function outputs(hidden, given, dense)
  return { last_hidden_state = hidden, pooler_output = dense and dense(pooling.first_tokens(hidden, given)):tanh() }
end

local Backbone = nn.module("BertModel")

function Backbone:init(config, options)
  self.embeddings = Embeddings(config)
  self.encoder = { layer = stack.layers(config.num_hidden_layers, Layer, config) }
  self.pooler = pooler(config, options)
end

function Backbone:forward(given)
  return outputs(stack.run(self.encoder.layer, self.embeddings(given)), given, self.pooler and self.pooler.dense)
end

local CLASSIFIER = readouts.linear("classifier", { dropout = { "classifier_dropout", "hidden_dropout_prob" } })
local PREDICTIONS = readouts.vocabulary({
  dense = "cls.predictions.transform.dense",
  norm = "cls.predictions.transform.LayerNorm",
  decoder = "cls.predictions.decoder",
})

---@type lt.Family|{ parts: table }
return {
  name = "Bert",
  prefix = "bert",
  Backbone = Backbone,
  words = "embeddings.word_embeddings",
  causal_switch = "is_decoder",
  accepts_segments = true,
  config = {
    fields = {
      vocab_size = 30522,
      hidden_size = 768,
      num_hidden_layers = 12,
      num_attention_heads = 12,
      intermediate_size = 3072,
      hidden_act = activations.kind("gelu"),
      hidden_dropout_prob = 0.1,
      attention_probs_dropout_prob = 0.1,
      classifier_dropout = configs.optional(check.fraction),
      max_position_embeddings = 512,
      type_vocab_size = 2,
      layer_norm_eps = 1e-12,
      is_decoder = configs.optional(check.boolean),
      pad_token_id = configs.optional(check.integer, 0),
    },
    only = { position_embedding_type = "absolute" },
  },
  heads = {
    masked_lm = { readout = PREDICTIONS, bias_name = "cls.predictions.bias" },
    causal_lm = { readout = PREDICTIONS, bias_name = "cls.predictions.bias", class = "LMHeadModel" },
    sequence_classification = { pool = pooling.pooler, readout = CLASSIFIER },
    token_classification = { readout = CLASSIFIER },
    question_answering = { readout = readouts.linear("qa_outputs") },
    multiple_choice = { pool = pooling.pooler, readout = CLASSIFIER },
  },
  shard_rules = function(config)
    return {
      { pattern = "attention%.self%.", axis = 1, unit = config.head_dim },
      { pattern = "attention%.output%.dense%.weight", axis = 2, unit = config.head_dim },
      { pattern = "intermediate%.dense%.", axis = 1 },
      { pattern = "%d%.output%.dense%.weight", axis = 2 },
    }
  end,
  parts = {
    Embeddings = Embeddings,
    Intermediate = Intermediate,
    Layer = Layer,
    Output = Output,
    layer_norm = layer_norm,
    output = output,
    outputs = outputs,
    pooler = pooler,
    self_attention = self_attention,
  },
}
