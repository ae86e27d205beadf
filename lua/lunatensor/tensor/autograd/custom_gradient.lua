--- `lt.custom_gradient`. The user's rule is an attribute of an op, so that tapes, traces and graphs carry it as they do
--- any other.

local apply = require("lunatensor.tensor.apply")
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local ops = require("lunatensor.tensor.ops")
local scope = require("lunatensor.tensor.scope")
local shapes = require("lunatensor.tensor.sizes.shapes")
local size = require("lunatensor.tensor.sizes.size")
local tables = require("lunatensor.util.tables")
local tree = require("lunatensor.tensor.tree")
local views = require("lunatensor.tensor.views")

local function copies(list)
  return tables.map(list, function(x)
    return ops.copy(x)
  end)
end

-- custom_gradient(results..., arguments..., { count, sizes, rule }) gives its first `count` inputs. `rule` gets the lists
-- of their gradients, of the arguments and of the sizes, and returns a list with the gradient of each argument, or false.
ops.define({
  name = "custom_gradient",
  shape = function(a, ...)
    local layouts = {}
    for _, x in ipairs(tables.slice({ ... }, 1, a.count)) do
      tables.extend(layouts, { x._shape, x._dtype })
    end
    return compat.unpack(layouts)
  end,
  lower = function(machine, a, inputs)
    return compat.unpack(tables.map(tables.slice(inputs, 1, a.count), function(x)
      return machine:call(ops.copy, {}, x)
    end))
  end,
  gradient = function(call, ...)
    local count, given = call.attributes.count, { ... }
    local grads = tables.map(call.outputs, function(y, i)
      return given[i] and ops.copy(given[i]) or ops.zeros_like(y)
    end)
    -- The user's code may write in place, so it gets copies, and reads them through the overlay.
    local arguments = copies(tables.slice(call.inputs, count + 1))
    local found = scope.with({ raw = false }, call.attributes.rule, grads, arguments, call.attributes.sizes)
    return compat.unpack(tables.map(call.inputs, function(_, i)
      return i > count and found[i - count]
    end))
  end,
  distribute = function(a, inputs)
    return copies(tables.slice(inputs, 1, a.count))
  end,
  private = true,
})

local function is_float_tensor(value)
  return class.is(value) and dtypes.is_float[value._dtype]
end

--- The values for which `test` holds, and the position of each.
local function picked(values, test)
  local found, positions = {}, {}
  for i = 1, values.n do
    if test(values[i]) then
      found[#found + 1], positions[#positions + 1] = values[i], i
    end
  end
  return found, positions
end

local function checked_gradient(caller, grad, x, position)
  if grad == nil or not is_float_tensor(x) then return false end
  if is_float_tensor(grad) and shapes.require_same(grad._shape, x._shape) then
    return views.read(scope.current(), grad)
  end
  local given = class.is(grad) and grad._dtype .. " " .. shapes.text(grad._shape) or errors.describe(grad)
  local message = "%s: the gradient of argument %d must be nil or a float tensor of the shape %s, not %s"
  return errors.raise(message, caller, position, shapes.text(x._shape), given)
end

--- The op's rule. A graph may run it long after this call, on other tensors and sizes, so those come from the op.
local function rule_of(caller, backward, arguments, tensor_positions, size_positions)
  return function(grads, tensors, sizes)
    local given = tables.merge(arguments)
    for i, position in ipairs(tensor_positions) do
      given[position] = tensors[i]
    end
    for i, position in ipairs(size_positions) do
      given[position] = size.wrap(sizes[i])
    end
    local count = #grads
    for i = 1, given.n do
      grads[count + i] = given[i]
    end
    local found = { backward(compat.unpack(grads, 1, count + given.n)) }
    return tables.map(tensor_positions, function(position)
      return checked_gradient(caller, found[position], given[position], position)
    end)
  end
end

local custom_gradient = {}

--- Calls `forward(...)`, and gives its float results the gradient rule `backward`.
---@param caller string
---@param forward function
---@param backward function
---@param ... any
---@return any ...
function custom_gradient.call(caller, forward, backward, ...)
  local current, arguments = scope.current(), compat.pack(...)
  if not current.overlay then return forward(...) end
  local tensors, tensor_positions = picked(arguments, class.is)
  local sizes, size_positions = picked(arguments, size.is)
  tensors = tables.map(tensors, function(x)
    return views.read(current, x)
  end)
  local results = compat.pack(scope.with({ tapes = {} }, forward, ...))
  local outputs, places = picked(results, is_float_tensor)
  if #outputs == 0 then errors.raise("%s: the function must return a float tensor", caller) end
  local rule = rule_of(caller, backward, arguments, tensor_positions, size_positions)
  local inputs = tables.map(outputs, function(y)
    return views.read(current, y)
  end)
  outputs = scope.with(
    { raw = true },
    apply,
    ops.custom_gradient,
    { count = #outputs, sizes = tables.map(sizes, size.to_dim), rule = rule },
    tables.extend(inputs, tensors)
  )
  for i, place in ipairs(places) do
    results[place] = outputs[i]
  end
  return compat.unpack(results, 1, results.n)
end

--- Makes a function that computes `forward`, and has `backward` for its gradient. Only the float tensors among its
--- arguments get gradients, and none that `forward` merely captures.
---@param forward function returns one tensor or several
---@param backward function takes a gradient for each float result and then the arguments; returns one for each argument, or nil
---@return function
function custom_gradient.new(forward, backward)
  check.argument("custom_gradient", "the forward", forward, check.callable)
  check.argument("custom_gradient", "the backward", backward, check.callable)
  return function(...)
    local lists, positions = picked(compat.pack(...), tables.is_plain)
    for i, list in ipairs(lists) do
      if tree.flatten(list, is_float_tensor)[1] then
        local message =
          "custom_gradient: the tensors in argument %d, a table, would get no gradient: pass them one by one"
        errors.raise(message, positions[i])
      end
    end
    return custom_gradient.call("custom_gradient", forward, backward, ...)
  end
end

return custom_gradient
