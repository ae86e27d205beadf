--- BLOOM (BigScience, 2022): ALiBi in place of positions, and each head's query, key and value stored together.

local Attention = require("lunatensor.models.blocks.attention")
local MLP = require("lunatensor.models.blocks.mlp")
local configs = require("lunatensor.models.config")
local gpt2 = require("lunatensor.models.families.gpt2")
local inputs = require("lunatensor.models.inputs")
local nn = require("lunatensor.nn")
local positions = require("lunatensor.models.blocks.positions")
local readouts = require("lunatensor.models.blocks.readouts")
local stack = require("lunatensor.models.blocks.stack")

local layer_norm = gpt2.parts.layer_norm

local Block = nn.module("BloomBlock")

function Block:init(config, layer)
  local names = { fused = "query_key_value", output = "dense" }
  self.adds_to_normed = config.apply_residual_connection_post_layernorm
  self.input_layernorm = layer_norm(config)
  self.self_attention =
    Attention(config, { names = names, interleaved = true, layer = layer, dropout = config.attention_dropout })
  self.post_attention_layernorm = layer_norm(config)
  self.mlp = MLP(config, { names = { up = "dense_h_to_4h", down = "dense_4h_to_h" } })
  self.dropout = nn.Dropout(config.hidden_dropout)
end

function Block:forward(x, context)
  local normed = self.input_layernorm(x)
  x = (self.adds_to_normed and normed or x) + self.dropout(self.self_attention(normed, context))
  normed = self.post_attention_layernorm(x)
  return (self.adds_to_normed and normed or x) + self.dropout(self.mlp(normed))
end

local Backbone = nn.module("BloomModel")

function Backbone:init(config)
  self.word_embeddings = nn.Embedding(config.vocab_size, config.hidden_size)
  self.word_embeddings_layernorm = layer_norm(config)
  self.h = stack.layers(config.num_hidden_layers, Block, config)
  self.ln_f = layer_norm(config)
  self.alibi = positions.alibi(config.num_attention_heads)
end

function Backbone:forward(given)
  local x, context = inputs.embed(given, self.word_embeddings, { causal = true })
  context.bias = self.alibi(context)
  return { last_hidden_state = self.ln_f(stack.run(self.h, self.word_embeddings_layernorm(x), context)) }
end

---@type lt.Family
return {
  name = "Bloom",
  prefix = "transformer",
  Backbone = Backbone,
  words = "word_embeddings",
  config = {
    fields = {
      vocab_size = 250880,
      hidden_size = 64,
      n_layer = 2,
      n_head = 8,
      layer_norm_epsilon = 1e-5,
      apply_residual_connection_post_layernorm = false,
      hidden_dropout = 0.0,
      attention_dropout = 0.0,
      bos_token_id = configs.token(1),
      eos_token_id = configs.token(2),
    },
    aliases = { n_embed = "hidden_size", num_attention_heads = "n_head", num_hidden_layers = "n_layer" },
    derive = function(config, label)
      if config.slow_but_exact and (config.pretraining_tp or 1) ~= 1 then -- transformers then leaves two biases out.
        configs.refuse(label, "slow_but_exact", true, "false")
      end
      return { is_causal = true, intermediate_size = 4 * config.hidden_size, hidden_act = "gelu_new" }
    end,
  },
  heads = readouts.DECODER_HEADS,
  shard_rules = function(config)
    return {
      { pattern = "%.query_key_value%.", axis = 1, unit = 3 * config.head_dim },
      { pattern = "%.dense%.weight", axis = 2, unit = config.head_dim },
      { pattern = "%.dense_h_to_4h%.", axis = 1 },
      { pattern = "%.dense_4h_to_h%.weight", axis = 2 },
    }
  end,
}
