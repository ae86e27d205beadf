--- What `shard_plan` returns: how a module is split now, what each rank holds, and what a forward costs.

local Program = require("lunatensor.graph.program")
local dtypes = require("lunatensor.tensor.dtypes")
local graph_class = require("lunatensor.graph.class")
local pack = require("lunatensor.tensor.ops.pack")
local packing = require("lunatensor.tensor.packing")
local placement = require("lunatensor.tensor.sharding.placement")
local shapes = require("lunatensor.tensor.sizes.shapes")
local shard_graph = require("lunatensor.graph.shard")
local tables = require("lunatensor.util.tables")

---@class lt.PlannedParameter
---@field name string
---@field shape integer[]
---@field axis? integer nil if it is replicated
---@field ranges? integer[][][] for rank r, at r + 1: the first and last position of each of its runs, from 1

---@class lt.ShardPlan
---@field ranks integer
---@field parameters lt.PlannedParameter[] in the order of their names
---@field bytes integer[] for rank r, at r + 1: its own pieces and the replicated parameters
---@field collectives? integer in one forward; nil if the module's inputs are unknown
local ShardPlan = { __name = "shard plan" }

local function runs_text(runs)
  return #runs > 0
      and table.concat(
        tables.map(runs, function(run)
          return table.concat(run, "-")
        end),
        " "
      )
    or "none"
end

local function parameter_text(entry)
  local split = entry.axis
    and ("axis %d: %s"):format(entry.axis, table.concat(tables.map(entry.ranges, runs_text), " | "))
  return ("  %s %s %s"):format(entry.name, shapes.text(entry.shape), split or "replicated")
end

function ShardPlan:__tostring()
  local heading = ("shard plan: ranks %d, collectives in a forward %s, bytes by rank %s"):format(
    self.ranks,
    self.collectives or "unknown",
    table.concat(self.bytes, " | ")
  )
  return table.concat(tables.extend({ heading }, tables.map(self.parameters, parameter_text)), "\n")
end

local function describe(name, x)
  local where = x._placement
  local function run(range)
    return { range.offset + 1, range.offset + range.count }
  end
  local ranges = where and tables.map(where.ranges, function(own)
    return tables.map(own, run)
  end)
  return { name = name, shape = x:shape(), axis = where and where.axis, ranges = ranges }
end

local function bytes_on(rank, x)
  local where, layout = x._placement, packing.of(x)
  local shape = where and shapes.replace(x._shape, where.axis, placement.count(where.ranges[rank + 1] or {}))
    or x._shape
  return layout and shapes.count(pack.byte_shape(shape, layout)) or shapes.count(shape) * dtypes.bytes[x._dtype]
end

local function count_collectives(graph)
  local inputs = tables.map(graph.inputs, graph_class.layout_of)
  return Program.count_collectives((shard_graph(Program.clean(graph), inputs)))
end

---@param parameters table<string, lt.Tensor>
---@param trace_forward fun(): lt.Graph?
---@return lt.ShardPlan
return function(parameters, trace_forward)
  local self = setmetatable({ ranks = 1, parameters = {}, bytes = {}, collectives = 0 }, ShardPlan)
  for name, x in tables.sorted_pairs(parameters) do
    table.insert(self.parameters, describe(name, x))
    self.ranks = math.max(self.ranks, x._placement and x._placement.group.size or 1)
  end
  for rank = 0, self.ranks - 1 do
    self.bytes[rank + 1] = 0
    for _, x in pairs(parameters) do
      self.bytes[rank + 1] = self.bytes[rank + 1] + bytes_on(rank, x)
    end
  end
  if self.ranks > 1 then
    local graph = trace_forward()
    self.collectives = graph and count_collectives(graph)
  end
  return self
end
