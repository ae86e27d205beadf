--- Gemma 3 (Gemma Team, 2025): most layers see only a window, and have rotary positions of their own. With
--- `use_bidirectional_attention` it is EmbeddingGemma's encoder.

local Attention = require("lunatensor.models.blocks.attention")
local MLP = require("lunatensor.models.blocks.mlp")
local activations = require("lunatensor.models.blocks.activations")
local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local create = require("lunatensor.tensor.ops.create")
local inputs = require("lunatensor.models.inputs")
local layer_types = require("lunatensor.models.blocks.layer_types")
local llama = require("lunatensor.models.families.llama")
local nn = require("lunatensor.nn")
local ops = require("lunatensor.tensor.ops")
local parameters = require("lunatensor.nn.parameters")
local positions = require("lunatensor.models.blocks.positions")
local readouts = require("lunatensor.models.blocks.readouts")
local rotary = require("lunatensor.models.blocks.rotary")
local stack = require("lunatensor.models.blocks.stack")
local state = require("lunatensor.models.state")
local tables = require("lunatensor.util.tables")

--- An RMSNorm whose gain is one plus its weight.
local Norm = nn.module("Gemma3RMSNorm")

function Norm:init(width, options)
  self.eps, self.weight = options.eps, parameters.new({ width }, "bias", create.zeros)
end

function Norm:forward(x)
  return ops.rms_norm(x, self.weight + 1, { epsilon = self.eps })
end

local function norm(config)
  return Norm(config.hidden_size, { eps = config.rms_norm_eps })
end

local function window_of(config, layer)
  if config.attention_types[layer] ~= "sliding_attention" then return nil end
  -- Looking both ways, it sees half of the window on each side.
  return config.use_bidirectional_attention and math.floor(config.sliding_window / 2) + 1 or config.sliding_window
end

local Block = nn.module("Gemma3Block")

function Block:init(config, layer)
  self.self_attn = Attention(config, {
    names = { query = "q_proj", key = "k_proj", value = "v_proj", output = "o_proj" },
    layer = layer,
    bias = config.attention_bias,
    head_norm = config.rms_norm_eps,
    head_norm_class = Norm,
    scale = config.query_pre_attn_scalar ^ -0.5,
    window = window_of(config, layer),
    rotation = config.attention_types[layer],
    dropout = config.attention_dropout,
  })
  self.mlp = MLP(config, { names = { gate = "gate_proj", up = "up_proj", down = "down_proj" }, bias = false })
  self.input_layernorm, self.post_attention_layernorm = norm(config), norm(config)
  self.pre_feedforward_layernorm, self.post_feedforward_layernorm = norm(config), norm(config)
end

function Block:forward(x, context)
  x = x + self.post_attention_layernorm(self.self_attn(self.input_layernorm(x), context))
  return x + self.post_feedforward_layernorm(self.mlp(self.pre_feedforward_layernorm(x)))
end

local Backbone = nn.module("Gemma3TextModel")

function Backbone:init(config)
  self.embed_tokens = stack.padded_embedding(config.vocab_size, config.hidden_size, config.pad_token_id)
  self.layers = stack.layers(config.num_hidden_layers, Block, config)
  self.norm = norm(config)
  self.causal, self.word_scale = config.is_causal, config.hidden_size ^ 0.5
  self.far_rotary, self.near_rotary = rotary.new(config.rotary_settings), rotary.new(config.window_rotary_settings)
end

function Backbone:forward(given)
  local x, context = inputs.embed(given, self.embed_tokens, { causal = self.causal })
  local places = positions.ids(given, context)
  context.full_attention, context.sliding_attention = self.far_rotary(places), self.near_rotary(places)
  if given.input_ids then x = x * self.word_scale end
  return { last_hidden_state = self.norm(stack.run(self.layers, x, context)) }
end

local function lm_head(config, words)
  local steps, cap = readouts.linear("lm_head", { bias = false })(config, words), config.final_logit_softcapping
  steps[2] = cap and function(logits)
    return (logits / cap):tanh() * cap
  end
  return steps
end

local function derive(config, label)
  local near = { layer_type = "sliding_attention", theta = config.rope_local_base_freq or 1e4, unscaled = true }
  local far = { layer_type = "full_attention", theta = config.rope_theta or 1e6 }
  return {
    is_causal = not config.use_bidirectional_attention,
    hidden_act = config.hidden_activation,
    rotary_settings = rotary.settings(config, config.head_dim, label, far),
    window_rotary_settings = rotary.settings(config, config.head_dim, label, near),
    attention_types = layer_types.list(config, label, function(layer)
      return layer % (config.sliding_window_pattern or 6) == 0 and "full_attention" or "sliding_attention"
    end),
  }
end

---@type lt.Family
return {
  name = "Gemma3",
  prefix = "model",
  Backbone = Backbone,
  words = "embed_tokens",
  accepts_segments = true,
  state = function(config, layer)
    return { state.attention(config, window_of(config, layer)) }
  end,
  config = {
    fields = tables.merge(rotary.FIELDS, {
      vocab_size = 262208,
      hidden_size = 2304,
      intermediate_size = 9216,
      num_hidden_layers = 26,
      num_attention_heads = 8,
      num_key_value_heads = 4,
      head_dim = 256,
      hidden_activation = activations.kind("gelu_pytorch_tanh"),
      max_position_embeddings = 131072,
      rms_norm_eps = 1e-6,
      rope_local_base_freq = configs.optional(check.positive),
      attention_bias = false,
      attention_dropout = check.default(check.fraction, 0),
      query_pre_attn_scalar = check.default(check.positive, 256),
      sliding_window = 4096,
      sliding_window_pattern = configs.optional(check.positive_integer),
      layer_types = layer_types.kind(),
      final_logit_softcapping = configs.optional(check.positive),
      use_bidirectional_attention = false,
      pad_token_id = configs.optional(check.integer, 0),
      bos_token_id = configs.token(2),
      eos_token_id = configs.token(1),
    }),
    only = { attn_logit_softcapping = false },
    derive = derive,
  },
  heads = {
    base = { class = "TextModel" },
    causal_lm = { readout = lm_head },
    sequence_classification = tables.merge(
      llama.heads.sequence_classification,
      { class = "TextForSequenceClassification" }
    ),
  },
  shard_rules = llama.shard_rules,
}
