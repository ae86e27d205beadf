--- XLM (Lample and Conneau, 2019), which adds an embedding of each token's language.

local bert = require("lunatensor.models.families.bert")
local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local create = require("lunatensor.tensor.ops.create")
local distilbert = require("lunatensor.models.families.distilbert")
local inputs = require("lunatensor.models.inputs")
local layer_outputs = require("lunatensor.models.layer_outputs")
local nn = require("lunatensor.nn")
local pooling = require("lunatensor.models.blocks.pooling")
local positions = require("lunatensor.models.blocks.positions")
local readouts = require("lunatensor.models.blocks.readouts")
local stack = require("lunatensor.models.blocks.stack")
local tables = require("lunatensor.util.tables")

local function layer_norm(config)
  return bert.parts.layer_norm(config)
end

local Backbone = nn.module("XLMModel")

function Backbone:init(config)
  self.causal, self.pad_index = config.causal, config.pad_index
  self.position_embeddings = positions.table(config, config.sinusoidal_embeddings)
  if config.n_langs > 1 and config.use_lang_emb then
    self.lang_embeddings = nn.Embedding(config.n_langs, config.emb_dim)
  end
  self.embeddings = stack.padded_embedding(config.vocab_size, config.emb_dim, config.pad_index)
  self.layer_norm_emb = layer_norm(config)
  self.attentions = stack.layers(config.n_layers, distilbert.parts.attention, config)
  self.layer_norm1 = stack.layers(config.n_layers, layer_norm, config)
  self.ffns = stack.layers(config.n_layers, distilbert.parts.feed_forward, config)
  self.layer_norm2 = stack.layers(config.n_layers, layer_norm, config)
  self.drop = nn.Dropout(config.dropout)
end

--- Without a mask, a row is taken to end with its padding tokens.
local function mask_of_padding(self, given, context)
  if not given.input_ids or context.cache or context.segments then return nil end
  return create.arange(context.length):lt(given.input_ids:ne(self.pad_index):sum(2):unsqueeze(2))
end

function Backbone:forward(given)
  local x, context = inputs.embed(given, self.embeddings, { causal = self.causal })
  local languages = self.lang_embeddings and inputs.by_token(given, "langs", context)
  context.mask = context.mask or mask_of_padding(self, given, context)
  local real = context.mask and context.mask:slice(2, context.past + 1):ne(0):unsqueeze(3)
  local function masked(y)
    return real and y * real or y
  end
  x = x + positions.learned(self.position_embeddings, given, context)
  x = masked(self.drop(self.layer_norm_emb(languages and x + self.lang_embeddings(languages) or x)))
  for layer, attention in ipairs(self.attentions) do
    x = self.layer_norm1[layer](x + self.drop(attention(layer_outputs.note(context, x), context)))
    x = masked(self.layer_norm2[layer](x + self.drop(self.ffns[layer](x))))
  end
  return { last_hidden_state = x }
end

local LM_HEAD = { readout = readouts.linear("pred_layer.proj"), class = "WithLMHeadModel" }

---@type lt.Family
return {
  name = "XLM",
  prefix = "transformer",
  Backbone = Backbone,
  words = "embeddings",
  causal_switch = "causal",
  accepts_segments = true,
  config = {
    fields = tables.merge(readouts.summary_fields({ type = "first", to_labels = true, first_dropout = 0.1 }), {
      vocab_size = 30145,
      emb_dim = 2048,
      n_layers = 12,
      n_heads = 16,
      dropout = 0.1,
      attention_dropout = 0.1,
      gelu_activation = true,
      sinusoidal_embeddings = false,
      causal = false,
      n_langs = 1,
      use_lang_emb = true,
      max_position_embeddings = 512,
      layer_norm_eps = 1e-12,
      embed_init_std = 2048 ^ -0.5,
      init_std = 0.02,
      pad_index = check.default(check.count, 2),
      pad_token_id = configs.optional(check.integer, 2),
      bos_token_id = configs.token(0),
    }),
    only = { asm = false, is_encoder = true },
    aliases = {
      hidden_size = "emb_dim",
      num_attention_heads = "n_heads",
      num_hidden_layers = "n_layers",
      n_words = "vocab_size",
    },
    derive = function(config)
      return { intermediate_size = 4 * config.emb_dim, hidden_act = config.gelu_activation and "gelu" or "relu" }
    end,
  },
  heads = {
    masked_lm = LM_HEAD,
    causal_lm = LM_HEAD,
    sequence_classification = { pool = pooling.summary, readout = readouts.summary() },
    token_classification = distilbert.heads.token_classification,
    question_answering = { readout = readouts.linear("qa_outputs"), class = "ForQuestionAnsweringSimple" },
    multiple_choice = { pool = pooling.summary, readout = readouts.summary("logits_proj") },
  },
  shard_rules = distilbert.shard_rules,
  deviation = function(config, name)
    return name:find("embeddings%.") and config.embed_init_std or config.init_std
  end,
}
