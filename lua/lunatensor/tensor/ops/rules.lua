--- Rules that many ops share.

local tables = require("lunatensor.util.tables")

local rules = {}

--- A shape rule: one output like the first input.
---@param x lt.Layout
---@return lt.Shape, lt.Dtype
function rules.same_shape(_, x)
  return x._shape, x._dtype
end

--- The labels 1 to `rank`, for a shard rule; false in place of those in `...`.
---@param rank integer
---@param ... integer
---@return (integer|string|false)[]
function rules.labels(rank, ...)
  local labels = {}
  for axis = 1, rank do
    labels[axis] = axis
  end
  for _, axis in ipairs({ ... }) do
    labels[axis] = false
  end
  return labels
end

--- A shard rule for one output, of which each element depends on the same element of each broadcast input.
---@param ... lt.Layout|false
---@return lt.ShardRule
function rules.elementwise(_, ...)
  local rank, wide, inputs = 0, {}, {}
  local all = tables.map({ ... }, function(x)
    return x and x._shape or {}
  end)
  for _, shape in ipairs(all) do
    rank = math.max(rank, #shape)
    for axis, size in ipairs(shape) do
      wide[#shape - axis] = wide[#shape - axis] or size ~= 1
    end
  end
  for i, shape in ipairs(all) do
    inputs[i] = tables.map(shape, function(size, axis)
      local stretched = size == 1 and wide[#shape - axis]
      return not stretched and rank - #shape + axis
    end)
  end
  return { inputs = inputs, outputs = { rules.labels(rank) } }
end

return rules
