--- Giving a model that was built without memory its weights. Each is read or drawn, sharded and packed before the next,
--- and the largest go first, so that loading needs hardly more memory than the result.

local class = require("lunatensor.tensor.class")
local core = require("lunatensor.util.core")
local create = require("lunatensor.tensor.ops.create")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local heads = require("lunatensor.models.heads")
local jobs = require("lunatensor.util.jobs")
local memory = require("lunatensor.tensor.memory")
local models = require("lunatensor.models.model")
local nn = require("lunatensor.nn")
local ops = require("lunatensor.tensor.ops")
local packing = require("lunatensor.tensor.packing")
local parameters = require("lunatensor.nn.parameters")
local paths = require("lunatensor.models.paths")
local random = require("lunatensor.tensor.ops.random")
local safetensors = require("lunatensor.io.safetensors")
local shapes = require("lunatensor.tensor.sizes.shapes")

local weights = {}

--- A value as transformers would draw it.
local function fresh(model, assembly, entry, role)
  local name, shape, deviation_of = entry.names[1], entry.tensor._shape, assembly.family.deviation
  if role ~= "weight" then return create.full(shape, role == "gain" and 1 or 0) end
  local deviation = deviation_of and deviation_of(model.config, name, shape) or model.config.initializer_range
  local x = ops.normal(random.key(), { shape = shape, dtype = "float32", mean = 0, deviation = deviation })
  local padding = paths.holder(model, name).padding_idx
  if padding then x:select(1, padding + 1):fill_(0) end
  return x
end

--- Vectors are small, and ops want them in float32, so they are widened once.
local function widened(x)
  if x:rank() > 1 or x:dtype() == "float32" then return x end
  local wide = x:to("float32")
  x:close()
  return wide
end

--- Calls `change`, which gives `x` other memory, and frees the old without waiting for the collector.
local function replace_memory(x, change, ...)
  local old = class.new({})
  class.take_contents(old, x)
  change(x, ...)
  memory.release_pages(old)
  old:close()
end

--- How a tensor is to be packed, if at all. Only a linear layer's weight is. A table that is only looked up may stay
--- mapped, so that rows that are never used cost no memory; and a classifier, which is small and decides the result,
--- keeps its values.
---@param model lt.Model
---@param entry { tensor: lt.Tensor, names: string[] }
---@param precision lt.Precision
---@return lt.Precision?, lt.PackOptions?
function weights.packing(model, entry, precision)
  local assembly = models.assembly("load", model)
  local narrowed = assembly.in_backbone[entry.tensor] or heads[model.head].over_vocabulary
  for _, name in ipairs(entry.names) do
    local layer, key = paths.holder(model, name)
    if getmetatable(layer) == nn.Linear and key == "weight" then
      local sensitive = layer.sensitive or name:match("^(.*)%.") == assembly.last_layer
      return narrowed and precision or "float32", { transposed = layer.transposed, sensitive = sensitive }
    end
  end
end

--- The tensors, and how many values they have in all.
local function largest_first(model)
  local entries, position, count, total = parameters.list(model), {}, {}, 0.0
  for i, entry in ipairs(entries) do
    position[entry], count[entry] = i, shapes.count(entry.tensor._shape)
    total = total + count[entry]
  end
  table.sort(entries, function(a, b)
    return count[a] > count[b] or count[a] == count[b] and position[a] < position[b]
  end)
  return entries, total
end

---@class lt.WeightOrigins
---@field stored lt.StoredWeights
---@field roles table<lt.Tensor, string> as `parameters.deferred` gave them
---@field placements lt.Placements
---@field split fun(x: lt.Tensor) puts a tensor where its placement says
---@field precision lt.Precision
---@field mmap? boolean weights that are not packed anew stay in their file

local function fill(model, entries, filling)
  local assembly = models.assembly("load", model)
  for _, entry in ipairs(entries) do
    local x = entry.tensor
    local read, role, where = filling.stored[x], filling.roles[x], filling.placements[x]
    if read or role then class.rebind(x, read and widened(read()) or fresh(model, assembly, entry, role)) end
    if where then replace_memory(x, filling.split) end
    local precision, options = weights.packing(model, entry, filling.precision)
    if precision then replace_memory(x, packing.pack, precision, options) end
    if not filling.mmap then safetensors.unmap(x) end
    jobs.pause()
  end
end

---@param model lt.Model
---@param filling lt.WeightOrigins
function weights.fill(model, filling)
  local entries, values = largest_first(model)
  core.expect_growth(values * dtypes.bytes.float32)
  errors.finally(fill, function()
    core.expect_growth(0)
  end, model, entries, filling)
end

return weights
