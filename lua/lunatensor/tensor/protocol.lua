--- All that tensors, graphs and sharding know of a module. Its metatable has a field `__module`, a table of:

---@class lt.ModuleProtocol
---@field parameters fun(module: table): table<string, lt.Tensor> by name; a tied one under its first name only
---@field tensors fun(module: table): table<string, lt.Tensor> parameters and buffers, under all of their names
---@field modules fun(module: table): table<string, table> itself as "", and every module inside it, by path
---@field inputs fun(module: table, names: string[]): table the argument of `lt.input`s that `lt.trace` passes
---@field usual_arguments fun(module: table): table? those of a plain forward, as `lt.input`s, if it knows them
---@field shard_rules fun(module: table): table? the predefined plan

local scope = require("lunatensor.tensor.scope")
local whole_results = require("lunatensor.tensor.sharding.whole_results")

local protocol = {}

--- nil unless the value is a module.
---@param value any
---@return lt.ModuleProtocol?
function protocol.of(value)
  local class = getmetatable(value)
  return type(class) == "table" and rawget(class, "__module") or nil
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
