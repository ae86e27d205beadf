--- Helpers for the specs of products.

local placement = require("lunatensor.tensor.sharding.placement")
local sharding = require("lunatensor.tensor.sharding")

local matrices = {}

--- Raises unless the shapes are equal and no element is further off than `tolerance` times the largest, or 1.
---@param expected lt.Tensor
---@param actual lt.Tensor
---@param tolerance? number
function matrices.assert_near(expected, actual, tolerance)
  assert(table.concat(expected:shape(), " ") == table.concat(actual:shape(), " "), "the shapes differ")
  local distance, scale = (actual - expected):abs():max():item(), math.max(1, expected:abs():max():item())
  assert(distance <= (tolerance or 1e-5) * scale, ("an element is off by %g, beside %g"):format(distance, scale))
end

--- `x`, dealt out evenly to that many thread ranks.
---@param x lt.Tensor
---@param ranks integer
---@param axis integer
---@return lt.Tensor
function matrices.sharded(x, ranks, axis)
  return sharding.place(x, placement.even(placement.threads(ranks), axis, x:size(axis)))
end

return matrices
