--- Megatron's BERT (Shoeybi et al., 2019), which normalises before each sublayer and not after it.

local bert = require("lunatensor.models.families.bert")
local nn = require("lunatensor.nn")
local stack = require("lunatensor.models.blocks.stack")
local tables = require("lunatensor.util.tables")

local parts = bert.parts

local Layer = nn.module("MegatronBertLayer")

function Layer:init(config, layer)
  local function output(from)
    return parts.Output(from, config.hidden_size, config.hidden_dropout_prob)
  end
  self.attention =
    { ln = parts.layer_norm(config), self = parts.self_attention(config, layer), output = output(config.hidden_size) }
  self.ln = parts.layer_norm(config)
  self.intermediate = parts.Intermediate(config)
  self.output = output(config.intermediate_size)
end

function Layer:forward(x, context)
  x = self.attention.output(self.attention.self(self.attention.ln(x), context), x)
  return self.output(self.intermediate(self.ln(x)), x)
end

local Backbone = nn.module("MegatronBertModel")

function Backbone:init(config, options)
  self.embeddings = parts.Embeddings(config)
  self.embeddings.LayerNorm = nil
  self.encoder = { layer = stack.layers(config.num_hidden_layers, Layer, config), ln = parts.layer_norm(config) }
  self.pooler = parts.pooler(config, options)
end

function Backbone:forward(given)
  local hidden = self.encoder.ln(stack.run(self.encoder.layer, self.embeddings(given)))
  return parts.outputs(hidden, given, self.pooler and self.pooler.dense)
end

---@type lt.Family
return tables.merge(bert, {
  name = "MegatronBert",
  Backbone = Backbone,
  config = tables.merge(bert.config, {
    fields = tables.merge(bert.config.fields, {
      vocab_size = 29056,
      hidden_size = 1024,
      num_hidden_layers = 24,
      num_attention_heads = 16,
      intermediate_size = 4096,
    }),
  }),
  heads = tables.merge(bert.heads, { causal_lm = tables.merge(bert.heads.causal_lm, { class = "ForCausalLM" }) }),
})
