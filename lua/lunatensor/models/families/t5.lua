--- T5 (Raffel et al., 2020): an encoder and a decoder with relative position biases. Version 1.1, which is Flan's,
--- gates its MLP and has an output layer of its own.

local Attention = require("lunatensor.models.blocks.attention")
local CrossAttention = require("lunatensor.models.blocks.cross_attention")
local MLP = require("lunatensor.models.blocks.mlp")
local activations = require("lunatensor.models.blocks.activations")
local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local inputs = require("lunatensor.models.inputs")
local nn = require("lunatensor.nn")
local pooling = require("lunatensor.models.blocks.pooling")
local positions = require("lunatensor.models.blocks.positions")
local readouts = require("lunatensor.models.blocks.readouts")
local seq2seq = require("lunatensor.models.blocks.seq2seq")
local stack = require("lunatensor.models.blocks.stack")
local tables = require("lunatensor.util.tables")

local function rms_norm(config)
  return nn.RMSNorm(config.d_model, { eps = config.layer_norm_epsilon })
end

--- One step of the residual stream.
local Sublayer = nn.module("T5Sublayer")

function Sublayer:init(config, name, body)
  self.body_name, self[name] = name, body
  self.layer_norm, self.dropout = rms_norm(config), nn.Dropout(config.dropout_rate)
end

function Sublayer:forward(x, context)
  return x + self.dropout(self[self.body_name](self.layer_norm(x), context))
end

local Block = nn.module("T5Block")

function Block:init(config, layer, decodes)
  local names = { query = "q", key = "k", value = "v", output = "o" }
  local attention = { names = names, bias = false, scale = 1, layer = layer, dropout = config.dropout_rate }
  local mlp_names = config.is_gated_act and { gate = "wi_0", up = "wi_1", down = "wo" } or { up = "wi", down = "wo" }
  local mlp = MLP(config, { names = mlp_names, bias = false, inner_dropout = config.dropout_rate })
  self.layer = { Sublayer(config, "SelfAttention", Attention(config, attention)) }
  if decodes then table.insert(self.layer, Sublayer(config, "EncDecAttention", CrossAttention(config, attention))) end
  table.insert(self.layer, Sublayer(config, "DenseReluDense", mlp))
end

function Block:forward(x, context)
  for _, sublayer in ipairs(self.layer) do
    x = sublayer(x, context)
  end
  return x
end

local Stack = nn.module("T5Stack")

function Stack:init(config, words, decodes)
  local buckets = config.relative_attention_num_buckets
  self.embed_tokens = words
  self.block = stack.layers(decodes and config.num_decoder_layers or config.num_layers, Block, config, decodes)
  self.block[1].layer[1].SelfAttention.relative_attention_bias = nn.Embedding(buckets, config.num_heads)
  self.relative_bias = positions.relative_bias(buckets, config.relative_attention_max_distance, decodes)
  self.final_layer_norm, self.dropout = rms_norm(config), nn.Dropout(config.dropout_rate)
end

function Stack:forward(x, context)
  context.bias = self.relative_bias(self.block[1].layer[1].SelfAttention.relative_attention_bias, context)
  return self.dropout(self.final_layer_norm(stack.run(self.block, self.dropout(x), context)))
end

local Backbone = nn.module("T5Model")

function Backbone:init(config, options)
  self.shared = nn.Embedding(config.vocab_size, config.d_model)
  self.encoder = Stack(config, self.shared)
  self.decoder = not options.encoder_only and Stack(config, self.shared, true) or nil
end

--- With nothing for the decoder, its result is the encoder's.
function Backbone:forward(given)
  local function encode(source)
    return self.encoder(inputs.embed(source, self.shared))
  end
  if self.decoder and seq2seq.has_target(given) then return seq2seq.run(given, self.shared, encode, self.decoder) end
  return { last_hidden_state = encode(tables.merge(given, { cache = false })) }
end

local function lm_head(config, words)
  local steps = { { "lm_head", nn.Linear(config.d_model, words, { bias = false }) } }
  if config.scale_decoder_outputs then
    table.insert(steps, 1, function(x)
      return x * config.d_model ^ -0.5
    end)
  end
  return steps
end

local function derive(config, label)
  local gated = config.feed_forward_proj:match("^gated%-(.*)")
  local activation = config.dense_act_fn or gated == "gelu" and "gelu_new" or gated or config.feed_forward_proj
  if
    config.relative_attention_max_distance > 2 ^ 20
    or config.relative_attention_max_distance * 2 <= config.relative_attention_num_buckets
  then
    configs.refuse(label, "relative_attention_max_distance", config.relative_attention_max_distance)
  end
  -- It is saved, since loading may untie the output layer.
  if config.scale_decoder_outputs == nil then config.scale_decoder_outputs = config.tie_word_embeddings end
  return {
    num_decoder_layers = config.num_layers,
    intermediate_size = config.d_ff,
    hidden_act = check.argument(label, "feed_forward_proj's activation", activation, activations.kind()),
    is_gated_act = gated ~= nil,
  }
end

---@type lt.Family
return {
  name = "T5",
  prefix = "transformer",
  Backbone = Backbone,
  words = "shared",
  decoder_weight = "decoder.final_layer_norm.weight",
  config = {
    fields = {
      vocab_size = 32128,
      d_model = 512,
      d_kv = 64,
      d_ff = 2048,
      num_layers = 6,
      num_decoder_layers = configs.optional(check.positive_integer),
      num_heads = 8,
      relative_attention_num_buckets = 32,
      relative_attention_max_distance = 128,
      dropout_rate = 0.1,
      classifier_dropout = 0.0,
      layer_norm_epsilon = 1e-6,
      initializer_factor = check.default(check.non_negative, 1.0),
      feed_forward_proj = "relu",
      dense_act_fn = configs.optional(activations.kind()),
      is_gated_act = configs.optional(check.boolean),
      is_encoder_decoder = true,
      scale_decoder_outputs = configs.optional(check.boolean),
      pad_token_id = check.default(check.count, 0),
      eos_token_id = configs.token(1),
      decoder_start_token_id = check.default(check.count, 0),
    },
    aliases = {
      hidden_size = "d_model",
      num_attention_heads = "num_heads",
      num_hidden_layers = "num_layers",
      head_dim = "d_kv",
    },
    derive = derive,
  },
  heads = {
    seq2seq_lm = { readout = lm_head, prefix = false, prepare = seq2seq.decoder_reads("labels") },
    sequence_classification = {
      pool = pooling.last_end_token,
      readout = readouts.two_layers("classification_head", "tanh", { "classifier_dropout" }),
      prepare = seq2seq.decoder_reads("input_ids"),
    },
    token_classification = {
      readout = readouts.linear("classifier", { dropout = { "classifier_dropout" } }),
      encoder_only = true,
    },
    question_answering = {
      readout = readouts.linear("qa_outputs"),
      prefix = false,
      prepare = seq2seq.decoder_reads("input_ids"),
    },
  },
  shard_rules = function(config)
    return {
      { pattern = "Attention%.[qkv]%.", axis = 1, unit = config.d_kv },
      { pattern = "Attention%.o%.", axis = 2, unit = config.d_kv },
      { pattern = "relative_attention_bias", axis = 2 },
      { pattern = "%.wi[_.]", axis = 1 },
      { pattern = "%.wo%.", axis = 2 },
    }
  end,
  -- The queries start small in place of a scale on the scores.
  deviation = function(config, name, shape)
    if name:find("shared%.") or name:find("lm_head%.") then return config.initializer_factor end
    local inputs_of_row = name:find("relative") and config.d_model
      or shape[2] * (name:find("%.q%.") and config.d_kv or 1)
    return config.initializer_factor * inputs_of_row ^ -0.5
  end,
}
