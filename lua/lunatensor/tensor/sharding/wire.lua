--- Lua values as bytes, for another process of the same job. Numbers keep their kind and every bit.

local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local memory = require("lunatensor.tensor.memory")
local protocol = require("lunatensor.tensor.protocol")
local sharding = require("lunatensor.tensor.sharding")

local wire = {}

local DEEPEST = 100

local function encode(value, parts, depth)
  local kind = compat.number_kind(value) or type(value)
  if kind == "nil" or kind == "boolean" then
    parts[#parts + 1] = value == nil and "-" or value and "1" or "0"
  elseif kind == "integer" or kind == "float" or kind == "string" then
    local format = kind == "integer" and "j" or kind == "float" and "n" or "s"
    parts[#parts + 1] = format .. compat.pack_bytes("<" .. format, value)
  elseif class.is(value) then
    if sharding.spans_processes(value) then errors.raise("a sharded tensor cannot be sent") end
    parts[#parts + 1] = "T"
    encode({ value:to_bytes(), value:shape(), value:dtype() }, parts, 0)
  elseif kind == "table" and not protocol.of(value) then
    if depth > DEEPEST then errors.raise("a table that contains itself cannot be sent") end
    parts[#parts + 1] = "{"
    for key, field in next, value do
      encode(key, parts, depth + 1)
      encode(field, parts, depth + 1)
    end
    parts[#parts + 1] = "-"
  else
    errors.raise("%s cannot be sent: only booleans, numbers, strings, tensors and tables can", errors.describe(value))
  end
  return parts
end

--- Serializes a value. Metatables are dropped, since they hold functions.
---@param value any
---@return string
function wire.encode(value)
  return table.concat(encode(value, {}, 0))
end

local decode

local function decode_table(bytes, position)
  local decoded = {}
  while true do
    local key, after = decode(bytes, position)
    if key == nil then return decoded, after end
    decoded[key], position = decode(bytes, after)
  end
end

function decode(bytes, position)
  local tag, after = bytes:sub(position, position), position + 1
  if tag == "-" then return nil, after end
  if tag == "0" or tag == "1" then return tag == "1", after end
  if tag == "{" then return decode_table(bytes, after) end
  if tag ~= "T" then return compat.unpack_bytes("<" .. tag, bytes, after) end
  local tensor, past = decode(bytes, after)
  return memory.from_bytes(compat.unpack(tensor)), past
end

---@param bytes string
---@return any
function wire.decode(bytes)
  return (decode(bytes, 1))
end

return wire
