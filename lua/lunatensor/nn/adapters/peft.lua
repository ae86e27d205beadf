--- Adapters in PEFT's format: a folder with adapter_config.json and adapter_model.safetensors.

local adapters = require("lunatensor.nn.adapters")
local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local fields = require("lunatensor.nn.fields")
local files = require("lunatensor.util.files")
local folders = require("lunatensor.io.folder")
local json = require("lunatensor.util.json")
local lora = require("lunatensor.nn.adapters.lora")
local parameters = require("lunatensor.nn.parameters")
local peft_reader = require("lunatensor.nn.adapters.peft_reader")
local safetensors = require("lunatensor.io.safetensors")
local scope = require("lunatensor.tensor.scope")
local shapes = require("lunatensor.tensor.sizes.shapes")
local sources = require("lunatensor.io.source")
local tables = require("lunatensor.util.tables")

local peft = { CONFIG = "adapter_config.json", WEIGHTS = "adapter_model.safetensors" }

-- The key, in the metadata of the weights, of what PEFT has no place for: JSON with a `version`.
local NOTES, NOTES_VERSION = "lunatensor", 1

local TASKS = {
  base = "FEATURE_EXTRACTION",
  causal_lm = "CAUSAL_LM",
  question_answering = "QUESTION_ANS",
  seq2seq_lm = "SEQ_2_SEQ_LM",
  sequence_classification = "SEQ_CLS",
  token_classification = "TOKEN_CLS",
}

local PRECISION = check.one_of({ "float32", "float16", "bfloat16" })

local function tensors_of(parts)
  local tensors = {}
  for path, part in pairs(parts) do
    for name, x in pairs(parameters.tensors(part)) do
      tensors[peft_reader.PREFIX .. path .. "." .. name] = x
    end
  end
  return tensors
end

--- An adapter's own tensors, under their keys in the file.
---@param model lt.Module
---@param name string
---@return table<string, lt.Tensor>
function peft.tensors(model, name)
  return tensors_of(adapters.expect("save_adapter", model, name).parts)
end

--- The layers that loading drew at random, such as a pooler under a new head, are not in the base's files. So they go
--- with the adapter, under the keys by which PEFT loads them into the base.
local function with_fresh_layers(model, adapter)
  local tensors, own = tensors_of(adapter.parts), parameters.tensors(model)
  for name in pairs(fields.private(model).fresh_weights or {}) do
    local path, field = name:match("^(.*)%.([^.]*)$")
    local wrapped = adapter.parts[path] and getmetatable(adapter.parts[path]) ~= lora.Replacement
    local key = peft_reader.PREFIX .. (wrapped and path .. ".base_layer." .. field or name)
    tensors[key] = tensors[key] or own[name]
  end
  return tensors
end

--- The last names of the adapted layers if no other layer has one of them, and else their paths.
local function target_modules(parts, layers)
  local paths, names, transposed = {}, {}, false
  for path, part in tables.sorted_pairs(parts) do
    if getmetatable(part) ~= lora.Replacement then
      paths[#paths + 1], names[path:match("[^.]*$")], transposed = path, true, transposed or layers[path].transposed
    end
  end
  for path in pairs(layers) do
    if names[path:match("[^.]*$")] and not parts[path] then return paths, transposed end
  end
  return tables.sorted_keys(names), transposed
end

local function base_name(model)
  local name = check.path.accept(model.name)
  return name and files.is_folder(name) and files.real_path(name) or name
end

local function config_of(model, adapter)
  local config, whole = adapter.config, adapter.config.modules_to_save
  local targets, transposed = target_modules(adapter.parts, adapters.layers(model))
  return {
    peft_type = "LORA",
    task_type = TASKS[model.head or false] or json.null,
    base_model_name_or_path = base_name(model) or json.null,
    revision = fields.private(model).revision,
    r = config.rank,
    lora_alpha = config.alpha,
    lora_dropout = config.dropout,
    use_rslora = config.use_rslora,
    use_dora = config.use_dora,
    lora_bias = config.lora_bias,
    rank_pattern = config.rank_pattern,
    alpha_pattern = config.alpha_pattern,
    target_modules = json.array(targets),
    modules_to_save = whole[1] and whole or json.null,
    fan_in_fan_out = transposed or false,
    bias = config.bias or "none",
    inference_mode = true,
  }
end

--- What an adapter's folder says of the model that it is for.
---@class lt.AdaptedModel
---@field base? string
---@field revision? string
---@field subfolder? string
---@field head? string
---@field labels? string[]
---@field problem_type? string
---@field shapes table<string, integer[]> of the adapter's tensors, by their names in the model
---@field beside_another? boolean the folder also holds a whole model, which is not the base

local function notes_of(model, beside_another)
  if type(model.head) ~= "string" or type(model.config) ~= "table" then return nil end
  local classifies = model.head:find("_classification$")
  return json.encode({
    version = NOTES_VERSION,
    head = model.head,
    labels = classifies and model.labels or nil,
    problem_type = classifies and model.config.problem_type or nil,
    subfolder = fields.private(model).subfolder,
    beside_another = beside_another or nil,
  })
end

--- An adapter's files, by name.
---@param model lt.Module
---@param adapter lt.Adapter
---@param beside_another? boolean
---@return table<string, lt.FileContents>
function peft.files(model, adapter, beside_another)
  local metadata = { [NOTES] = notes_of(model, beside_another) }
  return {
    [peft.CONFIG] = json.document(config_of(model, adapter)),
    [peft.WEIGHTS] = { tensors = with_fresh_layers(model, adapter), metadata = metadata },
  }
end

--- Compares a row of each weight. Quantized ones have been rounded, so those cannot tell.
local function same_weights(reader, model)
  local fresh, compared = fields.private(model).fresh_weights or {}, false
  for name, x in tables.sorted_pairs(parameters.tensors(model)) do
    local key = reader.entries[name] and name or name:match("%.(.*)")
    local exact = x:rank() == 1 or x:rank() > 1 and (model.precision or "float32") == "float32"
    if reader.entries[key or false] and exact and not fresh[name] then
      local stored = reader:tensor(key)
      if not shapes.same(stored._shape, x._shape) then return false end
      if stored:slice(1, 1, 1):ne(x:slice(1, 1, 1)):any():item() then return false end
      compared = true
    end
  end
  return compared
end

--- Whether the folder holds a whole model other than this one, on which `lt.load` must then not put the adapter.
local function holds_another(folder, model)
  if not (model.head and files.is_folder(folder)) then return false end
  local source = sources.open(files.real_path(folder))
  if not safetensors.has_checkpoint(source) then return false end
  local opened, reader = pcall(safetensors.open_checkpoint, source)
  return not (
    opened and errors.finally(scope.outside, function()
      reader:close()
    end, same_weights, reader, model)
  )
end

---@class lt.SaveAdapterOptions
---@field precision? "float32"|"float16"|"bfloat16" of the thin matrices of linear layers; by default as they are held

local function convert_matrices(tensors, dtype)
  for key, x in tables.sorted_pairs(tensors) do
    if key:find("%.lora_[AB]%.weight$") then tensors[key] = x:to(dtype) end
  end
end

--- Writes an adapter in PEFT's format, or raises and leaves the folder as it was.
---@param model lt.Module
---@param name string
---@param folder string
---@param options? lt.SaveAdapterOptions
function peft.save_adapter(model, name, folder, options)
  local adapter = adapters.expect("save_adapter", model, name)
  check.argument("save_adapter", "the folder", folder, check.path)
  options = check.options("save_adapter", options, { precision = PRECISION })
  local contents = peft.files(model, adapter, holds_another(folder, model))
  if options.precision then convert_matrices(contents[peft.WEIGHTS].tensors, options.precision) end
  folders.write("save_adapter", folder, contents)
end

local function with_weights(source, body)
  local reader = safetensors.open_in(source, peft.WEIGHTS)
  return errors.finally(scope.outside, function()
    reader:close()
  end, body, reader)
end

local function stored_config(source)
  source:need(peft.CONFIG)
  return assert(source:json(peft.CONFIG, { ordered = true })), source:label(peft.CONFIG)
end

local NOTED = {
  version = check.required(check.integer),
  head = check.string,
  labels = check.list_of(check.string),
  problem_type = check.one_of({ "regression", "single_label_classification", "multi_label_classification" }),
  subfolder = check.path,
  beside_another = check.boolean,
}

local function read_notes(reader)
  if not reader.metadata[NOTES] then return {} end
  local notes =
    check.argument(reader.label, "its metadata", json.decode(reader.metadata[NOTES], reader.label), check.table)
  if notes.version ~= NOTES_VERSION then
    errors.raise("%s has the version %s: it needs a newer lunatensor", reader.label, errors.describe(notes.version))
  end
  return check.options(reader.label, notes, NOTED)
end

--- What a stored adapter says of its model.
---@param source lt.Source
---@return lt.AdaptedModel
function peft.describe(source)
  local stored, label = stored_config(source)
  peft_reader.config(stored, label) -- Before its base is downloaded.
  local notes = with_weights(source, function(reader)
    local found = tables.merge(read_notes(reader), { shapes = {} })
    for key, entry in pairs(reader.entries) do
      found.shapes[key:sub(#peft_reader.PREFIX + 1)] = entry.shape
    end
    return found
  end)
  for head, task in pairs(TASKS) do
    if task == stored.task_type then notes.head = notes.head or head end
  end
  if stored.task_type and not notes.head then
    errors.raise("%s: the task_type %s is not supported", label, errors.describe(stored.task_type))
  end
  notes.base = check.path.accept(stored.base_model_name_or_path)
  notes.revision = stored.revision and check.argument(label, "revision", stored.revision, check.path)
  return notes
end

---@class lt.LoadAdapterOptions: lt.SourceOptions
---@field activate? boolean make it the active one; true by default
---@field precision? "float32"|"float16"|"bfloat16" in which it holds the thin matrices of linear layers; float32 by default

local LOAD_OPTIONS = { activate = check.default(check.boolean, true), precision = check.default(PRECISION, "float32") }

--- Adds a stored adapter under a name.
---@param model lt.Module
---@param name string
---@param origin string|table<string, string>|lt.Source a folder or a Hub name, as for `lt.load`
---@param options? lt.LoadAdapterOptions
---@return lt.Module model
function peft.load_adapter(model, name, origin, options)
  adapters.expect_room("load_adapter", model, name)
  options = check.options("load_adapter", options, tables.merge(sources.OPTIONS, LOAD_OPTIONS))
  local activate, precision = options.activate, options.precision
  options.activate, options.precision = nil, nil
  local source = sources.open(origin, options)
  local config = peft_reader.config(stored_config(source))
  local parts = with_weights(source, function(reader)
    return peft_reader.parts(model, reader, config, precision)
  end)
  adapters.attach("load_adapter", model, name, config, parts, activate)
  return model
end

return peft
