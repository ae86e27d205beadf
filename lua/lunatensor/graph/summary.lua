--- What a graph holds, and what a call of given sizes costs.

local call = require("lunatensor.graph.call")
local check = require("lunatensor.util.check")
local compat = require("lunatensor.util.compat")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local graph_class = require("lunatensor.graph.class")
local guards = require("lunatensor.graph.guards")
local ops = require("lunatensor.tensor.ops")
local packing = require("lunatensor.tensor.packing")
local replay = require("lunatensor.graph.replay")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

---@class lt.Summary
---@field nodes integer
---@field ops table<string, integer> how many nodes have each op
---@field instructions integer of the fused program
---@field parameters integer elements
---@field parameter_bytes integer as they are held
---@field sizes table<string, integer>
---@field flops number
---@field arena_bytes integer
---@field live_bytes integer the most that is live at once, and so the least that any arena could be
local Summary = { __name = "summary" }

local function scaled(count, unit)
  local prefixes, step = { "k", "M", "G", "T" }, 0
  while count >= 1000 and step < #prefixes do
    count, step = count / 1000, step + 1
  end
  return (("%.4g %s%s"):format(count, prefixes[step] or "", unit):gsub(",", "."):gsub(" $", ""))
end

local function listing(counts, form)
  return table.concat(
    tables.map(tables.sorted_keys(counts), function(name)
      return form:format(name, counts[name])
    end),
    ", "
  )
end

function Summary:__tostring()
  return table.concat({
    ("%d nodes, fused into %d instructions"):format(self.nodes, self.instructions),
    "ops: " .. listing(self.ops, "%s %d"),
    ("parameters: %s in %s"):format(scaled(self.parameters, ""), scaled(self.parameter_bytes, "B")),
    ("a call%s: %s, with an arena of %s"):format(
      next(self.sizes) and " with " .. listing(self.sizes, "%s = %d") or "",
      scaled(self.flops, "FLOP"),
      scaled(self.arena_bytes, "B")
    ),
  }, "\n")
end

--- Each symbol takes the size given for its name. One that came from an example call may keep that call's.
local function bind(graph, given)
  local symbols, schema = {}, {}
  replay.substitute(
    { graph._arguments.leaves, tables.map(graph.inputs, function(x)
      return x.shape
    end) },
    function(symbol)
      symbols[symbol] = true
      schema[symbol.name] = symbol.named and check.required(check.count) or check.default(check.count, symbol.example)
    end
  )
  local by_name, sizes = check.options("summary", given, schema), {}
  for symbol in pairs(symbols) do
    sizes[symbol] = by_name[symbol.name]
  end
  local binding = guards.new_binding(sizes)
  local problem = guards.outdated(graph) or guards.failure(graph.guards, binding)
  if problem then errors.raise("summary: %s", problem) end
  return binding, by_name
end

--- Only ops that say what they cost are counted: products and attention, which is nearly all.
---@param graph lt.Graph
---@param sizes? table<string, integer>
---@return lt.Summary
return function(graph, sizes)
  graph = graph_class.traced(graph)
  local binding, by_name = bind(graph, sizes)
  local summary = { nodes = #graph.nodes, ops = {}, parameters = 0, parameter_bytes = 0, flops = 0, sizes = by_name }
  for _, node in ipairs(graph.nodes) do
    local op = ops[node.op]
    if op then summary.ops[node.op] = (summary.ops[node.op] or 0) + 1 end
    if op and op.flops then
      local sized =
        replay.substitute({ node.attributes, tables.map(node.inputs, graph_class.layout_of) }, binding.value_of)
      summary.flops = summary.flops + op.flops(sized[1], compat.unpack(sized[2]))
    elseif node.op == "parameter" and dtypes.is_float[node.dtype] and not node.attributes.buffer then
      summary.parameters = summary.parameters + shapes.count(node.shape)
      summary.parameter_bytes = summary.parameter_bytes + packing.bytes_held(node.tensor)
    end
  end
  local program = call.program(graph, tables.map(graph.inputs, graph_class.layout_of))
  summary.instructions = #program.labels
  summary.arena_bytes, summary.live_bytes = program:measure(binding)
  return setmetatable(summary, Summary)
end
