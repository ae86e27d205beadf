--- Fuses gradient accumulation: the product that gives a weight's gradient adds straight into the running sum, so the
--- gradient needs no buffer. The fused op runs where the product was, since running it where the addition was would
--- keep the product's operands alive longer.

local compat = require("lunatensor.util.compat")
local graph_class = require("lunatensor.graph.class")
local jobs = require("lunatensor.util.jobs")
local ops = require("lunatensor.tensor.ops")
local replay = require("lunatensor.graph.replay")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")
local working_copy = require("lunatensor.graph.working_copy")

require("lunatensor.tensor.ops.fused_products")

local ADDING = { outer_sum = "add_outer_sum", embedding_backward = "add_embedding_backward" }

--- The product node that gives this value, looking through copies, if nothing else uses its result; or nil.
local function product_behind(value, uses)
  while uses[value] == 1 and value.dtype == "float32" do
    if value.node.op ~= "copy" and value.node.op ~= "copy_like" then return ADDING[value.node.op] and value.node end
    value = value.node.inputs[1]
  end
end

--- For each such product, the sum that it adds to; and for each addition that this replaces, which input is the
--- product.
local function find(graph)
  local uses, positions, addends, sides = graph_class.use_counts(graph), {}, {}, {}
  for position, node in jobs.ipairs(graph.nodes) do
    positions[node] = position
    for side = 1, node.op == "add" and 2 or 0 do
      local product, other = product_behind(node.inputs[side], uses), node.inputs[3 - side]
      local ready = product and (replay.is_source(other) or positions[other.node] < positions[product])
      if ready and other.dtype == "float32" and shapes.same(other.shape, product.shape) then
        addends[product], sides[node] = other, side
      end
    end
  end
  return addends, sides
end

---@param graph lt.Graph
---@return lt.Graph
return function(graph)
  local addends, sides = find(graph)
  return working_copy.replace(graph, tables.merge(addends, sides), function(node, inputs, tensors)
    if sides[node] then return { inputs[sides[node]] } end
    local operands = tables.extend({ replay.early(addends[node], tensors) }, inputs)
    return { ops[ADDING[node.op]](compat.unpack(tables.extend(operands, { node.attributes }))) }
  end)
end
