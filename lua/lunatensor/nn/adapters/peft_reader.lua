--- Making an adapter from PEFT's files. The keys of its tensors tell which layers it changes, and how.

local adapters = require("lunatensor.nn.adapters")
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local core = require("lunatensor.util.core")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local json = require("lunatensor.util.json")
local lora = require("lunatensor.nn.adapters.lora")
local parameters = require("lunatensor.nn.parameters")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

local peft_reader = { PREFIX = "base_model.model." }

-- Settings that make another method of it.
local UNSUPPORTED = {
  "alora_invocation_tokens",
  "arrow_config",
  "layer_replication",
  "target_parameters",
  "trainable_token_indices",
  "use_bdlora",
  "use_qalora",
}

-- Other ways to start an adapter change the base model too.
local KEEPS_BASE = { [true] = true, [false] = true, gaussian = true, eva = true, orthogonal = true }

local function check_supported(stored, label)
  local function refuse(name)
    errors.raise("%s: only LoRA and DoRA are supported, not %s = %s", label, name, json.encode(stored[name]))
  end
  if stored.peft_type ~= "LORA" then refuse("peft_type") end
  if not KEEPS_BASE[stored.init_lora_weights or false] then refuse("init_lora_weights") end
  for _, name in ipairs(UNSUPPORTED) do
    if stored[name] and (type(stored[name]) ~= "table" or next(stored[name])) then refuse(name) end
  end
end

--- The settings of an adapter_config.json.
---@param stored table
---@param label string
---@return lt.AdapterConfig
function peft_reader.config(stored, label)
  local function field(name, kind, default)
    return check.argument(label, name, stored[name], check.default(kind, default))
  end
  local function by_pattern(name, kind)
    for pattern, value in pairs(field(name, check.kind("an object", json.is_object), {})) do
      check.argument(label, ("'%s' in %s"):format(pattern, name), value, kind)
    end
    return stored[name] and next(stored[name]) and stored[name] or nil
  end
  check_supported(stored, label)
  return {
    rank = field("r", check.positive_integer, 8),
    alpha = field("lora_alpha", check.finite, 8),
    dropout = field("lora_dropout", check.fraction, 0),
    use_rslora = field("use_rslora", check.boolean, false),
    modules_to_save = field("modules_to_save", check.list_of(check.string), {}),
    use_dora = field("use_dora", check.boolean, false) or nil,
    lora_bias = field("lora_bias", check.boolean, false) or nil,
    bias = field("bias", check.one_of({ "none", "all", "lora_only" }), "none"),
    rank_pattern = by_pattern("rank_pattern", check.positive_integer),
    alpha_pattern = by_pattern("alpha_pattern", check.finite),
  }
end

--- The value of the first regular expression that matches the end of the path, from a dot on.
local function matching(patterns, path, label)
  for _, pattern in ipairs(patterns and json.keys(patterns) or {}) do
    local ok, found = pcall(core.regex_matches, "^(.*\\.)?(" .. pattern .. ")$", path)
    if not ok then errors.raise("%s: %s", label, errors.cause(found)) end
    if found then return patterns[pattern] end
  end
end

--- With `bias = "all"` PEFT also stores both copies of a replaced module's bias, under names that it never reads.
local function meant_keys(reader)
  local keys = {}
  for _, key in ipairs(reader.names) do
    keys[#keys + 1] = not (key:find("%.modules_to_save%.") or key:find("%.original_module%.")) and key or nil
  end
  return keys
end

--- What the file has for each layer: its keys, by the name of the tensor inside the part.
---@return table<string, table<string, string>>
local function keys_by_layer(model, layers, reader)
  local own, found, bias_owners = parameters.tensors(model), {}, {}
  for path, layer in pairs(layers) do
    if layer.bias then bias_owners[layer.bias] = path end
  end
  for _, key in ipairs(meant_keys(reader)) do
    local inner = key:sub(1, #peft_reader.PREFIX) == peft_reader.PREFIX and key:sub(#peft_reader.PREFIX + 1) or ""
    local path, name = inner:match("^(.-)%.(lora_.*)$")
    if not path then
      path, name = inner:gsub("%.base_layer%.", "."):match("^(.*)%.([^.]*)$")
    end
    if not layers[path or false] then path = bias_owners[own[inner] or false] end -- A language head's has two names.
    if not path then
      errors.raise("%s: '%s' is for no linear layer, embedding or norm of this model", reader.label, key)
    end
    found[path] = found[path] or {}
    found[path][name:gsub("^(lora_magnitude_vector)%.weight$", "%1")] = key
  end
  if not next(found) then errors.raise("%s holds no tensor", reader.label) end
  return found
end

--- A part without memory.
local function outline(layer, keys, settings, reader)
  local replaced = (keys.weight or keys.bias) and lora.Replacement(layer, { weight = keys.weight, bias = keys.bias })
  local first, LowRank = keys["lora_A.weight"] or keys.lora_embedding_A, lora.low_rank_for(layer)
  if not (first and LowRank) then return replaced or lora.Replacement(layer, {}) end
  if not tables.find(reader.entries[first].shape, settings.rank) then
    errors.raise("%s: '%s' does not have the rank %d of its config", reader.label, first, settings.rank)
  end
  local part = LowRank(layer, settings)
  part.base_layer = replaced or nil
  if replaced and replaced.weight then parameters.buffer(replaced.weight) end
  return part
end

local function fill(part, path, keys, reader, dtype)
  local tensors = {}
  for name, x in pairs(parameters.tensors(part)) do
    tensors[name:gsub("^base_layer%.", "")] = x
  end
  for name in tables.sorted_pairs(tables.merge(keys, tensors)) do
    local key, x = keys[name] or peft_reader.PREFIX .. path .. "." .. name, tensors[name]
    local stored = reader:tensor(key)
    if not (x and shapes.same(stored._shape, x._shape)) then
      local message = "%s: '%s' has the shape %s, but this model needs %s"
      errors.raise(message, reader.label, key, shapes.text(stored._shape), x and shapes.text(x._shape) or "none")
    end
    if not dtypes.is_float[stored._dtype] then
      errors.raise("%s: '%s' must hold floats, not %s", reader.label, key, stored._dtype)
    end
    class.rebind(x, stored:to(name:find("^lora_[AB]%.weight$") and dtype or "float32"))
    stored:close()
  end
end

--- The adapter's parts, by path.
---@param model lt.Module
---@param reader lt.TensorReader
---@param config lt.AdapterConfig
---@param dtype lt.Dtype of the thin matrices of linear layers
---@return table<string, lt.AdapterPart>
function peft_reader.parts(model, reader, config, dtype)
  local layers, parts = adapters.layers(model), {}
  for path, keys in tables.sorted_pairs(keys_by_layer(model, layers, reader)) do
    local settings = tables.merge(config, {
      rank = matching(config.rank_pattern, path, reader.label),
      alpha = matching(config.alpha_pattern, path, reader.label),
    })
    parts[path] = parameters.deferred(outline, layers[path], keys, settings, reader)
    fill(parts[path], path, keys, reader, dtype)
  end
  return parts
end

return peft_reader
