--- Reading what sentence-transformers' files say about how a checkpoint makes its vectors.

local errors = require("lunatensor.util.errors")
local json = require("lunatensor.util.json")
local safetensors = require("lunatensor.io.safetensors")
local scope = require("lunatensor.tensor.scope")
local sources = require("lunatensor.io.source")

---@class lt.Embedder
---@field modes string[] the poolings, whose results are joined
---@field layers { weight: lt.Tensor, bias: lt.Tensor?, activation: string|false }[] after the pooling
---@field normalize boolean
---@field prompts table<string, string>
---@field prompt_name? string the default
---@field skips_prompt? boolean whether pooling leaves the prompt's tokens out
---@field strips boolean whether a text loses the white space at its ends
---@field lowers? boolean

local embedders = {}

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
  local bias = config.bias ~= false and reader:tensor("linear.bias") or nil
  return { weight = reader:tensor("linear.weight"), bias = bias, activation = activation }
end

local function add_module(found, files, module)
  local kind, folder = class_name(module.type), tostring(module.path)
  local function config()
    return json.decode(need(files, folder .. "/config.json"), folder .. "/config.json")
  end
  if kind == "Pooling" then
    found.modes, found.skips_prompt = pooling_modes(config()), config().include_prompt == false
    if #found.modes == 0 then errors.raise("embed: %s/config.json turns on no pooling mode", folder) end
  elseif kind == "Dense" and not found.normalize then
    table.insert(found.layers, dense_layer(files, folder, config()))
  elseif kind == "Normalize" then
    found.normalize = true
  elseif kind ~= "Transformer" then
    errors.raise(
      "embed: modules.json has a %s where only Transformer, Pooling, Dense and Normalize, in that order, are supported",
      kind
    )
  end
end

--- Without the files, sentence-transformers takes the mean.
local function read_all(files)
  local modules, general = read(files, "modules.json"), read(files, "config_sentence_transformers.json") or {}
  local found = { modes = { "mean" }, layers = {}, normalize = false, strips = modules ~= nil }
  found.prompts, found.prompt_name = general.prompts or {}, general.default_prompt_name
  found.lowers = (read(files, "sentence_bert_config.json") or {}).do_lower_case
  for _, module in ipairs(modules or {}) do
    add_module(found, files, module)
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
