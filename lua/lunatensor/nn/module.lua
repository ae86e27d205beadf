--- Modules: callable objects whose fields hold parameters and other modules.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local errors = require("lunatensor.util.errors")
local fields = require("lunatensor.nn.fields")
local hooks = require("lunatensor.nn.hooks")
local parameters = require("lunatensor.nn.parameters")
local printing = require("lunatensor.nn.printing")
local protocol = require("lunatensor.tensor.protocol")
local scope = require("lunatensor.tensor.scope")
local stray_options = require("lunatensor.util.stray_options")
local tables = require("lunatensor.util.tables")

--- A user's field wins over a method of the same name, so the library calls these as `Module.eval(model)`.
---@class lt.Module
---@field training boolean
---@field init? fun(self: lt.Module, ...: any)
---@field forward? fun(self: lt.Module, ...: any): ...
---@field describe? fun(self: lt.Module): string its settings, for printing
---@field input_specs? fun(self: lt.Module, names: string[]): table what `lt.trace` passes for those names
---@field usual_inputs? fun(self: lt.Module): string[] the names of those that a plain forward takes
---@field shard_rules? fun(self: lt.Module): table[] its predefined plan
---@field [string] any
---@overload fun(...: any): ...
local Module = {}

local module = { Module = Module }

--- The kind, for `check`.
module.kind = check.kind("a module", fields.is_module)

-- Methods of every module that are written elsewhere, and loaded on first use: name = { module, field }.
local LAZY = {
  add_adapter = { "nn.adapters", "add_adapter" },
  list_adapters = { "nn.adapters", "list_adapters" },
  load_adapter = { "nn.adapters.peft", "load_adapter" },
  merge_adapter = { "nn.adapters", "merge_adapter" },
  remove_adapter = { "nn.adapters", "remove_adapter" },
  save_adapter = { "nn.adapters.peft", "save_adapter" },
  use_adapter = { "nn.adapters", "use_adapter" },
  rewrite = { "nn.rewrite", "rewrite" },
  shard = { "parallel.shard", "shard" },
  shard_plan = { "parallel.shard", "shard_plan" },
  unshard = { "parallel.shard", "unshard" },
}

module.LAZY = LAZY

setmetatable(Module --[[@as table]], {
  __index = function(_, name)
    return LAZY[name] and stray_options.guard(name, require("lunatensor." .. LAZY[name][1])[LAZY[name][2]])
  end,
})

local function expect(caller, self)
  if fields.is_module(self) then return self end
  errors.raise("%s: call it on a module, with a colon, not on %s", caller, errors.describe(self))
end

--- Its float tensors, but for buffers, by name. A tied one is there once, under its first name. Except on LuaJIT,
--- `pairs` goes through them in the order of `named_parameters`.
---@return table<string, lt.Tensor>
function Module:parameters()
  return tables.ordered(parameters.of(expect("parameters", self)))
end

--- An iterator over its parameters, in the order of their names, which is the same in every process.
---@return fun(): string, lt.Tensor
function Module:named_parameters()
  return tables.named_pairs(parameters.of(expect("named_parameters", self)))
end

--- Like `named_parameters`, for those that training changes. With an active adapter, that is the adapter's alone.
---@return fun(): string, lt.Tensor
function Module:trainable_parameters()
  local all = parameters.of(expect("trainable_parameters", self))
  local frozen, trainable = require("lunatensor.nn.adapters").frozen(self), {}
  for name, x in pairs(all) do
    if not frozen[x] then trainable[name] = x end
  end
  return tables.named_pairs(trainable)
end

---@class lt.StrictOptions
---@field strict? boolean false leaves a tensor that has no value as it is, rather than raise

--- Copies values into its parameters, all or none. Every parameter must be there, unless `strict` is false.
---@param values table<string, lt.Tensor>
---@param options? lt.StrictOptions
---@return lt.Module self
function Module:load_parameters(values, options)
  parameters.assign(expect("load_parameters", self), values, options)
  return self
end

--- Its parameters and buffers, under each of their names, for `lt.safetensors.save`. They are not copies.
---@return table<string, lt.Tensor>
function Module:state_dict()
  return tables.ordered(parameters.tensors(expect("state_dict", self)))
end

--- Copies values into its parameters and buffers, all or none. Each must be there, unless `strict` is false.
---@param values table<string, lt.Tensor>
---@param options? lt.StrictOptions
---@return lt.Module self
function Module:load_state_dict(values, options)
  parameters.assign_state(expect("load_state_dict", self), values, options)
  return self
end

--- Itself as "", and every module inside it, by path.
---@return table<string, lt.Module>
function Module:modules()
  local found = {}
  fields.walk(expect("modules", self), function(path, value)
    if not class.is(value) then found[path] = value end
  end)
  return tables.ordered(found)
end

--- Calls a function after each call of a module inside this one, with its output and then its arguments. What the
--- function returns takes the output's place, and nil keeps it. Hooks hold in eager calls, in tasks and in the trainer.
---@param path string as `modules` names it, in which `*` is any one part; "" is the module itself
---@param f function
---@param options? lt.HookOptions
---@return lt.Hook
function Module:hook(path, f, options)
  return hooks.add(Module.modules(expect("hook", self)), path, f, options)
end

--- Puts it, and every module inside it, in training mode; or in eval mode, given false.
---@param training? boolean
---@return lt.Module self
function Module:train(training)
  training = check.argument("train", "the mode", training, check.default(check.boolean, true))
  for _, each in pairs(Module.modules(expect("train", self))) do
    each.training = training
  end
  return self
end

--- Turns dropout off.
---@return lt.Module self
function Module:eval()
  return Module.train(expect("eval", self), false)
end

--- Lets go of the memory of all its tensors now.
function Module:close()
  for _, x in pairs(parameters.tensors(expect("close", self))) do
    x:close()
  end
end

stray_options.guard_all(Module --[[@as table]])

-- These are looked up in the class, so that a field of the same name is not mistaken for one.
local function method(self, name)
  return getmetatable(self)[name]
end

---@type lt.ModuleProtocol
local PROTOCOL = {
  parameters = parameters.of,
  tensors = parameters.tensors,
  modules = Module.modules,
  parts = function(self, visit)
    fields.walk(self, function(path, part)
      visit(path, part, class.is(part) and not parameters.is_parameter(part --[[@as lt.Tensor]]))
    end)
  end,
  fields = fields.watched,
  private = fields.private,
  inputs = function(self, names)
    if method(self, "input_specs") then return method(self, "input_specs")(self, names) end
    return errors.raise(
      "trace: %s doesn't know its inputs by name: give an lt.input for each argument",
      errors.describe(self)
    )
  end,
  usual_arguments = function(self)
    local names = method(self, "usual_inputs") and method(self, "usual_inputs")(self)
    return names and { method(self, "input_specs")(self, names) }
  end,
  shard_rules = function(self)
    return method(self, "shard_rules") and method(self, "shard_rules")(self)
  end,
}

local function run(self, ...)
  local forward, state, trace = self.forward, fields.watched(self), scope.current().trace
  if not forward then errors.raise("%s has no forward method", getmetatable(self).__name) end
  if trace and state.forward and trace.dependencies.policy.eager_for_code then
    trace:abandon(errors.describe(self) .. " has a forward of its own")
  end
  local attached = scope.depend(state, protocol.HOOKS, true)
  if attached then return hooks.call(attached, forward, self, ...) end
  return forward(self, ...)
end

local function call(self, ...)
  local rewriter = scope.current().rewriter
  if rewriter then return rewriter:inside(self, protocol.call, self, run, ...) end
  return protocol.call(self, run, ...)
end

local function construct(Class, ...)
  local self = fields.new(Class)
  self.training = true
  if Class.init then Class.init(self, ...) end
  return self
end

--- A class of modules. Calling it makes one and calls `init`; calling that calls `forward`.
---@param name string
---@param parent? table another class, whose methods it inherits
---@return lt.Module
function module.class(name, parent)
  check.argument("module", "the name", name, check.string)
  if parent ~= nil and not (type(parent) == "table" and rawget(parent, "__module")) then
    errors.raise("module: the parent must be a class that lt.nn.module made, not %s", errors.describe(parent))
  end
  local Class = {
    __name = name,
    __module = PROTOCOL,
    __call = call,
    __close = Module.close,
    __index = fields.get,
    __len = fields.length,
    __newindex = fields.set,
    __pairs = fields.pairs,
    __tostring = printing.text,
  }
  local function text()
    return "module class " .. name
  end
  return setmetatable(
    Class,
    { __name = "module class", __index = parent or Module, __call = construct, __tostring = text }
  )
end

return module
