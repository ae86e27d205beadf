--- A GGUF file's tensors under transformers' names, in its order of rows, and packed if they are quantized.

local architectures = require("lunatensor.loading.formats.gguf.architectures")
local errors = require("lunatensor.util.errors")
local memory = require("lunatensor.tensor.memory")
local ops = require("lunatensor.tensor.ops")
local packing = require("lunatensor.tensor.packing")
local tables = require("lunatensor.util.tables")

local weights = {}

--- This tensor belongs to the config.
weights.ROPE_FREQUENCIES = "rope_freqs.weight"

--- The format that a tensor comes packed in, or nil if it comes as plain values. Levels are kept where a kernel can read
--- them, and otherwise widened to int8. Nothing that has 4 bits is rounded to 4 bits again.
---@param tensor lt.GgufTensor
---@param precision? lt.Precision
---@return lt.Format?
local function format_for(tensor, precision)
  local kind = tensor.type
  if not kind.bits or #tensor.shape ~= 2 then return nil end
  local stays = kind.bits == 4 or not tensor.name:find("^blk%.") -- Under int4 the words and the head have 8 bits.
  if precision == nil or precision == "int4" and stays then return kind.affine and "int4_affine" or "int8" end
  return precision == "int8" and "int8" or nil
end

--- The precision that most of a file's values are held in, if none is asked for.
---@param tensors table<string, lt.GgufTensor>
---@return lt.Precision
function weights.precision(tensors)
  local values, most = { float32 = 0, int8 = 0, int4 = 0 }, "float32"
  for _, tensor in tables.sorted_pairs(tensors) do
    local precision = tensor.type.affine and "int4" or tensor.type.bits and "int8" or "float32"
    values[precision] = values[precision] + tensor.rows * tensor.shape[#tensor.shape]
    if values[precision] > values[most] then most = precision end
  end
  return most
end

--- Replaces `x`, whose file pages and memory are then let go.
local function consume(x, result)
  memory.release_pages(x)
  x:close()
  return result
end

--- In each head, from [pair, 2] back to [2, pair]. Whole rows move, so they need not be decoded.
local function unpair_rows(x, head_dim)
  local pairs_of_rows = x:view({ math.floor(x:size(1) / head_dim), math.floor(head_dim / 2), 2, -1 })
  local halves = pairs_of_rows:transpose(2, 3)
  local moved = halves:reshape(x:shape())
  halves:close()
  pairs_of_rows:close()
  return consume(x, moved)
end

--- A tensor of the file, as its values or packed in that format.
---@param file lt.BinaryFile
---@param tensor lt.GgufTensor
---@param format? lt.Format
---@param paired_head_dim? integer if its rows are in pairs for RoPE
---@return lt.Tensor
function weights.read(file, tensor, format, paired_head_dim)
  local dtype = tensor.type.dtype
  local x = file:tensor(tensor.offset, dtype and tensor.shape or { tensor.rows, tensor.row_bytes }, dtype or "uint8")
  if paired_head_dim then x = unpair_rows(x, paired_head_dim) end
  if dtype then return x end
  x = consume(x, ops.decode_gguf(x, { type = tensor.type_id, columns = tensor.shape[#tensor.shape], format = format }))
  if format then return packing.from_bytes(x, tensor.shape, { format = format, transposed = false }) end
  return #tensor.shape == 2 and x or consume(x, x:reshape(tensor.shape))
end

---@class lt.GgufReader: lt.WeightReader
---@field file lt.BinaryFile
---@field architecture lt.GgufArchitecture
---@field head_dim integer
---@field stored table<string, lt.GgufTensor> by transformers' names
local Reader = {}
Reader.__index = Reader

function Reader:tensor(name)
  local layout, architecture = self.entries[name].layout, self.architecture
  local paired = architecture.paired_rotation and name:find("%.[qk]_proj%.") and self.head_dim or nil
  local x = weights.read(self.file, self.stored[name], layout and layout.format, paired)
  if not (architecture.norm_shift and name:find("norm%.weight$")) then return x end
  return consume(x, x - architecture.norm_shift)
end

function Reader:close()
  self.file:close()
end

--- Raises for a tensor that the architecture has no place for.
---@param label string
---@param architecture lt.GgufArchitecture
---@param tensors table<string, lt.GgufTensor>
---@return table<string, lt.GgufTensor> by transformers' names
function weights.rename(label, architecture, tensors)
  local stored = {}
  for name, tensor in tables.sorted_pairs(tensors) do
    local ours = architectures.tensor_name(architecture, name)
    if ours then
      stored[ours] = tensor
    elseif name ~= weights.ROPE_FREQUENCIES then
      errors.raise("%s has the tensor %s, which is not supported", label, errors.describe(name))
    end
  end
  return stored
end

---@param file lt.BinaryFile the reader closes it
---@param model { architecture: lt.GgufArchitecture, head_dim: integer, stored: table<string, lt.GgufTensor> }
---@param precision? lt.Precision
---@return lt.WeightReader
function weights.reader(file, model, precision)
  local entries = {}
  for name, tensor in pairs(model.stored) do
    local format = format_for(tensor, precision)
    local layout = format and { format = format, transposed = false }
    entries[name] = { shape = tensor.shape, dtype = tensor.type.dtype or "float32", layout = layout }
  end
  local own = { label = file.label, file = file, entries = entries, names = tables.sorted_keys(entries) }
  return setmetatable(tables.merge(model, own), Reader)
end

return weights
