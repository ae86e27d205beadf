--- Reading what sentence-transformers' files say about how a checkpoint makes its vectors. A setting that is not known
--- might change them, and so is refused.

local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local json = require("lunatensor.util.json")
local safetensors = require("lunatensor.io.safetensors")
local scope = require("lunatensor.tensor.scope")
local sources = require("lunatensor.io.source")
local tables = require("lunatensor.util.tables")

---@class lt.DenseLayer
---@field weight lt.Tensor
---@field bias? lt.Tensor
---@field activation string|false
---@field residual? boolean|lt.Tensor whether its input is added to its result; through this weight, if the widths differ

--- For a checkpoint whose texts go through its chat template.
---@class lt.EmbedderChat
---@field structured boolean a message's content is a list of parts
---@field add_generation_prompt? boolean
---@field restore_suffix boolean
---@field variables table

---@class lt.Embedder
---@field modes string[] the poolings, whose results are joined
---@field layers lt.DenseLayer[] after the pooling
---@field normalize boolean
---@field truncate_dim? integer
---@field prompts table<string, string>
---@field prompt_name? string the default
---@field skips_prompt? boolean whether pooling leaves the prompt's tokens out
---@field lowers? boolean
---@field tensorizer lt.TensorizerOptions
---@field chat? lt.EmbedderChat

local embedders = {}

local GENERAL, TRANSFORMER = "config_sentence_transformers.json", "sentence_bert_config.json"

-- The older form of the pooling file: a flag for each mode, in the order in which their results are joined.
local FLAGS = {
  { "cls", "pooling_mode_cls_token" },
  { "max", "pooling_mode_max_tokens" },
  { "mean", "pooling_mode_mean_tokens" },
  { "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens" },
  { "weightedmean", "pooling_mode_weightedmean_tokens" },
  { "lasttoken", "pooling_mode_lasttoken" },
}

-- The tensor method for each of torch's classes.
local ACTIVATIONS = { GELU = "gelu", Identity = false, ReLU = "relu", Sigmoid = "sigmoid", Tanh = "tanh" }

local ANY, OBJECT = check.any, check.default(check.kind("an object", json.is_object), {})

local function only(value)
  return check.one_of({ value })
end

-- The keys of each file. `ANY` marks those that change no vector, or that are read elsewhere.
local KEYS = {
  general = {
    __version__ = ANY,
    model_type = only("SentenceTransformer"),
    similarity_fn_name = ANY,
    prompts = OBJECT,
    default_prompt_name = check.string,
    truncate_dim = check.positive_integer,
  },
  transformer = {
    max_seq_length = ANY,
    do_lower_case = check.boolean,
    transformer_task = only("feature-extraction"),
    module_output_name = only("token_embeddings"),
    modality_config = check.table,
    processing_kwargs = OBJECT,
    unpad_inputs = ANY,
    query_length = ANY, -- These two are for encode_query and encode_document alone.
    document_length = ANY,
  },
  modality = {
    method = only("forward"),
    method_output_name = only("last_hidden_state"),
    format = check.one_of({ "flat", "structured" }),
  },
  processing = { text = OBJECT, common = OBJECT, chat_template = OBJECT, image = ANY, audio = ANY, video = ANY },
  text = {
    max_length = check.positive_integer,
    truncation = check.either(check.boolean, check.string),
    add_special_tokens = check.boolean,
    padding = ANY,
    padding_side = ANY,
    pad_to_multiple_of = ANY,
    return_tensors = ANY,
  },
  pooling = { embedding_dimension = ANY, word_embedding_dimension = ANY, pooling_mode = ANY, include_prompt = ANY },
  dense = {
    in_features = ANY,
    out_features = ANY,
    bias = check.boolean,
    activation_function = check.string,
    use_residual = check.boolean,
    module_input_name = only("sentence_embedding"),
    module_output_name = only("sentence_embedding"),
  },
}

for _, flag in ipairs(FLAGS) do
  KEYS.pooling[flag[2]] = ANY
end

--- The known settings, checked. An unknown one passes only if it is off or empty.
local function settings(label, stored, keys)
  local known = {}
  for key, value in tables.sorted_pairs(check.argument("embed", label, stored, OBJECT)) do
    if keys[key] then
      known[key] = value
    elseif value and (type(value) ~= "table" or next(value)) then
      errors.raise("embed: %s has the setting '%s', which is not supported and might change the vectors", label, key)
    end
  end
  return check.options("embed: " .. label, known, keys)
end

local function read(files, name)
  return files[name] and json.decode(files[name], name)
end

local function need(files, name)
  return files[name] or errors.raise("embed: modules.json needs %s, which is missing", name)
end

local function class_name(path)
  return tostring(path):match("[^.]*$")
end

local function pooling_modes(config)
  local modes = config.pooling_mode
  if modes then return type(modes) == "table" and modes or { modes } end
  modes = {}
  for _, flag in ipairs(FLAGS) do
    local on = config[flag[2]] or (config[flag[2]] == nil and flag[1] == "mean")
    modes[#modes + 1] = on and flag[1] or nil
  end
  return modes
end

local function dense_layer(files, folder, config)
  local activation, name = ACTIVATIONS[class_name(config.activation_function or "Tanh")], folder .. "/model.safetensors"
  if activation == nil then
    errors.raise("embed: %s has the activation %s, which is not supported", folder, config.activation_function)
  end
  local reader = safetensors.open_in(sources.open({ [name] = need(files, name) }), name)
  local layer = { weight = reader:tensor("linear.weight"), activation = activation }
  layer.bias = config.bias ~= false and reader:tensor("linear.bias") or nil
  if config.use_residual then
    layer.residual = layer.weight:size(1) == layer.weight:size(2) or reader:tensor("residual.weight")
  end
  return layer
end

local function add_module(found, files, module)
  local kind, folder = class_name(module.type), tostring(module.path)
  local name = folder .. "/config.json"
  if kind == "Pooling" then
    local config = settings(name, json.decode(need(files, name), name), KEYS.pooling)
    found.modes, found.skips_prompt = pooling_modes(config), config.include_prompt == false
    if #found.modes == 0 then errors.raise("embed: %s turns on no pooling mode", name) end
  elseif kind == "Dense" and not found.normalize then
    table.insert(
      found.layers,
      dense_layer(files, folder, settings(name, json.decode(need(files, name), name), KEYS.dense))
    )
  elseif kind == "Normalize" then
    found.normalize = true
  elseif kind ~= "Transformer" then
    errors.raise(
      "embed: modules.json has a %s where only Transformer, Pooling, Dense and Normalize, in that order, are supported",
      kind
    )
  end
end

--- Takes out of `given` what it says of tokenizing.
local function take_text_settings(given)
  local taken = {}
  for key in pairs(KEYS.text) do
    taken[key], given[key] = given[key], nil
  end
  return taken
end

local function add_processing(found, transformer)
  local modalities = transformer.modality_config or {}
  local modality = settings(TRANSFORMER, modalities.message or modalities.text, KEYS.modality)
  local processing = settings(TRANSFORMER, transformer.processing_kwargs, KEYS.processing)
  local text, variables = tables.merge(processing.common, processing.text), tables.merge(processing.chat_template)
  if modalities.message then
    text = tables.merge(text, take_text_settings(variables))
    found.chat = { structured = modality.format == "structured", variables = variables }
    found.chat.add_generation_prompt, variables.add_generation_prompt = variables.add_generation_prompt, nil
    found.chat.restore_suffix, variables.restore_suffix = variables.restore_suffix ~= false, nil
  end
  text = settings(TRANSFORMER, text, KEYS.text)
  found.tensorizer = { max_length = text.max_length, add_special_tokens = text.add_special_tokens }
  if text.truncation ~= true then
    found.tensorizer.truncation = text.truncation ~= "do_not_truncate" and text.truncation
  end
end

--- Whether these are a CrossEncoder's files, which tell how to score pairs and say nothing of vectors.
---@param files table<string, string>
---@return boolean
function embedders.is_cross_encoder(files)
  local general = read(files, GENERAL)
  return type(general) == "table" and general.model_type == "CrossEncoder"
end

--- What a CrossEncoder's files put before each query. Raises if they send pairs through a chat template.
---@param files table<string, string>
---@return string
function embedders.query_prompt(files)
  if not embedders.is_cross_encoder(files) then return "" end
  local general = assert(read(files, GENERAL))
  local transformer = check.argument("rerank", TRANSFORMER, read(files, TRANSFORMER), OBJECT)
  if check.argument("rerank", "modality_config", transformer.modality_config, OBJECT).message then
    errors.raise("rerank: %s has the modality 'message', which is not supported for pairs", TRANSFORMER)
  end
  local prompts, name = check.argument("rerank", "prompts", general.prompts, OBJECT), general.default_prompt_name
  return name and check.argument("rerank", "the checkpoint's default prompt", prompts[name], check.string) or ""
end

--- Without the files, sentence-transformers takes the mean.
local function read_all(files)
  if embedders.is_cross_encoder(files) then files = {} end
  local modules, general = read(files, "modules.json"), settings(GENERAL, read(files, GENERAL), KEYS.general)
  local transformer = settings(TRANSFORMER, read(files, TRANSFORMER), KEYS.transformer)
  local found = { modes = { "mean" }, layers = {}, normalize = false, truncate_dim = general.truncate_dim }
  found.prompts, found.prompt_name = general.prompts, general.default_prompt_name
  found.lowers = transformer.do_lower_case
  add_processing(found, transformer)
  for _, module in ipairs(modules or {}) do
    add_module(found, files, check.argument("embed", "each item of modules.json", module, check.table))
  end
  return found
end

local by_files = setmetatable({}, { __mode = "k" })

---@param model lt.Model
---@return lt.Embedder
function embedders.of(model)
  by_files[model.files] = by_files[model.files] or scope.outside(read_all, model.files)
  return by_files[model.files]
end

return embedders
