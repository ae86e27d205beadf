--- Which of a model's parameters are trained, and how they are held meanwhile.

local adapters = require("lunatensor.nn.adapters")
local changes = require("lunatensor.tensor.changes")
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local layers = require("lunatensor.nn.layers")
local module = require("lunatensor.nn.module")
local packing = require("lunatensor.tensor.packing")
local parameters = require("lunatensor.nn.parameters")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

local weights = {}

local function frozen_by_patterns(entries, patterns)
  local frozen = {}
  for _, pattern in ipairs(patterns) do
    local used = false
    for _, entry in ipairs(entries) do
      for _, name in ipairs(entry.names) do
        local ok, found = pcall(string.find, name, pattern)
        if not ok then errors.raise("trainer: freeze: %s is not a Lua pattern", errors.describe(pattern)) end
        if found then
          frozen[entry.tensor], used = true, true
        end
      end
    end
    if not used then
      local names = tables.map(entries, function(entry)
        return entry.names[1]
      end)
      errors.raise(
        "trainer: freeze: %s matches no parameter%s",
        errors.describe(pattern),
        check.suggest(pattern, names)
      )
    end
  end
  return frozen
end

local function is_norm(layer)
  return getmetatable(layer) == layers.LayerNorm or getmetatable(layer) == layers.RMSNorm
end

--- The parameters that are neither frozen nor under an adapter. Biases and norms don't decay, as in transformers.
---@param model lt.Module
---@param freeze? string[]
---@param pins lt.Pins
---@return lt.Trainable[]
function weights.trainable(model, freeze, pins)
  local entries, modules, list = parameters.list(model), module.Module.modules(model), {}
  local frozen = tables.merge(frozen_by_patterns(entries, freeze or {}), adapters.frozen(model, pins))
  for _, entry in ipairs(entries) do
    local name = entry.names[1]
    if entry.is_parameter and not frozen[entry.tensor] then
      local decays = not (name:find("bias") or is_norm(modules[name:match("^(.*)%.") or ""]))
      list[#list + 1] = { name = name, tensor = entry.tensor, decays = decays }
    end
  end
  if #list == 0 then errors.raise("trainer: %s has no parameter to train", errors.describe(model)) end
  return list
end

--- The parameters of an optimizer of the user's own, under their names in the model, by which checkpoints hold them.
---@param model lt.Module
---@param tensors lt.Tensor[]
---@return lt.Trainable[]
function weights.named(model, tensors)
  local names = {}
  for _, entry in ipairs(parameters.list(model)) do
    names[entry.tensor] = entry.names[1]
  end
  return tables.map(tensors, function(x)
    if names[x] then return { name = names[x], tensor = x } end
    local message = "trainer: the optimizer has a tensor %s that is not in the model: make it a field of the model"
    return errors.raise(message, shapes.text(x._shape))
  end)
end

local function repack(packed)
  for _, each in ipairs(packed) do
    packing.pack(each.tensor, "float32", { transposed = each.transposed })
  end
end

--- Calls `body` with the parameters as plain float32. Those that were packed are packed again after it, unrounded.
---@param list lt.Trainable[]
---@param body function
function weights.promoted(list, body)
  local packed = {}
  errors.finally(function()
    for _, parameter in ipairs(list) do
      local x = parameter.tensor
      local layout, old = packing.of(x), class.new({})
      class.take_contents(old, x)
      packing.promote(x)
      if layout then
        packed[#packed + 1] = { tensor = x, transposed = layout.transposed }
        old:close() -- The collector would let the two copies of a model meet.
      end
    end
    body()
  end, function()
    jobs.uncancellable(repack, packed)
  end)
end

--- Gives a function that brings the parameters back to the values that they have now.
---@param list lt.Trainable[]
---@return function
function weights.snapshot(list)
  local tensors = tables.map(list, function(parameter)
    return parameter.tensor
  end)
  local copies = tables.map(tensors, function(x)
    return x:clone()
  end)
  return function()
    changes.writing(tensors, jobs.uncancellable, tables.map, tensors, function(x, i)
      return x:copy_(copies[i])
    end)
  end
end

return weights
