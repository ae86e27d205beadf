--- Methods that write by index. Each gives a new tensor, and indices start at 0.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local create = require("lunatensor.tensor.ops.create")
local dims = require("lunatensor.tensor.sizes.dims")
local errors = require("lunatensor.util.errors")
local lines = require("lunatensor.tensor.ops.lines")
local memory = require("lunatensor.tensor.memory")
local operands = require("lunatensor.tensor.ops.operands")
local ops = require("lunatensor.tensor.ops")
local promotion = require("lunatensor.tensor.promotion")
local shapes = require("lunatensor.tensor.sizes.shapes")
local size = require("lunatensor.tensor.sizes.size")
local tables = require("lunatensor.util.tables")

---@class lt.Tensor
local Tensor = class.Tensor

local function source_for(caller, x, source)
  source = create.operand(caller, source, x._dtype)
  if promotion.outranks(source._dtype, x._dtype) then
    errors.raise("%s: the source is %s, which a tensor of %s cannot hold", caller, source._dtype, x._dtype)
  end
  return source
end

local function scatter(name, x, axis, indices, source)
  local attributes = lines.along(name, x, check.argument(name, "the axis", axis, check.integer))
  lines.check_indices(name, class.expect(name, indices), #x._shape)
  source = source_for(name, x, source)
  if #source._shape == 0 then source = source:expand(indices._shape) end
  if #source._shape == #x._shape then source = lines.covered(source, indices) end
  local corner = lines.covered(x, indices, attributes.axis)
  local written = ops[name](corner, indices, source, attributes)
  if corner == x then return written end
  local whole = x:clone()
  lines.covered(whole, indices, attributes.axis):copy_(written)
  return whole
end

--- A copy with each element of the source written where its index points along the axis: the reverse of `gather`. Of
--- repeated indices the last wins.
---@param axis integer
---@param indices lt.Tensor of this tensor's rank; they start at 0
---@param source lt.TensorLike of the indices' shape, or one number
---@return lt.Tensor
function Tensor:scatter(axis, indices, source)
  return scatter("scatter", self, axis, indices, source)
end

--- A copy with each element of the source added where its index points along the axis.
---@param axis integer
---@param indices lt.Tensor of this tensor's rank; they start at 0
---@param source lt.TensorLike of the indices' shape, or one number
---@return lt.Tensor
function Tensor:scatter_add(axis, indices, source)
  return scatter("scatter_add", self, axis, indices, source)
end

---@class lt.IndexAddOptions
---@field alpha? number multiplies the source

--- A copy with each slice of the source added to the slice that its index names: the reverse of `index_select`.
---@param axis integer
---@param indices lt.Tensor a vector; they start at 0
---@param source lt.Tensor of this tensor's shape, but with one slice for each index
---@param options? lt.IndexAddOptions
---@return lt.Tensor
function Tensor:index_add(axis, indices, source, options)
  local attributes = lines.along("index_add", self, check.argument("index_add", "the axis", axis, check.integer))
  local alpha = check.options("index_add", options, { alpha = check.number }).alpha
  lines.check_indices("index_add", class.expect("index_add", indices), 1)
  local shape = shapes.replace(self._shape, attributes.axis, indices._shape[1])
  operands.expect_shape("index_add", "the source", class.expect("index_add", source), shape)
  for _ = attributes.axis + 1, #shape do
    indices = indices:unsqueeze(-1)
  end
  source = source_for("index_add", self, alpha and source * alpha or source)
  return ops.scatter_add(self, indices:expand(shape), source, attributes)
end

--- For each class id, an int64 row that is 1 at that index and 0 elsewhere, along a new last axis.
---@param classes? integer|lt.Size by default one more than the largest id, which cannot be traced
---@return lt.Tensor
function Tensor:one_hot(classes)
  lines.check_indices("one_hot", class.expect("one_hot", self), #self._shape)
  if classes == nil then
    memory.refuse_trace("one_hot without the number of classes")
    classes = self:max():item() + 1
  end
  local count = check.argument("one_hot", "the number of classes", classes, size.kind)
  if not dims.require_at_most(1, count) then
    errors.raise("one_hot: needs at least one class, not %s", dims.text(count))
  end
  return create
    .zeros(tables.extend(tables.slice(self._shape, 1), { count }), "int64")
    :scatter(-1, self:unsqueeze(-1), 1)
end
