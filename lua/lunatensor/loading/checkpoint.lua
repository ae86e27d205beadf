--- Matching a model's tensors, which have no memory yet, with those that a checkpoint stores.

local class = require("lunatensor.tensor.class")
local create = require("lunatensor.tensor.ops.create")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local keys = require("lunatensor.loading.keys")
local memory = require("lunatensor.tensor.memory")
local models = require("lunatensor.models.model")
local parameters = require("lunatensor.nn.parameters")
local paths = require("lunatensor.models.paths")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

--- For each tensor that the checkpoint has, a function that reads it.
---@alias lt.StoredWeights table<lt.Tensor, fun(): lt.Tensor>

--- What a tensor outside the backbone does about the checkpoint: it must be there, may be, or is left aside.
---@alias lt.HeadPolicy fun(name: string): "required"|"optional"|"fresh"

local checkpoint = {}

local COMPARED_AT_ONCE = 1048576

--- The rows of the tokens that an adapter added are zero in the base.
local function padded(x, shape)
  local whole = create.zeros(shape, x._dtype)
  whole:slice(1, 1, x._shape[1]):copy_(x)
  x:close()
  return whole
end

local function checked_read(reader, name, shape, grown_to)
  local entry = reader.entries[name]
  local grown = shape[1] == grown_to and (entry.shape[1] or grown_to) < grown_to
  if not shapes.same(grown and shapes.replace(entry.shape, 1, grown_to) or entry.shape, shape) then
    local message = "%s: '%s' has the shape %s, but the config needs %s"
    errors.raise(message, reader.label, name, shapes.text(entry.shape), shapes.text(shape))
  end
  if entry.dtype and not dtypes.is_float[entry.dtype] then
    errors.raise("%s: '%s' must hold floats, not %s", reader.label, name, entry.dtype)
  end
  return function()
    return grown and padded(reader:tensor(name), shape) or reader:tensor(name)
  end
end

local function same_values(a, b)
  local left, right, same = a:view({ -1 }), b:view({ -1 }), true
  for first = 1, left:size(1), COMPARED_AT_ONCE do
    local last = math.min(first + COMPARED_AT_ONCE - 1, left:size(1))
    local one, other = left:slice(1, first, last), right:slice(1, first, last)
    same = same and not one:ne(other):any():item()
    one:close()
    other:close()
  end
  for _, x in ipairs({ left, right, a, b }) do
    memory.release_pages(x)
    x:close()
  end
  return same
end

--- A checkpoint that has other values under a tied weight's second name means them: that name gets its own tensor.
local function untie(model, entry, name, label)
  local holder, key = paths.holder(model, name)
  if holder == paths.holder(model, entry.names[1]) then
    errors.raise("%s: '%s' and '%s' must be the same tensor, but they differ", label, entry.names[1], name)
  end
  holder[key] = class.new({ _shape = entry.tensor._shape, _dtype = "float32" })
  if holder[key]:rank() > 1 then model.config.tie_word_embeddings = false end
  return holder[key]
end

local function match_names(stored, model, entry, reader, find, grown_to)
  local x = entry.tensor
  for _, name in ipairs(entry.names) do
    local read = find(name) and checked_read(reader, find(name), x._shape, grown_to)
    if read and not stored[x] then
      stored[x] = read
    elseif read and not same_values(stored[x](), read()) then
      stored[untie(model, entry, name, reader.label)] = read
    end
  end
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

--- Raises unless the checkpoint fits the model. It reads no weight but those that are stored under two names.
---@param model lt.Model
---@param reader lt.WeightReader
---@param policy lt.HeadPolicy
---@param grown_to? integer the size of a vocabulary that has grown since the checkpoint was saved
---@return lt.StoredWeights
function checkpoint.match(model, reader, policy, grown_to)
  local assembly, entries, stored = models.assembly("load", model), parameters.list(model), {}
  local find = keys.finder(reader, assembly.family)
  for _, entry in ipairs(entries) do
    local name, in_backbone = entry.names[1], assembly.in_backbone[entry.tensor]
    local need = not entry.is_parameter and "optional" or in_backbone and "required" or policy(name)
    if need ~= "fresh" then match_names(stored, model, entry, reader, find, grown_to) end
    if need == "required" and not stored[entry.tensor] then
      local advice = in_backbone and "" or ' (head = "base" loads the model without its head)'
      errors.raise("%s has no weight '%s'%s", reader.label, name, advice)
    end
    jobs.pause()
  end
  check_strays(assembly, entries, reader)
  return stored
end

return checkpoint
