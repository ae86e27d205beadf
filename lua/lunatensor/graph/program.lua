--- A graph made ready to run on its tensors as they are held now: sharded, cleaned, fused, planned and encoded.

local Trace = require("lunatensor.graph.trace")
local bfloat16_products = require("lunatensor.graph.passes.bfloat16_products")
local class = require("lunatensor.tensor.class")
local eager = require("lunatensor.tensor.eager")
local encode = require("lunatensor.graph.encode")
local errors = require("lunatensor.util.errors")
local evaluate_static_sizes = require("lunatensor.graph.passes.evaluate_static_sizes")
local execute = require("lunatensor.tensor.execute")
local expression = require("lunatensor.tensor.sizes.expression")
local guards = require("lunatensor.graph.guards")
local jobs = require("lunatensor.util.jobs")
local lower = require("lunatensor.graph.lower")
local ops = require("lunatensor.tensor.ops")
local passes = require("lunatensor.graph.passes")
local placement = require("lunatensor.tensor.sharding.placement")
local plan = require("lunatensor.graph.plan")
local replay = require("lunatensor.graph.replay")
local scope = require("lunatensor.tensor.scope")
local shard = require("lunatensor.graph.shard")
local sharding = require("lunatensor.tensor.sharding")
local tables = require("lunatensor.util.tables")

---@class lt.Program
---@field labels lt.Label[] one for each instruction
---@field collectives integer
---@field private native lt.NativeProgram
---@field private symbols lt.Atom[]
---@field private guards lt.Guard[] those that sharding and lowering added
---@field private held lt.Tensor[] parameters and constants, and the pieces of those that are sharded
---@field private memory table<integer, lt.Native> the memory of `held`. It is weak, so that an outdated program keeps no old weights alive
---@field private whole table<lt.Tensor, any> the graph's own tensors, with their placements or false
---@field private checked integer
---@field private inputs lt.Layout[]
---@field private results lt.Operand[]
---@field private forms table[]
---@field private gives_pieces? boolean
local Program = {}
Program.__index = Program

--- All the passes that keep a graph's ops public.
---@param graph lt.Graph
---@param as_working_copy? boolean
---@return lt.Graph
function Program.clean(graph, as_working_copy)
  graph = passes.remove_dead_code(graph)
  graph = as_working_copy and evaluate_static_sizes(graph, true) or passes.evaluate_static_sizes(graph)
  return passes.remove_dead_code(passes.merge_duplicates(passes.fold_constants(graph)))
end

---@param graph lt.Graph one that has been through the shard pass
---@return integer
function Program.count_collectives(graph)
  local count = 0
  for _, node in jobs.ipairs(graph.nodes) do
    if ops[node.op] and ops[node.op].collective then count = count + 1 end
  end
  return count
end

--- Unpacks the weights that the graph writes to, since no kernel can write a packed layout.
local function unpack_written(graph)
  for _, write in ipairs(graph.writes) do
    local x = write.target.node.tensor
    for _, part in ipairs(x and class.parts(x) or {}) do
      if part._packing then class.rebind(part, scope.outside(ops.copy, part)) end
    end
  end
end

local function guards_beyond(graph, all)
  local known, further = {}, {}
  for _, guard in ipairs(graph.guards) do
    known[guard.key] = true
  end
  for _, guard in ipairs(all) do
    if not known[guard.key] then further[#further + 1] = guard end
  end
  return further
end

---@private
function Program:assemble(graph, source)
  local trace = Trace.new()
  replay.guards(trace, graph.guards)
  local listing = trace:recording(lower, graph)
  local instructions, regions = plan(listing)
  local externals = tables.map(listing.held, function(held)
    return held.buffer
  end)
  tables.extend(externals, listing.inputs)
  tables.extend(
    externals,
    tables.map(listing.results, function(result)
      return result._buffer
    end)
  )
  self.native, self.symbols = encode(instructions, regions, externals)
  self.guards, self.results = guards_beyond(source, trace.guards), listing.results
  self.held = tables.map(listing.held, function(held)
    return held.tensor
  end)
  self.labels = jobs.map(instructions, function(instruction)
    local node = instruction.node
    return { op = instruction.name, module = node.module, where = node.where }
  end)
end

---@param graph lt.Graph
---@param inputs lt.Layout[] how each input will be held
---@param bf16? boolean
---@return lt.Program
function Program.new(graph, inputs, bf16)
  jobs.pause()
  unpack_written(graph)
  local self = setmetatable({ inputs = tables.map(inputs, class.outline), whole = {} }, Program)
  local cleaned = Program.clean(graph, true)
  -- Note the parameters' memory before anything is fitted to it. If another job replaces some while this one is paused,
  -- `is_current` then finds the program outdated.
  self.checked, self.memory = scope.changes, setmetatable({}, { __mode = "v" })
  local before = {}
  for _, node in jobs.ipairs(cleaned.nodes) do
    local x = node.tensor
    if x then
      self.whole[x] = x._placement or false
      for _, part in ipairs(class.parts(x)) do
        before[part] = class.native(part)
      end
    end
  end
  local sharded, forms = shard(cleaned, inputs)
  self.collectives = Program.count_collectives(sharded)
  self:assemble(passes.fuse(bf16 and bfloat16_products(sharded) or sharded), cleaned)
  self.forms = forms
  for _, form in ipairs(forms) do
    self.gives_pieces = self.gives_pieces or form.placement ~= nil
  end
  for i, x in ipairs(self.held) do
    self.memory[i] = before[x]
  end
  return self
end

--- Whether the parameters are still held as they were.
---@return boolean
function Program:is_current()
  if self.checked == scope.changes then return true end
  for i, x in ipairs(self.held) do
    if not self.memory[i] or class.native(x) ~= self.memory[i] then return false end
  end
  for x, where in pairs(self.whole) do
    if (x._placement or false) ~= where then return false end
  end
  self.checked = scope.changes
  return true
end

local function held_alike(x, expected)
  if x._packing ~= expected._packing or not placement.same(x._placement, expected._placement) then return false end
  for slot, piece in ipairs(class.pieces(x) or {}) do
    if piece._packing ~= class.pieces(expected)[slot]._packing then return false end
  end
  return true
end

---@param inputs lt.Tensor[]
---@return boolean
function Program:takes(inputs)
  for i = 1, #inputs do
    if not held_alike(inputs[i], self.inputs[i]) then return false end
  end
  return true
end

--- The arena's bytes at these sizes, and the most of them that are live at once.
---@param binding lt.Binding
---@return integer, integer
function Program:measure(binding)
  return self.native:measure(tables.map(self.symbols, binding.value_of))
end

---@private
function Program:gather_results(pieces, binding)
  local taken = 0
  return tables.map(self.forms, function(form)
    local count = form.placement and #form.placement.group.ranks or 1
    taken = taken + count
    if not form.placement then return pieces[taken] end
    local shape = expression.substitute_all(form.shape, binding.value_of)
    return sharding.wrap(tables.slice(pieces, taken - count + 1, taken), form.placement, shape, form.stamp)
  end)
end

--- Runs it on dense inputs, and returns the outputs.
---@param inputs lt.Tensor[]
---@param binding lt.Binding
---@return lt.Tensor[]
function Program:run(inputs, binding)
  local problem = guards.failure(self.guards, binding)
  if problem then errors.raise("graph: %s", problem) end
  local natives, results = {}, {}
  for _, x in ipairs(inputs) do
    if self.collectives > 0 and x._stamp and sharding.spans_processes(x) then
      -- One program serves any arguments, so their stamps are not in it.
      ops.witness(ops.full({ shape = {}, value = x._stamp, dtype = "int64" }), { placement = x._placement })
    end
    for _, part in ipairs(class.parts(x)) do
      natives[#natives + 1] = class.native(part)
    end
  end
  for i, result in ipairs(self.results) do
    results[i] = eager:allocate(expression.substitute_all(result._shape, binding.value_of), result._dtype)
    natives[#natives + 1] = class.native(results[i])
  end
  local run = self.native:start(tables.map(self.symbols, binding.value_of), self.memory, natives)
  errors.finally(execute, function(finished)
    if finished then return end
    for _, result in ipairs(results) do
      result:close()
    end
  end, run, self.labels)
  return self.gives_pieces and self:gather_results(results, binding) or results
end

return Program
