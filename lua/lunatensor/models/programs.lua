--- The compiled functions that tasks run, kept for as long as their model lives.

local compile = require("lunatensor.graph.compile")
local fields = require("lunatensor.nn.fields")
local lora = require("lunatensor.nn.adapters.lora")
local scope = require("lunatensor.tensor.scope")

local programs = {}

local EVAL = { training = false }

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

--- All of a model's programs, each with its revision when that was last asked for.
---@return table<lt.Compiled, integer>
local function all_of(model)
  local private = programs.private(model)
  private.programs = private.programs or setmetatable({}, { __mode = "k" })
  return private.programs
end

--- `forward(model, ...)` as a new compiled function of `...`. It is traced in eval mode, while the model, which another
--- job may be training, stays as it is. It runs eagerly while a hook or a `forward` needs that.
---
--- `adapting(...)` gives the function that stands in for every layer's adapters. So the program never looks at those,
--- and loading, choosing or removing one doesn't outdate it.
---@param model lt.Model
---@param forward function
---@param adapting fun(...: any): lt.Adapting
---@return lt.Compiled
function programs.new(model, forward, adapting)
  local program = compile.hidden(function(...)
    return scope.with({ overrides = EVAL, adapt = adapting(...) }, forward, model, ...)
  end, "task")
  all_of(model)[program] = 0
  return program
end

--- The `adapting` for one adapter, or for none.
---@param adapter lt.Adapter|false
---@return fun(): lt.Adapting
function programs.under(adapter)
  local function adapt(x, y, layer)
    return lora.apply(adapter, x, y, layer)
  end
  return function()
    return adapt
  end
end

--- Like `new`, for one adapter or none. The program is kept until that adapter is removed.
---@param model lt.Model
---@param forward function
---@param adapter lt.Adapter|false
---@return lt.Compiled
function programs.of(model, forward, adapter)
  local by_adapter = branch(programs.private(model), "by_adapter")
  for other in pairs(by_adapter) do
    if other and other.removed then by_adapter[other] = nil end
  end
  local by_forward = branch(by_adapter, adapter)
  by_forward[forward] = by_forward[forward] or programs.new(model, forward, programs.under(adapter))
  return by_forward[forward]
end

--- How often the programs that the model still has were traced.
---@param model lt.Model
---@return integer
function programs.trace_count(model)
  local count = 0
  for program in pairs(all_of(model)) do
    count = count + program.trace_count
  end
  return count
end

--- A number that grows when the model's hooks or fields change, and with each call while it runs eagerly. Keys and
--- values that were computed under another number must not be used for a new prompt.
---@param model lt.Model
---@return integer
function programs.revision(model)
  local private, revisions = programs.private(model), all_of(model)
  for program, before in pairs(revisions) do
    revisions[program] = compile.revision(program)
    private.revision = (private.revision or 0) + revisions[program] - before
  end
  return private.revision or 0
end

return programs
