--- Adapters in PEFT's format: a folder with adapter_config.json and adapter_model.safetensors.

local adapters = require("lunatensor.nn.adapters")
local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local files = require("lunatensor.util.files")
local folders = require("lunatensor.io.folder")
local json = require("lunatensor.util.json")
local lora = require("lunatensor.nn.adapters.lora")
local parameters = require("lunatensor.nn.parameters")
local random = require("lunatensor.tensor.ops.random")
local safetensors = require("lunatensor.io.safetensors")
local scope = require("lunatensor.tensor.scope")
local shapes = require("lunatensor.tensor.sizes.shapes")
local sources = require("lunatensor.io.source")
local tables = require("lunatensor.util.tables")

local peft = { CONFIG = "adapter_config.json", WEIGHTS = "adapter_model.safetensors" }

local PREFIX = "base_model.model."

local TASKS = {
  base = "FEATURE_EXTRACTION",
  causal_lm = "CAUSAL_LM",
  question_answering = "QUESTION_ANS",
  seq2seq_lm = "SEQ_2_SEQ_LM",
  sequence_classification = "SEQ_CLS",
  token_classification = "TOKEN_CLS",
}

local function tensors_of(parts)
  local tensors = {}
  for path, part in pairs(parts) do
    for name, x in pairs(parameters.of(part)) do
      tensors[PREFIX .. path .. "." .. name] = x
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

--- The last names of the adapted layers if no other layer has one of them, and else their paths.
local function target_modules(parts, linears)
  local paths, names, transposed = {}, {}, false
  for path, part in tables.sorted_pairs(parts) do
    if getmetatable(part) == lora.LowRank then
      paths[#paths + 1], names[path:match("[^.]*$")], transposed = path, true, transposed or linears[path].transposed
    end
  end
  for path in pairs(linears) do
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
    r = config.rank,
    lora_alpha = config.alpha,
    lora_dropout = config.dropout,
    use_rslora = config.use_rslora,
    target_modules = json.array(targets),
    modules_to_save = whole[1] and whole or json.null,
    fan_in_fan_out = transposed or false,
    bias = "none",
    inference_mode = true,
  }
end

--- An adapter's files, by name.
---@param model lt.Module
---@param name string
---@return table<string, lt.FileContents>
function peft.files(model, name)
  local adapter = adapters.expect("save_adapter", model, name)
  return {
    [peft.CONFIG] = json.document(config_of(model, adapter)),
    [peft.WEIGHTS] = { tensors = tensors_of(adapter.parts) },
  }
end

--- Writes an adapter in PEFT's format, or raises and leaves the folder as it was.
---@param model lt.Module
---@param name string
---@param folder string
function peft.save_adapter(model, name, folder)
  local contents = peft.files(model, name)
  folders.write("save_adapter", check.argument("save_adapter", "the folder", folder, check.path), contents)
end

-- Settings that make another method of it.
local UNSUPPORTED = {
  "use_dora",
  "use_qalora",
  "lora_bias",
  "rank_pattern",
  "alpha_pattern",
  "layer_replication",
  "alora_invocation_tokens",
  "trainable_token_indices",
  "target_parameters",
}

-- Other ways to start an adapter change the base model too.
local KEEPS_BASE = { [true] = true, [false] = true, gaussian = true, eva = true, orthogonal = true }

local function check_supported(stored, label)
  local function refuse(name)
    errors.raise("%s: only plain LoRA is supported, not %s = %s", label, name, json.encode(stored[name]))
  end
  if stored.peft_type ~= "LORA" then refuse("peft_type") end
  if (stored.bias or "none") ~= "none" then refuse("bias") end
  if not KEEPS_BASE[stored.init_lora_weights or false] then refuse("init_lora_weights") end
  for _, name in ipairs(UNSUPPORTED) do
    if stored[name] and (type(stored[name]) ~= "table" or next(stored[name])) then refuse(name) end
  end
end

local function read_config(source)
  source:need(peft.CONFIG)
  local stored, label = source:json(peft.CONFIG), source:label(peft.CONFIG)
  local function field(name, kind, default)
    return check.argument(label, name, stored[name], check.default(kind, default))
  end
  check_supported(stored, label)
  return {
    rank = field("r", check.positive_integer, 8),
    alpha = field("lora_alpha", check.number, 8),
    dropout = field("lora_dropout", check.fraction, 0),
    use_rslora = field("use_rslora", check.boolean, false),
    modules_to_save = field("modules_to_save", check.list_of(check.string), {}),
  }
end

--- The keys tell which layers are adapted, so the config's patterns need not be read.
local function parts_for(model, reader, config)
  local linears, parts = adapters.layers(model), {}
  for _, key in ipairs(reader.names) do
    local inner = key:sub(1, #PREFIX) == PREFIX and key:sub(#PREFIX + 1) or ""
    local low_rank = inner:match("^(.*)%.lora_[AB]%.weight$")
    local path = low_rank or inner:match("^(.*)%.[^.]*$")
    local layer = linears[path or false]
    if not layer then errors.raise("%s: '%s' is for no linear layer of this model", reader.label, key) end
    if low_rank and not tables.find(reader.entries[key].shape, config.rank) then
      errors.raise("%s: '%s' does not have the rank %d of its config", reader.label, key, config.rank)
    end
    parts[path] = parts[path] or low_rank and lora.LowRank(layer, config) or lora.Replacement(layer)
  end
  if not next(parts) then errors.raise("%s holds no tensor", reader.label) end
  return parts
end

local function read_parts(model, reader, config)
  local parts = random.with_stream(random.new_stream(0), parts_for, model, reader, config)
  local tensors = tensors_of(parts)
  for key in tables.sorted_pairs(tables.merge(reader.entries, tensors)) do
    local stored, x = reader:tensor(key), tensors[key]
    if not (x and shapes.same(stored._shape, x._shape)) then
      local needed = x and shapes.text(x._shape) or "none"
      errors.raise(
        "%s: '%s' has the shape %s, but this model needs %s",
        reader.label,
        key,
        shapes.text(stored._shape),
        needed
      )
    end
    x:copy_(stored)
  end
  return parts
end

--- Adds a stored adapter under a name, and makes it the active one.
---@param model lt.Module
---@param name string
---@param origin string|table<string, string>|lt.Source a folder or a Hub name, as for `lt.load`
---@param options? lt.SourceOptions
---@return lt.Module model
function peft.load_adapter(model, name, origin, options)
  adapters.expect_room("load_adapter", model, name)
  local source = sources.open(origin, options)
  local config, reader = read_config(source), safetensors.open_in(source, peft.WEIGHTS)
  local parts = errors.finally(scope.outside, function()
    reader:close()
  end, read_parts, model, reader, config)
  adapters.attach(model, name, { config = config, parts = parts })
  return model
end

return peft
