--- GPT-Neo (Black et al., 2021): GPT-2 with unscaled attention, which in some layers sees only a window.

local Attention = require("lunatensor.models.blocks.attention")
local MLP = require("lunatensor.models.blocks.mlp")
local activations = require("lunatensor.models.blocks.activations")
local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local errors = require("lunatensor.util.errors")
local gpt2 = require("lunatensor.models.families.gpt2")
local nn = require("lunatensor.nn")
local readouts = require("lunatensor.models.blocks.readouts")
local state = require("lunatensor.models.state")
local tables = require("lunatensor.util.tables")

local function window_of(config, layer)
  return config.attention_of_layer[layer] == "local" and config.window_size or nil
end

local Block = nn.module("GPTNeoBlock")

function Block:init(config, layer)
  self.ln_1 = gpt2.parts.layer_norm(config)
  self.attn = {
    attention = Attention(config, {
      names = { query = "q_proj", key = "k_proj", value = "v_proj", output = "out_proj" },
      bias = false,
      output_bias = true,
      layer = layer,
      scale = 1,
      window = window_of(config, layer),
      dropout = config.attention_dropout,
    }),
  }
  self.ln_2 = gpt2.parts.layer_norm(config)
  self.mlp = MLP(config, { names = { up = "c_fc", down = "c_proj" } })
  self.dropout = nn.Dropout(config.resid_dropout)
end

function Block:forward(x, context)
  x = x + self.dropout(self.attn.attention(self.ln_1(x), context))
  return x + self.dropout(self.mlp(self.ln_2(x)))
end

local Backbone = nn.module("GPTNeoModel", gpt2.Backbone)

function Backbone:init(config, options)
  gpt2.Backbone.init(self, config, options, Block)
end

local KINDS = check.list_of(check.one_of({ "global", "local" }))

--- `attention_types` is a list of runs, each `{ kinds, times }`.
local function attention_of_layer(config, label)
  local kinds = {}
  for _, run in ipairs(config.attention_types) do
    local times = check.argument(label, "a count in attention_types", run[2], check.count)
    local repeated = check.argument(label, "a run of attention_types", run[1], KINDS)
    for _ = 1, repeated[1] and math.min(times, config.num_layers + 1 - #kinds) or 0 do
      tables.extend(kinds, repeated)
    end
  end
  kinds = config.attention_layers or kinds
  if #kinds ~= config.num_layers then
    errors.raise("%s: attention_types must describe %d layers, not %d", label, config.num_layers, #kinds)
  end
  return kinds
end

---@type lt.Family
return {
  name = "GPTNeo",
  prefix = "transformer",
  Backbone = Backbone,
  words = "wte",
  accepts_segments = true,
  state = function(config, layer)
    return { state.attention(config, window_of(config, layer)) }
  end,
  config = {
    fields = {
      vocab_size = 50257,
      max_position_embeddings = 2048,
      hidden_size = 2048,
      num_layers = 24,
      num_heads = 16,
      intermediate_size = configs.optional(check.positive_integer),
      attention_types = check.default(check.list_of(check.table), { { { "global", "local" }, 12 } }),
      attention_layers = configs.optional(KINDS),
      window_size = 256,
      activation_function = activations.kind("gelu_new"),
      resid_dropout = 0.0,
      embed_dropout = 0.0,
      attention_dropout = 0.0,
      classifier_dropout = 0.1,
      layer_norm_epsilon = 1e-5,
      bos_token_id = configs.token(50256),
      eos_token_id = configs.token(50256),
    },
    aliases = { num_attention_heads = "num_heads", num_hidden_layers = "num_layers" },
    derive = function(config, label)
      return {
        is_causal = true,
        intermediate_size = 4 * config.hidden_size,
        hidden_act = config.activation_function,
        embd_pdrop = config.embed_dropout,
        attention_of_layer = attention_of_layer(config, label),
      }
    end,
  },
  heads = readouts.DECODER_HEADS,
  shard_rules = function(config)
    return {
      { pattern = "%.[qkv]_proj%.", axis = 1, unit = config.head_dim },
      { pattern = "%.out_proj%.weight", axis = 2, unit = config.head_dim },
      { pattern = "%.c_fc%.", axis = 1 },
      { pattern = "%.c_proj%.weight", axis = 2 },
    }
  end,
}
