--- The interface through which tensors, graphs and sharding use a module, without depending on `nn`. A module's
--- metatable has it as the field `__module`.

---@class lt.ModuleProtocol
---@field parameters fun(module: table): table<string, lt.Tensor> by name; a tied one under its first name only
---@field tensors fun(module: table): table<string, lt.Tensor> parameters and buffers, under all of their names
---@field modules fun(module: table): table<string, table> itself as "", and every module inside it, by path
---@field parts fun(module: table, visit: fun(path: string, part: table, is_buffer: boolean)) visits its modules and tensors
---@field fields fun(module: table): table the values of its fields, as `scope.depend` gets them
---@field ["private"] fun(module: table): table a place for the library's own data about it, which lives as long as it does
---@field inputs fun(module: table, names: string[]): table the argument of `lt.input`s that `lt.trace` passes
---@field usual_arguments fun(module: table): table? those of a plain forward, as `lt.input`s, if it knows them
---@field shard_rules fun(module: table): table? the predefined plan

local scope = require("lunatensor.tensor.scope")
local whole_results = require("lunatensor.tensor.sharding.whole_results")

local protocol = {}

--- The key of a module's hooks among its fields, which no field of a user's can have.
protocol.HOOKS = {}

--- nil unless the value is a module.
---@param value any
---@return lt.ModuleProtocol?
function protocol.of(value)
  local class = getmetatable(value)
  return type(class) == "table" and rawget(class, "__module") or nil
end

--- The Lua pattern for a module's path in which `*` is any one part.
---@param path string
---@return string
function protocol.path_pattern(path)
  return "^" .. path:gsub("%p", "%%%0"):gsub("%%%*", "[^.]+") .. "$"
end

--- Calls `forward(module, ...)`, so that a trace knows which module its nodes belong to.
---@param module table
---@param forward function
---@param ... any
---@return any ...
function protocol.call(module, forward, ...)
  local trace = scope.current().trace
  if not trace then return whole_results.call(forward, module, ...) end
  return trace:call_module(module, forward, ...)
end

return protocol
