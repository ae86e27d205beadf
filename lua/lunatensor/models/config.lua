--- A model's config: the fields of config.json, checked and completed by its family's schema.

local check = require("lunatensor.util.check")
local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local json = require("lunatensor.util.json")
local tables = require("lunatensor.util.tables")

---@class lt.ConfigSchema
---@field fields table<string, number|boolean|string|lt.Kind> each a default, whose type gives its kind, or a kind
---@field only? table<string, any> fields that would change the arithmetic, with the one value that is supported
---@field aliases? table<string, string> the family's own name for each common one
---@field derive? fun(config: lt.Config, label: string): table values for fields that have none, from the others

--- Its own fields are the ones that are saved. Aliases and derived values can be read as well, so that the blocks and
--- the tasks know every family by the same names.
---@class lt.Config
---@field model_type string
---@field vocab_size integer
---@field hidden_size integer
---@field intermediate_size integer
---@field hidden_act string
---@field num_hidden_layers integer
---@field num_attention_heads integer
---@field num_key_value_heads integer
---@field head_dim integer
---@field num_labels integer
---@field max_position_embeddings? integer
---@field [string] any

---@class lt.Kind
---@field nullable? boolean for a config's field: null gives nil, and not the default

local configs = {}

-- Building a model loops over these in Lua, where no memory limit applies, so each has a bound far above any real one.
local MOST_LAYERS, MOST_LABELS, MOST_WIDTH, MOST_HEAD_WIDTH, MOST_SINUSOIDS = 4096, 2 ^ 20, 2 ^ 18, 2 ^ 14, 2 ^ 24
local BOUNDS = {
  head_dim = MOST_HEAD_WIDTH,
  hidden_size = MOST_WIDTH,
  num_attention_heads = MOST_WIDTH,
  relative_attention_max_distance = MOST_WIDTH,
  rotary_dim = MOST_HEAD_WIDTH,
}
-- Each of the first counts layers, and each of the second the parts of one.
local DEPTHS = { "num_hidden_layers", "num_decoder_layers", "decoder_layers", "num_hidden_groups" }
local REPEATS = { "inner_group_num", "num_feedforward_networks" }

--- A field that may be null, which is then not the same as leaving it out.
---@param kind lt.Kind
---@param default? any
---@return lt.Kind
function configs.optional(kind, default)
  return tables.merge(kind, { default = default, nullable = true })
end

--- A special token's id.
---@param default? integer
---@return lt.Kind
function configs.token(default)
  return configs.optional(check.either(check.integer, check.list_of(check.integer)), default)
end

local COMMON_FIELDS = {
  tie_word_embeddings = true,
  initializer_range = 0.02,
  pad_token_id = configs.optional(check.integer),
  architectures = configs.optional(check.list_of(check.string)),
  id2label = configs.optional(check.table),
  num_labels = configs.optional(check.count),
  problem_type = configs.optional(
    check.one_of({ "regression", "single_label_classification", "multi_label_classification" })
  ),
}

local COMMON_ONLY = { add_cross_attention = false, quantization_config = false, pruned_heads = false }

local READ_BY_SHARED_CODE = {
  head_dim = true,
  num_key_value_heads = true,
  num_decoder_layers = true,
  is_encoder_decoder = true,
  is_causal = true,
}

--- On LuaJIT 1.0 is an integer, so a default that is a whole float other than 0 must be written as a kind.
local function kind_of(field)
  if type(field) == "table" then return field end
  local number = compat.number_kind(field) == "integer" and field > 0 and check.positive_integer or check.non_negative
  return check.default(type(field) == "number" and number or check[type(field)], field)
end

local function is_unset(value)
  return value == nil or value == json.null or type(value) == "table" and not next(value)
end

--- Raises for a value that would change the arithmetic in a way that isn't written.
---@param label string
---@param name string
---@param value any
---@param supported? string
function configs.refuse(label, name, value, supported)
  local given = type(value) == "table" and "" or " = " .. errors.describe(value)
  errors.raise("%s: %s%s is not supported%s", label, name, given, supported and ", only " .. supported or "")
end

local function check_only(label, fields, only)
  for name, supported in tables.sorted_pairs(only) do
    local value = fields[name]
    if not is_unset(value) and value ~= supported then
      configs.refuse(label, name, value, supported and errors.describe(supported) or nil)
    end
  end
end

--- The names of the labels, from `id2label` or else `num_labels`. Id i is at i + 1.
---@param config table
---@param label string
---@return string[]
local function label_names(config, label)
  local names, count = {}, 0
  for _ in pairs(config.id2label or {}) do
    count = count + 1
  end
  if count == 0 and (config.num_labels or 0) > MOST_LABELS then
    configs.refuse(label, "num_labels", config.num_labels)
  end
  for id = 0, (count > 0 and count or config.num_labels or 2) - 1 do
    local name = count == 0 and "LABEL_" .. id or config.id2label[tostring(id)] or config.id2label[id]
    if name == nil then errors.raise("%s: id2label has %d labels, but none for the id %d", label, count, id) end
    names[id + 1] = tostring(name)
  end
  return names
end

---@param config lt.Config
---@return string[]
function configs.labels(config)
  return label_names(config, "config")
end

---@param config table
---@param names string[]
function configs.set_labels(config, names)
  local ids = tables.map(names, function(_, i)
    return tostring(i - 1)
  end)
  local id2label, label2id = {}, {}
  for i, name in ipairs(names) do
    id2label[ids[i]], label2id[name] = name, i - 1
  end
  config.id2label, config.label2id, config.num_labels = json.ordered(id2label, ids), label2id, nil
end

local function derive_heads(config, derived, label)
  local width, heads = config.hidden_size, config.num_attention_heads
  if not config.head_dim and width % heads ~= 0 then
    errors.raise("%s: the hidden size %d is not a multiple of the %d attention heads", label, width, heads)
  end
  derived.head_dim = derived.head_dim or math.floor(width / heads)
  derived.num_key_value_heads = heads
  if heads % config.num_key_value_heads ~= 0 then
    errors.raise("%s: %d attention heads cannot share %d key heads equally", label, heads, config.num_key_value_heads)
  end
end

local function check_bounds(config, schema, label)
  local function value_of(name)
    return schema.fields[(schema.aliases or {})[name] or name] ~= nil and config[name] or 1
  end
  local function bound(name, most)
    if value_of(name) > most then
      configs.refuse(label, (schema.aliases or {})[name] or name, config[name], ("up to %d"):format(math.floor(most)))
    end
  end
  for name, most in tables.sorted_pairs(BOUNDS) do
    bound(name, most)
  end
  for _, depth in ipairs(DEPTHS) do
    bound(depth, MOST_LAYERS)
    for _, name in ipairs(REPEATS) do
      bound(name, MOST_LAYERS / value_of(depth))
    end
  end
  if config.sinusoidal_embeddings or config.sinusoidal_pos_embds then
    bound("max_position_embeddings", MOST_SINUSOIDS / config.hidden_size)
  end
end

--- transformers ignores a field that the family doesn't have, even under a name that another family reads.
local function set_aside(config, unread, fields, names)
  for name in pairs(names) do
    if fields[name] == nil and rawget(config, name) ~= nil then
      unread[name] = rawget(config, name)
      rawset(config, name, nil)
    end
  end
end

--- `unread` has the fields that are only saved again: nulls, and those that were set aside.
local function new_config(aliases, derived, unread)
  local Config = { __name = "config", __settings = true, unread = unread }
  function Config:__index(name)
    if name == "num_labels" then return #label_names({ id2label = rawget(self, "id2label") }, "config") end
    local value = rawget(self, aliases[name] or name)
    if value == nil then return derived[name] end
    return value
  end
  function Config:__newindex(name, value)
    rawset(self, aliases[name] or name, value)
  end
  function Config:__tostring()
    return json.encode(configs.to_table(self), { indent = 2 })
  end
  return setmetatable({}, Config)
end

--- The fields as they are saved.
---@param config table a config, or a plain table
---@return table
function configs.to_table(config)
  local Config = getmetatable(config)
  return tables.merge(Config and Config.unread, config)
end

---@param given table as JSON has it, with `json.null`
---@param schema lt.ConfigSchema
---@param label string names it in messages
---@return lt.Config
function configs.read(given, schema, label)
  local aliases, derived, unread = schema.aliases or {}, {}, {}
  local config = new_config(aliases, derived, unread)
  check_only(label, given, tables.merge(COMMON_ONLY, schema.only))
  for name, value in next, given do
    if value == json.null then
      unread[name] = not aliases[name] and value or nil
    elseif aliases[name] or rawget(config, name) == nil then -- An alias wins, as it does in transformers.
      config[name] = value
    end
  end
  json.keep_floats(config, given)
  for name, field in tables.sorted_pairs(tables.merge(COMMON_FIELDS, schema.fields)) do
    local kind, value = kind_of(field), rawget(config, name)
    local stays_nil = value == nil and kind.nullable and (unread[name] or kind.default == nil)
    if not stays_nil then rawset(config, name, check.argument(label, name, value, kind)) end
    if kind.accept == check.non_negative.accept then json.mark_float(config, name) end
  end
  if rawget(config, "num_labels") or config.id2label then configs.set_labels(config, label_names(config, label)) end
  set_aside(config, unread, schema.fields, READ_BY_SHARED_CODE)
  check_bounds(config, schema, label)
  for name, value in pairs(schema.derive and schema.derive(config, label) or {}) do
    derived[name] = value
  end
  set_aside(config, unread, schema.fields, derived)
  derive_heads(config, derived, label)
  local looks_back = derived.is_causal or config.is_decoder == true or config.is_encoder_decoder
  if looks_back then check_only(label, given, { is_causal = true }) end
  return config
end

return configs
