--- BART (Lewis et al., 2020): the first transformer's encoder and decoder, with learned positions.

local bart_layer = require("lunatensor.models.blocks.bart_layer")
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

-- The table of positions begins with two rows that are never used.
local POSITION_OFFSET = 2

local Stack = nn.module("BartStack")

function Stack:init(config, words, decodes)
  self.embed_tokens, self.word_scale = words, config.scale_embedding and config.d_model ^ 0.5 or nil
  self.embed_positions = nn.Embedding(config.max_position_embeddings + POSITION_OFFSET, config.d_model)
  self.layers = stack.layers(
    decodes and config.decoder_layers or config.encoder_layers,
    bart_layer.Layer,
    config,
    { decodes = decodes }
  )
  self.layernorm_embedding, self.dropout = nn.LayerNorm(config.d_model), nn.Dropout(config.dropout)
end

function Stack:forward(x, context, from_ids)
  if from_ids and self.word_scale then x = x * self.word_scale end
  x = x + positions.learned(self.embed_positions, {}, context, POSITION_OFFSET)
  return stack.run(self.layers, self.dropout(self.layernorm_embedding(x)), context)
end

local Backbone = nn.module("BartModel")

function Backbone:init(config)
  self.shared = stack.padded_embedding(config.vocab_size, config.d_model, config.pad_token_id)
  self.encoder, self.decoder = Stack(config, self.shared), Stack(config, self.shared, true)
  self.start = { decoder_start_token_id = config.decoder_start_token_id, pad_token_id = config.pad_token_id }
end

--- With nothing for the decoder, it reads the encoder's text one step late.
function Backbone:forward(given)
  given = seq2seq.decoder_reads("input_ids")(given, self.start)
  local function encode(source)
    local x, context = inputs.embed(source, self.shared)
    return self.encoder(x, context, source.input_ids ~= nil)
  end
  return seq2seq.run(given, self.shared, encode, function(x, context)
    return self.decoder(x, context, given.decoder_input_ids ~= nil)
  end)
end

---@type lt.Family
return {
  name = "Bart",
  prefix = "model",
  Backbone = Backbone,
  words = "shared",
  config = {
    fields = tables.merge(bart_layer.FIELDS, {
      vocab_size = 50265,
      d_model = 1024,
      encoder_layers = 12,
      decoder_layers = 12,
      encoder_attention_heads = 16,
      decoder_attention_heads = 16,
      encoder_ffn_dim = 4096,
      decoder_ffn_dim = 4096,
      max_position_embeddings = 1024,
      dropout = 0.1,
      classifier_dropout = check.default(check.fraction, 0),
      pad_token_id = check.default(check.count, 1),
      bos_token_id = configs.token(0),
      eos_token_id = configs.token(2),
      decoder_start_token_id = check.default(check.count, 2),
    }),
    aliases = {
      hidden_size = "d_model",
      num_attention_heads = "encoder_attention_heads",
      num_hidden_layers = "encoder_layers",
    },
    only = { encoder_layerdrop = 0, decoder_layerdrop = 0, tie_word_embeddings = true },
    derive = bart_layer.derive,
  },
  heads = {
    seq2seq_lm = {
      readout = readouts.linear("lm_head", { bias = false }),
      logits_bias = "final_logits_bias",
      prepare = function(given, config)
        return given.labels and seq2seq.decoder_reads("labels")(given, config) or given
      end,
    },
    sequence_classification = {
      pool = pooling.last_end_token,
      readout = readouts.two_layers("classification_head", "tanh", { "classifier_dropout" }),
    },
    question_answering = { readout = readouts.linear("qa_outputs") },
  },
  shard_rules = bart_layer.shard_rules,
  deviation = bart_layer.deviation,
}
