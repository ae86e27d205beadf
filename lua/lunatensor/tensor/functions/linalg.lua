--- `lt.linalg`. Each function works on the last two axes, computes in float64, and gives float32.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local ops = require("lunatensor.tensor.ops")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")
local views = require("lunatensor.tensor.views")

local linalg = {}

---@class lt.SvdOptions
---@field full_matrices? boolean false keeps only the first min(m, n) columns of U and rows of Vh

--- The singular value decomposition, A = U diag(S) Vh, with the largest value first.
---@param a lt.Tensor [..., m, n]
---@param options? lt.SvdOptions
---@return lt.Tensor U, lt.Tensor S, lt.Tensor Vh
function linalg.svd(a, options)
  local full = check.options("svd", options, { full_matrices = check.default(check.boolean, true) }).full_matrices
  return ops.svd(class.expect("svd", a), { full = full })
end

---@class lt.QrOptions
---@field mode? "reduced"|"complete" Q has min(m, n) columns (the default), or is square

--- The decomposition A = Q R, where Q has orthonormal columns and R is upper triangular.
---@param a lt.Tensor [..., m, n]
---@param options? lt.QrOptions
---@return lt.Tensor Q, lt.Tensor R
function linalg.qr(a, options)
  local mode = check.options("qr", options, { mode = check.one_of({ "reduced", "complete" }) }).mode
  return ops.qr(class.expect("qr", a), { full = mode == "complete" })
end

--- The eigenvalues of a symmetric matrix, in rising order, and its eigenvectors as columns. Only the lower triangle
--- is used.
---@param a lt.Tensor [..., n, n]
---@return lt.Tensor values, lt.Tensor vectors
function linalg.eigh(a)
  return ops.eigh(class.expect("eigh", a))
end

---@class lt.CholeskyOptions
---@field upper? boolean gives the transpose, from the upper triangle

--- The lower triangular L for which L L' is a symmetric, positive definite matrix. Only the lower triangle is used.
---@param a lt.Tensor [..., n, n]
---@param options? lt.CholeskyOptions
---@return lt.Tensor
function linalg.cholesky(a, options)
  local upper = check.options("cholesky", options, { upper = check.boolean }).upper
  if not upper or #class.expect("cholesky", a)._shape < 2 then return ops.cholesky(class.expect("cholesky", a)) end
  return ops.cholesky(a:transpose(-1, -2)):transpose(-1, -2):clone()
end

--- Broadcasts the batches, and lets `b` be one vector, or one for each matrix.
local function solve_with(name, a, b)
  local rank = #class.expect(name, a)._shape
  if rank < 2 or #class.expect(name, b)._shape == 0 then return ops[name](a, b) end
  local vectors = #b._shape == 1
    or (#b._shape == rank - 1 and shapes.require_same(b._shape, shapes.replace(a._shape, rank)))
  if vectors then b = b:unsqueeze(-1) end
  local batch = shapes.broadcast(name, tables.slice(a._shape, 1, rank - 2), tables.slice(b._shape, 1, #b._shape - 2))
  local function batched(x)
    return x:expand(tables.extend(tables.slice(batch, 1), tables.slice(x._shape, #x._shape - 1)))
  end
  local x = ops[name](batched(a), batched(b))
  return vectors and views.take_over(x:squeeze(-1)) or x
end

--- The X for which A X = B. Raises if A is singular.
---@param a lt.Tensor [..., n, n]
---@param b lt.Tensor [..., n, columns], or a vector
---@return lt.Tensor
function linalg.solve(a, b)
  return solve_with("solve", a, b)
end

--- The X that minimizes the squares of A X - B; of several, the smallest.
---@param a lt.Tensor [..., m, n]
---@param b lt.Tensor [..., m, columns], or a vector
---@return lt.Tensor
function linalg.lstsq(a, b)
  return solve_with("lstsq", a, b)
end

return linalg
