--- The parts of Lua's standard library that LuaJIT lacks. The library takes them from here, so that it never has to
--- patch a host's globals.

-- luacheck: std lua54

local compat = {}

--- Whether 3 and 3.0 differ, and integers have 64 bits. LuaJIT has only floats, which are exact up to 2^53.
compat.has_integers = _VERSION ~= "Lua 5.1"

-- On LuaJIT, a host's own stand-ins for these are not trusted: some of them accept 1.5 as an integer, or a surrogate.
if compat.has_integers then
  compat.number_kind, compat.to_integer, compat.utf8 = math.type, math.tointeger, utf8
  compat.pack, compat.unpack = table.pack, table.unpack
  compat.pack_bytes, compat.unpack_bytes = string.pack, string.unpack
else
  local packing = require("lunatensor.util.luajit.packing")
  compat.pack_bytes, compat.unpack_bytes = packing.pack, packing.unpack
  compat.utf8, compat.unpack = require("lunatensor.util.luajit.utf8"), rawget(_G, "unpack")

  function compat.pack(...)
    return { n = select("#", ...), ... }
  end

  --- A number counts as an integer if it is whole and exact. `json.float` marks one that is not meant so.
  function compat.number_kind(value)
    if type(value) ~= "number" then return nil end
    return value % 1 == 0 and math.abs(value) <= 2 ^ 53 and "integer" or "float"
  end

  function compat.to_integer(value)
    local fits = type(value) == "number" and value % 1 == 0 and value >= -2 ^ 63 and value < 2 ^ 63
    return fits and (value == 0 and 0 or value) or nil -- never -0
  end
end

--- The keys of each table whose numbers are floats although they are whole. Only LuaJIT needs telling. JSON's reader
--- notes them, `tables.merge` passes them on, and JSON's writer and chat templates honour them.
---@type table<table, table<any, true>>
compat.whole_floats = setmetatable({}, { __mode = "k" })

--- `tostring`, which writes every digit of an integer. LuaJIT's stops at 14.
---@param value any
---@return string
function compat.tostring(value)
  return compat.number_kind(value) == "integer" and ("%d"):format(value) or tostring(value)
end

local function metamethod(value, name)
  local class = getmetatable(value)
  return type(class) == "table" and rawget(class, name)
end

--- `pairs`, which honours `__pairs`, as a module needs.
---@param value table
---@return function, any, any
function compat.pairs(value)
  return (metamethod(value, "__pairs") or pairs)(value)
end

--- `#value`, which honours `__len`, as a tensor needs.
---@param value table|string
---@return integer
function compat.length(value)
  local length = metamethod(value, "__len")
  return length and length(value) or #value
end

--- An object that calls `finalize` when it is collected. Keep it in a field of the table that needs a `__gc`.
--- `finalize` must not refer to that table, or LuaJIT never collects it.
---@param finalize function
---@return table|userdata
function compat.finalizer(finalize)
  local new_proxy = rawget(_G, "newproxy")
  if not new_proxy then return setmetatable({}, { __gc = finalize }) end
  local proxy = new_proxy(true)
  getmetatable(proxy).__gc = finalize
  return proxy
end

return compat
