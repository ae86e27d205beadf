--- A trace in progress. `apply` hands it each op in place of running it.

local Dependencies = require("lunatensor.graph.dependencies")
local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local graph_class = require("lunatensor.graph.class")
local jobs = require("lunatensor.util.jobs")
local ops = require("lunatensor.tensor.ops")
local protocol = require("lunatensor.tensor.protocol")
local scope = require("lunatensor.tensor.scope")
local sharding = require("lunatensor.tensor.sharding")
local tables = require("lunatensor.util.tables")
local views = require("lunatensor.tensor.views")

---@class lt.Trace
---@field nodes lt.Node[]
---@field inputs lt.Value[]
---@field guards lt.Guard[]
---@field overlay lt.Overlay
---@field uses_identity? boolean
---@field expands? boolean it captures each rank's piece of a sharded tensor, so that `apply` inserts the collectives
---@field dependencies lt.Dependencies
---@field origin? lt.Node the node that is being replayed or differentiated, which lends new ones its name and line
---@field private detaches? boolean no gradient is to flow through the nodes that it records now
---@field private module? string the path of the module that is being called
---@field private source? lt.Graph
---@field private source_nodes table<lt.Tensor, lt.Node>
---@field private buffers table<lt.Tensor, boolean>
---@field private known table<string, true> the keys of its guards
---@field private taken table<string, true> node names
---@field names integer how many node names have been given out
---@field private captured table<lt.Tensor, lt.Tensor>
---@field private paths table<table, string> of modules and of their tensors
---@field private module_outputs? table<string, lt.Value|false>
---@field private failure? string
local Trace = {}
Trace.__index = Trace

local NONE = {}

--- A trace that continues from a source graph keeps its dependencies and its names.
---@param source? lt.Graph
---@param policy? lt.TracePolicy
---@return lt.Trace
function Trace.new(source, policy)
  local source_nodes = {}
  for _, node in jobs.ipairs(source and source.nodes or NONE) do
    if node.tensor then source_nodes[node.tensor] = node end
  end
  return setmetatable({
    source = source,
    source_nodes = source_nodes,
    buffers = {},
    nodes = {},
    inputs = {},
    guards = {},
    overlay = views.new_overlay(),
    uses_identity = source and source._uses_identity,
    dependencies = Dependencies.new(policy),
    known = {},
    taken = {},
    names = source and source._names or 0,
    captured = {},
    paths = {},
    module_outputs = not (policy and policy.guards_settings) and {} or nil,
  }, Trace)
end

--- Calls `body(...)` while this trace records.
---@param body function
---@param ... any
---@return any ...
function Trace:recording(body, ...)
  local fields = { trace = self, tapes = {}, overlay = self.overlay, raw = false, rewriter = false }
  return errors.finally(scope.with, function()
    if self.failure then error(self.failure, 0) end
  end, fields, body, ...)
end

--- Raises, and makes the trace raise at its end even if the traced code catches this.
---@param format string
---@param ... any
function Trace:fail(format, ...)
  self.failure = self.failure or select(2, pcall(errors.raise, format, ...))
  if self.dependencies.policy.eager_for_code then self:abandon(errors.cause(self.failure)) end
  error(self.failure, 0)
end

--- Ends the trace of a compiled function, which then runs eagerly.
---@param reason string
function Trace:abandon(reason)
  self.dependencies.eager_reason = self.dependencies.eager_reason or reason
  self.failure = self.failure or reason
  error(self.failure, 0)
end

---@private
function Trace:new_name(op, wanted)
  local name = wanted
  while not name or self.taken[name] do
    self.names = self.names + 1
    name = (wanted or op) .. "_" .. self.names
  end
  self.taken[name] = true
  return name
end

--- Gives a node a name, or one made from it if that is taken.
---@param node lt.Node
---@param name string
function Trace:rename(node, name)
  node.name = self:new_name(node.op, name)
  for i, value in ipairs(node.outputs) do
    value.name = i == 1 and node.name or node.name .. "#" .. i
  end
end

--- Appends a node, and returns the tensors that stand for its outputs.
---@private
---@param op string
---@param attributes table
---@param inputs (lt.Value|false)[]
---@param results lt.Layout[]
---@param name? string
---@return lt.Tensor[]
function Trace:add(op, attributes, inputs, results, name)
  local origin, outputs = self.origin, {}
  local node = {
    name = self:new_name(op, name or (origin and origin.op == op and origin.name or nil)),
    op = op,
    inputs = inputs,
    attributes = attributes,
    outputs = {},
    shape = results[1]._shape,
    dtype = results[1]._dtype,
    module = self.module or (origin and origin.module),
    where = origin and origin.where or errors.where(),
  }
  for i, result in ipairs(results) do
    -- Lua sizes a table by powers of two, so the rare fields stay out of the constructors.
    local value = {
      name = i == 1 and node.name or node.name .. "#" .. i,
      node = node,
      shape = result._shape,
      dtype = result._dtype,
    }
    local fields = { _shape = result._shape, _dtype = result._dtype, _trace = self, _value = value }
    if result._strides then fields._strides = result._strides end
    if result._packing then
      fields._packing, value.packing = result._packing, result._packing
    end
    node.outputs[i], outputs[i] = value, class.new(fields)
  end
  self.nodes[#self.nodes + 1] = node
  jobs.pause()
  return outputs
end

---@param op lt.Op
---@param attributes table
---@param inputs (lt.Tensor|false)[]
---@param results lt.Layout[]
---@return lt.Tensor[]
function Trace:record(op, attributes, inputs, results)
  local values = {}
  for i = 1, #inputs do
    values[i] = inputs[i] and inputs[i]._value
  end
  local outputs = self:add(op.name, attributes, values, results)
  if not self.detaches or op.gradient == false or op.strides or scope.current().tapes[1] then return outputs end
  return tables.map(outputs, function(x)
    return self:record(ops.detach, NONE, { x }, { x })[1]
  end)
end

--- `lt.no_grad` under a trace. A graph from `lt.trace` may be differentiated later, so the graph itself must stop the
--- gradients: each op's results are detached. A compiled function runs again under a tape, and needs no such nodes.
---@param body function
---@param ... any
---@return any ...
function Trace:without_gradients(body, ...)
  local before = self.detaches
  self.detaches = next(self.dependencies.policy) == nil
  local results = compat.pack(errors.finally(scope.with, function()
    self.detaches = before
  end, { tapes = {} }, body, ...))
  for i = 1, results.n do
    if class.is(results[i]) and class.base(results[i]) then results[i] = ops.detach(results[i]) end
  end
  return compat.unpack(results, 1, results.n)
end

--- The graph's next input, which is dense.
---@param name string
---@param layout lt.Layout
---@return lt.Tensor
function Trace:input(name, layout)
  local x = self:add("input", NONE, NONE, { layout }, name)[1]
  self.inputs[#self.inputs + 1] = x._value
  return x
end

---@private
function Trace:reference(x)
  if x._placement and x._placement.partial then class.rebind(x, scope.outside(sharding.replicate, x)) end
  if x._placement and self.expands then
    return sharding.wrap(
      tables.map(class.parts(x), function(piece)
        return self:capture(piece)
      end),
      x._placement,
      x._shape,
      x._stamp
    )
  end
  local origin = self.source_nodes[x] or self.origin
  local known = origin and origin.tensor == x and origin or nil
  local op, outer = class.is_constant(x) and "constant" or "parameter", self.origin
  self.origin = origin
  local reference = self:add(op, known and known.attributes or NONE, NONE, { x })[1]
  reference._value.node.tensor, self.origin = x, outer
  return reference
end

--- The traced tensor for an eager one: a parameter node. A view is captured as its base, with the view's ops replayed
--- on that, so that the graph sees their aliasing.
---@param x lt.Tensor
---@return lt.Tensor
function Trace:capture(x)
  if not self.captured[x] then
    x._captured = true
    local base = class.base(x)
    if base then self:depend(x, class.BASE_KEY) end
    self.captured[x] = base and scope.with({ tapes = {} }, views.derive, base, x._chain) or self:reference(x)
  end
  return self.captured[x]
end

local function guard_key(left, relation, right)
  local difference = left - right
  if type(difference) == "number" then return relation .. difference end
  local symmetric = relation == "==" or relation == "~="
  return relation .. (symmetric and difference.terms[1].coefficient < 0 and -difference or difference).key
end

---@param left lt.Dim
---@param relation string
---@param right lt.Dim
---@return boolean
function Trace:has_guard(left, relation, right)
  return self.known[guard_key(left, relation, right)] ~= nil
end

---@param left lt.Dim
---@param relation "=="|"~="|"<="|">"
---@param right lt.Dim
---@param where? string
function Trace:guard(left, relation, right, where)
  local key, origin = guard_key(left, relation, right), self.origin
  if self.known[key] then return end
  where = where or (origin and origin.where) or errors.where()
  self.known[key] = true
  table.insert(self.guards, { left = left, relation = relation, right = right, key = key, where = where })
end

---@param state table
---@param key any
---@param of_module? boolean
function Trace:depend(state, key, of_module)
  self.dependencies:read(state, key, of_module, self.module)
end

--- Learns the paths of a module's parts, unless it is a part of one that is known.
---@param module table
function Trace:name_parts(module)
  if self.paths[module] then return end
  protocol.of(module).parts(module, function(path, part, is_buffer)
    if self.paths[part] then return end
    self.paths[part], self.buffers[part] = path, is_buffer or nil
    jobs.pause()
  end)
end

--- Notes the module's output for `with_outputs`. One that is called twice has no one output.
---@private
function Trace:leave_module(outer, ...)
  local output, noted = ..., self.module_outputs
  if noted and class.is(output) and output._trace == self then
    noted[self.module] = noted[self.module] == nil and self:value_of(output)
  end
  self.module = outer
  return ...
end

--- Records the ops of `body(...)` as those of the module with that path.
---@param path string
---@param body function
---@param ... any
---@return any ...
function Trace:as_module(path, body, ...)
  local outer = self.module
  self.module = path
  return self:leave_module(outer, body(...))
end

---@param module table
---@param forward function
---@param ... any
---@return any ...
function Trace:call_module(module, forward, ...)
  self:name_parts(module)
  return self:as_module(self.paths[module] or "", forward, module, ...)
end

--- The value that a tensor has now.
---@param x lt.Tensor
---@return lt.Value
function Trace:value_of(x)
  return views.read(scope.current(), x)._value
end

--- The inputs and parameters that were written, with their last values.
---@private
function Trace:visible_writes()
  local writes = {}
  for _, base in jobs.ipairs(self.overlay.bases) do
    local last = scope.with({ raw = true }, sharding.place, self.overlay.values[base], base._placement)
    for slot, target in ipairs(class.parts(base)) do
      local op = target._value.node.op
      if op == "input" or op == "parameter" then
        writes[#writes + 1] = { target = target._value, value = class.parts(last)[slot]._value }
      end
    end
  end
  return writes
end

--- The source's dependencies, and this trace's own.
---@private
---@return lt.Dependencies[]
function Trace:finish_dependencies()
  local own, inherited = self.dependencies, self.source and self.source._dependencies or NONE
  local replaced = own:take_back_tensors(self)
  if replaced and own.policy.guards_settings then self:abandon("it puts a new tensor in '" .. replaced .. "'") end
  if replaced then
    errors.raise("trace: a graph cannot put a new tensor in a module's field '%s': write to it with copy_", replaced)
  end
  own:finish(self.captured)
  return own:is_empty() and inherited or tables.extend({ own }, inherited)
end

--- Makes the graph. Call it while recording.
---@param fields table `outputs`, and the signatures if they are not the source's
---@return lt.Graph
function Trace:finish(fields)
  local writes = self:visible_writes()
  local dependencies = self:finish_dependencies()
  for _, node in jobs.ipairs(self.nodes) do -- A parameter may be read before its module is called.
    local path = node.tensor and self.paths[node.tensor]
    if path and self.buffers[node.tensor] then node.attributes = { buffer = true } end
    if path and path ~= node.name then self:rename(node, path) end
  end
  local recorded = { nodes = self.nodes, inputs = self.inputs, writes = writes, guards = self.guards }
  recorded._dependencies, recorded._uses_identity, recorded._names = dependencies, self.uses_identity, self.names
  recorded._module_outputs = not self.source and self.module_outputs or nil
  return graph_class.new(tables.merge(recorded, fields), self.source)
end

return Trace
