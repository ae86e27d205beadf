--- Rules that many ops share.

local rules = {}

--- A shape rule: one output like the first input.
---@param x lt.Layout
---@return lt.Shape, lt.Dtype
function rules.same_shape(_, x) return x._shape, x._dtype end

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
  for _, x in ipairs({ ... }) do
    for axis = 1, x and #x._shape or 0 do
      rank = math.max(rank, #x._shape)
      wide[#x._shape - axis] = wide[#x._shape - axis] or x._shape[axis] ~= 1
    end
  end
  for i, x in ipairs({ ... }) do
    inputs[i] = {}
    for axis = 1, x and #x._shape or 0 do
      local stretched = x._shape[axis] == 1 and wide[#x._shape - axis]
      inputs[i][axis] = not stretched and rank - #x._shape + axis
    end
  end
  return { inputs = inputs, outputs = { rules.labels(rank) } }
end

return rules
