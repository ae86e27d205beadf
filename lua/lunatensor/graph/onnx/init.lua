--- `graph:export_onnx`: an inference graph as an ONNX model, with its dynamic axes and its guards.

local Builder = require("lunatensor.graph.onnx.builder")
local Program = require("lunatensor.graph.program")
local converters = require("lunatensor.graph.onnx.converters")
local decompose = require("lunatensor.graph.onnx.decompose")
local errors = require("lunatensor.util.errors")
local expression = require("lunatensor.tensor.sizes.expression")
local file = require("lunatensor.graph.onnx.file")
local graph_class = require("lunatensor.graph.class")
local guards = require("lunatensor.graph.guards")
local jobs = require("lunatensor.util.jobs")
local scope = require("lunatensor.tensor.scope")
local sharding = require("lunatensor.tensor.sharding")
local tables = require("lunatensor.util.tables")

local RANDOM = "draws random numbers: trace a module in eval mode"
local REASONS = { dropout = RANDOM, normal = RANDOM, uniform = RANDOM, sample = RANDOM }

local function refuse(node, reason)
  local module = node.module and node.module ~= "" and " in " .. node.module or ""
  local line = node.where and ", traced at " .. node.where or ""
  errors.raise("export_onnx: the node %s (%s%s%s) %s", node.name, node.op, module, line, reason)
end

--- A ValueInfoProto. A dynamic axis has its size's text for a name.
local function described(name, dtype, shape)
  local sizes = tables.map(shape, function(dim)
    return type(dim) == "number" and { dim_value = dim } or { dim_param = tostring(dim) }
  end)
  return { name = name, type = { tensor_type = { elem_type = Builder.TYPES[dtype], shape = { dim = sizes } } } }
end

--- Tells the builder how to read a symbol, if the size is one and no earlier input has it.
local function offer(b, dim, read)
  local symbol = expression.as_symbol(dim)
  if symbol then b.symbols[symbol] = b.symbols[symbol] or read end
end

--- A size among the arguments becomes an int64 with no axes.
local function add_input(b, graph, leaf)
  local name, value = b:name(leaf.path), graph.inputs[leaf.position]
  if not value then
    offer(b, leaf.dim, function()
      return b:node("Unsqueeze", { name, b:size(0) })
    end)
    return described(name, "int64", {})
  end
  b.names[value] = b:cast(name, value.dtype, Builder.held(value.dtype))
  for axis, dim in ipairs(value.shape) do
    offer(b, dim, function()
      return b:node("Shape", { name }, { start = axis - 1, ["end"] = axis })
    end)
  end
  return described(name, value.dtype, value.shape)
end

local function add_weight(b, node, weights)
  if sharding.spans_processes(node.tensor) then refuse(node, "is sharded over processes: unshard the model first") end
  local name = b:name(node.name)
  table.insert(weights, { name = name, tensor = node.tensor })
  b.stem = name
  b.names[node.outputs[1]] = b:cast(name, node.dtype, Builder.held(node.dtype))
end

local function add_op(b, node, users)
  b.stem = (node.module and node.module ~= "" and node.module .. "/" or "") .. node.name
  local names, computed_in
  if converters[node.op] then
    names, computed_in = converters[node.op](b, node.attributes, node)
  end
  names = type(names) == "table" and names or { names }
  for i, value in ipairs(node.outputs) do
    if not names[i] and #users[value] > 0 then refuse(node, REASONS[node.op] or "has no form in ONNX") end
    b.names[value] = names[i]
  end
  if computed_in then
    b.names[node.outputs[1]] = b:cast(b:cast(names[1], computed_in, node.dtype), node.dtype, Builder.held(node.dtype))
  end
end

local VIOLATIONS = { ["=="] = "Equal", ["~="] = "Equal", ["<="] = "Greater", [">"] = "LessOrEqual" }

--- A zero that cannot be computed for sizes which the graph doesn't serve, or nil if it serves all.
local function add_guards(b, graph)
  local zero
  for _, guard in ipairs(graph.guards) do
    b.stem = "guard"
    local violated = b:node(VIOLATIONS[guard.relation], { b:size(guard.left), b:size(guard.right) })
    if guard.relation == "==" then violated = b:node("Not", { violated }) end
    local text = ("the trace relied on %s %s %s"):format(tostring(guard.left), guard.relation, tostring(guard.right))
    local checked = b:assert_zero(b:cast(violated, "bool", "int64"), text)
    zero = zero and b:node("Add", { zero, checked }) or checked
  end
  return zero
end

local function add_output(b, graph, leaf, name, guarded)
  local value = graph.outputs[leaf.position]
  b.stem = name
  local result = value and b.names[value] or b:scalar(leaf.dim, "int64")
  result = guarded and b:after(result, guarded) or result
  b:node("Identity", { value and b:cast(result, Builder.held(value.dtype), value.dtype) or result }, nil, { name })
  return described(name, value and value.dtype or "int64", value and value.shape or {})
end

--- The GraphProto without its weights, and those.
local function convert(graph)
  local b, weights, users = Builder.new(), {}, graph_class.users(graph)
  local inputs = tables.map(graph._arguments.leaves, function(leaf)
    return add_input(b, graph, leaf)
  end)
  local output_names = tables.map(graph._results.leaves, function(leaf)
    return b:name(leaf.path)
  end)
  for _, node in jobs.ipairs(graph.nodes) do
    if node.tensor then
      add_weight(b, node, weights)
    elseif node.op ~= "input" then
      add_op(b, node, users)
    end
  end
  if graph.writes[1] then refuse(graph.writes[1].target.node, "is written to, which an ONNX graph cannot do") end
  local guarded = add_guards(b, graph)
  local outputs = tables.map(graph._results.leaves, function(leaf, i)
    return add_output(b, graph, leaf, output_names[i], guarded)
  end)
  return { name = "lunatensor", node = b.nodes, initializer = b.constants, input = inputs, output = outputs }, weights
end

---@param graph lt.Graph
---@param path string
return function(graph, path)
  graph = graph_class.traced(graph)
  local problem = guards.outdated(graph)
  if problem then errors.raise("export_onnx: %s", problem) end
  if #graph._results.leaves == 0 then errors.raise("export_onnx: the graph returns no tensor") end
  scope.outside(function()
    file.write(path, convert(Program.clean(decompose(Program.clean(graph)))))
  end)
end
