-- Runs one random program in every way that there is, and compares outputs, gradients and writes with eager code's.

local class = require("lunatensor.tensor")
local lt = require("lunatensor")
local placement = require("lunatensor.tensor.sharding.placement")
local random_program = require("spec.support.random_programs")
local shuffle = require("lunatensor.util.shuffle")
local sharding = require("lunatensor.tensor.sharding")
local tensors = require("spec.support.tensors")

local SIZES = { 1, 2, 3, 17 }
local PASSES = { "evaluate_static_sizes", "fold_constants", "merge_duplicates", "remove_dead_code", "fuse" }

local Trial = {}
Trial.__index = Trial

function Trial:set_sizes(n, m)
  self.n, self.m = n, m
  self.start = { a = lt.randn({ n, m }), b = lt.randn({ m }), c = lt.randn({ n, 3 }), state = lt.randn({ 2, 3 }) }
end

function Trial:fresh_inputs()
  self.state:copy_(self.start.state)
  return { a = self.start.a:clone(), b = self.start.b:clone(), c = self.start.c:clone() }
end

-- What `run` returns and leaves behind, as plain tables.
function Trial:observe(run, state)
  local inputs = self:fresh_inputs()
  if state then state:copy_(self.state) end
  local seen = { results = { run(inputs) }, inputs = inputs, state = state or self.state }
  local function plain(value)
    if lt.is_tensor(value) then return { shape = value:shape(), elements = value:totable() } end
    local copy = {}
    for key, field in pairs(value) do
      copy[key] = plain(field)
    end
    return copy
  end
  return plain(seen)
end

-- A graph may refuse sizes other than those that it was traced with; nothing else may raise.
function Trial:compare(way, expected, run, may_refuse, state)
  local ok, seen = pcall(self.observe, self, run, state)
  if not ok and may_refuse and (seen:find("the trace relied on") or seen:find("must be float32")) then return end
  local problem = not ok and ": " .. seen or tensors.difference(seen, expected, 1e-4)
  if problem then
    error(("seed %d, n = %d, m = %d, %s%s\n%s"):format(self.seed, self.n, self.m, way, problem, self.source), 0)
  end
  self.comparisons = self.comparisons + 1
end

local function by_split(split, fused)
  return function(inputs)
    local list, seeds = { inputs.a, inputs.b, inputs.c }, {}
    local outputs, saved = split.forward(fused and { inputs.a:clone(), inputs.b:clone(), inputs.c:clone() } or list)
    for i, position in ipairs(split.descriptor.output_gradients) do
      seeds[i] = lt.full(outputs[position]:shape(), position == 1 and 1 or 0)
    end
    local grads
    if fused then
      fused()
      outputs, grads = split.fused(list, seeds)
    else
      grads = split.backward(saved, seeds)
    end
    return outputs[1], { a = grads[1], b = grads[2], c = grads[3] }, outputs[2], outputs[3]
  end
end

local function held_state(graph)
  for _, node in ipairs(graph.nodes) do
    if node.op == "parameter" and node.shape[1] == 2 then return node.tensor end
  end
end

function Trial:prepare(folder)
  self.compiled(self:fresh_inputs())
  local graph = self.compiled:graph()
  graph:save(folder)
  self.graphs = { traced = graph, optimized = graph:optimize(), loaded = lt.load_graph(folder) }
  self.split, self.passed = graph:differentiate(), {}
  for _, name in ipairs(PASSES) do
    local passed = lt.passes[name](graph)
    self.passed[passed == graph and "no pass" or name] = passed
  end
end

function Trial:check_sharded(expected, gradients)
  local state = self.state:clone()
  local function split(x)
    return sharding.place(x, placement.even(placement.threads(2), x:rank(), x:size(-1)))
  end
  class.rebind(state, split(state))
  local f = load(self.source)(lt, split(self.w), state)
  local function sharded(run)
    return function(inputs)
      class.rebind(inputs.a, split(inputs.a))
      return run(inputs)
    end
  end
  self:compare("sharded", expected, sharded(f), false, state)
  self:compare("sharded gradients", gradients, sharded(lt.compile(lt.value_and_grad(f))), false, state)
end

function Trial:check_sizes(folder)
  local ok, expected = pcall(self.observe, self, self.f)
  if not ok then return assert(expected:find("use reshape"), expected) end
  local first, gradients = not self.graphs, self:observe(lt.value_and_grad(self.f))
  local with_gradients = gradients.results
  gradients.results = { with_gradients[1], with_gradients[3], with_gradients[4] }
  self:compare("under a tape", gradients, self.f)
  gradients.results = with_gradients
  if first then self:prepare(folder) end
  if first and self.seed % 4 == 0 then self:check_sharded(expected, gradients) end
  self:compare("compiled", expected, self.compiled)
  self:compare("compiled gradients", gradients, self.compiled_gradients)
  for way, graph in pairs(self.graphs) do
    self:compare(way, expected, graph, not first, way == "loaded" and held_state(graph) or nil)
  end
  for name, graph in pairs(self.passed) do -- Under a tape a graph runs node by node, with no further pass.
    self:compare(name, gradients, lt.value_and_grad(graph), not first)
  end
  self:compare("split", gradients, by_split(self.split), not first)
  self:compare(
    "fused",
    gradients,
    by_split(self.split, function()
      self:fresh_inputs()
    end),
    not first
  )
end

--- Raises on the first difference. Returns how many comparisons it made.
return function(seed, folder)
  lt.seed(seed)
  local trial =
    { seed = seed, source = random_program(seed), w = lt.randn({ 3, 3 }), state = lt.zeros({ 2, 3 }), comparisons = 0 }
  trial.f = load(trial.source, "=program")(lt, trial.w, trial.state)
  trial.compiled, trial.compiled_gradients = lt.compile(trial.f), lt.compile(lt.value_and_grad(trial.f))
  setmetatable(trial, Trial)
  local rows, columns = shuffle.permutation(#SIZES, seed, 1), shuffle.permutation(#SIZES, seed, 2)
  for i = 1, #SIZES do
    trial:set_sizes(SIZES[rows[i]], SIZES[columns[i]])
    trial:check_sizes(folder)
  end
  return trial.comparisons
end
