--- A module's adapters: adding, choosing, merging and removing them. One is active at a time, or none.

local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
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
---@field target_modules? string[] the ends of linear layers' paths; by default all but those of the head
---@field modules_to_save? string[] likewise, the modules to train whole; by default a classifier

---@class lt.Adapter
---@field config lt.AdapterOptions
---@field parts table<string, lt.LowRank|lt.Replacement> by the path of the layer

--- Traces depend on both fields, so `adapters` is replaced and never changed.
---@class lt.AdapterRegistry
---@field active_adapter string|false
---@field adapters table<string, lt.Adapter>

local adapters = {}

local Registry = { __name = "adapter registry" }

---@type table<lt.Module, lt.AdapterRegistry>
local registries = setmetatable({}, { __mode = "k" })

local NAME = check.kind("a name of letters, digits, - and _", function(name)
  return type(name) == "string" and name:find("^[-A-Za-z0-9_]+$")
end)

local OPTIONS = {
  rank = check.default(check.positive_integer, 8),
  alpha = check.positive,
  dropout = check.default(check.fraction, 0),
  use_rslora = check.default(check.boolean, false),
  target_modules = check.list_of(check.string),
  modules_to_save = check.list_of(check.string),
}

-- The top modules of the heads that are new when they are trained.
local CLASSIFIERS = { "classifier", "pre_classifier", "score", "qa_outputs", "sequence_summary", "logits_proj" }

---@param model lt.Module
---@return lt.AdapterRegistry?
function adapters.registry(model)
  return registries[model]
end

---@param model lt.Module
---@return string|false
function adapters.active(model)
  return registries[model] and registries[model].active_adapter or false
end

--- The adapter of that name, which the model must have.
---@param caller string
---@param model any
---@param name any
---@return lt.Adapter
function adapters.expect(caller, model, name)
  local registry = registries[check.argument(caller, "what it is called on", model, module.kind)]
  local known = registry and registry.adapters or {}
  if known[name or false] then return known[name] end
  local names = next(known) and table.concat(tables.sorted_keys(known), ", ") or "none"
  return errors.raise("%s: the model has no adapter %s; it has %s", caller, errors.describe(name), names)
end

--- The linear layers that can be adapted, by path.
---@param model lt.Module
---@return table<string, lt.Linear>
function adapters.layers(model)
  local found, seen = {}, {}
  for path, layer in tables.sorted_pairs(module.Module.modules(model)) do
    if getmetatable(layer) == layers.Linear and not seen[layer] and not ("." .. path):find(".adapter.", 1, true) then
      found[path], seen[layer] = layer, true
    end
  end
  return found
end

--- Raises unless the model can take an adapter of that name.
---@param caller string
---@param model any
---@param name any
function adapters.expect_room(caller, model, name)
  local registry = registries[check.argument(caller, "what it is called on", model, module.kind)]
  check.argument(caller, "the adapter's name", name, NAME)
  if registry and registry.adapters[name] then
    errors.raise("%s: the model has an adapter '%s' already", caller, name)
  end
  for path, layer in tables.sorted_pairs(adapters.layers(model)) do
    if layer.adapter and layer.adapter.registry ~= registry then
      errors.raise("%s: the layer '%s' has the adapters of another module", caller, path)
    end
  end
end

local function register(registry, name, adapter)
  local all = tables.merge(registry.adapters)
  all[name] = adapter
  scope.change(registry, "adapters", all)
end

--- Puts an adapter's parts into their layers, and makes it the active one.
---@param model lt.Module
---@param name string
---@param adapter lt.Adapter
function adapters.attach(model, name, adapter)
  registries[model] = registries[model] or setmetatable({ active_adapter = false, adapters = {} }, Registry)
  local registry, linears = registries[model], adapters.layers(model)
  for path, part in pairs(adapter.parts) do
    local layer = linears[path]
    layer.adapter = layer.adapter or lora.Switch(registry)
    layer.adapter.named[name] = part
    module.Module.train(layer.adapter --[[@as lt.Module]], layer.training)
  end
  register(registry, name, adapter)
  scope.change(registry, "active_adapter", name)
end

--- The layers whose paths end with one of the names; or, for `inside`, have it anywhere.
local function select_layers(linears, option, names, inside)
  local selected = {}
  for _, name in ipairs(names) do
    local part, used = "." .. name .. ".", false
    for path, layer in pairs(linears) do
      local dotted = "." .. path .. "."
      if dotted:sub(-#part) == part or (inside and dotted:find(part, 1, true)) then
        selected[path], used = layer, true
      end
    end
    if not used then
      local ends = tables.map(tables.sorted_keys(linears), function(path)
        return path:match("[^.]*$")
      end)
      errors.raise("add_adapter: %s: no linear layer is named '%s'%s", option, name, check.suggest(name, ends))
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

local function usual_targets(model, linears)
  local words = type(model.head) == "string" and model.head:find("_lm$") and model.config.vocab_size
  local targets = {}
  for path, layer in pairs(linears) do
    if layer.out_features ~= words or ("." .. path .. "."):find("%.%d+%.") then targets[path] = layer end
  end
  return targets
end

local function new_parts(model, config)
  local linears, parts = adapters.layers(model), {}
  local whole = select_layers(linears, "modules_to_save", config.modules_to_save, true)
  local targets = config.target_modules and select_layers(linears, "target_modules", config.target_modules)
  for path, layer in tables.sorted_pairs(tables.merge(targets or usual_targets(model, linears), whole)) do
    parts[path] = whole[path] and lora.Replacement(layer) or lora.LowRank(layer, config)
  end
  if not next(parts) then errors.raise("add_adapter: %s has no linear layer to adapt", errors.describe(model)) end
  return parts
end

--- Adds an adapter, which changes nothing until it is trained. It is now active, and all that a trainer trains.
---@param model lt.Module
---@param name string
---@param options? lt.AdapterOptions
---@return lt.Module model
function adapters.add_adapter(model, name, options)
  adapters.expect_room("add_adapter", model, name)
  local config = check.options("add_adapter", options, OPTIONS)
  config.alpha, config.modules_to_save = config.alpha or config.rank, config.modules_to_save or classifiers(model)
  adapters.attach(model, name, { config = config, parts = scope.outside(new_parts, model, config) })
  return model
end

--- Makes an adapter the active one; or, given nil or false, none.
---@param model lt.Module
---@param name? string|false
---@return lt.Module model
function adapters.use_adapter(model, name)
  check.argument("use_adapter", "what it is called on", model, module.kind)
  if name then adapters.expect("use_adapter", model, name) end
  if registries[model] then scope.change(registries[model], "active_adapter", name or false) end
  return model
end

--- The names of the model's adapters, sorted, and that of the active one.
---@param model lt.Module
---@return string[], string?
function adapters.list_adapters(model)
  local registry = registries[check.argument("list_adapters", "what it is called on", model, module.kind)]
  return tables.sorted_keys(registry and registry.adapters or {}), adapters.active(model) or nil
end

--- Takes an adapter out of the model.
---@param model lt.Module
---@param name string
---@return lt.Module model
function adapters.remove_adapter(model, name)
  local adapter, linears = adapters.expect("remove_adapter", model, name), adapters.layers(model)
  for path in pairs(adapter.parts) do
    local layer = linears[path]
    layer.adapter.named[name] = nil
    if not next(layer.adapter.named) then layer.adapter = nil end
  end
  register(registries[model], name, nil)
  if adapters.active(model) == name then adapters.use_adapter(model, nil) end
  return model
end

local function merge(model, name, parts, linears)
  for path, part in tables.sorted_pairs(parts) do
    local layer = linears[path]
    local layout = packing.of(layer.weight)
    packing.promote(layer.weight)
    part:merge_into(layer)
    if layout then packing.pack(layer.weight, "float32", { transposed = layout.transposed }) end
  end
  adapters.remove_adapter(model, name)
end

--- Adds an adapter to the weights for good, and removes it. The layers that it changes become float32.
---@param model lt.Module
---@param name? string the active one by default
---@return lt.Module model
function adapters.merge_adapter(model, name)
  local chosen = name or adapters.active(model) or nil
  local parts, linears = adapters.expect("merge_adapter", model, chosen).parts, adapters.layers(model)
  for _, entry in ipairs(parameters.list(model)) do
    for _, each in ipairs(#entry.names > 1 and entry.names or {}) do
      if parts[each:match("^(.*)%.weight$") or false] then
        errors.raise("merge_adapter: cannot change one of the tied weights %s", table.concat(entry.names, " and "))
      end
    end
  end
  jobs.uncancellable(scope.outside, merge, model, chosen, parts, linears)
  return model
end

local function mark(set, owner, value)
  for _, x in pairs(parameters.of(owner)) do
    set[x] = value
  end
end

--- The parameters that training leaves alone: idle adapters, and all else in a module that has an active one.
---@param root lt.Module
---@return table<lt.Tensor, true>
function adapters.frozen(root)
  local frozen = {}
  for _, each in pairs(module.Module.modules(root)) do
    local active = adapters.active(each)
    if active then mark(frozen, each, true) end
    for name, adapter in pairs(registries[each] and registries[each].adapters or {}) do
      for _, part in pairs(adapter.parts) do
        mark(frozen, part, name ~= active or nil)
      end
    end
  end
  return frozen
end

return adapters
