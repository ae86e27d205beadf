--- Looking up rows of a table by id. A rank's piece of a table has the attributes `first`, its first id, and
--- `vocabulary`, the size of the whole; it gives zeros for the other ranks' ids.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local dims = require("lunatensor.tensor.sizes.dims")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local ops = require("lunatensor.tensor.ops")
local pack = require("lunatensor.tensor.ops.pack")
local rules = require("lunatensor.tensor.ops.rules")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

local embedding = {}

local function vectors_shape(weight, ids)
  if #weight._shape ~= 2 or not dtypes.is_float[weight._dtype] then
    errors.raise(
      "embedding: the table must be a matrix of floats, not %s %s",
      weight._dtype,
      shapes.text(weight._shape)
    )
  end
  if ids._dtype ~= "int64" and ids._dtype ~= "int32" then
    errors.raise("embedding: the ids must be int64 or int32, not %s", ids._dtype)
  end
  return tables.extend(tables.slice(ids._shape, 1), { weight._shape[2] })
end

--- Whether each rank holds one run of ids, if the table is split by id at all.
local function in_single_runs(weight)
  local where = weight._placement
  for _, ranges in ipairs(where and where.axis == 1 and where.ranges or {}) do
    if #ranges > 1 then return false end
  end
  return true
end

--- The labels of the table, the ids and the vectors, and a rule's `localize`.
local function shard_labels(weight, ids)
  local rank = #ids._shape
  local function localize(attributes, label, ranges)
    if label ~= "id" then return attributes end
    return tables.merge(attributes, { first = ranges[1] and ranges[1].offset or 0, vocabulary = weight._shape[1] })
  end
  local table_labels = { in_single_runs(weight) and "id", "width" }
  return table_labels, rules.labels(rank), tables.extend(rules.labels(rank), { "width" }), localize
end

-- embedding(table, ids, { padding? }), in float32. The row of the id `padding` gets no gradient.
ops.define({
  name = "embedding",
  shape = function(_, weight, ids)
    return vectors_shape(weight, ids), "float32"
  end,
  lower = function(machine, a, inputs, results)
    local weight, vectors = inputs[1], machine:allocate(results[1]._shape, "float32")
    if weight._packing and weight._packing.transposed then weight = machine:call(ops.unpack, {}, weight) end
    local integers = { pack.code(weight), a.vocabulary or weight._shape[1], a.first or 0, weight._shape[1] }
    machine:run("embedding", { inputs = { weight, inputs[2] }, outputs = { vectors }, integers = integers })
    return vectors
  end,
  gradient = function(call, grad)
    return ops.embedding_backward(grad, call.inputs[2], call.inputs[1], call.attributes)
  end,
  shard = function(_, weight, ids)
    local of_table, of_ids, of_vectors, localize = shard_labels(weight, ids)
    return { inputs = { of_table, of_ids }, outputs = { of_vectors }, localize = localize }
  end,
  witnessed = 2,
  packed = { true },
})

--- The result of embedding_backward, which has that shape, plus an addend that may be missing.
---@param machine lt.Machine
---@param attributes table
---@param inputs lt.Layout[]
---@param shape lt.Shape
---@param addend? lt.Layout
---@return lt.Layout
function embedding.lower_backward(machine, attributes, inputs, shape, addend)
  local sums = machine:allocate(shape, "float32")
  addend = addend and machine:alias(machine:dense(addend, "float32"))
  machine:run("embedding_backward", {
    inputs = { machine:rows(inputs[1], "float32"), inputs[2], addend or false },
    outputs = { sums },
    integers = { attributes.padding or -1, attributes.vocabulary or shape[1], attributes.first or 0 },
    overwrites = addend and { { sums, addend } },
  })
  return sums
end

-- embedding_backward(grad, ids, table), with the attributes of the lookup.
ops.define({
  name = "embedding_backward",
  shape = function(_, grad, ids, weight)
    if not shapes.require_same(grad._shape, vectors_shape(weight, ids)) then
      errors.raise("embedding_backward: %s is not the shape of the lookup", shapes.text(grad._shape))
    end
    return weight._shape, "float32"
  end,
  lower = function(machine, a, inputs, results)
    return embedding.lower_backward(machine, a, inputs, results[1]._shape)
  end,
  shard = function(_, _, ids, weight)
    local of_table, of_ids, of_vectors, localize = shard_labels(weight, ids)
    return { inputs = { of_vectors, of_ids, of_table }, outputs = { of_table }, localize = localize }
  end,
  linear = { true },
  unread = { [3] = true },
})

---@class lt.Tensor
local Tensor = class.Tensor

local OPTIONS = { padding_idx = check.count }

--- The rows of this table for ids that count from 0, in float32. The row `padding_idx` gets no gradient.
---@param ids lt.Tensor
---@param options? { padding_idx?: integer }
---@return lt.Tensor
function Tensor:embedding(ids, options)
  local padding = check.options("embedding", options, OPTIONS).padding_idx
  vectors_shape(class.expect("embedding", self), class.expect("embedding", ids))
  if padding and not dims.require_at_most(padding + 1, self._shape[1]) then
    errors.raise("embedding: padding_idx is %d, but the table has %s rows", padding, dims.text(self._shape[1]))
  end
  return ops.embedding(self, ids, { padding = padding })
end

return embedding
