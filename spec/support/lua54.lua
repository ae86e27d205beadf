--- Gives the specs Lua 5.4's standard library on LuaJIT. busted loads it first. luacheck keeps the library from these
--- names, and most specs that run a script in another process do without them.

require("lunatensor.util.core")
local compat = require("lunatensor.util.compat")

-- luacheck: ignore 121 122
if not compat.has_integers then
  -- The specs' own loops would meet the same fault of the compiler.
  if require("lunatensor.util.luajit.interpreter").is_needed then rawget(_G, "jit").off() end
  table.pack, table.unpack, utf8 = compat.pack, compat.unpack, compat.utf8
  string.pack, string.unpack = compat.pack_bytes, compat.unpack_bytes
  math.type, math.tointeger, math.maxinteger, math.mininteger = compat.number_kind, compat.to_integer, 2 ^ 63, -2 ^ 63
end
