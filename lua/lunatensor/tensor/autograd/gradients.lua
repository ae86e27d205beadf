--- `lt.value_and_grad`, `lt.vjp` and `lt.no_grad`.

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
  if module then return tables.ordered(module.parameters(subject)) end
  if is_float_tensor(subject) then return subject end
  if type(subject) ~= "table" or tree.is_leaf(subject) then return nil end
  if depth > 100 then errors.raise("value_and_grad: the first argument contains itself") end
  local kept = {}
  for key, value in next, subject do
    kept[key] = differentiable(value, depth + 1)
  end
  return tables.is_list(kept) and kept or tables.ordered(kept)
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

--- Calls `body(...)` with its writes held back until it ends, so that no value which a backward needs is overwritten.
local function holding_writes(body, ...)
  if scope.current().overlay then return body(...) end
  local overlay = views.new_overlay()
  local function commit()
    jobs.uncancellable(views.commit, overlay)
  end
  return errors.finally(scope.with, commit, { overlay = overlay }, body, ...)
end

--- Calls `f(...)` on the tape. Returns what stands for the tensors there, and the list of its results.
local function record(tape, tensors, f, ...)
  return tape:recording(function(...)
    local sources = tables.map(tensors, function(x)
      return tape:watch(x)
    end)
    return sources, compat.pack(f(...))
  end, ...)
end

--- The value that a tensor has now. After a write that takes ops, which the tape must see.
local function present(tape, x)
  return tape:recording(views.read, scope.current(), x)
end

---@type table<lt.Tensor, string>
local gradient_names = setmetatable({}, { __mode = "k" })

--- The path under which `value_and_grad` last gave this tensor's gradient, or traced a function that does.
---@param x lt.Tensor
---@return string?
function gradients.name_of(x)
  return gradient_names[x]
end

local function differentiate(f, options, subject, ...)
  local tensors, skeleton, paths = tree.flatten(differentiable(subject, 0))
  for i, x in ipairs(tensors) do
    gradient_names[x] = paths[i]
  end
  if #tensors == 0 then
    local message = "value_and_grad: the first argument must be a float tensor, or a table or module with some, not %s"
    errors.raise(message, class.is(subject) and "one of " .. subject._dtype or errors.describe(subject))
  end
  local tape = Tape.new(options.recompute)
  local sources, results = record(tape, tensors, f, subject, ...)
  check_loss(results[1])
  local loss = present(tape, results[1])
  local seed = ops.full({ shape = loss._shape, value = 1, dtype = "float32" })
  local grads = tree.build(skeleton, tape:gradients({ loss }, { seed }, sources))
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
    return holding_writes(differentiate, f, options, ...)
  end
end

--- The gradient for each tensor of an output, from a value of the same form.
local function seeds_of(skeleton, paths, outputs, given)
  local seeds = {}
  local mismatch = tree.match(skeleton, given, seeds, true)
  if mismatch then errors.raise("vjp: the gradient must have the form of the output's float tensors") end
  for i, output in ipairs(outputs) do
    local seed, name = seeds[i], paths[i] == "" and "the gradient" or "the gradient of " .. paths[i]
    if not (is_float_tensor(seed) and shapes.require_same(seed._shape, output._shape)) then
      local found = class.is(seed) and seed._dtype .. " " .. shapes.text(seed._shape) or errors.describe(seed)
      errors.raise("vjp: %s must be a float tensor of the shape %s, not %s", name, shapes.text(output._shape), found)
    end
    seeds[i] = views.read(scope.current(), seed)
  end
  return seeds
end

local function run_forward(f, ...)
  local count, tape = select("#", ...), Tape.new()
  local tensors, of_arguments = tree.flatten(differentiable({ ... }, 0))
  if #tensors == 0 then errors.raise("vjp: an argument must be a float tensor, or a table or module with some") end
  local sources, results = record(tape, tensors, f, ...)
  local outputs, of_output, paths = tree.flatten(differentiable(results[1], 0))
  if #outputs == 0 then
    errors.raise(
      "vjp: the function must return a float tensor, or a table of some, not %s",
      errors.describe(results[1])
    )
  end
  outputs = tables.map(outputs, function(x)
    return present(tape, x)
  end)
  tape:keep()
  local function pullback(gradient)
    local grads = tape:copy("vjp"):gradients(outputs, seeds_of(of_output, paths, outputs, gradient), sources)
    return compat.unpack(tree.build(of_arguments, grads), 1, count)
  end
  results = whole_results.of(results, { ... })
  return results[1], pullback, compat.unpack(results, 2, results.n)
end

--- Calls `f(...)`, and gives its first result, a function for vector-Jacobian products, and its other results. That
--- function takes a gradient for the result, gives one for each argument, and may be called many times.
---@param f function returns a tensor, or a table of tensors
---@param ... any tensors, tables of them or modules; other arguments get nil for a gradient
---@return any output, fun(gradient: any): ..., any ...
function gradients.vjp(f, ...)
  return holding_writes(run_forward, check.argument("vjp", "its first argument", f, check.callable), ...)
end

--- Calls `f(...)` and returns its results. No gradient flows through what it computes, and nothing is kept for one.
---@param f function
---@param ... any
---@return any ...
function gradients.no_grad(f, ...)
  check.argument("no_grad", "its first argument", f, check.callable)
  local trace = scope.current().trace
  if trace then return trace:without_gradients(f, ...) end
  return scope.with({ tapes = {} }, f, ...)
end

return gradients
