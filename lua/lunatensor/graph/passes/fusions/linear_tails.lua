--- Moves into a linear layer what follows it, in this order and each optional: a bias, an activation, the product
--- with a second layer of the same input (a gated MLP), and a residual.

local fused = require("lunatensor.tensor.ops.fused_products")
local graph_class = require("lunatensor.graph.class")
local jobs = require("lunatensor.util.jobs")
local linear = require("lunatensor.tensor.ops.linear")
local ops = require("lunatensor.tensor.ops")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")
local working_copy = require("lunatensor.graph.working_copy")

--- How a value is computed from one `linear` node, or two.
---@class lt.LinearForm
---@field layer lt.Node
---@field bias lt.Value|false|nil
---@field activation? string
---@field up? lt.LinearForm
---@field residual? lt.Value

local function is_bare(form)
  return not (form.activation or form.up or form.residual)
end

local function added(form, value, other)
  if form.residual or other.dtype ~= "float32" then return nil end
  if shapes.same(other.shape, value.shape) then return { residual = other } end
  local is_bias = shapes.same(other.shape, { value.shape[#value.shape] })
  return is_bias and is_bare(form) and not form.bias and { bias = other } or nil
end

local function gated(form, up)
  if not (up and is_bare(up)) or form.up or form.residual then return nil end
  local gate, other = form.layer, up.layer
  local kind = linear.kind(gate.inputs[2].packing, gate.attributes.transposed)
  local alike = kind and kind == linear.kind(other.inputs[2].packing, other.attributes.transposed)
  return alike and gate.inputs[1] == other.inputs[1] and shapes.same(gate.shape, other.shape) and { up = up } or nil
end

--- The fields that `node` adds to the form of its input on that side, or nil.
local function extension(node, side, forms)
  local value, other = node.inputs[side], node.inputs[3 - side]
  local form = forms[value]
  if not form then return nil end
  if node.op == "add" then return added(form, value, other) end
  if node.op == "mul" then return gated(form, forms[other]) end
  return fused.ACTIVATIONS[node.op] and is_bare(form) and { activation = node.op } or nil
end

--- The forms that take more than one node, by their last.
local function find(graph)
  local uses, open, found = graph_class.use_counts(graph), {}, {}
  for _, node in jobs.ipairs(graph.nodes) do
    local form = node.op == "linear" and { layer = node, bias = node.inputs[3] }
    for side = math.min(#node.inputs, 2), 1, -1 do
      local fields = not form and extension(node, side, open)
      if fields then
        form = tables.merge(open[node.inputs[side]], fields)
        found[node], found[node.inputs[side].node] = form, nil
      end
    end
    if form and uses[node.outputs[1]] == 1 then open[node.outputs[1]] = form end
  end
  return found
end

---@param graph lt.Graph
---@return lt.Graph
return function(graph)
  local found = find(graph)
  return working_copy.replace(graph, found, function(node, _, tensors)
    local form = found[node]
    local layer, up = form.layer, form.up
    local x, weight, bias = tensors[layer.inputs[1]], tensors[layer.inputs[2]], tensors[form.bias]
    local up_weight, up_bias = up and tensors[up.layer.inputs[2]], up and tensors[up.bias]
    local attributes = { activation = form.activation, transposed = layer.attributes.transposed }
    if is_bare(form) then return { ops.linear(x, weight, bias, attributes) } end
    return { ops.fused_linear(x, tensors[form.residual], weight, bias, up_weight, up_bias, attributes) }
  end)
end
