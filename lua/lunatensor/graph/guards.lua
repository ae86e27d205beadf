--- Whether a graph is valid for a call: its arguments' form, its guards on sizes, its dependencies, and aliasing. All
--- of it is checked before anything runs.

local class = require("lunatensor.tensor.class")
local dims = require("lunatensor.tensor.sizes.dims")
local errors = require("lunatensor.util.errors")
local expression = require("lunatensor.tensor.sizes.expression")
local record = require("lunatensor.graph.record")
local scope = require("lunatensor.tensor.scope")
local shapes = require("lunatensor.tensor.sizes.shapes")
local size = require("lunatensor.tensor.sizes.size")
local tables = require("lunatensor.util.tables")
local tree = require("lunatensor.tensor.tree")
local views = require("lunatensor.tensor.views")

--- A call's arguments, as the graph sees them.
---@class lt.Binding
---@field inputs lt.Tensor[]
---@field sizes table<lt.Atom, lt.Dim>
---@field value_of fun(symbol: lt.Atom): lt.Dim

local guards = {}

local HOLDS = {
  ["=="] = dims.require_equal,
  ["~="] = function(a, b)
    return not dims.equal(a, b)
  end,
  ["<="] = dims.require_at_most,
  [">"] = function(a, b)
    return not dims.at_most(a, b)
  end,
}

guards.relations = HOLDS

---@param sizes table<lt.Atom, lt.Dim>
---@return lt.Binding
function guards.new_binding(sizes)
  local function value_of(symbol)
    return sizes[symbol] or errors.raise("the size '%s' comes from another trace", symbol.name)
  end
  return { inputs = {}, sizes = sizes, value_of = value_of }
end

--- Why the first of these guards that fails does so, or nil.
---@param list lt.Guard[]
---@param binding lt.Binding
---@return string?
function guards.failure(list, binding)
  for i = 1, #list do
    local guard = list[i]
    local left = expression.substitute(guard.left, binding.value_of)
    local right = expression.substitute(guard.right, binding.value_of)
    if not HOLDS[guard.relation](left, right) then
      local condition = ("%s %s %s"):format(tostring(guard.left), guard.relation, tostring(guard.right))
      local place = guard.where and " at " .. guard.where or ""
      return ("the trace relied on %s%s, but they are %s and %s"):format(
        condition,
        place,
        dims.text(left),
        dims.text(right)
      )
    end
  end
end

local function changed_reference(node)
  local x = node.tensor
  if x._closed then return ("the tensor %s is closed"):format(node.name) end
  if x._dtype == node.dtype and shapes.same(x._shape, node.shape) then return nil end
  return ("the tensor %s has become %s %s since the trace"):format(node.name, x._dtype, shapes.text(x._shape))
end

local function counted_change(graph)
  for _, dependencies in ipairs(graph._dependencies) do
    local problem = dependencies:counted_change()
    if problem then return problem end
  end
  for _, node in ipairs(graph.nodes) do
    local problem = node.tensor and changed_reference(node)
    if problem then return problem end
  end
end

--- What has changed since the trace in a way that matters, or nil. A trace in progress takes on the dependencies.
---@param graph lt.Graph
---@return string?
function guards.outdated(graph)
  local current = scope.current()
  local overridden = current.overrides or current.pinned
  if overridden or graph._unchanged_at ~= scope.changes then
    local problem = counted_change(graph)
    if problem then return problem end
    if not overridden then graph._unchanged_at = scope.changes end
  end
  local round = not current.trace and current.poll_round
  if round and graph._polled_in == round then return nil end
  for _, dependencies in ipairs(graph._dependencies) do
    local problem = dependencies:polled_change()
    if problem then return problem end
    if current.trace then current.trace.dependencies:include(dependencies) end
  end
  graph._polled_in = round
end

local function bind_size(binding, expected, actual)
  local sizes, symbol = binding.sizes, expression.as_symbol(expected)
  if not symbol then return dims.require_equal(expression.substitute(expected, binding.value_of), actual) end
  if sizes[symbol] then return dims.require_equal(sizes[symbol], actual) end
  sizes[symbol] = actual
  return true
end

local function expected_text(sizes, shape)
  local texts = tables.map(shape, function(dim)
    local bound = sizes[expression.as_symbol(dim) or false]
    return bound and tostring(dim) .. " = " .. dims.text(bound) or tostring(dim)
  end)
  return "[" .. table.concat(texts, ", ") .. "]"
end

local function bind_tensor(binding, input, x)
  if not class.is(x) then return "must be a tensor, not " .. errors.describe(x) end
  local fits = x._dtype == input.dtype and #x._shape == #input.shape
  for axis = 1, fits and #input.shape or 0 do
    fits = fits and bind_size(binding, input.shape[axis], x._shape[axis])
  end
  if fits then return nil end
  return ("must be %s %s, not %s %s"):format(
    input.dtype,
    expected_text(binding.sizes, input.shape),
    x._dtype,
    shapes.text(x._shape)
  )
end

local function bind_leaf(graph, binding, leaf, given)
  if leaf.position then
    binding.inputs[leaf.position] = given
    return bind_tensor(binding, graph.inputs[leaf.position], given)
  end
  if not size.is(given) then return "must be a size, such as lt.size(n), not " .. errors.describe(given) end
  if not dims.require_at_most(0, given._dim) then return "must be 0 or more, not " .. dims.text(given._dim) end
  if bind_size(binding, leaf.dim, given._dim) then return nil end
  return ("must be the size %s, not %s"):format(expected_text(binding.sizes, { leaf.dim }), dims.text(given._dim))
end

local function mismatch_text(keys, problem, signature, arguments)
  local path = ""
  for _, key in ipairs(keys) do
    path = tree.path(path, key)
  end
  if path ~= "n" and path ~= "" then return record.argument_name(path, arguments.n) .. " " .. problem end
  local traced = signature.skeleton.children[tables.find(signature.skeleton.keys, "n")].value
  return ("it was traced with %d arguments%s"):format(
    traced,
    traced ~= arguments.n and ", not " .. arguments.n or ", some nil"
  )
end

--- Matches a list of arguments, with its length in `n`, to the graph. Returns nil and the reason if they don't fit.
---@param graph lt.Graph
---@param arguments table
---@return lt.Binding?, string?
function guards.bind(graph, arguments)
  local signature, given, binding = graph._arguments, {}, guards.new_binding({})
  local keys, problem = tree.match(signature.skeleton, arguments, given, signature.loose)
  if keys then return nil, mismatch_text(keys, problem, signature, arguments) end
  for i, leaf in ipairs(signature.leaves) do
    problem = bind_leaf(graph, binding, leaf, given[i])
    if problem then return nil, leaf.path .. " " .. problem end
  end
  problem = guards.outdated(graph) or guards.failure(graph.guards, binding)
  if problem then return nil, problem end
  return binding
end

--- The tensors that the graph holds by reference, and which of those and of its inputs it writes.
local function aliasing(graph)
  if not graph._aliasing then
    local held, written = {}, {}
    for _, node in ipairs(graph.nodes) do
      if node.tensor then held[node.tensor] = true end
    end
    for _, dependencies in ipairs(graph._dependencies) do
      for _, view in ipairs(dependencies:views()) do
        held[view] = true
      end
    end
    for _, write in ipairs(graph.writes) do
      written[write.target.node.tensor or tables.find(graph.inputs, write.target)] = true
    end
    graph._aliasing = { held = held, written = written }
  end
  return graph._aliasing.held, graph._aliasing.written
end

--- The tensor that owns the elements of `x`. If `x` stands for a captured tensor in a trace, it is that tensor.
local function owner_of(x)
  local base = class.base(x) or x
  return base._value and base._value.node.tensor or base
end

--- The arguments that alias another argument or a captured tensor, or nil. A trace assumes that they don't, which
--- matters only if one of the two is written, or if gradients are taken.
---@param graph lt.Graph
---@param binding lt.Binding
---@return table<lt.Tensor, true>?
function guards.aliases(graph, binding)
  if #graph.writes == 0 and not graph._uses_identity then return nil end
  local held, written = aliasing(graph)
  local current, found, by_base = scope.current(), {}, {}
  for i, x in ipairs(binding.inputs) do
    local base = owner_of(x)
    local shared = held[base] and (written[i] or written[base])
    if shared or (graph._uses_identity and held[x]) then found[x] = true end
    for _, earlier in ipairs(by_base[base] or {}) do
      local other = binding.inputs[earlier]
      local clash = (written[i] or written[earlier])
        and (current.trace or views.may_overlap(views.handle(current, x), views.handle(current, other)))
      if clash or (graph._uses_identity and rawequal(x, other)) then
        found[x], found[other] = true, true
      end
    end
    by_base[base] = tables.extend(by_base[base] or {}, { i })
  end
  return next(found) and found or nil
end

return guards
