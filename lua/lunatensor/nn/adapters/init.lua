--- A module's adapters: adding, choosing, merging and removing them. One is active at a time, or none.

local adaptable = require("lunatensor.nn.adaptable")
local changes = require("lunatensor.tensor.changes")
local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local fields = require("lunatensor.nn.fields")
local layers = require("lunatensor.nn.layers")
local lora = require("lunatensor.nn.adapters.lora")
local module = require("lunatensor.nn.module")
local packing = require("lunatensor.tensor.packing")
local parameters = require("lunatensor.nn.parameters")
local scope = require("lunatensor.tensor.scope")
local tables = require("lunatensor.util.tables")

---@class lt.AdapterOptions
---@field rank? integer 8 by default
---@field alpha? number the product is scaled by alpha / rank; the rank by default
---@field dropout? number of its input
---@field use_rslora? boolean scale by alpha / sqrt(rank)
---@field target_modules? string[] the ends of linear layers' or embeddings' paths; by default all linear layers but the head's
---@field activate? boolean make it the active one; true by default
---@field modules_to_save? string[] likewise, the modules to train whole; by default a classifier

--- With what only PEFT's files can ask for.
---@class lt.AdapterConfig: lt.LowRankSettings
---@field bias? "none"|"all"|"lora_only" which of the model's biases were trained
---@field rank_pattern? table<string, integer> by a regular expression for the ends of paths
---@field alpha_pattern? table<string, number>

--- The object is the adapter's identity: long work pins it, where a name might come to mean another. It goes on working
--- once it is removed; once it is merged it does nothing, as the weights then do its work.
---@class lt.Adapter
---@field name string
---@field config lt.AdapterConfig
---@field parts table<string, lt.AdapterPart> by the path of the layer
---@field layers table<string, lt.Module> by the same paths
---@field part_of table<lt.Module, lt.AdapterPart> by layer
---@field removed boolean
---@field merged boolean traces depend on it

---@class lt.AdapterRegistry
---@field active_adapter lt.Adapter|false traces depend on it, and a scope may override it with a pinned adapter
---@field adapters table<string, lt.Adapter>

local adapters = {}

local Adapter, Registry = { __name = "adapter" }, { __name = "adapter registry" }

local NAME = check.kind("a name of letters, digits, - and _", function(name)
  return type(name) == "string" and name:find("^[-A-Za-z0-9_]+$")
end)

local OPTIONS = {
  rank = check.default(check.positive_integer, 8),
  alpha = check.positive,
  dropout = check.default(check.fraction, 0),
  use_rslora = check.default(check.boolean, false),
  target_modules = check.list_of(check.string),
  activate = check.default(check.boolean, true),
  modules_to_save = check.list_of(check.string),
}

-- The top modules of the heads that are new when they are trained.
local CLASSIFIERS = { "classifier", "pre_classifier", "score", "qa_outputs", "sequence_summary", "logits_proj" }

---@param model lt.Module
---@return lt.AdapterRegistry?
function adapters.registry(model)
  return fields.private(model).adapters
end

local function registry_of(caller, model)
  return adapters.registry(check.argument(caller, "what it is called on", model, module.kind))
end

--- The name of the active adapter.
---@param model lt.Module
---@return string|false
function adapters.active(model)
  local registry = adapters.registry(model)
  return registry and registry.active_adapter and registry.active_adapter.name or false
end

--- The adapter of that name, which the model must have.
---@param caller string
---@param model any
---@param name any
---@return lt.Adapter
function adapters.expect(caller, model, name)
  local registry = registry_of(caller, model)
  local known = registry and registry.adapters or {}
  if known[name or false] then return known[name] end
  local names = next(known) and table.concat(tables.sorted_keys(known), ", ") or "none"
  return errors.raise("%s: the model has no adapter %s; it has %s", caller, errors.describe(name), names)
end

--- The adapter that a piece of work uses from start to end, as its scope's override of `active_adapter`.
---@param caller string
---@param model lt.Module
---@param wanted? string|false nil is the active one, and false is none
---@return lt.Adapter|false
function adapters.pin(caller, model, wanted)
  if wanted == nil then wanted = adapters.active(model) end
  return wanted and adapters.expect(caller, model, wanted)
end

--- The layers that can be adapted, by path. An embedding that has several paths, as T5's, cannot: it is several
--- layers to PEFT.
---@param model lt.Module
---@return table<string, lt.Module>
function adapters.layers(model)
  local found, path_of = {}, {}
  for path, layer in tables.sorted_pairs(module.Module.modules(model)) do
    if not path_of[layer] and adaptable.is(layer) and not ("." .. path):find(".adapter.", 1, true) then
      found[path], path_of[layer] = layer, path
    elseif path_of[layer] and getmetatable(layer) == layers.Embedding then
      found[path_of[layer]] = nil
    end
  end
  return found
end

local function expect_free_name(caller, model, name)
  local registry = registry_of(caller, model)
  check.argument(caller, "the adapter's name", name, NAME)
  if registry and registry.adapters[name] then
    errors.raise("%s: the model has an adapter '%s' already", caller, name)
  end
end

--- Raises unless the model can take an adapter of that name.
---@param caller string
---@param model any
---@param name any
function adapters.expect_room(caller, model, name)
  expect_free_name(caller, model, name)
  for path, layer in tables.sorted_pairs(adapters.layers(model)) do
    local switch = layer.adapter
    if switch and switch.registry ~= adapters.registry(model) and next(switch.named) then
      errors.raise("%s: the layer '%s' has the adapters of another module", caller, path)
    end
  end
end

--- Puts parts into their layers as an adapter. All that may pause comes first.
---@param caller string
---@param model lt.Module
---@param name string
---@param config lt.AdapterConfig
---@param parts table<string, lt.AdapterPart>
---@param activate boolean
function adapters.attach(caller, model, name, config, parts, activate)
  local all = adapters.layers(model)
  local adapter = { name = name, config = config, parts = parts, layers = {}, part_of = {} }
  adapter.removed, adapter.merged = false, false
  for path, part in pairs(parts) do
    adapter.layers[path], adapter.part_of[all[path]] = all[path], module.Module.train(part, all[path].training)
  end
  expect_free_name(caller, model, name)
  local registry = adapters.registry(model) or setmetatable({ active_adapter = false, adapters = {} }, Registry)
  for layer, part in pairs(adapter.part_of) do
    if not (layer.adapter and layer.adapter.registry == registry) then layer.adapter = lora.Switch(registry) end
    layer.adapter.named[name], layer.adapter.training = part, layer.training
  end
  fields.private(model).adapters, registry.adapters[name] = registry, setmetatable(adapter, Adapter)
  if activate then scope.change(registry, "active_adapter", adapter) end
end

local function is_linear(layer)
  return getmetatable(layer) == layers.Linear
end

--- The layers whose paths end with one of the names; and, for `inside`, the linear ones that have it anywhere.
local function select_layers(candidates, option, names, inside)
  local selected = {}
  for _, name in ipairs(names) do
    local part, used = "." .. name .. ".", false
    for path, layer in pairs(candidates) do
      local dotted = "." .. path .. "."
      local named = dotted:sub(-#part) == part and (inside or lora.low_rank_for(layer))
      if named or (inside and is_linear(layer) and dotted:find(part, 1, true)) then
        selected[path], used = layer, true
      end
    end
    if not used then
      local ends = tables.map(tables.sorted_keys(candidates), function(path)
        return path:match("[^.]*$")
      end)
      local kinds = inside and "layer" or "linear layer or embedding"
      errors.raise("add_adapter: %s: no %s is named '%s'%s", option, kinds, name, check.suggest(name, ends))
    end
  end
  return selected
end

local function classifiers(model)
  local names = {}
  for _, name in ipairs(type(model.head) == "string" and CLASSIFIERS or {}) do
    if model[name] then names[#names + 1] = name end
  end
  return names
end

local function usual_targets(model, candidates)
  local words = type(model.head) == "string" and model.head:find("_lm$") and model.config.vocab_size
  local targets = {}
  for path, layer in pairs(candidates) do
    if is_linear(layer) and (layer.out_features ~= words or ("." .. path .. "."):find("%.%d+%.")) then
      targets[path] = layer
    end
  end
  return targets
end

local function new_parts(model, config)
  local all, parts = adapters.layers(model), {}
  local whole = select_layers(all, "modules_to_save", config.modules_to_save, true)
  local targets = config.target_modules and select_layers(all, "target_modules", config.target_modules)
  for path, layer in tables.sorted_pairs(tables.merge(targets or usual_targets(model, all), whole)) do
    parts[path] = whole[path] and lora.Replacement(layer) or lora.low_rank_for(layer)(layer, config)
  end
  if not next(parts) then errors.raise("add_adapter: %s has no linear layer to adapt", errors.describe(model)) end
  return parts
end

--- Adds an adapter, which changes nothing until it is trained. The active one is all that a trainer trains.
---@param model lt.Module
---@param name string
---@param options? lt.AdapterOptions
---@return lt.Module model
function adapters.add_adapter(model, name, options)
  adapters.expect_room("add_adapter", model, name)
  local config = check.options("add_adapter", options, OPTIONS)
  config.alpha, config.modules_to_save = config.alpha or config.rank, config.modules_to_save or classifiers(model)
  adapters.attach("add_adapter", model, name, config, scope.outside(new_parts, model, config), config.activate)
  return model
end

--- Makes an adapter the active one; or, given nil or false, none.
---@param model lt.Module
---@param name? string|false
---@return lt.Module model
function adapters.use_adapter(model, name)
  local registry = registry_of("use_adapter", model)
  local adapter = adapters.pin("use_adapter", model, name or false)
  if registry then scope.change(registry, "active_adapter", adapter) end
  return model
end

--- The names of the model's adapters, sorted, and that of the active one.
---@param model lt.Module
---@return string[], string?
function adapters.list_adapters(model)
  local registry = registry_of("list_adapters", model)
  return tables.sorted_keys(registry and registry.adapters or {}), adapters.active(model) or nil
end

local function detach(model, adapter)
  local registry = assert(adapters.registry(model))
  for layer in pairs(adapter.part_of) do
    layer.adapter.named[adapter.name] = nil
  end
  registry.adapters[adapter.name], adapter.removed = nil, true
  if registry.active_adapter == adapter then scope.change(registry, "active_adapter", false) end
end

--- Takes an adapter out of the model. A reply that has begun with it ends with it.
---@param model lt.Module
---@param name string
---@return lt.Module model
function adapters.remove_adapter(model, name)
  detach(model, adapters.expect("remove_adapter", model, name))
  return model
end

local function check_mergeable(model, adapter)
  for _, entry in ipairs(parameters.list(model)) do
    for _, name in ipairs(#entry.names > 1 and entry.names or {}) do
      local part = adapter.parts[name:match("^(.*)%.weight$") or false]
      if part and (part.weight or getmetatable(part) ~= lora.Replacement) then
        errors.raise("merge_adapter: cannot change one of the tied weights %s", table.concat(entry.names, " and "))
      end
    end
  end
  for path, part in tables.sorted_pairs(adapter.parts) do
    if part.lora_B and part.lora_B.bias and not adapter.layers[path].bias then
      errors.raise("merge_adapter: the layer '%s' has no bias to take the adapter's", path)
    end
  end
end

local function stage_merge(change, layer, part)
  for _, x in pairs(tables.merge(parameters.tensors(part), { layer.weight, layer.bias })) do
    change:depend(x)
  end
  for name, value in tables.sorted_pairs(part:merged(layer)) do
    local layout, placed = packing.of(layer[name]), packing.place(value, layer[name]._placement)
    if layout then packing.pack(placed, "float32", { transposed = layout.transposed }) end
    change:set(layer[name], placed)
  end
end

local function merge(model, adapter)
  local change = changes.new("merge_adapter")
  for path, part in tables.sorted_pairs(adapter.parts) do
    stage_merge(change, adapter.layers[path], part)
  end
  change:commit(function()
    if adapter.removed then errors.raise("merge_adapter: '%s' was removed in the meantime", adapter.name) end
  end)
  scope.change(adapter, "merged", true)
  detach(model, adapter)
end

--- Adds an adapter to the weights for good, and removes it; or raises and changes nothing. The layers that it
--- changes become float32.
---@param model lt.Module
---@param name? string the active one by default
---@return lt.Module model
function adapters.merge_adapter(model, name)
  registry_of("merge_adapter", model)
  local adapter = adapters.expect("merge_adapter", model, name or adapters.active(model) or nil)
  check_mergeable(model, adapter)
  scope.outside(merge, model, adapter)
  return model
end

local function mark(set, owner, value)
  for _, x in pairs(parameters.of(owner)) do
    set[x] = value
  end
end

--- The parameters that training leaves alone: idle adapters, and all else in a module that has an active one.
---@param root lt.Module
---@param pins? table<lt.AdapterRegistry, lt.Adapter|false> the adapters to take as the active ones
---@return table<lt.Tensor, true>
function adapters.frozen(root, pins)
  local frozen = {}
  for _, each in pairs(module.Module.modules(root)) do
    local registry = adapters.registry(each)
    local active = registry and (pins and pins[registry] or not pins and registry.active_adapter)
    if active then mark(frozen, each, true) end
    for _, adapter in pairs(registry and registry.adapters or {}) do
      for _, part in pairs(adapter.parts) do
        mark(frozen, part, adapter ~= active or nil)
      end
    end
  end
  return frozen
end

return adapters
