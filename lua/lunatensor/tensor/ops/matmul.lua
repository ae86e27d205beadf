--- The general matrix product, which BLIS computes.

local class = require("lunatensor.tensor.class")
local dims = require("lunatensor.tensor.sizes.dims")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local ops = require("lunatensor.tensor.ops")
local rules = require("lunatensor.tensor.ops.rules")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")
local views = require("lunatensor.tensor.views")

local function batch_of(x)
  return tables.slice(x._shape, 1, #x._shape - 2)
end

local function refuse(a, b, reason, ...)
  errors.raise("matmul: cannot multiply %s by %s: " .. reason, shapes.text(a._shape), shapes.text(b._shape), ...)
end

local function check_factors(a, b)
  for _, x in ipairs({ a, b }) do
    if not dtypes.is_float[x._dtype] then errors.raise("matmul: expected floats, not %s", x._dtype) end
    if #x._shape == 0 then refuse(a, b, "each needs at least one axis") end
  end
  local left, right = a._shape[#a._shape], b._shape[math.max(#b._shape - 1, 1)]
  if not dims.require_equal(left, right) then
    refuse(a, b, "the inner sizes %s and %s differ", dims.text(left), dims.text(right))
  end
end

local function shape(_, a, b)
  check_factors(a, b)
  if #a._shape < 2 or #b._shape < 2 then refuse(a, b, "the op takes matrices") end
  local batch = tables.slice(shapes.broadcast("matmul", batch_of(a), batch_of(b)), 1)
  local dtype = a._dtype == b._dtype and a._dtype or "float32"
  return tables.extend(batch, { a._shape[#a._shape - 1], b._shape[#b._shape] }), dtype
end

local function in_float32(machine, x)
  return x._dtype == "float32" and x or machine:dense(x, "float32")
end

--- A batch of matrices times one matrix is one taller product, if the batch's rows are evenly spaced.
local function stack_rows(machine, a, b, c)
  local rows, rank = shapes.count(c._shape, 1, #c._shape - 1), #a._shape
  local strides = #b._shape == 2 and rank > 2 and shapes.view_strides(a, { rows, a._shape[rank] })
  if not strides then return a, c end
  return machine:view(a, { rows, a._shape[rank] }, strides), machine:view(c, { rows, b._shape[2] })
end

local function lower(machine, _, inputs, results)
  local product, b = machine:allocate(results[1]._shape, "float32"), in_float32(machine, inputs[2])
  local a, c = stack_rows(machine, in_float32(machine, inputs[1]), b, product)
  local function batched(x)
    return machine:broadcast(x, tables.extend(batch_of(c), tables.slice(x._shape, #x._shape - 1)))
  end
  machine:run("matmul", { inputs = { batched(a), batched(b), false }, outputs = { c } })
  return machine:dense(product, results[1]._dtype)
end

local function transposed(x)
  return ops.transpose(x, { first = #x._shape - 1, second = #x._shape })
end

local function gradient(call, grad)
  local a, b = call.inputs[1], call.inputs[2]
  return call.needs[1] and ops.matmul(grad, transposed(b)),
    call.needs[2] and (#b._shape == 2 and ops.outer_sum(a, grad) or ops.matmul(transposed(a), grad))
end

local function shard(attributes, a, b)
  local function batches(x)
    return { _shape = batch_of(x), _dtype = x._dtype }
  end
  local rule = rules.elementwise(attributes, batches(a), batches(b))
  tables.extend(rule.inputs[1], { "m", "k" })
  tables.extend(rule.inputs[2], { "k", "n" })
  tables.extend(rule.outputs[1], { "m", "n" })
  return rule
end

ops.define({
  name = "matmul",
  shape = shape,
  lower = lower,
  gradient = gradient,
  shard = shard,
  linear = { true, true },
  flops = function(attributes, a, b)
    return 2 * shapes.count((shape(attributes, a, b))) * a._shape[#a._shape]
  end,
})

---@class lt.Tensor
local Tensor = class.Tensor

--- The matrix product over the last two axes; earlier axes broadcast. As in NumPy, a vector counts as one row on the
--- left and one column on the right, and the result lacks that axis.
---@param other lt.Tensor
---@return lt.Tensor
function Tensor:matmul(other)
  check_factors(class.expect("matmul", self), class.expect("matmul", other))
  local row, column = #self._shape == 1, #other._shape == 1
  local product = ops.matmul(row and self:unsqueeze(1) or self, column and other:unsqueeze(2) or other)
  if not (row or column) then return product end
  if row then product = product:squeeze(-2) end
  return views.take_over(column and product:squeeze(-1) or product)
end
