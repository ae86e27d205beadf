--- The compiled functions that tasks run, kept for as long as their model lives.

local adapters = require("lunatensor.nn.adapters")
local compile = require("lunatensor.graph.compile")
local fields = require("lunatensor.nn.fields")
local scope = require("lunatensor.tensor.scope")

local programs = {}

local function branch(parent, key)
  parent[key] = parent[key] or {}
  return parent[key]
end

--- A place for what depends on how this very model computes, such as its programs and its engine. A model that
--- `rewrite` made shares `fields.private` with its original, but not this.
---@param model lt.Model
---@return table
function programs.private(model)
  return fields.unshared(model)
end

---@return table<function, table<string, lt.Compiled>>
local function compiled(model)
  return branch(programs.private(model), "programs")
end

local function sum_over_programs(model, measure)
  local sum = 0
  for _, by_adapter in pairs(compiled(model)) do
    for _, program in pairs(by_adapter) do
      sum = sum + measure(program)
    end
  end
  return sum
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
--- model, which another job may be training, stays as it is. It runs eagerly while a hook or a `forward` needs that.
---@param model lt.Model
---@param forward function
---@param adapter string|false
---@return lt.Compiled
function programs.of(model, forward, adapter)
  local by_adapter, key = branch(compiled(model), forward), adapter or ""
  if not by_adapter[key] then
    local mode = { overrides = { training = false, active_adapter = adapter } }
    by_adapter[key] = compile.hidden(function(...)
      return scope.with(mode, forward, model, ...)
    end, "task")
  end
  return by_adapter[key]
end

--- How often the model has been traced for tasks.
---@param model lt.Model
---@return integer
function programs.trace_count(model)
  return sum_over_programs(model, function(program)
    return program.trace_count
  end)
end

--- A number that changes when the model's hooks or fields do, and with each call while it runs eagerly. Keys and values
--- that were computed under another number must not be used for a new prompt.
---@param model lt.Model
---@return integer
function programs.revision(model)
  return sum_over_programs(model, compile.revision)
end

return programs
