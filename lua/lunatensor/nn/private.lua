--- A table on each module for the library's own data, which no walk over its fields sees.

local KEY = {}

---@param module lt.Module
---@return table
return function(module)
  if not rawget(module, KEY) then rawset(module, KEY, {}) end
  return rawget(module, KEY)
end
