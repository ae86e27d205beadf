-- Prints the C table that src/bind/static/files.h declares.
--   lua5.4 make/embed.lua lua/lunatensor/init.lua ...

local ESCAPES = { ["\n"] = '\\n"\n  "', ['"'] = '\\"', ["\\"] = "\\\\", ["?"] = "\\?" }

local function escape(character)
  return ESCAPES[character] or ("\\%03o"):format(character:byte())
end

print('#include "bind/static/files.h"\n\nconst lt_lua_file lt_lua_files[] = {')
for _, path in ipairs(arg) do
  local file = assert(io.open(path, "rb"))
  local text, name = file:read("*a"), path:match("^lua/(.*)")
  file:close()
  local module = name:gsub("%.lua$", ""):gsub("/init$", ""):gsub("/", ".")
  print(('{"%s", "@%s",\n  "%s", %d},'):format(module, name, text:gsub('[%z\1-\31"\\?\127-\255]', escape), #text))
end
print("{NULL, NULL, NULL, 0}};")
