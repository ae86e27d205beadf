--- `lt.load_graph`. The file is data: each node goes through `apply`, so it meets the checks that traced code does.

require("lunatensor.graph")

local Trace = require("lunatensor.graph.trace")
local apply = require("lunatensor.tensor.apply")
local call = require("lunatensor.graph.call")
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local codec = require("lunatensor.graph.codec")
local compat = require("lunatensor.util.compat")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local expression = require("lunatensor.tensor.sizes.expression")
local files = require("lunatensor.util.files")
local guards = require("lunatensor.graph.guards")
local json = require("lunatensor.util.json")
local ops = require("lunatensor.tensor.ops")
local pack = require("lunatensor.tensor.ops.pack")
local packing = require("lunatensor.tensor.packing")
local replay = require("lunatensor.graph.replay")
local safetensors = require("lunatensor.io.safetensors")
local save = require("lunatensor.graph.save")
local scope = require("lunatensor.tensor.scope")
local shapes = require("lunatensor.tensor.sizes.shapes")
local size = require("lunatensor.tensor.sizes.size")
local staging = require("lunatensor.util.staging")
local tables = require("lunatensor.util.tables")

local expect = codec.expect

---@return any
local function refuse(format, ...)
  error(format:format(...), 0)
end

--- The ops' rules trust their attributes, which public methods have checked. So here a file's are checked, by name.
---@type table<string, lt.Kind>
local ATTRIBUTES = { dtype = dtypes.kind, message = check.string, chain = check.list_of(check.table) }

local ANY_NUMBER = check.kind("a number", function(value)
  return type(value) == "number"
end)
local DIM = check.kind("a size", function(value)
  return check.to_integer(value) or expression.is(value)
end)

for kind, names in pairs({
  [check.boolean] = "bias_gradient buffer causal full interleaved inverse keepdim right smallest transposed",
  [check.positive_integer] = "axis second window",
  [check.count] = "first first_head padding parameters vocabulary",
  [ANY_NUMBER] = "beta1 beta2 deviation dropout epsilon high low mean rate scale weight_decay",
  [DIM] = "count k offset size",
  [check.either(DIM, ANY_NUMBER)] = "start step value",
  [check.list_of(DIM)] = "image shape",
  [check.list_of(check.positive_integer)] = "axes dilation kernel stride",
  [check.list_of(check.count)] = "after before",
}) do
  for name in names:gmatch("%S+") do
    ATTRIBUTES[name] = kind
  end
end

local function checked_attributes(attributes)
  for name, value in tables.sorted_pairs(expect(attributes, "table", "'attributes'")) do
    local kind = ATTRIBUTES[name] or refuse("this lunatensor knows no attribute %s", errors.describe(name))
    if kind.accept(value) == nil then refuse("'%s' must be %s, not %s", name, kind.expected, errors.describe(value)) end
  end
  for _, step in ipairs(attributes.chain or {}) do
    expect(step.op, "string", "a step's 'op'")
    checked_attributes(step.attributes)
  end
  return attributes
end

--- What is left after those checks is an input or an attribute that is missing, or an axis that its input lacks. A rule
--- then fails with one of Lua's own errors, which says nothing to a user.
local function explained(message)
  local cause = errors.cause(message)
  for _, start in ipairs({
    "attempt to ",
    "bad argument ",
    "assertion failed",
    "'for' ",
    "table index is ",
    "index is ",
  }) do
    if cause:sub(1, #start) == start then return "an input or an attribute is missing, or doesn't fit the others" end
  end
  return cause
end

local Loader = {}
Loader.__index = Loader

--- Maps a list of objects in the file, and keeps track of the place for messages.
function Loader:each(list, what, transform)
  self.place = nil
  return tables.map(expect(list, "list", "the list of each " .. what), function(entry, i)
    self.place = what .. " " .. i
    return transform(self, expect(entry, "table", "it"))
  end)
end

function Loader:size(data)
  return check.argument("a size", "it", self.decode(data), size.kind)
end

function Loader:tensor(name)
  return self.tensors[name] or refuse("no earlier node is called %s", errors.describe(name))
end

local function symbol(_, entry)
  return expression.symbol(
    expect(entry.name, "string", "'name'"),
    expect(entry.example, "integer", "'example'"),
    entry.named
  )
end

function Loader:guard(entry)
  if not guards.relations[entry.relation] then refuse("there is no relation %s", errors.describe(entry.relation)) end
  local where = entry.where and expect(entry.where, "string", "'where'")
  return { left = self:size(entry.left), relation = entry.relation, right = self:size(entry.right), where = where }
end

function Loader:restore_packing(x, entry)
  local precision, format = entry.precision, pack.FORMATS[entry.precision]
  local layout = { format = precision, transposed = expect(entry.transposed, "boolean", "'transposed'") }
  if not (format and format.quantized) then
    return packing.pack(x, check.argument("packing", "the precision", precision, packing.PRECISION), layout)
  end
  local shape = check.argument("packing", "the shape", self.decode(entry.shape), check.list_of(check.count))
  if packing.adopt(x, shape, layout) then return end
  refuse("its tensor in %s is not a packed %s weight of the shape %s", save.TENSORS, precision, shapes.text(shape))
end

function Loader:held_tensor(entry, attributes)
  local x = self.stored[entry.name] or refuse("%s has no tensor for it", save.TENSORS)
  local plain = class.native(x)
  if entry.packing then self:restore_packing(x, entry.packing) end
  if plain and plain ~= class.native(x) then plain:close() end -- The collector would let both copies of a model meet.
  if entry.op == "constant" then class.mark_constant(x) end
  self.trace.origin.tensor, self.trace.origin.attributes = x, attributes
  return self.trace:capture(x)
end

function Loader:outputs_of(entry)
  local attributes = checked_attributes(self.decode(entry.attributes))
  if entry.op == "parameter" or entry.op == "constant" then return { self:held_tensor(entry, attributes) } end
  if entry.op == "input" then
    local dtype = check.argument("input", "the dtype", entry.dtype, dtypes.kind)
    return {
      self.trace:input(entry.name, { _shape = shapes.argument("input", self.decode(entry.shape)), _dtype = dtype }),
    }
  end
  local op = ops.records()[entry.op]
  if not op or op.private then refuse("there is no op %s", errors.describe(entry.op)) end
  return apply(
    op,
    attributes,
    tables.map(expect(entry.inputs, "list", "'inputs'"), function(name)
      return name and self:tensor(name)
    end)
  )
end

function Loader:node(entry)
  local name = expect(entry.name, "string", "'name'")
  self.place = self.place .. " (" .. name .. ")"
  if self.tensors[name] then refuse("an earlier node has that name") end
  self.trace.origin =
    { op = entry.op, name = name, module = entry.module and expect(entry.module, "string", "'module'") }
  for i, output in ipairs(self:outputs_of(entry)) do
    shapes.validate("its result", shapes.sizes("its result", output._shape))
    self.tensors[i == 1 and name or name .. "#" .. i] = output
  end
end

function Loader:write(entry)
  local target, value = self:tensor(entry.target), self:tensor(entry.value)
  local op = target._value.node.op
  if op ~= "input" and op ~= "parameter" then refuse("its target is no input or parameter") end
  if target._dtype ~= value._dtype or not shapes.require_same(target._shape, value._shape) then
    refuse("its value doesn't fit")
  end
  self.tensors[target._value], self.tensors[value._value] = target, value
  return { target = target._value, value = value._value }
end

function Loader:skeleton(data, seen)
  if expect(data, "table", "a skeleton").leaf then
    seen[#seen + 1] = data.leaf == #seen + 1 or refuse("its leaves are out of order")
    return { leaf = #seen }
  end
  if not data.keys then return { value = self.decode(data.value) } end
  local keys = check.argument(
    "a skeleton",
    "its keys",
    self.decode(data.keys),
    check.list_of(check.either(check.string, check.number))
  )
  local children = tables.map(keys, function(_, i)
    return self:skeleton(expect(data.children, "list", "'children'")[i], seen)
  end)
  return { keys = keys, children = children, metatable = false }
end

function Loader:signature(data, what, values)
  local seen, tensors = {}, 0
  local leaves = self:each(expect(data, "table", what).leaves, what, function(_, leaf)
    tensors = tensors + (leaf.position and 1 or 0)
    if leaf.position and leaf.position ~= tensors then refuse("it is out of order") end
    local dim = not leaf.position and self:size(leaf.size) or nil
    return { path = expect(leaf.path, "string", "'path'"), position = leaf.position and tensors, dim = dim }
  end)
  self.place = "the " .. what .. "s"
  local skeleton = self:skeleton(data.skeleton, seen)
  local count = skeleton.keys and skeleton.children[tables.find(skeleton.keys, "n")]
  local whole = count and compat.number_kind(count.value) == "integer" and count.value >= 0 and count.value <= 250
  if not whole or #seen ~= #leaves or tensors ~= #values then refuse("they don't match the nodes") end
  return { skeleton = skeleton, leaves = leaves, loose = data.loose }
end

function Loader:graph(document)
  local trace = self.trace
  self.decode, trace.uses_identity =
    codec.decoder(self:each(document.symbols, "symbol", symbol)), document.uses_identity
  replay.guards(trace, self:each(document.guards, "guard", self.guard))
  self:each(document.nodes, "node", self.node)
  local writes = self:each(document.writes, "write", self.write)
  self.place = "the outputs"
  local outputs = tables.map(expect(document.outputs, "list", "they"), function(name)
    return self:tensor(name)._value
  end)
  local arguments, results =
    self:signature(document.arguments, "argument", trace.inputs), self:signature(document.results, "result", outputs)
  self.place = "the modules' outputs"
  local module_outputs = {}
  for path, name in pairs(expect(document.module_outputs or {}, "table", "they")) do
    module_outputs[expect(path, "string", "a path")] = name and self:tensor(name)._value
  end
  self.place = nil
  replay.writes(trace, writes, self.tensors)
  return trace:finish({
    outputs = outputs,
    _arguments = arguments,
    _results = results,
    _owned = self.stored,
    _module_outputs = module_outputs,
  })
end

--- The program is made now, so that whatever is wrong with a node's attributes is found here.
local function build(loader, document)
  local graph = loader.trace:recording(loader.graph, loader, document)
  loader.place = "planning its nodes"
  call.program(
    graph,
    tables.map(graph.inputs, function(input)
      return { _shape = input.shape, _dtype = input.dtype }
    end)
  )
  return graph
end

--- Opens a folder that `graph:save` wrote. It needs no model code, and runs no code from the files.
---@param folder string
---@return lt.Graph
return function(folder)
  check.argument("load_graph", "the folder", folder, check.path)
  local function path_of(name)
    return staging.locate(folder, name) or files.join(folder, name)
  end
  local path = path_of(save.GRAPH)
  local stamp = files.stamp(path)
  local document = json.read(path)
  if type(document) ~= "table" or document.format ~= save.FORMAT then
    errors.raise("load_graph: %s is not a saved graph", path)
  end
  if document.version ~= save.VERSION then
    local message = "load_graph: %s has the version %s, but this lunatensor reads version %d: upgrade it"
    errors.raise(message, path, errors.describe(document.version), save.VERSION)
  end
  local stored = scope.outside(safetensors.load, path_of(save.TENSORS))
  if files.stamp(path_of(save.GRAPH)) ~= stamp then
    errors.raise("load_graph: %s changed while its folder was being read: try again", path)
  end
  local loader = setmetatable({ trace = Trace.new(), stored = stored, tensors = {} }, Loader)
  local ok, result = pcall(build, loader, document)
  if not ok then
    errors.raise("load_graph: %s: %s%s", path, loader.place and loader.place .. ": " or "", explained(result))
  end
  return result
end
