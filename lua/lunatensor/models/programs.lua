--- The compiled functions that tasks run, kept for as long as their model lives.

local adapters = require("lunatensor.nn.adapters")
local compile = require("lunatensor.graph.compile")
local scope = require("lunatensor.tensor.scope")

local programs = {}

---@type table<lt.Model, table<function, table<string, lt.Compiled>>>
local compiled = setmetatable({}, { __mode = "k" })

local function branch(parent, key)
  parent[key] = parent[key] or {}
  return parent[key]
end

--- The adapter that a piece of work uses from start to end, or false for none.
---@param caller string
---@param model lt.Model
---@param wanted? string|false nil is the model's active one
---@return string|false
function programs.adapter(caller, model, wanted)
  if wanted == nil then return adapters.active(model) end
  if wanted then adapters.expect(caller, model, wanted) end
  return wanted
end

--- `forward(model, ...)` as a compiled function of `...`. It is traced in eval mode and under that adapter, while the
--- model, which another job may be training, stays as it is.
---@param model lt.Model
---@param forward function
---@param adapter string|false
---@return lt.Compiled
function programs.of(model, forward, adapter)
  local by_adapter, key = branch(branch(compiled, model), forward), adapter or ""
  if not by_adapter[key] then
    local fields = { overrides = { training = false, active_adapter = adapter } }
    by_adapter[key] = compile.new(function(...)
      return scope.with(fields, forward, model, ...)
    end)
  end
  return by_adapter[key]
end

--- How often the model has been traced for tasks.
---@param model lt.Model
---@return integer
function programs.trace_count(model)
  local count = 0
  for _, by_adapter in pairs(compiled[model] or {}) do
    for _, program in pairs(by_adapter) do
      count = count + program.trace_count
    end
  end
  return count
end

return programs
