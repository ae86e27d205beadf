--- A model whose weights are stored as they are held, so that loading neither rounds nor moves them.
---
--- The folder is transformers', with two differences. config.json has a `quantization_config` with the version and the
--- precision. And in model.safetensors a packed weight is uint8 [panels, blocks, bytes of a block], in a layout of
--- src/kernels/weights.h, which the metadata's JSON text "packed" gives by name: { format, transposed, shape }.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local errors = require("lunatensor.util.errors")
local json = require("lunatensor.util.json")
local memory = require("lunatensor.tensor.memory")
local ops = require("lunatensor.tensor.ops")
local pack = require("lunatensor.tensor.ops.pack")
local packing = require("lunatensor.tensor.packing")
local safetensors = require("lunatensor.io.safetensors")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

local packed = {}

local VERSION = 1

-- A cache line, so that the kernels' loads from a mapped file don't straddle two.
local ALIGNMENT = 64

local LAYOUT = {
  format = check.required(check.one_of(tables.sorted_keys(pack.FORMATS))),
  transposed = check.required(check.boolean),
  shape = check.required(check.list_of(check.count)),
}

--- The `quantization_config` of a packed model.
---@param precision lt.Precision
---@return table
function packed.config(precision)
  return { quant_method = "lunatensor", version = VERSION, precision = precision }
end

local function encode(tensors)
  local stored, layouts = {}, {}
  for name, x in tables.sorted_pairs(tensors) do
    local layout
    if packing.of(x) then
      stored[name], layout = packing.stored_bytes(x)
      layouts[name] = { format = layout.format, transposed = layout.transposed, shape = x:shape() }
    else
      stored[name] = x
    end
  end
  return stored, { packed = json.encode(layouts) }
end

--- What goes in a packed model's model.safetensors.
---@param tensors table<string, lt.Tensor>
---@return lt.FileContents
function packed.contents(tensors)
  return { tensors = tensors, encode = encode, alignment = ALIGNMENT }
end

local function read_layouts(file)
  if not file.metadata.packed then errors.raise("%s is not packed, though the config beside it says so", file.label) end
  local layouts = json.decode(file.metadata.packed, "the metadata of " .. file.label)
  if not json.is_object(layouts) then errors.raise("%s: its metadata 'packed' is not an object", file.label) end
  for name, given in tables.sorted_pairs(layouts) do
    local label, entry = ("%s: %s"):format(file.label, errors.describe(name)), file.entries[name]
    local layout = check.options(label, given, LAYOUT)
    local fits = entry and entry.dtype == "uint8" and #layout.shape == 2
    if not (fits and shapes.same(entry.shape, pack.byte_shape(layout.shape, layout))) then
      errors.raise("%s is not a packed %s weight of the shape %s", label, layout.format, shapes.text(layout.shape))
    end
    layouts[name] = layout
  end
  return layouts
end

--- The kernels read words, and a host's buffer or another writer's file may start anywhere.
local function aligned(bytes)
  if assert(class.native(bytes)):span() % 4 == 0 then return bytes end
  local copy = ops.copy(bytes)
  memory.release_pages(bytes)
  bytes:close()
  return copy
end

---@class lt.PackedReader: lt.WeightReader
---@field file lt.TensorReader
---@field layouts table<string, table>
local Reader = {}
Reader.__index = Reader

function Reader:tensor(name)
  local stored, layout = self.file:tensor(name), self.layouts[name]
  if not layout then return stored end
  local weight = packing.from_bytes(aligned(stored), layout.shape, layout)
  if self.entries[name].layout then return weight end
  local values = ops.copy(weight)
  memory.release_pages(weight)
  weight:close()
  return values
end

function Reader:close()
  self.file:close()
end

--- A weight that is not in the precision asked for comes as its values. The file's own precision covers all that is
--- quantized in it, since int4 leaves some weights in int8.
local function new_reader(file, precision, own)
  local layouts, entries = read_layouts(file), tables.merge(file.entries)
  for name, layout in pairs(layouts) do
    local format = pack.FORMATS[layout.format]
    local kept = not precision or precision == format.precision or precision == own and format.quantized
    entries[name] = { shape = layout.shape, dtype = format.dtype, layout = kept and layout or nil }
  end
  return setmetatable(
    { label = file.label, names = file.names, entries = entries, file = file, layouts = layouts },
    Reader
  )
end

---@param origin lt.Source
---@return lt.ModelFiles
function packed.open(origin)
  local settings, label = assert(origin:json("config.json")).quantization_config, origin:label("config.json")
  if settings.version ~= VERSION then
    local message = "%s: the model is packed in version %s of the format, and this lunatensor reads version %d"
    errors.raise(message, label, errors.describe(settings.version), VERSION)
  end
  local own = check.argument(label, "the precision", settings.precision, packing.PRECISION)
  local function open_weights(precision)
    local file = safetensors.open_checkpoint(origin)
    return errors.finally(new_reader, function(succeeded)
      if not succeeded then file:close() end
    end, file, precision, own)
  end
  return {
    source = origin,
    precision = own,
    in_place = true,
    immutable = origin:is_immutable("model.safetensors"),
    open_weights = open_weights,
  }
end

return packed
