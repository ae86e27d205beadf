--- `model:resize_token_embeddings`. A model of the same family is laid out for the new vocabulary, without memory, and
--- tells which tensors and which layers' sizes depend on it.

local changes = require("lunatensor.tensor.changes")
local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local fields = require("lunatensor.nn.fields")
local join = require("lunatensor.tensor.ops.join")
local models = require("lunatensor.models.model")
local module = require("lunatensor.nn.module")
local packing = require("lunatensor.tensor.packing")
local parameters = require("lunatensor.nn.parameters")
local scope = require("lunatensor.tensor.scope")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

local CALLER = "resize_token_embeddings"

local function laid_out(model, assembly, count)
  local config = setmetatable(tables.merge(model.config, { vocab_size = count }), getmetatable(model.config))
  return (
    parameters.deferred(models.new, assembly.family, config, model.head, { encoder_only = assembly.encoder_only })
  )
end

--- New tokens start at the mean of the old ones, so that the model's predictions hardly change (Hewitt, 2021).
local function resized(x, shape)
  local layout, value = packing.of(x), x:to("float32")
  for axis, size in ipairs(shape) do
    local more = size - value:size(axis)
    if more < 0 then value = value:slice(axis, 1, size):clone() end
    if more > 0 then
      local mean = value:mean(axis):unsqueeze(axis)
      value = join.cat({ value, mean:expand(shapes.replace(value:shape(), axis, more)) }, axis)
    end
  end
  if layout then packing.pack(value, "float32", { transposed = layout.transposed }) end
  return value
end

local function check_unadapted(model, name)
  local switch = module.Module.modules(model)[name:match("^(.*)%.") or ""]
  switch = switch and switch.adapter
  if switch and next(switch.named) then
    errors.raise("%s: an adapter changes '%s': merge or remove that first", CALLER, name)
  end
end

local function resize(model, assembly, count)
  local old, new = laid_out(model, assembly, model.config.vocab_size), laid_out(model, assembly, count)
  local change, wanted = changes.new(CALLER), parameters.tensors(new)
  for _, entry in ipairs(parameters.list(model)) do
    local x, shape = entry.tensor, (wanted[entry.names[1]] or entry.tensor)._shape
    if not shapes.same(shape, x._shape) then
      for _, name in ipairs(entry.names) do
        check_unadapted(model, name)
      end
      change:depend(x)
      change:replace(x, resized(x, shape))
    end
  end
  local layers, old_layers, new_layers =
    module.Module.modules(model), module.Module.modules(old), module.Module.modules(new)
  change:commit()
  for path, layer in pairs(new_layers) do
    for name, value in fields.pairs(layer) do
      if type(value) == "number" and layers[path] and old_layers[path][name] ~= value then
        layers[path][name] = value
      end
    end
  end
  model.config.vocab_size = count
end

--- Gives the word embeddings, and a head that predicts words, that many rows. New ones start at the mean of the old.
--- The tensors that change become float32.
---@param model lt.Model
---@param count? integer by default as many as its tokenizer needs
---@return lt.Model model
return function(model, count)
  local assembly, present = models.assembly(CALLER, model), model.config.vocab_size
  local needed = model.tokenizer and math.max(model.tokenizer.vocab_size, present)
  count = check.argument(CALLER, "the number of tokens", count or needed, check.positive_integer)
  if count == present then return model end
  if models.group(model) then errors.raise("%s: the model is sharded: call unshard first", CALLER) end
  scope.outside(resize, model, assembly, count)
  return model
end
