--- The plan of a module that has none. It replays the forward through the sharding rules, and decides each weight
--- where it is first used: by rows if its input is split by features already, which costs one sum for the pair of
--- layers, and otherwise by columns. Any plan gives the right answer, so a poor guess here costs only collectives.

local Trace = require("lunatensor.graph.trace")
local apply = require("lunatensor.tensor.apply")
local graph_class = require("lunatensor.graph.class")
local ops = require("lunatensor.tensor.ops")
local placement = require("lunatensor.tensor.sharding.placement")
local plan = require("lunatensor.parallel.plan")
local protocol = require("lunatensor.tensor.protocol")
local replay = require("lunatensor.graph.replay")
local shapes = require("lunatensor.tensor.sizes.shapes")
local sharding = require("lunatensor.tensor.sharding")
local tables = require("lunatensor.util.tables")

local automatic = {}

--- A query, a key and a value.
local MOST_FUSED = 3

--- The axes into which a view takes apart the last one, of that width; nil if it does something else.
local function feature_axes(shape, width)
  for first = #shape, 1, -1 do
    if type(shape[first]) ~= "number" then return nil end
    if shapes.count(shape, first) == width then return tables.slice(shape, first) end
  end
end

--- The groups and the unit that let a value's features stay split through the views that follow it.
local function features_cut(value, users)
  local width = value.shape[#value.shape]
  for _, node in ipairs(users[value]) do
    if not node.op then break end -- It is an output of the graph.
    local axes = node.op == "view" and feature_axes(node.shape, width) or {}
    local count = node.op == "slice" and node.attributes.axis == #value.shape and node.attributes.count
    if #axes > 2 and axes[1] <= MOST_FUSED then return { groups = axes[1], unit = shapes.count(axes, 3) } end
    if #axes > 1 then return { unit = shapes.count(axes, 2) } end
    if type(count) == "number" and count * MOST_FUSED >= width and count > 0 and width % count == 0 then
      return tables.merge(features_cut(node.outputs[1], users), { groups = math.floor(width / count) })
    end
    local keeps_features = node.op ~= "linear" and node.op ~= "matmul" and shapes.same(node.shape, value.shape)
    if keeps_features and #users[value] == 1 then return features_cut(node.outputs[1], users) end
  end
  return {}
end

local Planner = {}
Planner.__index = Planner

--- The parameter that a value is, if it is one whose place is still open.
function Planner:undecided(value)
  local x = value and value.node.tensor
  return x and self.open[x] and self.placements[x] == nil and x or nil
end

function Planner:decide_product(node, input)
  local weight, bias = self:undecided(node.inputs[2]), self:undecided(node.inputs[3])
  if not (weight and #weight._shape == 2) then return end
  local in_axis = (node.op == "matmul" or node.attributes.transposed) and 1 or 2
  if input._placement and input._placement.axis == #input._shape then
    self.placements[weight] = placement.moved(input._placement, in_axis)
    return
  end
  local cut = tables.merge(features_cut(node.outputs[1], self.users), { axis = 3 - in_axis })
  self.placements[weight] = plan.place(node.name, weight._shape, cut, self.group)
  if bias then self.placements[bias] = placement.moved(self.placements[weight], 1) end
end

function Planner:decide(node, inputs)
  local words = node.op == "embedding" and self:undecided(node.inputs[1])
  if words then self.placements[words] = plan.place(node.name, words._shape, { axis = 1 }, self.group) end
  if node.op == "linear" or node.op == "matmul" then self:decide_product(node, inputs[1]) end
end

--- Each parameter is an input of the rehearsal, so its present placement plays no part.
function Planner:rehearse(trace, node, inputs)
  if node.tensor then return { trace:input(node.name, { _shape = node.shape, _dtype = node.dtype }) } end
  if not ops[node.op] then return nil end
  self:decide(node, inputs)
  for i, value in ipairs(node.inputs) do
    local where = value and self.placements[value.node.tensor or false]
    if where then inputs[i] = sharding.place(inputs[i], where) end
  end
  return apply(ops[node.op], node.attributes, inputs)
end

function Planner:follow(graph)
  local trace = Trace.new(graph)
  self.users = graph_class.users(graph)
  trace:recording(function()
    replay.guards(trace, graph.guards)
    local tensors = replay.inputs(trace, graph)
    replay.nodes(graph.nodes, tensors, nil, function(node, inputs)
      return self:rehearse(trace, node, inputs)
    end)
  end)
end

--- The placements of the parts that have predefined plans, the module itself included. The inner one decides.
---@param module table
---@param group lt.Group
---@return lt.Placements
function automatic.predefined(module, group)
  local parts, placements = protocol.of(module).modules(module), {}
  local paths = tables.sorted_keys(parts)
  for i = #paths, 1, -1 do
    local part = parts[paths[i]]
    local rules = protocol.of(part).shard_rules(part)
    if rules then plan.resolve(part, rules, group, placements) end
  end
  return placements
end

--- Gives a place to each parameter that has none. Without a graph, each matrix is split along its first axis.
---@param placements lt.Placements
---@param parameters table<string, lt.Tensor>
---@param group lt.Group
---@param graph? lt.Graph
function automatic.complete(placements, parameters, group, graph)
  local planner = setmetatable({ placements = placements, group = group, open = {} }, Planner)
  for _, x in pairs(parameters) do
    planner.open[x] = true
  end
  if graph then planner:follow(graph) end
  for name, x in pairs(parameters) do
    if placements[x] == nil then
      placements[x] = not graph and #x._shape == 2 and plan.place(name, x._shape, { axis = 1 }, group)
    end
  end
end

return automatic
