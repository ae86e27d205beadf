--- What quantizing with error feedback (GPTQ) needs to know of a layer's inputs: the Cholesky factor of their second
--- moments. `packing.pack` takes it, and src/kernels/isa/round_weights.h does the rounding.

local class = require("lunatensor.tensor")
local create = require("lunatensor.tensor.ops.create")
local ops = require("lunatensor.tensor.ops")
local packing = require("lunatensor.tensor.packing")
local rules = require("lunatensor.tensor.ops.rules")
local shapes = require("lunatensor.tensor.sizes.shapes")

local error_feedback = {}

local BLOCK = packing.BLOCK

-- Correlations that a sample shows are partly noise, and partly its topic's. So the diagonal is raised by this share
-- of itself, and by the inputs' width over their count.
local SHRINKAGE = 0.1

-- An input that the sample never uses still counts for this share of the average one.
local FLOOR = 1e-3

-- The moments are symmetric, so only their upper triangle is computed, in strips of this many rows.
local STRIP = 256

ops.define({
  name = "cholesky_rows",
  shape = rules.same_shape,
  lower = function(machine, _, inputs, results)
    local rows = machine:allocate(results[1]._shape, "float32")
    machine:run("cholesky_rows", { inputs = { machine:dense(inputs[1], "float32") }, outputs = { rows } })
    return rows
  end,
  private = true,
})

--- The upper triangle of the sum of x x^T over the rows of `x`, filled out with zeros to [side + 1, side].
local function second_moments(x, side)
  local width, moments = x:size(2), create.zeros({ side + 1, side })
  for first = 1, width, STRIP do
    local last = math.min(first + STRIP - 1, width)
    local strip = x:slice(2, first, last):transpose(1, 2):matmul(x:slice(2, first))
    moments:slice(1, first, last):slice(2, first, width):copy_(strip)
    strip:close()
  end
  return moments
end

--- A view of the diagonal of a [side + 1, side] matrix: it is the first column, read as [side, side + 1].
local function diagonal(padded)
  local side = padded:size(2)
  return padded:view({ side, side + 1 }):select(2, 1)
end

--- Overwrites the upper triangle of a positive definite matrix with U, such that U^T U is the matrix.
local function factorize(matrix)
  for first = 1, matrix:size(1), BLOCK do
    local rows = matrix:slice(1, first, first + BLOCK - 1):slice(2, first)
    local above = first > 1 and matrix:slice(1, 1, first - 1):slice(2, first)
    rows:copy_(ops.cholesky_rows(above and rows - above:slice(2, 1, BLOCK):transpose(1, 2):matmul(above) or rows))
  end
  return matrix
end

--- The factor for these inputs; or nil if they are all 0 or not all finite, and so tell nothing.
---@param inputs lt.Tensor [..., features]
---@return lt.Tensor?
function error_feedback.factor(inputs)
  local width = class.expect("calibration", inputs):size(-1)
  local x, side = inputs:reshape({ -1, width }), math.ceil(width / BLOCK) * BLOCK
  local moments = second_moments(x, side)
  x:close()
  local squares = diagonal(moments)
  local mean = squares:mean():item()
  if not (mean > 0 and mean < math.huge) then return nil end
  local samples = shapes.count(inputs:shape()) / width
  squares:copy_(squares * (1 + SHRINKAGE + width / samples) + FLOOR * mean)
  return factorize(moments:slice(1, 1, side))
end

return error_feedback
