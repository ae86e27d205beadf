--- ModernBERT (Warner et al., 2024): an encoder with rotary positions, in which two layers of three see only a window.

local Attention = require("lunatensor.models.blocks.attention")
local MLP = require("lunatensor.models.blocks.mlp")
local activations = require("lunatensor.models.blocks.activations")
local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local inputs = require("lunatensor.models.inputs")
local layer_types = require("lunatensor.models.blocks.layer_types")
local nn = require("lunatensor.nn")
local pooling = require("lunatensor.models.blocks.pooling")
local positions = require("lunatensor.models.blocks.positions")
local rotary = require("lunatensor.models.blocks.rotary")
local stack = require("lunatensor.models.blocks.stack")
local tables = require("lunatensor.util.tables")

local function layer_norm(config)
  return nn.LayerNorm(config.hidden_size, { eps = config.norm_eps, bias = config.norm_bias })
end

local Block = nn.module("ModernBertBlock")

function Block:init(config, layer)
  local kind = config.attention_types[layer]
  self.attn_norm = layer > 1 and layer_norm(config) or nil -- The embeddings have just been normalised.
  self.attn = Attention(config, {
    names = { fused = "Wqkv", output = "Wo" },
    bias = config.attention_bias,
    window = kind == "sliding_attention" and math.floor(config.local_attention / 2) + 1 or nil,
    rotation = kind,
    dropout = config.attention_dropout,
  })
  self.dropout, self.mlp_norm = nn.Dropout(config.attention_dropout), layer_norm(config)
  self.mlp =
    MLP(config, { names = { fused = "Wi", down = "Wo" }, bias = config.mlp_bias, inner_dropout = config.mlp_dropout })
end

function Block:forward(x, context)
  x = x + self.dropout(self.attn(self.attn_norm and self.attn_norm(x) or x, context))
  return x + self.mlp(self.mlp_norm(x))
end

local Backbone = nn.module("ModernBertModel")

function Backbone:init(config)
  self.embeddings = {
    tok_embeddings = stack.padded_embedding(config.vocab_size, config.hidden_size, config.pad_token_id),
    norm = layer_norm(config),
    drop = nn.Dropout(config.embedding_dropout),
  }
  self.layers = stack.layers(config.num_hidden_layers, Block, config)
  self.final_norm = layer_norm(config)
  self.far_rotary, self.near_rotary = rotary.new(config.rotary_settings), rotary.new(config.window_rotary_settings)
end

function Backbone:forward(given)
  local embeddings = self.embeddings
  local x, context = inputs.embed(given, embeddings.tok_embeddings)
  local places = positions.ids(given, context)
  context.full_attention, context.sliding_attention = self.far_rotary(places), self.near_rotary(places)
  return { last_hidden_state = self.final_norm(stack.run(self.layers, embeddings.drop(embeddings.norm(x)), context)) }
end

--- Every head begins with the same dense layer, activation and norm.
local function prediction_head(config)
  return {
    { "head.dense", nn.Linear(config.hidden_size, config.hidden_size, { bias = config.classifier_bias }) },
    activations.by_name[config.classifier_activation],
    { "head.norm", layer_norm(config) },
  }
end

local function decoder(config, words)
  local last = { "decoder", nn.Linear(config.hidden_size, words, { bias = config.decoder_bias }) }
  return tables.extend(prediction_head(config), { last })
end

local function classifier(config, logits)
  local drop, last = nn.Dropout(config.classifier_dropout), nn.Linear(config.hidden_size, logits)
  return tables.extend(prediction_head(config), { { "drop", drop }, { "classifier", last } })
end

local function pool(outputs, given, config)
  return (config.classifier_pooling == "mean" and pooling.mean or pooling.first)(outputs, given, config)
end

local function derive(config, label)
  local width = math.floor(config.hidden_size / config.num_attention_heads)
  local far_theta = config.global_rope_theta or 160000
  local function settings(layer_type, theta)
    return rotary.settings(config, width, label, { layer_type = layer_type, theta = theta })
  end
  return {
    hidden_act = config.hidden_activation,
    rotary_settings = settings("full_attention", far_theta),
    window_rotary_settings = settings("sliding_attention", config.local_rope_theta or far_theta),
    attention_types = layer_types.list(config, label, function(layer)
      return (layer - 1) % (config.global_attn_every_n_layers or 3) == 0 and "full_attention" or "sliding_attention"
    end),
  }
end

local RATE = check.default(check.fraction, 0)

---@type lt.Family
return {
  name = "ModernBert",
  prefix = "model",
  Backbone = Backbone,
  words = "embeddings.tok_embeddings",
  accepts_segments = true,
  config = {
    fields = tables.merge(rotary.FIELDS, {
      vocab_size = 50368,
      hidden_size = 768,
      intermediate_size = 1152,
      num_hidden_layers = 22,
      num_attention_heads = 12,
      hidden_activation = activations.kind("gelu"),
      max_position_embeddings = 8192,
      norm_eps = 1e-5,
      norm_bias = false,
      attention_bias = false,
      mlp_bias = false,
      decoder_bias = true,
      classifier_bias = false,
      attention_dropout = RATE,
      embedding_dropout = RATE,
      mlp_dropout = RATE,
      classifier_dropout = RATE,
      classifier_activation = activations.kind("gelu"),
      classifier_pooling = check.default(check.one_of({ "cls", "mean" }), "cls"),
      local_attention = 128,
      global_attn_every_n_layers = configs.optional(check.positive_integer),
      global_rope_theta = configs.optional(check.positive),
      local_rope_theta = configs.optional(check.positive, 10000),
      layer_types = layer_types.kind(),
      pad_token_id = configs.optional(check.integer, 50283),
    }),
    derive = derive,
  },
  heads = {
    masked_lm = { readout = decoder },
    sequence_classification = { pool = pool, readout = classifier },
    multiple_choice = { pool = pool, readout = classifier },
    token_classification = { readout = classifier },
    question_answering = { readout = classifier },
  },
  shard_rules = function(config)
    return {
      { pattern = "%.Wqkv%.", axis = 1, unit = config.head_dim, groups = 3 },
      { pattern = "attn%.Wo%.weight", axis = 2, unit = config.head_dim },
      { pattern = "%.Wi%.", axis = 1, groups = 2 },
      { pattern = "mlp%.Wo%.weight", axis = 2 },
    }
  end,
}
