--- Hooks: a user's functions that see, and may replace, what goes into a module, what comes out, or its gradient.
---
--- A module's hooks are a list among its fields, which is replaced and never changed, so traces are guarded on it.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local custom_gradient = require("lunatensor.tensor.autograd.custom_gradient")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local fields = require("lunatensor.nn.fields")
local protocol = require("lunatensor.tensor.protocol")
local scope = require("lunatensor.tensor.scope")
local stray_options = require("lunatensor.util.stray_options")
local tables = require("lunatensor.util.tables")

---@class lt.HookOptions
---@field before? boolean call it before the module, with the arguments; what it returns replaces the first of them
---@field gradient? boolean call it in the backward pass, with the gradient of the output, or with `before` of the first argument
---@field traceable? boolean it only computes with tensors, so it may be traced once and then run inside fused programs

local OPTIONS = { before = check.boolean, gradient = check.boolean, traceable = check.boolean }

--- A hook on one module.
---@class lt.AttachedHook: lt.HookOptions
---@field f function
---@field name string for messages

---@class lt.Hook
---@field package path string
---@field package attached table<lt.Module, lt.AttachedHook>
local Hook = { __name = "hook", __opaque = true }
Hook.__index = Hook

local hooks = {}

local function set_hooks(module, added, removed)
  local state, list = fields.watched(module), {}
  for _, hook in ipairs(state[protocol.HOOKS] or {}) do
    if hook ~= removed then list[#list + 1] = hook end
  end
  list[#list + 1] = added
  scope.change(state, protocol.HOOKS --[[@as any]], list[1] and list)
end

--- Takes the hook off its modules. A second call does nothing.
function Hook:remove()
  check.self("remove", self, Hook)
  for module, hook in pairs(self.attached) do
    set_hooks(module, nil, hook)
  end
  self.attached = {}
end

stray_options.guard_all(Hook)
Hook.__close = Hook.remove

function Hook:__tostring()
  return ("hook on '%s'%s"):format(self.path, next(self.attached) and "" or " (removed)")
end

---@param modules table<string, lt.Module> by path
---@param path string
---@param f function
---@param options? lt.HookOptions
---@return lt.Hook
function hooks.add(modules, path, f, options)
  local pattern = protocol.path_pattern(check.argument("hook", "the path", path, check.string))
  check.argument("hook", "the hook", f, check.callable)
  options = check.options("hook", options, OPTIONS)
  local attached = {}
  for name, module in tables.named_pairs(modules) do
    if name:find(pattern) and not attached[module] then
      attached[module] = tables.merge(options, { f = f, name = ("the hook on '%s'"):format(name) })
    end
  end
  if not next(attached) then
    errors.raise("hook: no module has the path '%s'%s", path, check.suggest(path, tables.sorted_keys(modules)))
  end
  for module, hook in pairs(attached) do
    set_hooks(module, hook)
  end
  return setmetatable({ path = path, attached = attached }, Hook)
end

local function named_results(hook, ok, ...)
  if ok then return ... end
  local problem = ...
  if type(problem) ~= "string" then error(problem, 0) end
  local where, cause = problem:match("^([^\n]-:%d+: )(.*)$")
  error((where or "") .. hook.name .. ": " .. (cause or problem), 0)
end

local function run(hook, ...)
  return named_results(hook, pcall(hook.f, ...))
end

--- Puts what a hook returned in place of the first `count` values, but for nils.
local function replace(hook, values, count, ...)
  for i = 1, math.min(count, select("#", ...)) do
    local value = select(i, ...)
    if value ~= nil and class.is(values[i]) and not class.is(value) then
      errors.raise("%s must return a tensor or nil, not %s", hook.name, errors.describe(value))
    end
    if value ~= nil then values[i] = value end
  end
end

local function identity(x)
  return x
end

local function with_gradient_hook(hook, x)
  if not (class.is(x) and dtypes.is_float[x._dtype]) then
    local given = class.is(x) and "one of " .. x._dtype or errors.describe(x)
    errors.raise("%s: only a float tensor has a gradient, not %s", hook.name, given)
  end
  return custom_gradient.call(hook.name, identity, function(grad)
    local replaced = run(hook, grad)
    return replaced == nil and grad or replaced
  end, x)
end

--- Without a tape there will be no backward pass, unless `lt.trace` is making a graph that may be differentiated later.
local function is_active(hook, current)
  return not hook.gradient
    or current.tapes[1]
    or (current.trace and not current.trace.dependencies.policy.eager_for_hooks)
end

--- The hooks of one side that apply now. Those on gradients come last, so that they see the value that the next module
--- gets, and in reverse, since the backward pass meets the last one first.
local function select_hooks(attached, before)
  local current, selected, count = scope.current(), {}, 0
  for _, hook in ipairs(attached) do
    if is_active(hook, current) and (hook.before or false) == before then
      if current.trace and current.trace.dependencies.policy.eager_for_hooks and not hook.traceable then
        current.trace:abandon(hook.name .. " is not marked traceable")
      end
      table.insert(selected, count + 1, hook)
      if not hook.gradient then count = count + 1 end
    end
  end
  return selected
end

--- Calls `forward(module, ...)` between its hooks, which run in the order in which they were added.
---@param attached lt.AttachedHook[]
---@param forward function
---@param module lt.Module
---@param ... any
---@return any ...
function hooks.call(attached, forward, module, ...)
  local arguments, before, after = compat.pack(...), select_hooks(attached, true), select_hooks(attached, false)
  for _, hook in ipairs(before) do
    if hook.gradient then
      arguments[1] = with_gradient_hook(hook, arguments[1])
    else
      replace(hook, arguments, arguments.n, run(hook, compat.unpack(arguments, 1, arguments.n)))
    end
  end
  local results = compat.pack(forward(module, compat.unpack(arguments, 1, arguments.n)))
  for _, hook in ipairs(after) do
    if hook.gradient then
      results[1] = with_gradient_hook(hook, results[1])
    else
      replace(hook, results, 1, run(hook, results[1], compat.unpack(arguments, 1, arguments.n)))
    end
  end
  return compat.unpack(results, 1, results.n)
end

return hooks
