--- Lua 5.4's `string.pack` and `string.unpack`, for LuaJIT, without alignment. An integer beyond 2^53 is rounded.

local core = require("lunatensor.util.core")

local unpack = rawget(_G, "unpack") or rawget(table, "unpack") -- The specs compare this file with Lua 5.4's own.

local packing = {}

-- The bytes of each option that is written without a size.
local SIZES = { b = 1, h = 2, i = 4, l = 8, j = 8, t = 8, f = 4, d = 8, n = 8, s = 8, x = 1, z = 0 }
local FLOATS = { f = true, d = true, n = true }

local parsed = {}

--- A format's fields: `option`, `size`, `signed` and `big_endian`.
local function fields_of(format)
  if parsed[format] then return parsed[format] end
  local fields, big_endian = {}, false
  for option, digits in format:gmatch("([^ ])([0-9]*)") do
    if option:find("[<>=]") then
      big_endian = option == ">"
    else
      local size = tonumber(digits) or SIZES[option:lower()] or error("invalid format option '" .. option .. "'", 3)
      fields[#fields + 1] = { option = option, size = size, signed = option:find("[bhilj]"), big_endian = big_endian }
    end
  end
  if #format <= 16 and not format:find("c") then parsed[format] = fields end
  return fields
end

local function in_order(field, bytes)
  return field.big_endian and bytes:reverse() or bytes
end

local function pack_integer(field, value)
  local bytes, range = {}, 256 ^ field.size
  local least = (field.signed or field.size == 8) and -range / 2 or 0
  if value % 1 ~= 0 or value < least or value >= (field.signed and range / 2 or range) then
    error(("%s does not fit in an integer of %d bytes"):format(value, field.size), 0)
  end
  for i = 1, field.size do
    bytes[i], value = value % 256, math.floor(value / 256)
  end
  return in_order(field, string.char(unpack(bytes)))
end

local function unpack_integer(field, bytes)
  bytes = in_order(field, bytes)
  local value = bytes:byte(-1)
  -- As in Lua 5.4, an unsigned integer of 64 bits wraps around.
  if value >= 128 and (field.signed or field.size == 8) then value = value - 256 end
  for i = field.size - 1, 1, -1 do
    value = value * 256 + bytes:byte(i)
  end
  return value
end

local function pack_field(field, value)
  if FLOATS[field.option] then return in_order(field, core.pack_float(value, field.size)) end
  if field.option == "s" then return pack_integer(field, #value) .. value end
  if field.option == "z" then return value .. "\0" end
  if field.option ~= "c" then return pack_integer(field, value) end
  assert(#value <= field.size, "string longer than given size")
  return value .. ("\0"):rep(field.size - #value)
end

function packing.pack(format, ...)
  local pieces, values, taken = {}, { ... }, 0
  for i, field in ipairs(fields_of(format)) do
    if field.option ~= "x" then taken = taken + 1 end
    pieces[i] = field.option == "x" and "\0" or pack_field(field, values[taken])
  end
  return table.concat(pieces)
end

local function take(data, position, count)
  if count < 0 or position + count - 1 > #data then error("data string too short", 0) end
  return data:sub(position, position + count - 1), position + count
end

local function unpack_field(field, data, position)
  if field.option == "z" then
    local text, after = take(data, position, (data:find("\0", position, true) or math.huge) - position)
    return text, after + 1
  end
  local bytes, after = take(data, position, field.size)
  if FLOATS[field.option] then return core.unpack_float(in_order(field, bytes)), after end
  if field.option == "s" then return take(data, after, unpack_integer(field, bytes)) end
  if field.option == "x" then return nil, after end
  return field.option == "c" and bytes or unpack_integer(field, bytes), after
end

function packing.unpack(format, data, position)
  local values = {}
  position = position or 1
  if position < 0 then position = #data + position + 1 end
  for _, field in ipairs(fields_of(format)) do
    values[#values + 1], position = unpack_field(field, data, position)
  end
  values[#values + 1] = position
  return unpack(values)
end

return packing
