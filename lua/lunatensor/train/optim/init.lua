--- `lt.optim`. An optimizer's state is placed as its parameters are, and is written in place.

local algorithms = require("lunatensor.train.optim.algorithms")
local changes = require("lunatensor.tensor.changes")
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor")
local compile = require("lunatensor.graph.compile")
local create = require("lunatensor.tensor.ops.create")
local errors = require("lunatensor.util.errors")
local gradients = require("lunatensor.tensor.autograd.gradients")
local jobs = require("lunatensor.util.jobs")
local memory = require("lunatensor.tensor.memory")
local ops = require("lunatensor.tensor.ops")
local placement = require("lunatensor.tensor.sharding.placement")
local safetensors = require("lunatensor.io.safetensors")
local schedules = require("lunatensor.train.optim.schedules")
local scope = require("lunatensor.tensor.scope")
local shapes = require("lunatensor.tensor.sizes.shapes")
local sharding = require("lunatensor.tensor.sharding")
local stored_tensors = require("lunatensor.train.stored_tensors")
local stray_options = require("lunatensor.util.stray_options")
local subjects = require("lunatensor.train.optim.subjects")
local tables = require("lunatensor.util.tables")

---@class lt.Trainable
---@field name string
---@field tensor lt.Tensor plain float32, or sharded
---@field decays? boolean
---@field group? table the options that its parameter group has of its own

---@class lt.Optimizer
---@field package algorithm string
---@field package options table
---@field package parameters lt.Trainable[]
---@field package slots table<string, lt.Tensor>[] for each parameter
---@field package steps lt.Tensor how many it has taken
---@field package replicas? lt.Group each of which keeps a part of the state, and updates that part of a parameter
---@field package measure lt.Compiled
---@field package update lt.Compiled
local Optimizer = { __name = "optimizer" }
Optimizer.__index = Optimizer

local optimizers = {}

local VERSION_KEY, VERSION = "lunatensor_optimizer", "1"

--- The kind, for `check`.
optimizers.kind = check.kind("an optimizer", function(value)
  return getmetatable(value) == Optimizer
end)

local function options_for(self, parameter)
  return tables.merge(self.options, parameter.group, not parameter.decays and { weight_decay = 0 } or nil)
end

--- What this process updates of a parameter or a gradient. Where the state is split, a process has only one rank.
local function own_part(self, x)
  return self.replicas and class.parts(x)[1] or x
end

local function as_slot(self, x)
  local part = own_part(self, x)
  if not self.replicas or #part._shape == 0 then return part end
  return sharding.place(part, placement.even(self.replicas, 1, part:size(1)))
end

local function from_slot(self, slot, like)
  if not (self.replicas and class.pieces(like)) then return slot end
  return sharding.wrap({ sharding.replicate(slot) }, like._placement, like._shape)
end

---@param algorithm string
---@param parameters lt.Trainable[]
---@param options table the algorithm's, and `weight_decay`
---@param replicas? lt.Group to split the state over
---@return lt.Optimizer
function optimizers.new(algorithm, parameters, options, replicas)
  local self = { algorithm = algorithm, options = options, parameters = parameters, replicas = replicas }
  self.steps = create.zeros({})
  self.slots = tables.map(parameters, function(parameter)
    local slots = {}
    for _, name in ipairs(algorithms[algorithm].slots(options_for(self, parameter))) do
      slots[name] = as_slot(self, ops.zeros_like(parameter.tensor))
    end
    return slots
  end)
  return setmetatable(self, Optimizer)
end

--- The length of all the gradients together.
---@param grads lt.Tensor[]
---@return lt.Tensor
function optimizers.norm(grads)
  local sum = ops.sum_of_squares(grads[1])
  for i = 2, #grads do
    sum = sum + ops.sum_of_squares(grads[i])
  end
  return sum:sqrt()
end

--- The factor that brings gradients of that norm within a limit, which may be 0 for none.
---@param norm lt.Tensor
---@param limit number
---@return lt.Tensor
function optimizers.clipping(norm, limit)
  return limit > 0 and (limit / (norm + 1e-6)):clamp(0, 1) or create.ones({})
end

--- Takes a step along `scale` times the gradients. It can be traced.
---@param self lt.Optimizer
---@param grads lt.Tensor[] in the order of the parameters
---@param rate lt.Tensor in place of its `learning_rate`, to which groups' own rates keep their ratio
---@param scale lt.Tensor
function optimizers.apply(self, grads, rate, scale)
  local step = self.steps:add_(1)
  for i, parameter in ipairs(self.parameters) do
    local x, grad, options = own_part(self, parameter.tensor), own_part(self, grads[i]), options_for(self, parameter)
    local own, usual = options.learning_rate, self.options.learning_rate
    local scalars = { rate = own == usual and rate or rate * (own / usual), scale = scale, step = step }
    algorithms[self.algorithm].update(options, x, grad, self.slots[i], scalars)
  end
end

--- Its parameters.
---@param self lt.Optimizer
---@return lt.Tensor[]
function optimizers.tensors(self)
  return tables.map(self.parameters, function(parameter)
    return parameter.tensor
  end)
end

--- The algorithm and its options, with those of each group as "group 1 learning_rate" and so on.
---@param self lt.Optimizer
---@return table
function optimizers.settings(self)
  local settings, count, last = tables.merge(self.options, { algorithm = self.algorithm }), 0, nil
  for _, parameter in ipairs(self.parameters) do
    if parameter.group ~= last then
      count, last = count + 1, parameter.group
    end
    local size = ("group %d tensors"):format(count)
    for name, value in pairs(last and tables.merge(last, { tensors = (settings[size] or 0) + 1 }) or {}) do
      settings[("group %d %s"):format(count, name)] = value
    end
  end
  return settings
end

--- Places its state as the parameters are, which may have been sharded since it was made.
---@param self lt.Optimizer
function optimizers.follow_parameters(self)
  for i, parameter in ipairs(self.parameters) do
    local where = parameter.tensor._placement
    for _, slot in tables.sorted_pairs(self.slots[i]) do
      if not placement.same(slot._placement, where) then class.rebind(slot, sharding.place(slot, where)) end
    end
  end
end

--- Its state by name, in the shapes of the whole parameters.
---@param self lt.Optimizer
---@return table<string, lt.Tensor>
function optimizers.state(self)
  local state = { steps = self.steps }
  for i, parameter in ipairs(self.parameters) do
    for name, slot in tables.sorted_pairs(self.slots[i]) do
      state[name .. "." .. parameter.name] = from_slot(self, slot, parameter.tensor)
    end
  end
  return state
end

--- Takes back what `state` gave, however it was sharded then. A file that doesn't fit changes nothing.
---@param self lt.Optimizer
---@param path string
function optimizers.restore(self, path)
  local copies = { { name = "steps", shape = {}, target = self.steps } }
  for i, parameter in ipairs(self.parameters) do
    local x = parameter.tensor
    for name, slot in tables.sorted_pairs(self.slots[i]) do
      copies[#copies + 1] = { name = name .. "." .. parameter.name, shape = x._shape, target = slot }
      copies[#copies].place = function(stored)
        return as_slot(self, sharding.place(stored, x._placement))
      end
    end
  end
  stored_tensors.copy(path, copies, function(reader)
    local version = reader.metadata[VERSION_KEY] or VERSION
    if version ~= VERSION then
      errors.raise("%s has the format version %s, and this lunatensor reads version %s", path, version, VERSION)
    end
    if #reader.names > #copies then
      errors.raise("%s is of another optimizer: it has %d tensors, not %d", path, #reader.names, #copies)
    end
  end)
end

--- A gradient goes by the name that the optimizer has for its parameter, or else by the one that `value_and_grad` had.
--- So the gradients of a whole model serve an optimizer of its parts.
local function in_order(self, given)
  local named = subjects.by_name(given)
  return tables.map(self.parameters, function(parameter)
    local grad = named[parameter.name] or named[gradients.name_of(parameter.tensor) or false]
    local shape = parameter.tensor._shape
    local label = parameter.name == "" and "the parameter" or "'" .. parameter.name .. "'"
    if not grad then errors.raise("step: there is no gradient for %s in %s", label, errors.describe(given)) end
    if not shapes.require_same(grad._shape, shape) then
      errors.raise(
        "step: %s has the shape %s, but its gradient %s",
        label,
        shapes.text(shape),
        shapes.text(grad._shape)
      )
    end
    return grad
  end)
end

local SCALAR = check.kind("a 0-d tensor", function(value)
  return class.is(value) and #value._shape == 0
end)

---@class lt.StepOptions
---@field learning_rate? number|lt.Tensor for this step; groups' own rates change by the same factor
---@field max_grad_norm? number longer gradients are scaled down to it

local STEP_OPTIONS = {
  learning_rate = check.either(check.non_negative, SCALAR),
  max_grad_norm = check.default(check.non_negative, 0),
}

--- Updates the parameters in place. Outside a trace, gradients that are not finite raise and change nothing.
---@param grads lt.Tensor|table as `lt.value_and_grad` gives them
---@param options? lt.StepOptions
---@return lt.Tensor norm of the gradients, before clipping
function Optimizer:step(grads, options)
  check.self("step", self, Optimizer)
  options = check.options("step", options, STEP_OPTIONS)
  local listed, rate = in_order(self, grads), options.learning_rate or self.options.learning_rate
  local norm = self.measure(listed)
  if not scope.current().trace and not check.non_negative.accept(norm:item()) then
    errors.raise("step: the norm of the gradients is not finite, so no parameter was changed")
  end
  rate = class.is(rate) and rate or memory.tensor(rate)
  local scale = optimizers.clipping(norm, options.max_grad_norm)
  changes.writing(optimizers.tensors(self), jobs.uncancellable, compile.prepare(self.update, listed, rate, scale))
  return norm
end

--- Writes its state, such as AdamW's moments and the count of steps, to a safetensors file.
---@param path string
function Optimizer:save(path)
  check.self("save", self, Optimizer)
  check.argument("save", "the path", path, check.path)
  safetensors.save(path, optimizers.state(self), { metadata = { [VERSION_KEY] = VERSION } })
end

--- Takes back the state that an optimizer of the same parameters saved. Its options stay as they are.
---@param path string
---@return lt.Optimizer self
function Optimizer:load(path)
  check.self("load", self, Optimizer)
  scope.outside(optimizers.restore, self, check.argument("load", "the path", path, check.path))
  return self
end

--- Lets go of its state now.
function Optimizer:close()
  check.self("close", self, Optimizer)
  self.steps:close()
  for _, slots in ipairs(self.slots) do
    for _, slot in pairs(slots) do
      slot:close()
    end
  end
end

Optimizer.__close = Optimizer.close

function Optimizer:__tostring()
  local count = #self.parameters
  local rate = errors.describe(self.options.learning_rate)
  return ("%s optimizer of %d tensor%s, learning_rate %s"):format(self.algorithm, count, count == 1 and "" or "s", rate)
end

stray_options.guard_all(Optimizer)

---@class lt.OptimizerOptions
---@field learning_rate? number 0.001 by default
---@field weight_decay? number of every parameter; 0 by default

local OPTIONS =
  { learning_rate = check.default(check.non_negative, 1e-3), weight_decay = check.default(check.non_negative, 0) }

local function public(algorithm, subject, options)
  local schema = tables.merge(OPTIONS, algorithms[algorithm].options)
  options = check.options(algorithm, options, schema)
  local parameters = subjects.parameters(algorithm, subject, schema)
  for _, parameter in ipairs(options.learning_rate == 0 and parameters or {}) do
    if parameter.group and (parameter.group.learning_rate or 0) > 0 then
      errors.raise("%s: groups' rates are scaled with learning_rate, so that cannot be 0: give 0 to a group", algorithm)
    end
  end
  local self = optimizers.new(algorithm, parameters, options)
  self.measure = compile.new(optimizers.norm)
  self.update = compile.new(function(...)
    optimizers.apply(self, ...)
  end)
  return self
end

optimizers.public = {}

---@class lt.AdamWOptions: lt.OptimizerOptions
---@field beta1? number how slowly the mean of the gradients forgets; 0.9 by default
---@field beta2? number how slowly the mean of their squares forgets; 0.999 by default
---@field epsilon? number added to the root of the latter; 1e-8 by default

--- AdamW, as in PyTorch. Of a module with an active adapter, it trains only the adapter.
---@param subject lt.Tensor|table a tensor, a table of them, a module, or a list of groups `{ params = subject }`, each with any options of its own
---@param options? lt.AdamWOptions
---@return lt.Optimizer
function optimizers.public.adamw(subject, options)
  return scope.outside(public, "adamw", subject, options)
end

---@class lt.SgdOptions: lt.OptimizerOptions
---@field momentum? number how much of the last step's direction is kept; 0 by default
---@field nesterov? boolean Nesterov's form of momentum

--- Stochastic gradient descent, as in PyTorch.
---@param subject lt.Tensor|table as for `adamw`
---@param options? lt.SgdOptions
---@return lt.Optimizer
function optimizers.public.sgd(subject, options)
  return scope.outside(public, "sgd", subject, options)
end

optimizers.public.schedule = schedules.new

return optimizers
