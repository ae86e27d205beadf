--- The header of a safetensors file: its length in 8 little-endian bytes, then JSON that places each tensor in the
--- data after it. A header that `parse` accepts covers the data exactly, with no gap and no overlap.

local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local json = require("lunatensor.util.json")
local numbers = require("lunatensor.io.numbers")
local tables = require("lunatensor.util.tables")
local wrong_files = require("lunatensor.io.wrong_files")

local header = {}

local MAX_LENGTH, MAX_EXACT = 100000000, 2 ^ 53
local METADATA = "__metadata__"

--- The format's names for our dtypes.
header.STORED_AS =
  { float32 = "F32", float16 = "F16", bfloat16 = "BF16", int64 = "I64", int32 = "I32", uint8 = "U8", bool = "BOOL" }

--- The types that are converted as they are read, by their names in io/numbers.lua.
header.CONVERTED = { F64 = "f8", I8 = "i1", I16 = "i2", U16 = "u2", U32 = "u4", U64 = "u8" }

local DTYPE_OF, BITS = {}, {}
for dtype, stored_as in pairs(header.STORED_AS) do
  DTYPE_OF[stored_as] = dtype
end
for stored_as, name in pairs(header.CONVERTED) do
  DTYPE_OF[stored_as] = numbers.DTYPES[name]
end
for bits, names in pairs({
  [4] = "F4",
  [6] = "F6_E2M3 F6_E3M2",
  [8] = "BOOL U8 I8 F8_E5M2 F8_E4M3 F8_E8M0 F8_E4M3FNUZ F8_E5M2FNUZ",
  [16] = "I16 U16 F16 BF16",
  [32] = "I32 U32 F32",
  [64] = "I64 U64 F64 C64",
}) do
  for name in names:gmatch("[^ ]+") do
    BITS[name] = bits
  end
end

---@class lt.StoredTensor
---@field name string
---@field stored_as string the format's name for its dtype
---@field dtype? string the one that it is loaded as, if it can be
---@field shape integer[]
---@field offset integer of its first byte, from the start of the file
---@field bytes integer

local function refuse(label, format, ...)
  errors.raise("%s is not a valid safetensors file: " .. format, label, ...)
end

local function are_counts(list)
  if not json.is_array(list) then return false end
  for i, count in ipairs(list) do
    if compat.number_kind(json.field(list, i)) ~= "integer" or count < 0 or count > MAX_EXACT then return false end
  end
  return true
end

-- A float, which grows where an integer would wrap round.
local function byte_count(stored_as, shape)
  local bytes = BITS[stored_as] / 8
  for _, size in ipairs(shape) do
    bytes = bytes * size
  end
  return bytes
end

local function parse_entry(label, name, fields, data_start)
  local range, quoted = json.is_object(fields) and fields.data_offsets or {}, errors.describe(name)
  if not (are_counts(range) and #range == 2 and range[1] <= range[2] and are_counts(fields.shape)) then
    refuse(label, "%s needs a shape and two data_offsets, in order, all whole numbers", quoted)
  end
  if not BITS[fields.dtype] then refuse(label, "%s has the unknown dtype %s", quoted, errors.describe(fields.dtype)) end
  local shape, bytes = tables.slice(fields.shape, 1), range[2] - range[1]
  if byte_count(fields.dtype, shape) ~= bytes then
    refuse(label, "%s is %s [%s], which does not take %d bytes", quoted, fields.dtype, table.concat(shape, ", "), bytes)
  end
  local dtype, offset = DTYPE_OF[fields.dtype], data_start + range[1]
  return { name = name, stored_as = fields.dtype, dtype = dtype, shape = shape, offset = offset, bytes = bytes }
end

local function by_place(a, b)
  return a.offset < b.offset or (a.offset == b.offset and a.bytes < b.bytes)
end

local function check_coverage(label, entries, position, size)
  table.sort(entries, by_place)
  for _, entry in ipairs(entries) do
    if entry.offset ~= position then
      local fault = entry.offset < position and "overlaps another tensor" or "has a gap before it"
      refuse(label, "%s %s", errors.describe(entry.name), fault)
    end
    position = position + entry.bytes
  end
  if size < position then refuse(label, "it is cut short, at %d of %d bytes", size, position) end
  if size > position then refuse(label, "%d bytes follow its last tensor", size - position) end
end

local function parse_metadata(label, metadata)
  if metadata == nil or metadata == json.null then return {} end
  if not json.is_object(metadata) then refuse(label, "its metadata is not an object") end
  for key, value in pairs(metadata) do
    if type(value) ~= "string" then refuse(label, "its metadata %s is not a string", errors.describe(key)) end
  end
  return metadata
end

local function parse_length(label, start, size)
  if size < 8 then refuse(label, "it has only %d bytes", size) end
  local length = compat.unpack_bytes("<i8", start)
  if length >= 0 and length <= math.min(size - 8, MAX_LENGTH) then return length end
  wrong_files.refuse(label, start)
  if start:find("^PK\3\4") then refuse(label, "it is a zip archive, as PyTorch's pickled checkpoints are") end
  if start:find("^GGUF") then refuse(label, "it is a GGUF file") end
  local plausible = length >= 0 and length <= MAX_LENGTH
  refuse(label, plausible and "it is cut short, inside its header" or "it does not start with a header's length")
end

--- Reads and validates a header, and touches no tensor's data.
---@param label string the file, for messages
---@param size integer its bytes
---@param read fun(offset: integer, count: integer): string
---@return lt.StoredTensor[] entries in the order of their data
---@return table<string, string> metadata
function header.parse(label, size, read)
  local length = parse_length(label, read(0, math.min(size, 512)), size)
  local fields = json.decode(read(8, length), "the header of " .. label, { keep_null = true })
  if not json.is_object(fields) then refuse(label, "its header is not a JSON object") end
  local entries = {}
  for name, entry in pairs(fields) do
    if name ~= METADATA then entries[#entries + 1] = parse_entry(label, name, entry, 8 + length) end
    jobs.pause()
  end
  check_coverage(label, entries, 8 + length, size)
  return entries, parse_metadata(label, fields[METADATA])
end

-- The reference library's order.
local WIDEST_FIRST = { "int64", "float32", "int32", "bfloat16", "float16", "uint8", "bool" }

local function widest_first(a, b)
  local left, right = tables.find(WIDEST_FIRST, a.dtype), tables.find(WIDEST_FIRST, b.dtype)
  return left < right or (left == right and tables.bytewise(a.name, b.name))
end

--- Sorts `entries` into the order in which their data must follow, which aligns each, and returns the header.
---@param entries { name: string, dtype: string, shape: integer[] }[]
---@param metadata table<string, string>
---@param alignment? integer its length, with the 8 bytes before it, is a multiple of this; 8 by default
---@return string
function header.format(entries, metadata, alignment)
  table.sort(entries, widest_first)
  local fields, order, position = { [METADATA] = metadata }, { METADATA }, 0
  for _, entry in ipairs(entries) do
    if entry.name == METADATA then errors.raise("safetensors.save: no tensor may be named '%s'", METADATA) end
    local stored_as, shape = header.STORED_AS[entry.dtype], json.array(tables.slice(entry.shape, 1))
    local range = { position, position + math.floor(byte_count(stored_as, shape)) }
    fields[entry.name] = json.ordered({ dtype = stored_as, shape = shape, data_offsets = range }, { "dtype", "shape" })
    order[#order + 1], position = entry.name, range[2]
  end
  local text = json.encode(json.ordered(fields, order))
  return compat.pack_bytes("<s8", text .. (" "):rep(-(8 + #text) % (alignment or 8)))
end

return header
