--- `lt.load` and `lt.new`.

local check = require("lunatensor.util.check")
local checkpoint = require("lunatensor.loading.checkpoint")
local configs = require("lunatensor.models.config")
local errors = require("lunatensor.util.errors")
local families = require("lunatensor.models")
local head_choice = require("lunatensor.loading.head_choice")
local heads = require("lunatensor.models.heads")
local json = require("lunatensor.util.json")
local keys = require("lunatensor.loading.keys")
local models = require("lunatensor.models.model")
local packing = require("lunatensor.tensor.packing")
local parameters = require("lunatensor.nn.parameters")
local peft = require("lunatensor.nn.adapters.peft")
local safetensors = require("lunatensor.io.safetensors")
local scope = require("lunatensor.tensor.scope")
local shard = require("lunatensor.parallel.shard")
local sources = require("lunatensor.io.source")
local tables = require("lunatensor.util.tables")
local task_files = require("lunatensor.loading.task_files")
local tensorizers = require("lunatensor.text.tensorizer")
local tokenizers = require("lunatensor.text.tokenizer")
local weights = require("lunatensor.loading.weights")

require("lunatensor.loading.methods")

local load = {}

---@class lt.ModelOptions
---@field head? string by default the checkpoint's own
---@field labels? string[]|integer[] the names of a new head's classes
---@field precision? lt.Precision
---@field shard? integer|lt.State as for `model:shard`
local MODEL_OPTIONS = tables.merge(head_choice.OPTIONS, {
  precision = check.default(packing.PRECISION, "float32"),
  shard = shard.RANKS,
})

local function read_config(fields, label)
  local family = families.family(fields.model_type, label)
  return family, configs.read(fields, family.config, label)
end

local function finish(model, roles, stored, options)
  local function settings()
    return ("the precision %s\n%s"):format(options.precision, json.document(configs.to_table(model.config)))
  end
  shard.while_loading(model, options.shard or 1, settings, function(placements, split)
    weights.fill(
      model,
      { stored = stored, roles = roles, placements = placements, split = split, precision = options.precision }
    )
  end)
  model.precision = options.precision
  return model:eval()
end

local function attach_text(model, tensorizer)
  model.tensorizer = tensorizer or tensorizers.for_tokenizer(nil, model.config)
  model.tokenizer = model.tensorizer.tokenizer
end

--- A sentence embedder's config often names the class that it was made from, whose head is long gone.
local function own_head(family, config, is_embedder)
  local named = head_choice.named(family, config)
  if is_embedder and (not named or heads[named].over_vocabulary) then return "base" end
  return named
end

--- The model without memory, the roles of its parameters, and which of them the checkpoint is to give.
---@param source lt.Source
---@param family lt.Family
---@param config lt.Config
---@param find fun(name: string): string? the checkpoint's name for a weight, if it has it
---@param options lt.ModelOptions
---@return lt.Model, table<lt.Tensor, string>, lt.HeadPolicy
function load.outline(source, family, config, find, options)
  local own = own_head(family, config, source:has("modules.json"))
  local head = options.head or own or head_choice.stored(family, config, find)
  local relabelled = head_choice.apply("load", family, config, head, options)
  if relabelled then config.problem_type = nil end
  local parts = {
    pooler = find("pooler.dense.weight") or find("pooler.weight"),
    encoder_only = head == "base" and family.decoder_weight and not find(family.decoder_weight),
  }
  local model, roles = parameters.deferred(models.new, family, config, head, parts)
  return model, roles, head_choice.policy(model, own, relabelled)
end

local function load_weights(source, reader, family, config, options)
  local model, roles, policy = load.outline(source, family, config, keys.finder(reader, family), options)
  local stored = checkpoint.match(model, reader, policy)
  model.name, model.files = source.name, task_files.sentence_files(source)
  model.generation_config = task_files.generation_config(config, source)
  attach_text(model, tensorizers.from_source(source, config))
  local function free_if_failed(succeeded)
    if succeeded then return end
    model:close()
    if model.tokenizer then model.tokenizer:close() end
  end
  return errors.finally(finish, free_if_failed, model, roles, stored, options)
end

--- The options of `lt.load`, for `check`.
load.OPTIONS = tables.merge(MODEL_OPTIONS, sources.OPTIONS)

local function open_source(name, options)
  local for_source = {}
  for option in pairs(sources.OPTIONS) do
    for_source[option] = options[option]
  end
  return sources.open(name, for_source)
end

--- Opens a model's source, and reads its config.
---@param name string|table
---@param options lt.SourceOptions among others
---@return lt.Source, lt.Family, lt.Config
function load.open(name, options)
  local source = open_source(name, options)
  source:need("config.json")
  return source, read_config(source:json("config.json", { keep_null = true }), source:label("config.json"))
end

--- A source that holds only an adapter names the model that it is for.
local function base_of(source)
  if source:has("config.json") or not source:has(peft.CONFIG) then return source end
  local name = assert(source:json(peft.CONFIG)).base_model_name_or_path
  return check.argument(source:label(peft.CONFIG), "base_model_name_or_path", name, check.path)
end

--- A model from the Hub or a folder, in eval mode. An adapter that is stored with it is active, as "default".
---@param name string|table<string, string|lt.Tensor> a Hub name, a folder, or the contents of its files by name
---@param options? lt.ModelOptions|lt.SourceOptions
---@return lt.Model
function load.load(name, options)
  options = check.options("load", options, load.OPTIONS)
  local origin = open_source(name, options)
  options.revision = nil -- It was the origin's, and means nothing to an adapter's base.
  local source, family, config = load.open(base_of(origin), options)
  local reader = safetensors.open_checkpoint(source)
  local function close()
    reader:close()
  end
  local model = errors.finally(scope.outside, close, load_weights, source, reader, family, config, options)
  return origin:has(peft.CONFIG) and peft.load_adapter(model, "default", origin) --[[@as lt.Model]] or model
end

---@class lt.NewOptions: lt.ModelOptions
---@field tokenizer? lt.Tokenizer

--- A freshly initialised model, in eval mode. Its head is the one that the config's `architectures` names; or else a
--- decoder's language head, and none for an encoder.
---@param fields table as in config.json, with a `model_type`; the rest have transformers' defaults
---@param options? lt.NewOptions
---@return lt.Model
function load.new(fields, options)
  check.argument("new", "the config", fields, check.table)
  options = check.options("new", options, tables.merge(MODEL_OPTIONS, { tokenizer = tokenizers.KIND }))
  local family, config = read_config(configs.to_table(fields), "new")
  local usual = config.is_causal and "causal_lm" or config.is_encoder_decoder and "seq2seq_lm" or "base"
  local head = options.head or head_choice.named(family, config) or usual
  head_choice.apply("new", family, config, head, options)
  local model, roles = parameters.deferred(models.new, family, config, head, { pooler = true })
  model.name, model.files, model.generation_config = config.model_type, {}, task_files.generation_config(config)
  attach_text(model, options.tokenizer and tensorizers.for_tokenizer(options.tokenizer, config))
  return scope.outside(finish, model, roles, {}, options)
end

return load
