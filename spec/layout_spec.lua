-- The rules that keep the folders apart. docs/architecture.md gives the reasons.
local files = require("lunatensor.util.files")
local tables = require("lunatensor.util.tables")

-- Each folder may use those before it.
local C_FOLDERS = {
  "os",
  "base",
  "kernels",
  "tensor",
  "ops",
  "exec",
  "text",
  "bind",
  "http",
  "mpi",
  "lapack",
  "protobuf",
  "audio",
  "cli",
}
local LUA_FOLDERS = {
  "util",
  "tensor",
  "io",
  "data",
  "plot",
  "graph",
  "parallel",
  "nn",
  "text",
  "models",
  "generation",
  "tasks",
  "loading",
  "train",
  "serve",
  "cli",
}

-- Fields that only their own folder may touch. tensor/class.lua and parallel/state.lua have functions for the others.
local PRIVATE_FIELDS = {
  tensor = { "_native", "_pieces", "_base", "_version", "_writes", "_constant", "_scratch" },
  parallel = { "_groups" },
}

local function read_tree(root)
  local found = {}
  for _, path in ipairs(files.list_tree(root)) do
    found[#found + 1] = { path = path, folder = path:match("^([^/]+)/"), text = files.read(files.join(root, path)) }
  end
  return found
end

local C_FILES, LUA_FILES = read_tree("src"), read_tree("lua/lunatensor")

-- "path: what" for each thing that `find(file)` returns.
local function offences(list, find)
  local found = {}
  for _, file in ipairs(list) do
    local what = find(file)
    if what then found[#found + 1] = file.path .. ": " .. what end
  end
  return found
end

local function forbid(list, find)
  assert.same({}, offences(list, find))
end

local function first_match(text, patterns)
  for _, pattern in ipairs(patterns) do
    if text:find(pattern) then return text:match(pattern) end
  end
end

local function later_folder(file, order, pattern)
  for used in file.text:gmatch(pattern) do
    if (tables.find(order, used) or 0) > tables.find(order, file.folder) then return used end
  end
end

-- Where the comment or string that starts at `start` ends, if one does.
local function literal_end(text, start)
  local opening = text:sub(start, start + 1)
  local level = text:match("^%[(=*)%[", opening == "--" and start + 2 or start)
  if level then return select(2, text:find("]" .. level .. "]", start, true)) end
  if opening == "--" then return text:find("\n", start, true) or #text end
  local quote, position = opening:match("^['\"]"), start + 1
  while quote and text:sub(position, position) ~= quote do
    position = position + (text:sub(position, position) == "\\" and 2 or 1)
    assert(position <= #text, "a string never ends")
  end
  return quote and position
end

local function without_literals(text)
  local pieces, position = {}, 1
  while position <= #text do
    local start = text:find("[-'\"[]", position) or #text
    local last = literal_end(text, start)
    pieces[#pieces + 1] = last and text:sub(position, start - 1) .. " " or text:sub(position, start)
    position = (last or start) + 1
  end
  return table.concat(pieces)
end

local function newer_syntax(text)
  local patterns = { "//", "[&|]", "~[^=]", "<<", ">>", "::", "%f[%w_]goto%f[^%w_]", "<%s*const%s*>", "<%s*close%s*>" }
  return first_match(without_literals(text), patterns)
end

describe("the C", function()
  it("includes only folders above its own", function()
    forbid(C_FILES, function(file)
      if not tables.find(C_FOLDERS, file.folder) then return "in no known folder" end
      local order = file.folder == "text" and tables.extend({ "os", "base", "text" }, C_FOLDERS) or C_FOLDERS
      return file.text:match('#include "%.%./') or later_folder(file, order, '#include "(%w+)/')
    end)
  end)

  it("sees Lua through one header, and only in the bindings", function()
    forbid(C_FILES, function(file)
      if file.path == "bind/lua_api.h" or file.path:find("^bind/.*lunatensor%.h$") then return nil end
      local binds = tables.find({ "bind", "http", "mpi", "lapack", "protobuf", "audio", "cli" }, file.folder)
      return first_match(file.text, { '[<"]lua%.h', '[<"]lauxlib%.h', not binds and "lua_State" or nil })
    end)
  end)

  it("reaches the system only through src/os, in the core", function()
    forbid(C_FILES, function(file)
      if tables.find({ "os", "http", "mpi", "protobuf", "cli" }, file.folder) then return nil end
      local headers = { "<sys/", "<unistd", "<fcntl", "<dirent", "<poll", "<sched", "<signal", "<dlfcn", "<windows" }
      return first_match(file.text, headers)
    end)
  end)

  it("sees BLIS in one file of the kernels", function()
    local users = offences(C_FILES, function(file)
      return file.text:match("#include <[%w/]*blis%.h>")
    end)
    assert.is_true(#users <= 1, table.concat(users, ", "))
    assert.matches("^kernels/", users[1] or "kernels/")
  end)

  it("has intrinsics only in the kernels", function()
    forbid(C_FILES, function(file)
      return file.folder ~= "kernels" and first_match(file.text, { "intrin%.h", "arm_neon%.h", "%f[%w_]_mm%d*_%w+" })
    end)
  end)
end)

describe("the library's Lua", function()
  it("requires only folders above its own", function()
    forbid(LUA_FILES, function(file)
      if file.path == "init.lua" or file.folder == "_meta" then return nil end
      if not tables.find(LUA_FOLDERS, file.folder) then return "in no known folder" end
      local whole = file.folder ~= "cli" and file.text:match('require%("lunatensor"%)')
      return whole or later_folder(file, LUA_FOLDERS, 'require[(,] ?"lunatensor%.(%w+)')
    end)
  end)

  it("loads on first use only modules that exist, from folders above its own", function()
    local count = 0
    forbid(LUA_FILES, function(file)
      for name, folder in file.text:gmatch('[%w_]+ = { "((%l+)%.[%l_.]+)"[, ]') do
        if tables.find(LUA_FOLDERS, folder) then
          count = count + 1
          if not package.searchpath("lunatensor." .. name, package.path) then return "no module " .. name end
          if file.folder and tables.find(LUA_FOLDERS, folder) > tables.find(LUA_FOLDERS, file.folder) then
            return name
          end
        end
      end
    end)
    assert.is_true(count > 50)
  end)

  it("leaves another folder's private fields alone", function()
    forbid(LUA_FILES, function(file)
      for owner, names in pairs(PRIVATE_FIELDS) do
        for _, name in ipairs(file.folder ~= owner and names or {}) do
          if without_literals(file.text):find("%f[%w_]" .. name .. "%f[^%w_]") then return name end
        end
      end
    end)
  end)

  it("writes no pattern or method that LuaJIT lacks", function()
    forbid(LUA_FILES, function(file)
      return first_match(file.text, { '"%):pack%(', '"%):unpack%(', "[\"']%^?%[%^?\\0" })
    end)
  end)

  it("keeps to the syntax of Lua 5.1", function()
    assert.same({ "//", "~ " }, { newer_syntax("x = '\\'' .. t[1] - 7 // 2"), newer_syntax("x = a ~ b") })
    assert.is_nil(newer_syntax('x = a ~= "//" .. [=[ | ]] & ]=] -- goto\n --[[ \n :: ]]'))
    forbid(LUA_FILES, function(file)
      return newer_syntax(file.text)
    end)
  end)
end)
