--- `lt.value_and_grad`.

local Tape = require("lunatensor.tensor.autograd.tape")
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local dims = require("lunatensor.tensor.sizes.dims")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local ops = require("lunatensor.tensor.ops")
local protocol = require("lunatensor.tensor.protocol")
local scope = require("lunatensor.tensor.scope")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")
local tree = require("lunatensor.tensor.tree")
local views = require("lunatensor.tensor.views")
local whole_results = require("lunatensor.tensor.sharding.whole_results")

local gradients = {}

local function is_float_tensor(value)
  return class.is(value) and dtypes.is_float[value._dtype] or false
end

--- The subject with each module's parameters in its place, and without anything that has no gradient.
local function differentiable(subject, depth)
  local module = protocol.of(subject)
  if module then return module.parameters(subject) end
  if is_float_tensor(subject) then return subject end
  if type(subject) ~= "table" or tree.is_leaf(subject) then return nil end
  if depth > 100 then errors.raise("value_and_grad: the first argument contains itself") end
  local kept = {}
  for key, value in next, subject do
    kept[key] = differentiable(value, depth + 1)
  end
  return kept
end

--- The float tensors of a tensor, a table or a module, laid out as their gradients are.
---@param subject any
---@return any
function gradients.differentiable(subject)
  return differentiable(subject, 0)
end

local function check_loss(loss)
  if not is_float_tensor(loss) then
    local given = class.is(loss) and "one of " .. loss._dtype or errors.describe(loss)
    errors.raise("value_and_grad: the function must return a float tensor first, not %s", given)
  end
  if not dims.require_equal(shapes.count(loss._shape), 1) then
    errors.raise("value_and_grad: the loss must have one element, not the shape %s", shapes.text(loss._shape))
  end
end

local function differentiate(f, options, subject, ...)
  local tensors, skeleton = tree.flatten(differentiable(subject, 0))
  if #tensors == 0 then
    local message = "value_and_grad: the first argument must be a float tensor, or a table or module with some, not %s"
    errors.raise(message, class.is(subject) and "one of " .. subject._dtype or errors.describe(subject))
  end
  local tape, sources, loss = Tape.new(options.recompute), nil, nil
  local results = tape:recording(function(...)
    sources = tables.map(tensors, function(x)
      return tape:watch(x)
    end)
    local returned = compat.pack(f(subject, ...))
    check_loss(returned[1])
    loss = views.read(scope.current(), returned[1])
    return returned
  end, ...)
  ---@cast loss -nil
  local seed = ops.full({ shape = loss._shape, value = 1, dtype = "float32" })
  local grads = tree.build(skeleton, tape:gradients({ loss }, { seed }, sources --[[@as lt.Tensor[] ]]))
  results = whole_results.of(results, { subject, ... })
  return results[1], grads, compat.unpack(results, 2, results.n)
end

--- Makes a function that gives `f`'s first result, its gradients for the first argument, and `f`'s other results.
--- That argument is a tensor, a table of tensors, or a module, whose gradients are keyed by parameter name.
---@param f fun(subject: any, ...: any): lt.Tensor, ...
---@param options? { recompute?: boolean } compiled, it then keeps only each block's inputs for the backward
---@return fun(subject: any, ...: any): lt.Tensor, any, ...
function gradients.value_and_grad(f, options)
  options = check.options("value_and_grad", options, { recompute = check.boolean })
  check.argument("value_and_grad", "its argument", f, check.callable)
  return function(...)
    if scope.current().overlay then return differentiate(f, options, ...) end
    local overlay = views.new_overlay()
    local function commit()
      jobs.uncancellable(views.commit, overlay)
    end
    return errors.finally(scope.with, commit, { overlay = overlay }, differentiate, f, options, ...)
  end
end

return gradients
