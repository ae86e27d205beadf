--- What the records of several ops share.

local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

local operands = {}

--- "float32 [2, 3]"
---@param x lt.Layout|false|nil
---@return string
function operands.text(x)
  return x and x._dtype .. " " .. shapes.text(x._shape) or "nothing"
end

--- Raises unless `x` holds floats, along the named axes; without names, along at least one axis.
---@param caller string
---@param role string
---@param x lt.Layout|false|nil
---@param axes? string[]
function operands.expect_floats(caller, role, x, axes)
  if x and dtypes.is_float[x._dtype] and #x._shape == (axes and #axes or math.max(#x._shape, 1)) then return end
  local wanted = axes and "[" .. table.concat(axes, ", ") .. "]" or "with at least one axis"
  errors.raise("%s: %s must be a float tensor %s, not %s", caller, role, wanted, operands.text(x))
end

---@param caller string
---@param role string
---@param x lt.Layout|false|nil
---@param shape lt.Shape
function operands.expect_shape(caller, role, x, shape)
  if x and shapes.require_same(x._shape, shape) then return end
  errors.raise("%s: %s must have the shape %s, not %s", caller, role, shapes.text(shape), operands.text(x))
end

--- Memory for each of an op's results.
---@param machine lt.Machine
---@param results lt.Layout[]
---@return lt.Layout[]
function operands.allocate(machine, results)
  return tables.map(results, function(result)
    return machine:allocate(result._shape, result._dtype)
  end)
end

--- Whether no rank holds more than one range of any of these, so that a single offset says where its pieces lie.
---@param ... lt.Tensor|lt.Layout|false
---@return boolean
function operands.in_single_ranges(...)
  for _, x in ipairs({ ... }) do
    for _, ranges in ipairs(x and x._placement and x._placement.ranges or {}) do
      if #ranges > 1 then return false end
    end
  end
  return true
end

--- That offset.
---@param ranges lt.Range[]
---@return integer
function operands.first_of(ranges)
  return ranges[1] and ranges[1].offset or 0
end

return operands
