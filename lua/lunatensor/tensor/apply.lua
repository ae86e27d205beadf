--- The dispatcher. Every op goes through the gradient tapes, its sharding rule, and then a trace or the eager machine.

local class = require("lunatensor.tensor.class")
local errors = require("lunatensor.util.errors")
local recipes = require("lunatensor.tensor.recipes")
local scope = require("lunatensor.tensor.scope")

-- These three are written with ops, so they are loaded at the first call.
local eager, sharding, views

local function load_stages()
  eager = require("lunatensor.tensor.eager")
  sharding = require("lunatensor.tensor.sharding")
  views = require("lunatensor.tensor.views")
end

local function dispatch(current, op, attributes, inputs, slot)
  local results = eager.results(op, attributes, inputs)
  if op.strides then results[1]._strides = views.strides(op, attributes, inputs[1], results[1]._shape) end
  if #results[1]._shape > 8 then errors.raise("%s: a tensor has at most 8 axes", op.name) end
  for i = 1, #inputs do
    if inputs[i] and inputs[i]._placement then return sharding.run(op, attributes, inputs, results) end
  end
  if current.trace then return current.trace:record(op, attributes, inputs, results) end
  return eager.apply(op, attributes, inputs, results, slot)
end

local function has_resumed_another(thread)
  if thread == "main" then return coroutine.running() ~= nil end
  return coroutine.status(thread) == "normal"
end

--- Applies an op to a list of tensors, which it may change, and returns the list of outputs.
---@param op lt.Op
---@param attributes table
---@param inputs (lt.Tensor|false)[]
---@return lt.Tensor[]
return function(op, attributes, inputs)
  if not views then load_stages() end
  local current = scope.current()
  if current.rewriter and not current.raw then return current.rewriter:apply(op, attributes, inputs) end
  -- With no trace, tape or pending write anywhere, inputs that have a recipe's slot need none of the steps below.
  local slot = not current.overlay and not next(scope.open_tapes) and recipes.slot(op, attributes, inputs) or nil
  if slot and slot.recipe then return eager.follow(slot.recipe, inputs) end
  local find = op.strides and views.handle or views.read
  for i = 1, #inputs do
    if inputs[i] then inputs[i] = find(current, class.expect(op.name, inputs[i])) end
  end
  for tape, thread in next, scope.open_tapes do
    if has_resumed_another(thread) then tape:refuse(op, inputs) end
  end
  slot = slot or not current.trace and recipes.slot(op, attributes, inputs) or nil
  local recipe = slot and slot.recipe
  local outputs = recipe and eager.follow(recipe, inputs) or dispatch(current, op, attributes, inputs, slot)
  if op.strides then views.adopt(outputs[1], inputs[1], op, attributes) end
  for i = 1, #current.tapes do
    current.tapes[i]:record(op, attributes, inputs, outputs)
  end
  return outputs
end
