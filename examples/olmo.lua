-- Ports OLMo, which the library doesn't have, from outside it. docs/porting.md explains each part.
-- After this file has run, lt.load opens any checkpoint whose model_type is "olmo".
local lt = require("lunatensor")
local blocks = lt.blocks

-- OLMo's layer norm has no weights.
local function normalize(x)
  local centred = x - x:mean(-1):unsqueeze(-1)
  return centred * ((centred * centred):mean(-1):unsqueeze(-1) + 1e-5):rsqrt()
end

local Block = lt.nn.module("OlmoBlock")

function Block:init(config, layer)
  local names = { query = "q_proj", key = "k_proj", value = "v_proj", output = "o_proj" }
  self.self_attn = blocks.Attention(config, { names = names, layer = layer, bias = config.attention_bias })
  self.mlp = blocks.MLP(config, { names = { gate = "gate_proj", up = "up_proj", down = "down_proj" }, bias = false })
end

function Block:forward(x, context)
  x = x + self.self_attn(normalize(x), context)
  return x + self.mlp(normalize(x))
end

local Backbone = lt.nn.module("OlmoModel")

function Backbone:init(config)
  self.embed_tokens = lt.nn.Embedding(config.vocab_size, config.hidden_size, { padding_idx = config.pad_token_id })
  self.layers = {}
  for layer = 1, config.num_hidden_layers do
    self.layers[layer] = Block(config, layer)
  end
  self.rotary = blocks.rotary(config)
end

function Backbone:forward(given)
  local x, context = blocks.embed(given, self.embed_tokens, { causal = true })
  context.rotate = self.rotary(blocks.positions(given, context))
  return { last_hidden_state = normalize(blocks.run(self.layers, x, context)) }
end

lt.register_family("olmo", {
  name = "Olmo",
  Backbone = Backbone,
  words = "embed_tokens",
  causal = true,
  config = {
    vocab_size = 50304,
    hidden_size = 4096,
    intermediate_size = 11008,
    num_hidden_layers = 32,
    num_attention_heads = 32,
    max_position_embeddings = 2048,
    hidden_act = "silu",
    attention_bias = false,
    tie_word_embeddings = false,
  },
  only = { clip_qkv = false },
})
