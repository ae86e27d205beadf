--- MobileBERT (Sun et al., 2020): a deep, thin BERT. Each layer works in a bottleneck, with several feed-forward
--- networks, and its norms are only a gain and a bias.

local activations = require("lunatensor.models.blocks.activations")
local adaptable = require("lunatensor.nn.adaptable")
local bert = require("lunatensor.models.families.bert")
local check = require("lunatensor.util.check")
local create = require("lunatensor.tensor.ops.create")
local inputs = require("lunatensor.models.inputs")
local join = require("lunatensor.tensor.ops.join")
local nn = require("lunatensor.nn")
local parameters = require("lunatensor.nn.parameters")
local pooling = require("lunatensor.models.blocks.pooling")
local stack = require("lunatensor.models.blocks.stack")
local tables = require("lunatensor.util.tables")

local parts = bert.parts

local NoNorm = nn.module("NoNorm")

function NoNorm:init(width)
  self.weight, self.bias =
    parameters.new({ width }, "gain", create.ones), parameters.new({ width }, "bias", create.zeros)
end

NoNorm.forward = adaptable.forward(NoNorm)

function NoNorm:compute(x, weight, bias)
  return x * weight + bias
end

-- Two of its norms take PyTorch's epsilon and not the config's.
local function norm(config, width, eps)
  return config.normalization_type == "no_norm" and NoNorm(width) or nn.LayerNorm(width, { eps = eps })
end

local Embeddings = nn.module("MobileBertEmbeddings", parts.Embeddings)

function Embeddings:init(config)
  self.trigrams, self.transforms =
    config.trigram_input, config.trigram_input or config.embedding_size ~= config.hidden_size
  self.word_embeddings = stack.padded_embedding(config.vocab_size, config.embedding_size, config.pad_token_id)
  self.position_embeddings = nn.Embedding(config.max_position_embeddings, config.hidden_size)
  self.token_type_embeddings = nn.Embedding(config.type_vocab_size, config.hidden_size)
  self.embedding_transformation = nn.Linear(config.embedding_size * (self.trigrams and 3 or 1), config.hidden_size)
  self.LayerNorm = norm(config, config.hidden_size)
  self.dropout = nn.Dropout(config.hidden_dropout_prob)
end

--- Each word between the next and the one before.
local function trigrams(x)
  local edge, length = create.zeros({ x:axis(1), 1, x:axis(3) }), x:axis(2)
  local padded = join.cat({ edge, x, edge }, 2)
  return join.cat({ padded:slice(2, 3), padded:slice(2, 2, length + 1), padded:slice(2, 1, length) }, 3)
end

function Embeddings:forward(given)
  local x, context = inputs.embed(given, self.word_embeddings)
  if self.transforms then x = self.embedding_transformation(self.trigrams and trigrams(x) or x) end
  return self:locate(x, given, context), context
end

local Bottleneck = nn.module("Bottleneck")

function Bottleneck:init(config)
  self.dense = nn.Linear(config.hidden_size, config.inner_width)
  self.LayerNorm = norm(config, config.inner_width, config.layer_norm_eps)
end

function Bottleneck:forward(x)
  return self.LayerNorm(self.dense(x))
end

local function feed_forward(config)
  local width = config.inner_width
  local output = parts.Output(config.intermediate_size, width, 0, norm(config, width, config.layer_norm_eps))
  return { intermediate = parts.Intermediate(config, width), output = output }
end

local Layer = nn.module("MobileBertLayer")

function Layer:init(config, layer)
  local wide, narrow, eps = config.hidden_size, config.inner_width, config.layer_norm_eps
  local dropout = config.use_bottleneck and 0 or config.hidden_dropout_prob
  self.attends_narrow = config.use_bottleneck_attention
  self.attention = {
    self = parts.self_attention(config, layer, { query = narrow, value = self.attends_narrow and narrow or wide }),
    output = parts.Output(narrow, narrow, dropout, norm(config, narrow, eps)),
  }
  self.ffn = stack.layers(config.num_feedforward_networks - 1, feed_forward, config)
  self.intermediate = parts.Intermediate(config, narrow)
  self.output = parts.Output(config.intermediate_size, narrow, dropout, norm(config, narrow))
  if not config.use_bottleneck then return end
  self.bottleneck =
    { input = Bottleneck(config), attention = config.key_query_shared_bottleneck and Bottleneck(config) or nil }
  self.output.bottleneck = parts.Output(narrow, wide, config.hidden_dropout_prob, norm(config, wide, eps))
end

--- The residual stream inside the layer, and what the queries and keys, and the values, are made from.
function Layer:narrowed(x)
  if not self.bottleneck then return x, x, x end
  local narrow = self.bottleneck.input(x)
  if self.attends_narrow then return narrow, narrow, narrow end
  return narrow, self.bottleneck.attention and self.bottleneck.attention(x) or x, x
end

function Layer:forward(x, context)
  local y, query_input, value_input = self:narrowed(x)
  y = self.attention.output(self.attention.self(query_input, context, value_input), y)
  for _, network in ipairs(self.ffn) do
    y = network.output(network.intermediate(y), y)
  end
  y = self.output(self.intermediate(y), y)
  return self.bottleneck and self.output.bottleneck(y, x) or y
end

local Backbone = nn.module("MobileBertModel")

function Backbone:init(config, options)
  self.embeddings = Embeddings(config)
  self.encoder = { layer = stack.layers(config.num_hidden_layers, Layer, config) }
  self.pooler = parts.pooler(config, { pooler = options.pooler and config.classifier_activation })
  self.pools_plainly = not config.classifier_activation
end

function Backbone:forward(given)
  local hidden = stack.run(self.encoder.layer, self.embeddings(given))
  local outputs = parts.outputs(hidden, given, self.pooler and self.pooler.dense)
  if self.pools_plainly then outputs.pooler_output = pooling.first_tokens(outputs.last_hidden_state, given) end
  return outputs
end

--- The word embeddings decode only the first of the hidden features; a second matrix, stored [in, out], does the rest.
local Predictions = nn.module("MobileBertPredictions")

function Predictions:init(config, words)
  local width = config.hidden_size
  self.activation = activations.by_name[config.hidden_act]
  self.transform = { dense = nn.Linear(width, width), LayerNorm = parts.layer_norm(config) }
  local decoder = nn.Linear(config.embedding_size, words)
  self.bias = decoder.bias
  self.decoder = decoder
  self.dense = nn.Linear(width - config.embedding_size, words, { bias = false, transposed = true })
end

function Predictions:forward(x)
  x = self.transform.LayerNorm(self.activation(self.transform.dense(x)))
  local split = self.decoder.in_features
  return self.decoder(x:slice(3, 1, split)) + self.dense(x:slice(3, split + 1))
end

local heads = tables.merge(bert.heads, {
  masked_lm = {
    readout = function(config, words)
      return { { "cls.predictions", Predictions(config, words) } }
    end,
    last_layer = "cls.predictions.decoder",
  },
})
heads.causal_lm = nil

---@type lt.Family
return {
  name = "MobileBert",
  prefix = "mobilebert",
  Backbone = Backbone,
  words = bert.words,
  config = {
    fields = tables.merge(bert.config.fields, {
      hidden_size = 512,
      num_hidden_layers = 24,
      num_attention_heads = 4,
      intermediate_size = 512,
      hidden_act = activations.kind("relu"),
      hidden_dropout_prob = 0.0,
      embedding_size = 128,
      trigram_input = true,
      use_bottleneck = true,
      intra_bottleneck_size = 128,
      use_bottleneck_attention = false,
      key_query_shared_bottleneck = true,
      num_feedforward_networks = 4,
      normalization_type = check.default(check.one_of({ "no_norm", "layer_norm" }), "no_norm"),
      classifier_activation = true,
    }),
    only = { is_decoder = false },
    derive = function(config)
      local width = config.use_bottleneck and config.intra_bottleneck_size or config.hidden_size
      return {
        inner_width = width,
        word_width = config.embedding_size,
        head_dim = math.floor(width / config.num_attention_heads),
      }
    end,
  },
  heads = heads,
  shard_rules = function(config)
    return tables.extend(bert.shard_rules(config), { { pattern = "predictions%.dense%.", axis = 2 } })
  end,
}
