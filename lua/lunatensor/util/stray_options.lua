--- Refuses a table of options that a public function has no place for, as in `x:relu({ inplace = true })`. Lua would
--- drop it in silence. Any other trailing value is still ignored, since calls pass those by accident: `f(text:gsub(a, b))`.

local errors = require("lunatensor.util.errors")
local tables = require("lunatensor.util.tables")

local stray_options = {}

---@type table<function, function>
local originals = setmetatable({}, { __mode = "k" })

local IS_SETTING = { boolean = true, number = true, string = true }

--- Raises if one of the values is a plain table with a named boolean, number or string. A table of tensors, such as
--- the gradients that follow a loss, is no table of options.
---@param caller string
---@param ... any what was given after the last argument
function stray_options.refuse(caller, ...)
  for i = 1, select("#", ...) do
    local extra = select(i, ...)
    if type(extra) == "table" and not getmetatable(extra) then
      for name, value in tables.sorted_pairs(extra) do
        if type(name) == "string" and IS_SETTING[type(value)] then
          errors.raise("%s: takes no options there, and was given '%s'", caller, name)
        end
      end
    end
  end
end

--- The function, made to refuse options after its last parameter. One with `...` is returned as it is, and so is any
--- other value; so are all where the host has removed the `debug` library, which counts the parameters.
---@generic T
---@param name string
---@param f T
---@return T
function stray_options.guard(name, f)
  local about = type(f) == "function" and debug and debug.getinfo and debug.getinfo(f, "u")
  if not about or about.isvararg then return f end
  local count = about.nparams
  local function guarded(...)
    if select("#", ...) > count then stray_options.refuse(name, select(count + 1, ...)) end
    return f(...)
  end
  originals[guarded] = f
  return guarded
end

--- Guards each function of a class, or of a table of functions, in place. Metamethods are left alone.
---@param functions table
function stray_options.guard_all(functions)
  for name, f in next, functions do
    if type(name) == "string" and not name:find("^_") then functions[name] = stray_options.guard(name, f) end
  end
end

--- The function that a guard stands before; any other value as it is.
---@param f any
---@return any
function stray_options.original(f)
  return originals[f] or f
end

return stray_options
