--- The C module. The library gets it from here, so that errors can tell the library's lines from the user's.

local this_lua = rawget(_G, "jit") and "LuaJIT" or _VERSION
if _VERSION < "Lua 5.4" and this_lua ~= "LuaJIT" then
  error("lunatensor needs Lua 5.4, Lua 5.5 or LuaJIT 2.1, not " .. this_lua, 0)
end
if this_lua == "LuaJIT" then require("lunatensor.util.luajit.interpreter") end

local loaded, core = pcall(require, "lunatensor.core")
if not loaded then
  local foreign = core:find("[Ss]ymbol[^\n]*[ '_]luaL?_") or core:find("version mismatch")
  local explanation = "lunatensor's C module was built for another Lua than this one, which is %s. Rebuild it, as with "
    .. "`make LUA=luajit`. The system said: %s"
  error(foreign and explanation:format(this_lua, core) or core, 0)
end

---@cast core lt.core
core.mark_library("util/core.lua")
return core
