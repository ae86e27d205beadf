--- LoRA as an operand: each row of a batch has its own adapter, or none, and all adapters of the same layers share a
--- trace, whatever their ranks.

local class = require("lunatensor.tensor.class")
local fields = require("lunatensor.nn.fields")
local list = require("lunatensor.tensor.list")
local lora = require("lunatensor.nn.adapters.lora")
local memory = require("lunatensor.tensor.memory")
local ops = require("lunatensor.tensor.ops")
local protocol = require("lunatensor.tensor.protocol")
local tables = require("lunatensor.util.tables")

--- An adapter's matrices as the op reads them.
---@class lt.AdapterFactors
---@field layers table<string, lt.Module> by path
---@field items table<string, lt.Tensor[]> by path: A [rank, inputs], B transposed [rank, outputs], and the scale

--- Several adapters as one tensor.
---@class lt.AdapterOperand
---@field factors lt.AdapterFactors[]
---@field list lt.Tensor for each layer that any of them adapts, each one's items
---@field slots table<lt.Module, integer> the numbers of those layers
---@field key string their paths

local by_row = {}

-- adapt_rows(x, y, rows, adapters, { slot }) adds to each row of y its adapter's product with that of x.
ops.define({
  name = "adapt_rows",
  shape = function(_, _, y)
    return y._shape, "float32"
  end,
  lower = function(machine, a, inputs)
    local x, y = machine:rows(inputs[1], "float32"), machine:dense(inputs[2], "float32")
    local adapted = machine:allocate(y._shape, "float32")
    machine:run("adapt_rows", {
      inputs = { x, y, inputs[3], inputs[4] },
      outputs = { adapted },
      integers = { a.slot - 1 },
      overwrites = { { adapted, y } },
    })
    return adapted
  end,
  gradient = false,
  private = true,
})

local function is_customized(module)
  local own = fields.watched(module)
  return own[protocol.HOOKS] or own.forward
end

--- Whether an adapter is plain LoRA on layers that see every token, which are those of the numbered blocks.
local function takes(adapter)
  for path, part in pairs(adapter.parts) do
    local is_plain = getmetatable(part) == lora.LowRank
      and not (part.base_layer or part.lora_magnitude_vector or part.lora_B.bias)
      and not (is_customized(part) or is_customized(part.lora_A) or is_customized(part.dropout))
    if not (is_plain and path:find("%.%d+%.")) then return false end
  end
  return true
end

--- All that the op takes from an adapter besides its tensors, as a text; "" if it cannot be an operand.
---@param adapter lt.Adapter
---@return string
function by_row.signature(adapter)
  local scales = {}
  for _, part in tables.sorted_pairs(takes(adapter) and adapter.parts or {}) do
    scales[#scales + 1] = ("%.17g"):format(part.scale)
  end
  return table.concat(scales, " ")
end

---@param adapter lt.Adapter one that has a signature
---@return lt.AdapterFactors
function by_row.factors(adapter)
  local items = {}
  for path, part in tables.sorted_pairs(adapter.parts) do
    local a = part.lora_A.weight
    if a._packing or a._strides or not class.native(a) then a = a:clone() end
    items[path] = { a, part.lora_B.weight:transpose(1, 2):clone(), memory.tensor(part.scale) }
  end
  return { layers = adapter.layers, items = items }
end

local function same_items(a, b)
  for i = 1, math.max(#a, #b) do
    if a[i] ~= b[i] then return false end
  end
  return true
end

---@param factors lt.AdapterFactors[]
---@param earlier? lt.AdapterOperand it is given back if it has those adapters
---@return lt.AdapterOperand
function by_row.operand(factors, earlier)
  if earlier and same_items(earlier.factors, factors) then return earlier end
  local layers, items, slots, empty = {}, {}, {}, memory.tensor({})
  for _, each in ipairs(factors) do
    layers = tables.merge(layers, each.layers)
  end
  local paths, absent = tables.sorted_keys(layers), { empty, empty, empty }
  for slot, path in ipairs(paths) do
    slots[layers[path]] = slot
    for _, each in ipairs(factors) do
      tables.extend(items, each.items[path] or absent)
    end
  end
  return { factors = factors, list = list.new(items, #factors), slots = slots, key = table.concat(paths, " ") }
end

--- What a scope's `adapt` should be.
---@param slots table<lt.Module, integer> an operand's
---@param operands { adapters: lt.Tensor, rows: lt.Tensor } its list, and each row's adapter there: from 1, or 0 for none
---@return lt.Adapting
function by_row.adapting(slots, operands)
  return function(x, y, layer)
    return slots[layer] and ops.adapt_rows(x, y, operands.rows, operands.adapters, { slot = slots[layer] }) or y
  end
end

return by_row
