--- GPT-J (Wang and Komatsuzaki, 2021): attention and the MLP side by side, and rotary positions on part of each head.

local Attention = require("lunatensor.models.blocks.attention")
local MLP = require("lunatensor.models.blocks.mlp")
local configs = require("lunatensor.models.config")
local gpt2 = require("lunatensor.models.families.gpt2")
local inputs = require("lunatensor.models.inputs")
local nn = require("lunatensor.nn")
local positions = require("lunatensor.models.blocks.positions")
local readouts = require("lunatensor.models.blocks.readouts")
local rotary = require("lunatensor.models.blocks.rotary")
local stack = require("lunatensor.models.blocks.stack")
local tables = require("lunatensor.util.tables")

local Block = nn.module("GPTJBlock")

function Block:init(config, layer)
  local names = { query = "q_proj", key = "k_proj", value = "v_proj", output = "out_proj" }
  self.ln_1 = gpt2.parts.layer_norm(config)
  self.attn = Attention(config, { names = names, bias = false, layer = layer, dropout = config.attn_pdrop })
  self.mlp = MLP(config, { names = { up = "fc_in", down = "fc_out" } })
  self.dropout = nn.Dropout(config.resid_pdrop)
end

function Block:forward(x, context)
  local normed = self.ln_1(x)
  return self.dropout(self.attn(normed, context)) + self.dropout(self.mlp(normed)) + x
end

local Backbone = nn.module("GPTJModel")

function Backbone:init(config)
  self.wte = nn.Embedding(config.vocab_size, config.hidden_size)
  self.drop = nn.Dropout(config.embd_pdrop)
  self.h = stack.layers(config.num_hidden_layers, Block, config)
  self.ln_f = gpt2.parts.layer_norm(config)
  self.rotary = rotary.new({ frequencies = rotary.frequencies(10000, config.rotary_dim), interleaved = true })
end

function Backbone:forward(given)
  local x, context = inputs.embed(given, self.wte, { causal = true })
  context.rotate = self.rotary(positions.ids(given, context))
  return { last_hidden_state = self.ln_f(stack.run(self.h, self.drop(x), context)) }
end

local fields = tables.merge(gpt2.config.fields, {
  vocab_size = 50400,
  n_positions = 2048,
  n_embd = 4096,
  n_layer = 28,
  n_head = 16,
  rotary_dim = 64,
  resid_pdrop = 0.0,
  embd_pdrop = 0.0,
  attn_pdrop = 0.0,
  tie_word_embeddings = false,
})
fields.scale_attn_weights, fields.scale_attn_by_inverse_layer_idx = nil, nil

---@type lt.Family
return {
  name = "GPTJ",
  prefix = "transformer",
  Backbone = Backbone,
  words = "wte",
  accepts_segments = true,
  config = {
    fields = fields,
    aliases = gpt2.config.aliases,
    derive = function(config, label)
      if config.rotary_dim % 2 ~= 0 or config.rotary_dim * config.n_head > config.n_embd then
        configs.refuse(label, "rotary_dim", config.rotary_dim, "an even part of a head's width")
      end
      return gpt2.config.derive(config, label)
    end,
  },
  heads = {
    causal_lm = { readout = readouts.linear("lm_head") },
    sequence_classification = readouts.DECODER_HEADS.sequence_classification,
    question_answering = readouts.DECODER_HEADS.question_answering,
  },
  shard_rules = function(config)
    return {
      { pattern = "%.[qkv]_proj%.", axis = 1, unit = config.head_dim },
      { pattern = "%.out_proj%.weight", axis = 2, unit = config.head_dim },
      { pattern = "%.fc_in%.", axis = 1 },
      { pattern = "%.fc_out%.weight", axis = 2 },
    }
  end,
}
