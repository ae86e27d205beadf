--- Giving a model that was built without memory its weights. Each is read or drawn, sharded and packed before the next,
--- and the largest go first, so that loading needs hardly more memory than the result.

local calibration = require("lunatensor.loading.calibration")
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
local tables = require("lunatensor.util.tables")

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

--- Raises for options that the precision could not honour.
---@param caller string
---@param options lt.LoadOptions
function weights.check_options(caller, options)
  local precision = options.precision
  if options.calibration and precision ~= "int4" then
    errors.raise("%s: calibration needs the precision int4", caller)
  end
  if options.quantize_embeddings and precision ~= "int4" and precision ~= "int8" then
    errors.raise("%s: quantize_embeddings needs the precision int8 or int4", caller)
  end
end

--- How a plain tensor is to be packed, if at all, and the linear layer whose weight it is. A table that is only looked
--- up may stay mapped, so that rows that are never used cost no memory; and a classifier, which is small and decides
--- the result, keeps its values.
---@param model lt.Model
---@param entry { tensor: lt.Tensor, names: string[] }
---@param options lt.ModelOptions
---@return lt.Precision?, lt.PackOptions?, lt.Linear?
function weights.packing(model, entry, options)
  local assembly = models.assembly("load", model)
  local narrowed = assembly.in_backbone[entry.tensor] or heads[model.head].over_vocabulary
  for _, name in ipairs(entry.names) do
    local layer, key = paths.holder(model, name)
    if (getmetatable(layer) == nn.Linear or layer.packable) and key == "weight" then
      local sensitive = layer.sensitive or name:match("^(.*)%.") == assembly.last_layer
      return narrowed and options.precision or "float32",
        { transposed = layer.transposed, sensitive = sensitive },
        layer
    end
  end
  if options.quantize_embeddings and tables.find(entry.names, assembly.words .. ".weight") then return "int8", {} end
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
---@field place fun(x: lt.Tensor) puts a tensor where its placement says

--- The stages that each tensor goes through.
---@class lt.WeightFilling: lt.WeightOrigins
---@field model lt.Model
---@field options lt.LoadPlan
---@field values number
---@field done number
local Filling = {}
Filling.__index = Filling

function Filling:bind(entry)
  local x, assembly = entry.tensor, models.assembly("load", self.model)
  local read, role = self.stored[x], self.roles[x]
  if read or role then class.rebind(x, read and widened(read()) or fresh(self.model, assembly, entry, role)) end
end

--- A tensor that was stored packed stays as it is.
function Filling:pack(entry, factor)
  local x, precision, options = entry.tensor, weights.packing(self.model, entry, self.options)
  if precision and not packing.of(x) then
    replace_memory(x, packing.pack, precision, tables.merge(options, { factor = factor }))
  end
  local count = shapes.count(x._shape) --[[@as integer]]
  self.done = self.done + count
  jobs.report("load", self.done, self.values)
  if self.options.report then self.options.report(self.done / self.values) end
end

function Filling:split(entry)
  if self.placements[entry.tensor] then replace_memory(entry.tensor, self.place) end
end

function Filling:settle(entry)
  if not self.options.mmap then safetensors.unmap(entry.tensor) end
  jobs.pause()
end

function Filling:one_by_one(entries)
  for _, entry in ipairs(entries) do
    self:bind(entry)
    self:split(entry)
    self:pack(entry)
    self:settle(entry)
  end
end

--- The whole model must run, so the weights that will have 4 bits wait in their file, and sharding comes last.
function Filling:calibrated(entries)
  local model, layers, waiting = self.model, {}, {}
  local batch = calibration.batch(model, calibration.windows(model, assert(self.options.calibration)))
  for _, entry in jobs.ipairs(entries) do
    self:bind(entry)
    local precision, options, layer = weights.packing(model, entry, self.options)
    if layer and precision == "int4" and not (options and options.sensitive or packing.of(entry.tensor)) then
      layers[#layers + 1], waiting[layer] = layer, entry
    else
      self:pack(entry)
    end
  end
  if not layers[1] then errors.raise("load: calibration can do nothing, since the weights have 4 bits already") end
  local function quantize(layer, factor)
    if waiting[layer] then self:pack(waiting[layer], factor) end
    waiting[layer] = nil
  end
  calibration.run(model, batch, layers, quantize)
  for _, layer in ipairs(layers) do -- Those that the texts did not reach.
    quantize(layer)
  end
  for _, entry in ipairs(entries) do
    self:split(entry)
    self:settle(entry)
  end
end

---@param model lt.Model
---@param origins lt.WeightOrigins
---@param options lt.LoadPlan
function weights.fill(model, origins, options)
  local entries, values = largest_first(model)
  local filling =
    setmetatable(tables.merge(origins, { model = model, options = options, values = values, done = 0 }), Filling)
  -- Calibration makes much garbage, which the collector must go on seeing.
  if options.calibration then return filling:calibrated(entries) end
  core.expect_growth(values * dtypes.bytes.float32)
  errors.finally(filling.one_by_one, function()
    core.expect_growth(0)
  end, filling, entries)
end

return weights
