--- Writes a graph as graph.json and graph.safetensors: as it was traced, before sharding, fusion and planning.

local codec = require("lunatensor.graph.codec")
local errors = require("lunatensor.util.errors")
local folders = require("lunatensor.io.folder")
local graph_class = require("lunatensor.graph.class")
local guards = require("lunatensor.graph.guards")
local json = require("lunatensor.util.json")
local ops = require("lunatensor.tensor.ops")
local packing = require("lunatensor.tensor.packing")

local save = { FORMAT = "lunatensor.graph", VERSION = 1, GRAPH = "graph.json", TENSORS = "graph.safetensors" }

--- A quantized weight is stored as its packed bytes, since rounding it again could change it, and its `precision` is
--- the name of its format. Any other is stored as its values.
local function stored_as_bytes(x)
  return packing.of(x) and assert(packing.format(x)).quantized
end

local function name_of(value)
  return value and value.name
end

local function encode_node(node, encode)
  if node.op == "custom_gradient" then
    errors.raise("save: %s has a gradient written in Lua, which a file cannot hold", node.name)
  elseif ops[node.op] and ops[node.op].private then
    errors.raise("save: the op '%s' is private: edit the unfused graph", node.op)
  end
  local entry = { name = node.name, op = node.op, module = node.module, attributes = encode(node.attributes) }
  local packed = node.tensor and packing.of(node.tensor)
  if packed then
    entry.packing = { precision = assert(packing.format(node.tensor)).precision, transposed = packed.transposed }
    if stored_as_bytes(node.tensor) then
      entry.packing.precision, entry.packing.shape = packed.format, encode(node.shape)
    end
  end
  if node.op == "input" then
    entry.shape, entry.dtype = encode(node.shape), node.dtype
  elseif not node.tensor then
    entry.inputs = codec.array(node.inputs, name_of)
  end
  return entry
end

--- Metatables are code, so they are left out.
local function encode_skeleton(skeleton, encode)
  if skeleton.leaf then return { leaf = skeleton.leaf } end
  if not skeleton.keys then return { value = skeleton.value ~= nil and encode(skeleton.value) or skeleton.value } end
  local children = codec.array(skeleton.children, function(child)
    return encode_skeleton(child, encode)
  end)
  return { keys = encode(skeleton.keys), children = children }
end

local function encode_signature(signature, encode)
  local leaves = codec.array(signature.leaves, function(leaf)
    return { path = leaf.path, position = leaf.position, size = leaf.dim and encode(leaf.dim) }
  end)
  return { skeleton = encode_skeleton(signature.skeleton, encode), leaves = leaves, loose = signature.loose }
end

--- The names of those that the graph still computes, or nil if there are none.
local function module_outputs(graph)
  local kept, names = {}, {}
  for _, node in ipairs(graph.nodes) do
    kept[node] = true
  end
  for path, value in pairs(graph._module_outputs or {}) do
    if not value or kept[value.node] then names[path] = name_of(value) end
  end
  return next(names) and names or nil
end

local function document(graph)
  local symbols = {}
  local encode = codec.encoder(symbols)
  local fields = { format = save.FORMAT, version = save.VERSION, uses_identity = graph._uses_identity }
  fields.arguments = encode_signature(graph._arguments, encode)
  fields.nodes = codec.array(graph.nodes, function(node)
    return encode_node(node, encode)
  end)
  fields.results = encode_signature(graph._results, encode)
  fields.outputs = codec.array(graph.outputs, name_of)
  fields.module_outputs = module_outputs(graph)
  fields.writes = codec.array(graph.writes, function(write)
    return { target = write.target.name, value = write.value.name }
  end)
  fields.guards = codec.array(graph.guards, function(guard)
    return { left = encode(guard.left), relation = guard.relation, right = encode(guard.right), where = guard.where }
  end)
  fields.symbols = codec.array(symbols, function(symbol)
    return { name = symbol.name, example = symbol.example, named = symbol.named }
  end)
  return fields
end

local function as_stored(x)
  return stored_as_bytes(x) and packing.as_bytes(packing.place(x, nil)) or x
end

---@param graph lt.Graph
---@param folder string
function save.write(graph, folder)
  graph = graph_class.traced(graph)
  local problem = guards.outdated(graph)
  if problem then errors.raise("save: %s", problem) end
  local fields, tensors = document(graph), {}
  for _, node in ipairs(graph.nodes) do
    tensors[node.name] = node.tensor and as_stored(node.tensor)
  end
  folders.write("save", folder, { [save.TENSORS] = { tensors = tensors }, [save.GRAPH] = json.encode(fields) .. "\n" })
end

return save
