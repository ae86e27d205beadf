--- Running Lua in another process, with this build of the library.

local scratch = require("spec.support.scratch")

local process = {}

--- The interpreter that runs the specs.
process.LUA = os.getenv("LUA") or (rawget(_G, "jit") and "luajit" or "lua" .. _VERSION:sub(5))

--- The folder of its build.
process.BUILD = os.getenv("BUILD") or (rawget(_G, "jit") and "build/luajit" or "build")

--- A word that the shell takes as it is.
---@param word string
---@return string
function process.quote(word)
  return "'" .. word:gsub("'", "'\\''") .. "'"
end

--- The shell command that runs a chunk.
---@param code string
---@param environment? table<string, string>
---@return string
function process.command(code, environment)
  local words = { "env", process.quote("LUA_PATH=" .. package.path), process.quote("LUA_CPATH=" .. package.cpath) }
  for name, value in pairs(environment or {}) do
    words[#words + 1] = process.quote(name .. "=" .. value)
  end
  return table.concat(words, " ") .. " " .. process.LUA .. " " .. process.quote(scratch.file("script.lua", code))
end

--- Starts a shell command. The function that it returns waits, and gives the output and whether it succeeded.
---@param command string
---@return fun(): string, boolean
function process.start(command)
  local pipe = assert(io.popen(("{ %s\n} 2>&1; printf ' %%d' $?"):format(command)))
  return function()
    -- LuaJIT's `close` does not tell the exit status.
    local output, status = pipe:read("*a"):match("^(.*) (%d+)$")
    pipe:close()
    return output, status == "0"
  end
end

--- Runs a chunk to its end.
---@param code string
---@param environment? table<string, string>
---@return string output
---@return boolean succeeded
function process.run(code, environment)
  return process.start(process.command(code, environment))()
end

return process
