--- `lt.load` and `lt.new`.

local adapted = require("lunatensor.loading.adapted")
local calibration = require("lunatensor.loading.calibration")
local check = require("lunatensor.util.check")
local checkpoint = require("lunatensor.loading.checkpoint")
local configs = require("lunatensor.models.config")
local errors = require("lunatensor.util.errors")
local families = require("lunatensor.models")
local formats = require("lunatensor.loading.formats")
local head_choice = require("lunatensor.loading.head_choice")
local heads = require("lunatensor.models.heads")
local json = require("lunatensor.util.json")
local keys = require("lunatensor.loading.keys")
local models = require("lunatensor.models.model")
local module_fields = require("lunatensor.nn.fields")
local packing = require("lunatensor.tensor.packing")
local paged = require("lunatensor.tensor.ops.paged")
local parameters = require("lunatensor.nn.parameters")
local peft = require("lunatensor.nn.adapters.peft")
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
---@field precision? lt.Precision of the linear layers' weights; by default as stored, which is float32 unless they are packed
---@field quantize_embeddings? boolean with int8 or int4, a table of words that is only looked up becomes int8 too
---@field shard? integer|lt.State as for `model:shard`
---@field cache_precision? lt.CachePrecision of keys and values in generation; float32 if the weights are, and else float16
---@field prefix_cache? integer the bytes to keep of what finished replies and closed chats have read; 0 by default
local MODEL_OPTIONS = tables.merge(head_choice.OPTIONS, {
  precision = packing.PRECISION,
  quantize_embeddings = check.boolean,
  shard = shard.RANKS,
  cache_precision = check.one_of(paged.PRECISIONS),
  prefix_cache = check.count,
})

local function read_config(fields, label)
  local family = families.family(fields.model_type, label)
  return family, configs.read(fields, family.config, label)
end

--- Gives a model its precisions, and the size of its prefix cache.
---@param model lt.Model
---@param options lt.LoadPlan
function load.configure(model, options)
  model.precision = options.precision or options.stored_precision or "float32"
  model.cache_precision = options.cache_precision or model.precision == "float32" and "float32" or "float16"
  model.prefix_cache = options.prefix_cache or 0
end

local function finish(model, roles, stored, options)
  load.configure(model, options)
  local function settings()
    local text = "the precision %s\nthe cache's precision %s\n%s"
    return text:format(model.precision, model.cache_precision, json.document(configs.to_table(model.config)))
  end
  shard.while_loading(model, options.shard or 1, settings, function(placements, split)
    weights.fill(model, { stored = stored, roles = roles, placements = placements, place = split }, options)
  end)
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
---@param options lt.LoadPlan
---@return lt.Model, table<lt.Tensor, string>, lt.HeadPolicy
function load.outline(source, family, config, find, options)
  local own = own_head(family, config, source:has("modules.json"))
  local head = options.head or own or head_choice.stored(family, config, find)
  local relabelled = head_choice.apply("load", family, config, head, options)
  config.problem_type = options.problem_type or not relabelled and config.problem_type or nil
  local parts = {
    pooler = find("pooler.dense.weight") or find("pooler.weight"),
    encoder_only = head == "base" and family.decoder_weight and not find(family.decoder_weight),
  }
  local model, roles = parameters.deferred(models.new, family, config, head, parts)
  return model, roles, head_choice.policy(model, own, relabelled)
end

--- The names of the parameters that the checkpoint does not give, which an adapter is saved with.
local function fresh_weights(model, roles, stored)
  local names = {}
  for _, entry in ipairs(parameters.list(model)) do
    names[entry.names[1]] = entry.is_parameter and roles[entry.tensor] and not stored[entry.tensor] or nil
  end
  return names
end

local function load_weights(opened, small, reader)
  local source, family, config, options = opened.source, opened.family, opened.config, opened.options
  local model, roles, policy = load.outline(source, family, config, keys.finder(reader, family), options)
  local stored = checkpoint.match(model, reader, policy, options.vocabulary_grew and config.vocab_size or nil)
  local own = module_fields.private(model)
  own.fresh_weights, own.revision, own.subfolder =
    fresh_weights(model, roles, stored), source.revision, source.subfolder
  model.name, model.files, model.generation_config = source.name, small.files, small.generation_config
  attach_text(model, small.tensorizer)
  local function free_if_failed(succeeded)
    if succeeded then return end
    model:close()
    if model.tokenizer then model.tokenizer:close() end
  end
  return errors.finally(function()
    finish(model, roles, stored, options)
    return opened.adapter and peft.load_adapter(model, "default", opened.adapter) or model
  end, free_if_failed)
end

---@class lt.LoadOptions: lt.ModelOptions, lt.FileOptions
---@field adapter? string|table<string, string|lt.Tensor> an adapter to put on the model, whatever base it names. It chooses the head and the labels
---@field calibration? string|string[] texts like those that the model will see; with them int4 loses less
---@field mmap? boolean leave weights in their file, which then must not change; by default only in the Hub's cache

--- The options of `lt.load`, for `check`.
load.OPTIONS = tables.merge(MODEL_OPTIONS, formats.OPTIONS, {
  adapter = check.either(check.path, check.table),
  calibration = calibration.TEXTS,
  mmap = check.boolean,
})

--- What is known of a model before its weights are read.
---@class lt.OpenedModel
---@field source lt.Source
---@field files lt.ModelFiles
---@field family lt.Family
---@field config lt.Config
---@field options lt.LoadPlan
---@field adapter? lt.Source

--- The options of a load, with what the files and an adapter's folder add.
---@class lt.LoadPlan: lt.LoadOptions
---@field problem_type? string
---@field vocabulary_grew? boolean
---@field stored_precision? lt.Precision
---@field report? fun(share: number) is told how much of the weights is done, from 0 to 1

--- Opens a model's source, and reads its config.
---@param name string|table
---@param options table those of `lt.load`, checked
---@return lt.OpenedModel
function load.open(name, options)
  weights.check_options("load", options)
  local origin, located = formats.locate(name, options)
  local is_gguf = located.gguf_file and origin:has(located.gguf_file)
  local described = not is_gguf and origin:has(peft.CONFIG) and peft.describe(origin)
  local files = described and adapted.files(origin, described, located) or formats.open(origin, located)
  local source = files.source
  source:need("config.json")
  local fields = assert(source:json("config.json", { keep_null = true }))
  if files.precision then fields.quantization_config = nil end -- It describes the file, and not the model.
  local family, config = read_config(fields, source:label("config.json"))
  options = tables.merge({ mmap = files.immutable }, options, { stored_precision = files.precision })
  options.vocabulary_grew = described and adapted.fit_vocabulary(described, family, config) or nil
  local adapter = described and origin or nil
  if options.adapter then
    local fetching = { local_files_only = options.local_files_only, progress = options.progress }
    adapter = sources.open(options.adapter, fetching)
    described = peft.describe(adapter)
  end
  if described then options = adapted.options(described, family, config, options) end
  return { source = source, files = files, family = family, config = config, options = options, adapter = adapter }
end

--- What a model has beside its weights. It is read first, so that a cache which has the weights has all the rest too:
--- offline, a file that was never downloaded would count as one that the model lacks.
---@param opened lt.OpenedModel
---@return { files: table<string, string>, generation_config: table, tensorizer: lt.Tensorizer? }
function load.small_files(opened)
  return {
    files = tables.merge(
      task_files.sentence_files(opened.source),
      task_files.speech_files(opened.config, opened.source)
    ),
    generation_config = task_files.generation_config(opened.config, opened.source),
    tensorizer = tensorizers.from_source(opened.source, opened.config),
  }
end

--- `lt.load`, with a function that is told how much of the weights is done, from 0 to 1.
---@param name string|table
---@param options? lt.LoadOptions
---@param report? fun(share: number)
---@return lt.Model
function load.reporting(name, options, report)
  local opened = load.open(name, tables.merge(check.options("load", options, load.OPTIONS), { report = report }))
  local small = load.small_files(opened)
  local reader = opened.files.open_weights(opened.options.precision)
  return errors.finally(scope.outside, function()
    reader:close()
  end, load_weights, opened, small, reader)
end

--- A model from the Hub, a folder or a GGUF file, in eval mode. The `adapter` that is given, or else one that is stored
--- with it, is active, as "default".
---@param name string|table<string, string|lt.Tensor> a Hub name, a folder, a GGUF file, or files' contents by name
---@param options? lt.LoadOptions
---@return lt.Model
function load.load(name, options)
  return load.reporting(name, options)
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
  weights.check_options("new", options)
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
