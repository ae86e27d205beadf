--- A model: a family's backbone and one of the heads, under the names that transformers gives their weights.

local cache = require("lunatensor.nn.state.cache")
local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local create = require("lunatensor.tensor.ops.create")
local errors = require("lunatensor.util.errors")
local fields = require("lunatensor.nn.fields")
local heads = require("lunatensor.models.heads")
local input_specs = require("lunatensor.models.input_specs")
local inputs = require("lunatensor.models.inputs")
local layer_outputs = require("lunatensor.models.layer_outputs")
local module = require("lunatensor.nn.module")
local parameters = require("lunatensor.nn.parameters")
local paths = require("lunatensor.models.paths")
local pooling = require("lunatensor.models.blocks.pooling")
local state = require("lunatensor.models.state")
local tables = require("lunatensor.util.tables")

---@class lt.Model: lt.Module
---@field config lt.Config
---@field head string
---@field labels string[] id i is at i + 1
---@field accepts_segments boolean
---@field name string
---@field precision string
---@field cache_precision lt.CachePrecision of the keys and values in generation
---@field prefix_cache integer the bytes that it keeps of what finished replies and closed chats have read
---@field generation_config table
---@field files table<string, string> sentence-transformers' files, by name
---@field tokenizer? lt.Tokenizer
---@field tensorizer lt.Tensorizer
local Model = module.class("Model")

--- How a model is put together.
---@class lt.Assembly
---@field family lt.Family
---@field recipe lt.HeadRecipe
---@field architecture string
---@field prefix string|false
---@field words string the path of the word embedding
---@field steps (function|string)[] of the head: a string is the path of a module
---@field last_layer? string the path of the head's last linear layer
---@field encoder_only? boolean an encoder-decoder family's decoder was left out
---@field in_backbone table<lt.Tensor, true> without a pooler, which goes with the head that uses it

--- The methods that tasks call besides `forward`. nn/rewrite.lua makes its edits in these too.
Model.entry_points = { "run_backbone", "read_out" }

---@return lt.Assembly
local function assembly_of(value)
  local private = fields.is_module(value) and fields.private(value) or {}
  return private.assembly
end

local model = { Model = Model }

---@param value any
---@return boolean
function model.is(value)
  return assembly_of(value) ~= nil
end

--- Raises unless it is a model.
---@param caller string
---@param self any
---@return lt.Assembly
function model.assembly(caller, self)
  return assembly_of(self)
    or errors.raise("%s: call it on a model, with a colon, not on %s", caller, errors.describe(self))
end

--- nil if the family has no such head.
---@param family lt.Family
---@param head string
---@return lt.HeadRecipe?
function model.recipe(family, head)
  return family.heads[head] or head == "base" and {} or nil
end

--- The name of the class in transformers.
---@param family lt.Family
---@param head string
---@return string
function model.architecture(family, head)
  return family.name .. (assert(model.recipe(family, head)).class or heads[head].class)
end

local function add_backbone(self, assembly, options)
  local Backbone = assembly.family.Backbone
  if assembly.prefix then
    self[assembly.prefix] = Backbone(self.config, options)
  else
    Backbone.init(self, self.config, options)
  end
  for name, x in pairs(parameters.tensors(self)) do
    assembly.in_backbone[x] = not name:find("pooler%.") or nil
  end
end

local function add_head(self, assembly)
  local head, recipe = heads[self.head], assembly.recipe
  for i, step in ipairs(recipe.readout and recipe.readout(self.config, head.logits(self.config)) or {}) do
    assembly.steps[i] = type(step) == "table" and step[1] or step
    if type(step) == "table" then
      paths.set(self, step[1], step[2])
      if step[2].weight then assembly.last_layer = step[1] end
    end
  end
  assembly.last_layer = recipe.last_layer or assembly.last_layer
  if recipe.bias_name then paths.set(self, recipe.bias_name, paths.get(self, assembly.last_layer).bias) end
  if recipe.logits_bias then
    self[recipe.logits_bias] = parameters.buffer(parameters.new({ 1, self.config.vocab_size }, "bias", create.zeros))
  end
  if head.over_vocabulary and self.config.tie_word_embeddings then
    paths.set(self, assembly.last_layer .. ".weight", paths.get(self, assembly.words).weight)
  end
end

---@param family lt.Family
---@param config lt.Config
---@param head string
---@param options { pooler?: boolean, encoder_only?: boolean } for the base head: which parts the backbone has
---@return lt.Model
function model.new(family, config, head, options)
  local recipe = assert(model.recipe(family, head))
  local prefix = head ~= "base" and recipe.prefix ~= false and (recipe.prefix or family.prefix)
  local architecture = options.encoder_only and family.name .. "EncoderModel" or model.architecture(family, head)
  local self = module.class(architecture, Model)()
  local assembly =
    { family = family, recipe = recipe, architecture = architecture, prefix = prefix, steps = {}, in_backbone = {} }
  assembly.words = (prefix and prefix .. "." or "") .. family.words
  fields.private(self).assembly = assembly
  self.config, self.head, self.labels = config, head, configs.labels(config)
  self.cache_precision, self.prefix_cache = "float32", 0
  self.accepts_segments = family.accepts_segments or false
  if head ~= "base" then options = { pooler = recipe.pool == pooling.pooler, encoder_only = recipe.encoder_only } end
  assembly.encoder_only = options.encoder_only
  add_backbone(self, assembly, options)
  add_head(self, assembly)
  return self
end

--- A cache holds only what layers put there, so a layer that looks back without it would see only the new tokens.
local function check_cache_use(self, assembly, given)
  local config, settings = self.config, self.config.rotary_settings
  for layer = 1, assembly.family.registered and config.num_hidden_layers or 0 do
    if not given.cached_layers[layer] then
      local message = "model: layer %d of %s does not use the cache: give it an lt.blocks.Attention with that 'layer'"
      errors.raise(message, layer, config.model_type)
    end
  end
  local past = settings and settings.most_cached and cache.kind.accept(given.cache) and given.cache.past
  if past and past:gt(0) and (past + (given.input_ids or given.inputs_embeds):axis(2)):gt(settings.most_cached) then
    errors.raise("model: past %d tokens LongRoPE changes every key, so pass the whole text", settings.most_cached)
  end
end

--- The outputs without the head: `last_hidden_state`, and `pooler_output` if there is a pooler.
---@param given table
---@return table
function Model:run_backbone(given)
  local assembly = model.assembly("run_backbone", self)
  if given.segments and not self.accepts_segments then
    errors.raise("model: %s cannot take several texts in a row, so it takes no segments", self.config.model_type)
  end
  if given.cache then given = tables.merge(given, { cached_layers = {} }) end
  local outputs = assembly.prefix and self[assembly.prefix](given) or assembly.family.Backbone.forward(self, given)
  if given.cache then check_cache_use(self, assembly, given) end
  return layer_outputs.finish(given, outputs)
end

--- The logits for hidden states: the head's layers alone.
---@param x lt.Tensor
---@return lt.Tensor
function Model:read_out(x)
  local assembly = model.assembly("read_out", self)
  for _, step in ipairs(assembly.steps) do
    x = (type(step) == "string" and paths.get(self, step) or step)(x)
  end
  return assembly.recipe.logits_bias and x + self[assembly.recipe.logits_bias] or x
end

--- Runs it. The result has `logits` or the like, and `loss` if labels were given.
---@param given table tensors under transformers' names; nn/state/cache.lua tells how to decode
---@return table
function Model:forward(given)
  local recipe = model.assembly("forward", self).recipe
  inputs.check(given)
  return layer_outputs.around(recipe.prepare and recipe.prepare(given, self.config) or given, function(prepared)
    return heads[self.head].forward(self, prepared, recipe)
  end)
end

--- How many labels the batch's loss is the mean of.
---@param batch table
---@return integer
function Model:count_labels(batch)
  local recipe = model.assembly("count_labels", self).recipe
  return heads[self.head].count_labels(
    check.argument("count_labels", "the batch", batch, check.table),
    self.config,
    recipe
  )
end

--- Whether it is an encoder-decoder. One that was loaded as its encoder alone is not.
---@param self lt.Model
---@return boolean
function model.is_encoder_decoder(self)
  return self.config.is_encoder_decoder == true and not assembly_of(self).encoder_only
end

--- The shapes of the inputs that its encoder takes in place of tokens, by name. Most models have none.
---@param self lt.Model
---@return table<string, (integer|string)[]>
function model.source_inputs(self)
  local declared = assembly_of(self).family.source_inputs
  return declared and declared(self.config) or {}
end

--- The ranks that share a model, if it is sharded.
---@param self lt.Model
---@return lt.Group?
function model.group(self)
  for x in pairs(assembly_of(self).in_backbone) do
    if x._placement then return x._placement.group end
  end
end

--- Whether it reads from left to right, or has a decoder that does.
---@param self lt.Model
---@return boolean
function model.decodes(self)
  local switch = assembly_of(self).family.causal_switch
  return self.config.is_causal or switch and self.config[switch] or model.is_encoder_decoder(self)
end

--- What its layers remember. Raises unless it decodes.
---@param caller string
---@param self lt.Model
---@return lt.StateLayout
function model.state_layout(caller, self)
  local family, config = model.assembly(caller, self).family, self.config
  if not model.decodes(self) then
    errors.raise("%s: this %s model does not decode from left to right, so it has no cache", caller, config.model_type)
  end
  return state.layout(family, config, self.cache_precision, model.group(self))
end

--- An empty cache of keys and values, for that many rows and positions.
---@param rows integer
---@param capacity integer
---@param source_length? integer of the encoder's input, for an encoder-decoder
---@return lt.Cache
function Model:new_cache(rows, capacity, source_length)
  local layout = model.state_layout("new_cache", self)
  if source_length and not model.is_encoder_decoder(self) then
    errors.raise("new_cache: only an encoder-decoder has a source")
  end
  return cache.new(
    layout,
    check.argument("new_cache", "the number of rows", rows, check.positive_integer),
    check.argument("new_cache", "the capacity", capacity, check.count),
    model.is_encoder_decoder(self)
      and check.argument("new_cache", "the source length", source_length, check.positive_integer)
  )
end

---@param names string[]
---@return table
function Model:input_specs(names)
  local layout = tables.find(names, "cache") and model.state_layout("trace", self)
  return input_specs(self, names, layout, model.source_inputs(self))
end

---@return string[]
function Model:usual_inputs()
  local own = tables.sorted_keys(model.source_inputs(self))
  if own[1] then return tables.extend(own, { "decoder_input_ids" }) end
  return { "input_ids", "attention_mask", model.is_encoder_decoder(self) and "decoder_input_ids" or nil }
end

local function starts_with(path)
  return "^" .. path:gsub("%.", "%%.") .. "%."
end

--- The table of words, and a head that predicts them, are split by vocabulary in every family.
local function vocabulary_rules(self, assembly)
  local rules = { { pattern = starts_with(assembly.words), axis = 1 } }
  if heads[self.head].over_vocabulary then rules[2] = { pattern = starts_with(assembly.last_layer), axis = 1 } end
  return rules
end

--- The family's rules, without those for weights that this head or config doesn't have.
---@return lt.PlanRule[]
function Model:shard_rules()
  local assembly, used = model.assembly("shard_rules", self), {}
  local names = tables.sorted_keys(parameters.tensors(self))
  for _, rule in ipairs(tables.extend(assembly.family.shard_rules(self.config), vocabulary_rules(self, assembly))) do
    for _, name in ipairs(names) do
      if name:find(rule.pattern) and used[#used] ~= rule then used[#used + 1] = rule end
    end
  end
  return used
end

return model
