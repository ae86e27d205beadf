--- Whisper (Radford et al., 2022): an encoder of log-mel spectrograms, and a decoder that writes what was said.

local bart_layer = require("lunatensor.models.blocks.bart_layer")
local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local create = require("lunatensor.tensor.ops.create")
local errors = require("lunatensor.util.errors")
local inputs = require("lunatensor.models.inputs")
local join = require("lunatensor.tensor.ops.join")
local layer_outputs = require("lunatensor.models.layer_outputs")
local nn = require("lunatensor.nn")
local positions = require("lunatensor.models.blocks.positions")
local readouts = require("lunatensor.models.blocks.readouts")
local scope = require("lunatensor.tensor.scope")
local seq2seq = require("lunatensor.models.blocks.seq2seq")
local stack = require("lunatensor.models.blocks.stack")
local tables = require("lunatensor.util.tables")

local MOST_SINUSOIDS = 2 ^ 24

--- All the sines of each position, and then all its cosines. Checkpoints store them too, and training leaves them alone.
local function sinusoids(count, width)
  local half = math.floor(width / 2)
  local rates = (create.arange(half):to("float32") * (-math.log(10000) / math.max(half - 1, 1))):exp()
  local angles = create.arange(count):to("float32"):unsqueeze(2) * rates
  return join.cat({ angles:sin(), angles:cos() }, 2)
end

local Encoder = nn.module("WhisperEncoder")

function Encoder:init(config)
  local width = config.d_model
  self.conv1 = nn.Conv1d(config.num_mel_bins, width, 3, { padding = 1 })
  self.conv2 = nn.Conv1d(width, width, 3, { stride = 2, padding = 1 })
  self.embed_positions = nn.Embedding(config.max_source_positions, width)
  self.embed_positions.weight = nn.buffer(scope.outside(sinusoids, config.max_source_positions, width))
  self.layers = stack.layers(config.encoder_layers, bart_layer.Layer, config, { norm_first = true, key_bias = false })
  self.layer_norm, self.dropout = nn.LayerNorm(width), nn.Dropout(config.dropout)
end

function Encoder:forward(given)
  local places = self.embed_positions.weight
  local shape = { "batch", self.conv1.in_channels, 2 * places:size(1) }
  local features = inputs.tensor(given, "input_features", shape, "floats")
    or errors.raise("model: whisper listens, so it needs input_features: model:transcribe makes them from audio")
  local x = self.conv2(self.conv1(features):gelu()):gelu():transpose(2, 3) + places
  local context = { outputs = layer_outputs.begin(given, "") }
  return self.layer_norm(stack.run(self.layers, self.dropout(x), context))
end

local Decoder = nn.module("WhisperDecoder")

function Decoder:init(config)
  local options = { decodes = true, norm_first = true, key_bias = false }
  self.embed_tokens = stack.padded_embedding(config.vocab_size, config.d_model, config.pad_token_id)
  self.embed_positions = nn.Embedding(config.max_target_positions, config.d_model)
  self.layers = stack.layers(config.decoder_layers, bart_layer.Layer, config, options)
  self.layer_norm, self.dropout = nn.LayerNorm(config.d_model), nn.Dropout(config.dropout)
end

function Decoder:forward(x, context)
  x = x + positions.learned(self.embed_positions, {}, context)
  return self.layer_norm(stack.run(self.layers, self.dropout(x), context))
end

local Backbone = nn.module("WhisperModel")

function Backbone:init(config)
  self.encoder, self.decoder = Encoder(config), Decoder(config)
end

--- With nothing for the decoder, its result is the encoder's. As in transformers, no frame of the audio is masked.
function Backbone:forward(given)
  if not seq2seq.has_target(given) then return { last_hidden_state = self.encoder(given) } end
  given = tables.merge(given)
  given.attention_mask = nil
  return seq2seq.run(given, self.decoder.embed_tokens, self.encoder, self.decoder)
end

local function derive(config, label)
  if config.d_model % 2 ~= 0 then configs.refuse(label, "d_model", config.d_model, "even widths") end
  if config.max_source_positions > MOST_SINUSOIDS / config.d_model then
    configs.refuse(label, "max_source_positions", config.max_source_positions)
  end
  return bart_layer.derive(config, label)
end

---@type lt.Family
return {
  name = "Whisper",
  prefix = "model",
  Backbone = Backbone,
  words = "decoder.embed_tokens",
  source_inputs = function(config)
    return { input_features = { "batch", config.num_mel_bins, 2 * config.max_source_positions } }
  end,
  config = {
    fields = tables.merge(bart_layer.FIELDS, {
      vocab_size = 51865,
      num_mel_bins = 80,
      d_model = 384,
      encoder_layers = 4,
      decoder_layers = 4,
      encoder_attention_heads = 6,
      decoder_attention_heads = 6,
      encoder_ffn_dim = 1536,
      decoder_ffn_dim = 1536,
      max_source_positions = 1500,
      max_target_positions = 448,
      dropout = check.default(check.fraction, 0),
      pad_token_id = check.default(check.count, 50256),
      bos_token_id = configs.token(50256),
      eos_token_id = configs.token(50256),
      decoder_start_token_id = check.default(check.count, 50257),
    }),
    aliases = {
      hidden_size = "d_model",
      num_attention_heads = "encoder_attention_heads",
      num_hidden_layers = "encoder_layers",
      max_position_embeddings = "max_target_positions",
    },
    only = { encoder_layerdrop = 0, decoder_layerdrop = 0, apply_spec_augment = false },
    derive = derive,
  },
  heads = {
    seq2seq_lm = { readout = readouts.linear("proj_out", { bias = false }), prepare = seq2seq.decoder_reads("labels") },
  },
  shard_rules = bart_layer.shard_rules,
  deviation = bart_layer.deviation,
}
