--- `lt.optim`. An optimizer's state is placed as its parameters are, and is written in place.

local algorithms = require("lunatensor.train.optim.algorithms")
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor")
local compile = require("lunatensor.graph.compile")
local create = require("lunatensor.tensor.ops.create")
local errors = require("lunatensor.util.errors")
local gradients = require("lunatensor.tensor.autograd.gradients")
local jobs = require("lunatensor.util.jobs")
local memory = require("lunatensor.tensor.memory")
local ops = require("lunatensor.tensor.ops")
local packing = require("lunatensor.tensor.packing")
local placement = require("lunatensor.tensor.sharding.placement")
local scope = require("lunatensor.tensor.scope")
local shapes = require("lunatensor.tensor.sizes.shapes")
local sharding = require("lunatensor.tensor.sharding")
local tables = require("lunatensor.util.tables")
local tree = require("lunatensor.tensor.tree")

---@class lt.Trainable
---@field name string
---@field tensor lt.Tensor plain float32, or sharded
---@field decays boolean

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

--- What this process updates of a parameter or a gradient. Where the state is split, a process has only one rank.
local function own_part(self, x)
  return self.replicas and class.parts(x)[1] or x
end

local function as_slot(self, x)
  local part = own_part(self, x)
  if not self.replicas or #part._shape == 0 then return part end
  return sharding.place(part, placement.even(self.replicas, 1, part._shape[1]))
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
    for _, name in ipairs(algorithms[algorithm].slots(options)) do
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
---@param rate lt.Tensor
---@param scale lt.Tensor
function optimizers.apply(self, grads, rate, scale)
  local scalars = { rate = rate, scale = scale, step = self.steps:add_(1) }
  local undecayed = tables.merge(self.options, { weight_decay = 0 })
  for i, parameter in ipairs(self.parameters) do
    local x, grad = own_part(self, parameter.tensor), own_part(self, grads[i])
    algorithms[self.algorithm].update(parameter.decays and self.options or undecayed, x, grad, self.slots[i], scalars)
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

--- Takes back what `state` gave, however it was sharded then.
---@param self lt.Optimizer
---@param read fun(name: string, shape: lt.Shape): lt.Tensor
function optimizers.restore(self, read)
  self.steps:copy_(read("steps", {}))
  for i, parameter in ipairs(self.parameters) do
    for name, slot in tables.sorted_pairs(self.slots[i]) do
      local stored = read(name .. "." .. parameter.name, parameter.tensor._shape)
      slot:copy_(as_slot(self, sharding.place(stored, parameter.tensor._placement)))
      memory.release_pages(stored)
    end
  end
end

--- Tensors by name: a key, or a path such as "layers[1].w".
local function by_name(subject)
  local tensors, _, paths = tree.flatten(gradients.differentiable(subject), class.is)
  local named = {}
  for i, x in ipairs(tensors) do
    named[paths[i]] = x
  end
  return named
end

local function in_order(self, given)
  local named = by_name(given)
  return tables.map(self.parameters, function(parameter)
    local grad, shape = named[parameter.name], parameter.tensor._shape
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
---@field learning_rate? number|lt.Tensor for this step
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
  jobs.uncancellable(compile.prepare(self.update, listed, rate, scale))
  return norm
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

local function distinct_parameters(caller, subject)
  local list, names = {}, {}
  for name, x in tables.sorted_pairs(by_name(subject)) do
    if not names[x] then
      -- A view must go on writing to its base.
      if x._dtype ~= "float32" or not class.base(x) then packing.promote(x) end
      names[x], list[#list + 1] = name, { name = name, tensor = x, decays = true }
    end
  end
  if #list > 0 then return list end
  errors.raise("%s: expected a float tensor, or a table or module with some, not %s", caller, errors.describe(subject))
end

---@class lt.OptimizerOptions
---@field learning_rate? number 0.001 by default
---@field weight_decay? number of every parameter; 0 by default

local OPTIONS =
  { learning_rate = check.default(check.non_negative, 1e-3), weight_decay = check.default(check.non_negative, 0) }

local function public(algorithm, subject, options)
  options = check.options(algorithm, options, tables.merge(OPTIONS, algorithms[algorithm].options))
  local self = optimizers.new(algorithm, distinct_parameters(algorithm, subject), options)
  self.measure = compile.new(optimizers.norm)
  self.update = compile.new(function(...)
    optimizers.apply(self, ...)
  end)
  return self
end

optimizers.public = {}

--- AdamW, as in PyTorch.
---@param subject lt.Tensor|table a tensor, a table of them, or a module
---@param options? lt.OptimizerOptions|{ beta1?: number, beta2?: number, epsilon?: number }
---@return lt.Optimizer
function optimizers.public.adamw(subject, options)
  return scope.outside(public, "adamw", subject, options)
end

--- Stochastic gradient descent, as in PyTorch.
---@param subject lt.Tensor|table a tensor, a table of them, or a module
---@param options? lt.OptimizerOptions|{ momentum?: number, nesterov?: boolean }
---@return lt.Optimizer
function optimizers.public.sgd(subject, options)
  return scope.outside(public, "sgd", subject, options)
end

return optimizers
