--- Common subexpression elimination: a node with the op, inputs and attributes of an earlier one is replaced by it.

local expression = require("lunatensor.tensor.sizes.expression")
local jobs = require("lunatensor.util.jobs")
local ops = require("lunatensor.tensor.ops")
local tables = require("lunatensor.util.tables")
local tree = require("lunatensor.tensor.tree")
local working_copy = require("lunatensor.graph.working_copy")

--- Hashes stay below this prime, so that their products are exact as floats too.
local HASHES = 33554393

local function same_data(a, b)
  if not (tables.is_plain(a) and tables.is_plain(b)) or rawequal(a, b) then return tree.same_constant(a, b) end
  for key, field in next, a do
    if not same_data(field, b[key]) then return false end
  end
  for key in next, b do
    if a[key] == nil then return false end
  end
  return true
end

--- Equal attributes have equal hashes, whatever the order in which `next` gives their fields.
local function hash_data(data)
  if type(data) == "number" then return math.abs(data) < HASHES and math.floor(data * 1021) % HASHES or 0 end
  if expression.is(data) then return hash_data(data.terms[#data.terms].coefficient) + #data.key end
  if not tables.is_plain(data) then return 0 end
  local hash = 0
  for key, field in next, data do
    hash = (hash + hash_data(field) * (type(key) == "number" and key or #key)) % HASHES
  end
  return hash
end

--- A filled tensor costs less to make again than to keep.
local function mergeable(node)
  local op = ops[node.op]
  return op and not op.collective and not ((node.op == "full" or node.op == "zeros_like") and #node.shape > 0)
end

--- The earlier twin of each node that has one. Values that are the same share a number.
local function find_twins(graph)
  local numbers, count, by_hash, twins = { [false] = 0 }, 0, {}, {}
  local function is_twin(node, other)
    if node.op ~= other.op or #node.inputs ~= #other.inputs then return false end
    for i, value in ipairs(node.inputs) do
      if numbers[value] ~= numbers[other.inputs[i]] then return false end
    end
    return same_data(node.attributes, other.attributes)
  end
  for _, node in jobs.ipairs(graph.nodes) do
    if mergeable(node) then
      local hash = hash_data(node.attributes)
      for _, value in ipairs(node.inputs) do
        hash = (hash * 65599 + numbers[value] * 8191) % HASHES
      end
      while by_hash[hash] and not is_twin(node, by_hash[hash]) do
        hash = hash + 1
      end
      twins[node], by_hash[hash] = by_hash[hash], by_hash[hash] or node
    end
    for i, value in ipairs(node.outputs) do
      count = count + 1
      numbers[value] = twins[node] and numbers[twins[node].outputs[i]] or count
    end
  end
  return twins
end

---@param graph lt.Graph
---@return lt.Graph
return function(graph)
  local twins = find_twins(graph)
  return working_copy.replace(graph, twins, function(node, _, tensors)
    return tables.map(twins[node].outputs, function(value)
      return tensors[value]
    end)
  end)
end
