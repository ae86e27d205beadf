--- Running scripts in spec/hosts/host.c, a C host of the static library.

local process = require("spec.support.process")
local scratch = require("spec.support.scratch")

local host = { BUILD = process.BUILD }

--- Runs a file, which can require the specs' helpers, and the library only as it is linked in.
---@param words string the file and its arguments
---@param environment? string such as "NAME=value"
---@return string output
---@return boolean succeeded
function host.run_file(words, environment)
  local command = "env LUA_PATH='./?.lua' LUA_CPATH= %s %s/hosts/host %s"
  return process.start(command:format(environment or "", host.BUILD, words))()
end

--- Runs a chunk that has `lt`, and raises its output if it fails.
---@param code string
---@param environment? string
---@return string output
function host.run(code, environment)
  local path = scratch.file("script.lua", 'local lt = require("lunatensor") ' .. code)
  local output, succeeded = host.run_file(process.quote(path), environment)
  return succeeded and output or error(output, 2)
end

return host
