--- Giving a model that was built without memory its weights: stored ones or fresh ones, packed for a precision.

local class = require("lunatensor.tensor.class")
local create = require("lunatensor.tensor.ops.create")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local heads = require("lunatensor.models.heads")
local jobs = require("lunatensor.util.jobs")
local keys = require("lunatensor.models.keys")
local memory = require("lunatensor.tensor.memory")
local models = require("lunatensor.models.model")
local module = require("lunatensor.nn.module")
local nn = require("lunatensor.nn")
local ops = require("lunatensor.tensor.ops")
local packing = require("lunatensor.tensor.packing")
local parameters = require("lunatensor.nn.parameters")
local paths = require("lunatensor.models.paths")
local random = require("lunatensor.tensor.ops.random")
local shapes = require("lunatensor.tensor.shapes")
local tables = require("lunatensor.util.tables")

local weights = {}

--- Vectors are small, and are read as float32 at each call, so they are widened once.
local function stored_tensor(reader, name, shape)
  local x = reader:tensor(name)
  if not shapes.same(x._shape, shape) then
    local message = "%s: '%s' has the shape %s, but the config needs %s"
    errors.raise(message, reader.label, name, shapes.text(x._shape), shapes.text(shape))
  end
  if not dtypes.is_float[x._dtype] then
    errors.raise("%s: '%s' must hold floats, not %s", reader.label, name, x._dtype)
  end
  return #shape == 1 and x._dtype ~= "float32" and x:to("float32") or x
end

local COMPARED_AT_ONCE = 2 ^ 20

local function same_values(a, b)
  local count = shapes.count(a._shape)
  local left, right = a:view({ count }), b:view({ count })
  local same = true
  for first = 1, count, COMPARED_AT_ONCE do
    local last = math.min(first + COMPARED_AT_ONCE - 1, count)
    same = same and not left:slice(1, first, last):ne(right:slice(1, first, last)):any():item()
  end
  memory.release_pages(a)
  memory.release_pages(b)
  return same
end

--- A checkpoint that has other values under a tied weight's second name means them: the head gets its own.
local function untie(model, entry, name, value, label)
  local holder, key = paths.holder(model, name)
  if holder == paths.holder(model, entry.names[1]) then
    errors.raise("%s: '%s' and '%s' must be the same tensor, but they differ", label, entry.names[1], name)
  end
  holder[key] = value
  if #value._shape > 1 then model.config.tie_word_embeddings = false end
end

--- Returns whether the checkpoint has it under one of its names.
local function bind(model, entry, reader, find)
  local x, found = entry.tensor, false
  for _, name in ipairs(entry.names) do
    local stored = find(name)
    local value = stored and stored_tensor(reader, stored, x._shape)
    if value and not found then
      class.rebind(x, value)
      found = true
    elseif value and not same_values(x, value) then
      untie(model, entry, name, value, reader.label)
    end
  end
  return found
end

local function check_strays(assembly, entries, reader)
  local names, backbone_names = {}, {}
  for _, entry in ipairs(entries) do
    tables.extend(names, entry.names)
    backbone_names[#backbone_names + 1] = assembly.in_backbone[entry.tensor] and entry.names[1]
  end
  local stray = keys.stray(reader, assembly.family, names, backbone_names)
  if stray then errors.raise("%s has the weight '%s', for which its config leaves no place", reader.label, stray) end
end

--- What a tensor outside the backbone does about the checkpoint: it must be there, may be, or is left aside.
---@alias lt.HeadPolicy fun(name: string): "required"|"optional"|"fresh"

--- Binds the stored weights, uncopied.
---@param model lt.Model
---@param reader lt.TensorReader
---@param policy lt.HeadPolicy
function weights.load(model, reader, policy)
  local assembly, entries = models.assembly("load", model), parameters.list(model)
  local find = keys.finder(reader, assembly.family)
  for _, entry in ipairs(entries) do
    local name, in_backbone = entry.names[1], assembly.in_backbone[entry.tensor]
    local need = not entry.is_parameter and "optional" or in_backbone and "required" or policy(name)
    if need ~= "fresh" and not bind(model, entry, reader, find) and need == "required" then
      local advice = in_backbone and "" or ' (head = "base" loads the model without its head)'
      errors.raise("%s has no weight '%s'%s", reader.label, name, advice)
    end
    jobs.pause()
  end
  check_strays(assembly, entries, reader)
end

local function fresh(role, name, shape, config, family)
  if role ~= "weight" then return create.full(shape, role == "gain" and 1 or 0) end
  local deviation = family.deviation and family.deviation(config, name, shape) or config.initializer_range
  return ops.normal(random.key(), { shape = shape, dtype = "float32", mean = 0, deviation = deviation })
end

--- Gives each parameter that has no memory yet a value, as transformers would.
---@param model lt.Model
---@param roles table<lt.Tensor, string>
function weights.initialize(model, roles)
  local family = models.assembly("new", model).family
  for _, entry in ipairs(parameters.list(model)) do
    local x, name = entry.tensor, entry.names[1]
    if not x._native then
      class.rebind(x, fresh(roles[x], name, x._shape, model.config, family))
      local padding = paths.holder(model, name).padding_idx
      if padding then x:select(1, padding + 1):fill_(0) end
      jobs.pause()
    end
  end
end

--- Packs the weight of each linear layer. A table that is only looked up stays mapped, so that rows that are never
--- used cost no memory; and a classifier, which is small and decides the result, keeps its values.
---@param model lt.Model
---@param precision lt.Precision
function weights.pack(model, precision)
  local assembly, predicts_words = models.assembly("load", model), heads[model.head].over_vocabulary
  for path, layer in tables.sorted_pairs(module.Module.modules(model)) do
    if getmetatable(layer) == nn.Linear then
      local is_last = path == assembly.last_layer
      local narrowed = assembly.in_backbone[layer.weight] or predicts_words
      packing.pack(
        layer.weight,
        narrowed and precision or "float32",
        { transposed = layer.transposed, embedding = is_last }
      )
      jobs.pause()
    end
  end
end

return weights
