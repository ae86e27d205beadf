--- Raising errors that point at the user's line and say what was given.

local core = require("lunatensor.util.core")

local errors = {}

--- "file:line" of the innermost function that is not the library's.
errors.where = core.where

--- Raises `format`, filled in as by `string.format`.
---@param format string
---@param ... any
---@return any never
function errors.raise(format, ...)
  local where = core.where()
  error((where and where .. ": " or "") .. format:format(...), 0)
end

--- A short account of any value, for messages: `3`, `'text'`, `nil`, `a table`, `a tensor`.
--- A class names itself with `__name` in its metatable.
---@param value any
---@return string
function errors.describe(value)
  local kind = type(value)
  if kind == "string" then return "'" .. (#value > 60 and value:sub(1, 57) .. "..." or value) .. "'" end
  if kind == "number" then return (tostring(value):gsub(",", ".")) end
  if kind == "nil" or kind == "boolean" then return tostring(value) end
  local class = getmetatable(value)
  local name = type(class) == "table" and rawget(class, "__name") or kind
  return (name:find("^[aeioAEIO]") and "an " or "a ") .. name
end

--- A caught error's message without the "file:line: " before it, for use inside another message.
---@param message any
---@return string
function errors.cause(message)
  return (tostring(message):gsub("^[^\n]-:%d+: ", "", 1))
end

local function finish(cleanup, ok, ...)
  cleanup(ok)
  if not ok then error((...), 0) end
  return ...
end

--- Calls `body(...)`, then `cleanup` whether or not it raised, and passes its results or its error on.
---@param body function
---@param cleanup fun(succeeded: boolean)
---@param ... any
---@return any ...
function errors.finally(body, cleanup, ...)
  return finish(cleanup, pcall(body, ...))
end

return errors
