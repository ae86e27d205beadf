--- The header of a GGUF file: typed metadata by key, and then each tensor's name, sizes, type and offset.
--- The file is untrusted. No count is believed beyond the bytes that are left, and a header that `parse` accepts has
--- all its tensors inside the file, with no overlap.

local compat = require("lunatensor.util.compat")
local core = require("lunatensor.util.core")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local tables = require("lunatensor.util.tables")
local wrong_files = require("lunatensor.io.wrong_files")

local header = {}

local unpack_bytes = compat.unpack_bytes

-- Real headers have under 20 MB and a million values. These bound the Lua memory that a false one can take.
local MOST_BYTES, MOST_VALUES, MOST_TENSORS, MOST_DEPTH, MOST_AXES = 100000000, 2 ^ 22, 2 ^ 16, 4, 4
local READ_AT_ONCE, PAUSE_EVERY, USUAL_ALIGNMENT = 262144, 1024, 32

---@type table<integer, lt.GgufType>
local TENSOR_TYPES = tables.merge(core.weights.gguf_types, {
  [0] = { name = "F32", dtype = "float32", block_values = 1, block_bytes = 4 },
  [1] = { name = "F16", dtype = "float16", block_values = 1, block_bytes = 2 },
  [30] = { name = "BF16", dtype = "bfloat16", block_values = 1, block_bytes = 2 },
})

-- Only for messages.
-- stylua: ignore
local UNSUPPORTED_TYPES = {
  [9] = "Q8_1", [10] = "Q2_K", [11] = "Q3_K", [15] = "Q8_K", [16] = "IQ2_XXS", [17] = "IQ2_XS", [18] = "IQ3_XXS",
  [19] = "IQ1_S", [21] = "IQ3_S", [22] = "IQ2_S", [24] = "I8", [25] = "I16", [26] = "I32", [27] = "I64", [28] = "F64",
  [29] = "IQ1_M", [34] = "TQ1_0", [35] = "TQ2_0", [39] = "MXFP4",
}

---@class lt.GgufCursor
---@field file lt.BinaryFile
---@field position integer of the next byte in the file, from 0
---@field buffer string
---@field buffer_start integer
---@field values_left number
---@field subject string what is being read, for messages
local Cursor = {}
Cursor.__index = Cursor

function Cursor:refuse(format, ...)
  errors.raise("%s is not a valid GGUF file: " .. format, self.file.label, ...)
end

--- Steps over that many bytes. Returns a string that holds them, and the index of the first.
function Cursor:take(count)
  local position = self.position
  if position + count > self.buffer_start + #self.buffer then
    if count > self.file.size - position then self:refuse("it is cut short, in %s", self.subject) end
    if position + count > MOST_BYTES then self:refuse("its header is too large, at %s", self.subject) end
    self.buffer, self.buffer_start = self.file:read(position, math.max(count, READ_AT_ONCE)), position
  end
  self.position = position + count
  return self.buffer, position - self.buffer_start + 1
end

function Cursor:word()
  return (unpack_bytes("<I4", self:take(4)))
end

--- A 64-bit size or offset, which must be exact in a double.
function Cursor:size()
  local low, high = unpack_bytes("<I4I4", self:take(8))
  if high >= 2 ^ 20 then self:refuse("%s has a size or an offset that overflows", self.subject) end
  return high * 4294967296 + low
end

function Cursor:count(most)
  local count = self:size()
  if count > self.file.size - self.position then
    self:refuse("it is cut short, or the count of %d for %s is wrong", count, self.subject)
  end
  if count > most then self:refuse("the count of %d for %s is too large", count, self.subject) end
  return count
end

function Cursor:string()
  local length = self:size()
  local buffer, first = self:take(length)
  return buffer:sub(first, first + length - 1)
end

--- The same, quicker where the string is short and in the buffer, as nearly all of a vocabulary's are.
function Cursor:token()
  local buffer, first = self.buffer, self.position - self.buffer_start + 9
  local length = buffer:byte(first - 8)
  if not length or first + length > #buffer or buffer:sub(first - 7, first - 1) ~= "\0\0\0\0\0\0\0" then
    return self:string()
  end
  self.position = self.position + 8 + length
  return buffer:sub(first, first + length - 1)
end

local function number(format, bytes)
  return function(cursor)
    return (unpack_bytes(format, cursor:take(bytes)))
  end
end

-- By the format's number for each type of value. 9, a list, is added below.
local VALUE_READERS = {
  [0] = number("B", 1),
  [1] = number("b", 1),
  [2] = number("<I2", 2),
  [3] = number("<i2", 2),
  [4] = Cursor.word,
  [5] = number("<i4", 4),
  [6] = number("<f", 4),
  [7] = function(cursor)
    return unpack_bytes("B", cursor:take(1)) ~= 0
  end,
  [8] = Cursor.token,
  [10] = number("<I8", 8),
  [11] = number("<i8", 8),
  [12] = number("<d", 8),
}

function Cursor:value_reader()
  local kind = self:word()
  return VALUE_READERS[kind] or self:refuse("%s has the unknown type %d", self.subject, kind)
end

VALUE_READERS[9] = function(cursor, depth)
  if depth > MOST_DEPTH then cursor:refuse("%s nests lists too deeply", cursor.subject) end
  local read = cursor:value_reader()
  local count, list = cursor:count(cursor.values_left), {}
  cursor.values_left = cursor.values_left - count
  for i = 1, count do
    list[i] = read(cursor, depth + 1)
    if i % PAUSE_EVERY == 0 then jobs.pause() end
  end
  return list
end

local function read_start(cursor)
  local start = cursor.file:read(0, 512)
  if start:sub(1, 4) ~= "GGUF" then
    wrong_files.refuse(cursor.file.label, start)
    cursor:refuse("it does not start with 'GGUF'")
  end
  cursor:take(4)
  local version = cursor:word()
  if version == 0x03000000 then cursor:refuse("it is big-endian") end
  if version ~= 2 and version ~= 3 then cursor:refuse("its version is %d, and only 2 and 3 are known", version) end
end

local function read_metadata(cursor, count)
  local metadata = {}
  for i = 1, count do
    cursor.subject = "key " .. i
    local key = cursor:string()
    cursor.subject = errors.describe(key)
    if metadata[key] ~= nil then cursor:refuse("it has the key %s twice", cursor.subject) end
    metadata[key] = cursor:value_reader()(cursor, 1)
    jobs.pause()
  end
  return metadata
end

---@class lt.GgufTensor
---@field name string
---@field shape integer[] outermost first, which is the reverse of the file's order
---@field type_id integer
---@field type lt.GgufType
---@field rows integer
---@field row_bytes integer
---@field offset integer of its first byte, from the start of the file

local function read_type(cursor)
  local id = cursor:word()
  if TENSOR_TYPES[id] then return id, TENSOR_TYPES[id] end
  local known = tables.map(tables.sorted_keys(TENSOR_TYPES), function(each)
    return TENSOR_TYPES[each].name
  end)
  local message = "%s: %s has the type %s, which is not supported (only %s)"
  errors.raise(message, cursor.file.label, cursor.subject, UNSUPPORTED_TYPES[id] or id, table.concat(known, ", "))
end

local function read_tensor(cursor)
  local tensor, values = { name = cursor:string(), shape = {} }, 1.0 -- A float grows where an integer would wrap.
  cursor.subject = "the tensor " .. errors.describe(tensor.name)
  local axes = cursor:word()
  if axes < 1 or axes > MOST_AXES then cursor:refuse("%s has %d axes", cursor.subject, axes) end
  for _ = 1, axes do
    table.insert(tensor.shape, 1, cursor:size())
    values = values * tensor.shape[1]
  end
  if values == 0 or values > 2 ^ 46 then cursor:refuse("%s has sizes that are 0 or overflow", cursor.subject) end
  tensor.type_id, tensor.type = read_type(cursor)
  local columns, block = tensor.shape[axes], tensor.type.block_values
  if columns % block ~= 0 then
    cursor:refuse("%s has rows of %d, and %s needs a multiple of %d", cursor.subject, columns, tensor.type.name, block)
  end
  tensor.rows, tensor.row_bytes = math.floor(values / columns), math.floor(columns / block) * tensor.type.block_bytes
  tensor.offset = cursor:size()
  return tensor
end

local function place_tensors(cursor, tensors, alignment)
  if type(alignment) ~= "number" or alignment < 1 or alignment > 2 ^ 30 or alignment % 1 ~= 0 then
    cursor:refuse("its general.alignment is %s", errors.describe(alignment))
  end
  local start = math.ceil(cursor.position / alignment) * math.floor(alignment)
  local position, by_name = start, {}
  table.sort(tensors, function(a, b)
    return a.offset < b.offset
  end)
  for _, tensor in ipairs(tensors) do
    local quoted = errors.describe(tensor.name)
    if by_name[tensor.name] then cursor:refuse("it has the tensor %s twice", quoted) end
    if tensor.offset % alignment ~= 0 then cursor:refuse("the tensor %s is not aligned", quoted) end
    tensor.offset, by_name[tensor.name] = start + tensor.offset, tensor
    if tensor.offset < position then cursor:refuse("the tensor %s overlaps another", quoted) end
    position = tensor.offset + tensor.rows * tensor.row_bytes
    if position > cursor.file.size then
      cursor:refuse(
        "it is cut short: it has %d bytes, and the tensor %s ends at %d",
        cursor.file.size,
        quoted,
        position
      )
    end
  end
  return by_name
end

--- Reads and validates a header, and touches no tensor's data.
---@param file lt.BinaryFile
---@return table<string, any> metadata
---@return table<string, lt.GgufTensor> tensors
function header.parse(file)
  local cursor = setmetatable({ file = file, position = 0, buffer = "", buffer_start = 0 }, Cursor)
  cursor.values_left, cursor.subject = MOST_VALUES, "its start"
  read_start(cursor)
  cursor.subject = "its tensors"
  local tensor_count, tensors = cursor:count(MOST_TENSORS), {}
  cursor.subject = "its keys"
  local metadata = read_metadata(cursor, cursor:count(MOST_TENSORS))
  for i = 1, tensor_count do
    cursor.subject = "tensor " .. i
    tensors[i] = read_tensor(cursor)
    jobs.pause()
  end
  return metadata, place_tensors(cursor, tensors, metadata["general.alignment"] or USUAL_ALIGNMENT)
end

return header
