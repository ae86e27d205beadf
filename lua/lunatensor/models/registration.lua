--- `lt.register_family` and `lt.blocks`: a family that is written outside the library.

local Attention = require("lunatensor.models.blocks.attention")
local MLP = require("lunatensor.models.blocks.mlp")
local activations = require("lunatensor.models.blocks.activations")
local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local errors = require("lunatensor.util.errors")
local families = require("lunatensor.models")
local inputs = require("lunatensor.models.inputs")
local pooling = require("lunatensor.models.blocks.pooling")
local positions = require("lunatensor.models.blocks.positions")
local readouts = require("lunatensor.models.blocks.readouts")
local rotary = require("lunatensor.models.blocks.rotary")
local stack = require("lunatensor.models.blocks.stack")
local state = require("lunatensor.models.state")
local tables = require("lunatensor.util.tables")

local registration = {}

---@class lt.FamilyOptions
---@field name string how its classes in transformers begin, such as "Olmo"
---@field Backbone table a class from `lt.nn.module`. Its `init` gets the config, and its `forward` the inputs, and gives `{ last_hidden_state = ... }`
---@field words string the path of its word embedding
---@field config table<string, number|boolean|string> the default of each field of config.json that it reads
---@field causal? boolean it reads from left to right, and so has a language head and generates
---@field prefix? string the field of a checkpoint that holds the backbone; "model" by default
---@field only? table<string, any> fields that would change the arithmetic, each with the one value that it supports, or false for none
---@field window? fun(config: table, layer: integer): integer? for a layer whose attention has a window; only that much is cached
---@field shard_rules? fun(config: table): table[] its shard plan; without one, only the words and the language head are split

local OPTIONS = {
  name = check.required(check.string),
  Backbone = check.required(check.kind("a class from lt.nn.module", function(value)
    return type(value) == "table" and rawget(value, "__module")
  end)),
  words = check.required(check.string),
  config = check.required(check.table),
  causal = check.default(check.boolean, false),
  prefix = check.default(check.string, "model"),
  only = check.table,
  window = check.callable,
  shard_rules = check.callable,
}

local NEEDED_FIELDS = { "vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads" }

local ENCODER_HEADS = {
  sequence_classification = { pool = pooling.first, readout = readouts.linear("classifier") },
  token_classification = { readout = readouts.linear("classifier") },
}

--- On LuaJIT 10000.0 is 10000, so a default cannot say that its field is an integer. The sizes are known by name.
local function kinds_of(defaults)
  local kinds = tables.merge(rotary.FIELDS, { num_key_value_heads = configs.optional(check.positive_integer) })
  for name, default in pairs(defaults) do
    check.argument(
      "register_family",
      "the default of " .. tostring(name),
      default,
      check.either(check.number, check.either(check.boolean, check.string))
    )
    local is_size = tables.find(NEEDED_FIELDS, name)
      or name == "head_dim"
      or name == "num_key_value_heads"
      or name == "max_position_embeddings"
    kinds[name] = name == "hidden_act" and activations.kind(default)
      or check.default(is_size and check.positive_integer or check[type(default)], default)
  end
  for _, name in ipairs(NEEDED_FIELDS) do
    if not kinds[name] then errors.raise("register_family: the config needs a default for '%s'", name) end
  end
  return kinds
end

--- Adds a family, so that `lt.load` and `lt.new` make models of that `model_type`. docs/porting.md has an example.
---@param model_type string as config.json has it
---@param options lt.FamilyOptions
function registration.register_family(model_type, options)
  check.argument("register_family", "the model_type", model_type, check.path)
  options = check.options("register_family", options, OPTIONS)
  if tables.find(families.TYPES, model_type) then
    errors.raise("register_family: '%s' is one of the library's own families", model_type)
  end
  families.registered[model_type] = {
    registered = true,
    name = options.name,
    prefix = options.prefix,
    Backbone = options.Backbone,
    words = options.words,
    heads = options.causal and readouts.DECODER_HEADS or ENCODER_HEADS,
    config = {
      fields = kinds_of(options.config),
      only = options.only,
      derive = function()
        return { is_causal = options.causal }
      end,
    },
    state = function(config, layer)
      return { state.attention(config, options.window and options.window(config, layer)) }
    end,
    shard_rules = options.shard_rules or function()
      return {}
    end,
  }
end

local function expect_config(caller, config)
  local class = getmetatable(config)
  if type(class) == "table" and class.__name == "config" then return config end
  errors.raise("%s: expected the config that a Backbone is made with, not %s", caller, errors.describe(config))
end

local function expect_context(caller, context)
  if type(context) == "table" and rawget(context, "keys") then return context end
  errors.raise("%s: expected the context that lt.blocks.embed gave, not %s", caller, errors.describe(context))
end

--- The parts that the library's own families are made of.
local blocks = {}
registration.blocks = blocks

---@class lt.EmbedInputsOptions
---@field causal? boolean no token sees a later one

--- Checks a call's inputs, and looks its tokens up. The context holds the masks and the cache: give it to each layer.
---@param given table the inputs
---@param embedding lt.Module an `lt.nn.Embedding`
---@param options? lt.EmbedInputsOptions
---@return lt.Tensor x, table context
function blocks.embed(given, embedding, options)
  return inputs.embed(
    given,
    embedding --[[@as lt.Embedding]],
    check.options("embed", options, { causal = check.boolean })
  )
end

--- Each token's position in its text, from 0, as int64 [batch or 1, length].
---@param given table the inputs
---@param context table from `lt.blocks.embed`
---@return lt.Tensor
function blocks.positions(given, context)
  return positions.ids(
    check.argument("positions", "the inputs", given, check.table),
    expect_context("positions", context)
  )
end

--- Rotary positions as the config describes them: a function that takes `lt.blocks.positions`, and gives what to put
--- in the context as `rotate`.
---@param config table
---@return fun(positions: lt.Tensor): function
function blocks.rotary(config)
  local settings = rotary.settings(expect_config("rotary", config), config.head_dim, "rotary")
  if settings.most_cached then errors.raise("rotary: longrope is only for the library's own families") end
  return rotary.new(settings)
end

--- Runs a list of layers in turn, each as `layer(x, context)`, and records their outputs if the call asked for them.
---@param layers lt.Module[]
---@param x lt.Tensor
---@param context table from `lt.blocks.embed`
---@return lt.Tensor
function blocks.run(layers, x, context)
  return stack.run(
    check.argument("run", "the layers", layers, check.list_of(check.callable)),
    x,
    expect_context("run", context)
  )
end

---@class lt.OwnAttentionOptions
---@field names table<string, string> the fields of its linear layers: `query`, `key`, `value` or else `fused`, and `output`
---@field layer integer from 1: its place in the cache
---@field bias? boolean true by default
---@field window? integer a token sees that many, its own included
---@field scale? number of the scores; by default 1 / sqrt(head_dim)
---@field head_norm? number queries and keys pass an RMSNorm of this epsilon, `q_norm` and `k_norm`
---@field dropout? number of the attention weights

local NAME = check.string

--- Multi-head attention with the config's heads, as a module that is called with `(x, context)`. It applies the
--- context's `rotate`, and keeps its keys and values in the cache.
---@param config table
---@param options lt.OwnAttentionOptions
---@return lt.Module
function blocks.Attention(config, options)
  options = check.options("Attention", options, {
    names = check.required(check.table),
    layer = check.required(check.positive_integer),
    bias = check.boolean,
    window = check.positive_integer,
    scale = check.positive,
    head_norm = check.non_negative,
    dropout = check.default(check.fraction, 0),
  })
  local apart = options.names.fused and NAME or check.required(NAME)
  check.options(
    "Attention: names",
    options.names,
    { query = apart, key = apart, value = apart, fused = NAME, output = NAME }
  )
  return Attention(expect_config("Attention", config), options)
end

---@class lt.OwnMlpOptions
---@field names table<string, string> the fields of its linear layers: `up` and `down`, and `gate` if it has one
---@field bias? boolean true by default

--- The feed-forward block, with the config's `intermediate_size` and `hidden_act`, as a module.
---@param config table
---@param options lt.OwnMlpOptions
---@return lt.Module
function blocks.MLP(config, options)
  options = check.options("MLP", options, { names = check.required(check.table), bias = check.boolean })
  check.options("MLP: names", options.names, { gate = NAME, up = check.required(NAME), down = check.required(NAME) })
  check.argument("MLP", "the config's hidden_act", expect_config("MLP", config).hidden_act, activations.kind())
  return MLP(config, options)
end

return registration
