--- Keeps the library's Lua, and only that, away from the compiler of an old LuaJIT.
---
--- On x86-64, builds from before April 2022 (Debian 12's among them) now and then compile a loop over `pairs` into code
--- that crashes: LuaJIT's issue 829. Until August 2023 all builds had the same version, so all of those count.

local interpreter = {}

local jit, searchers = rawget(_G, "jit"), rawget(package, "loaders") or {}

interpreter.is_needed = jit.arch == "x64" and jit.version:find("2.1.0-beta3", 1, true) ~= nil

--- Finds one of our modules as the host's searchers would.
local function search(name)
  if not name:find("^lunatensor%.") then return nil end
  local is_later = false
  for _, other in ipairs(searchers) do
    local chunk = is_later and other(name)
    if type(chunk) == "function" then
      pcall(jit.off, chunk, true) -- It refuses a C module.
      return chunk
    end
    is_later = is_later or other == search
  end
end

-- The first searcher is that of package.preload, where the static library sees to this itself.
if interpreter.is_needed and searchers[1] then table.insert(searchers, 2, search) end

return interpreter
