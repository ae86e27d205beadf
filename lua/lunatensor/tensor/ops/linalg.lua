--- The factorizations and solvers, over the last two axes. Their C is in the optional module lunatensor.lapack.

local compat = require("lunatensor.util.compat")
local create = require("lunatensor.tensor.ops.create")
local dims = require("lunatensor.tensor.sizes.dims")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local operands = require("lunatensor.tensor.ops.operands")
local ops = require("lunatensor.tensor.ops")
local rules = require("lunatensor.tensor.ops.rules")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

local function load_lapack(name)
  local loaded, reason = pcall(require, "lunatensor.lapack")
  if loaded then return end
  local message = "%s: this needs the module lunatensor.lapack: install LAPACKE (liblapacke-dev) and build again (%s)"
  errors.raise(message, name, tostring(reason):match("^[^\n]*"))
end

--- The sizes of a batch of matrices, and a function that gives the shape of a batch of others.
local function matrices(name, x, square)
  local rank = #x._shape
  if
    rank < 2
    or not dtypes.is_float[x._dtype]
    or (square and not dims.require_equal(x._shape[rank - 1], x._shape[rank]))
  then
    errors.raise(
      "%s: expected a %smatrix of floats, or a batch of them, not %s",
      name,
      square and "square " or "",
      operands.text(x)
    )
  end
  return x._shape[rank - 1],
    x._shape[rank],
    function(...)
      return tables.extend(tables.slice(x._shape, 1, rank - 2), { ... })
    end
end

local function define(name, shape, gradient)
  ops.define({
    name = name,
    shape = shape,
    lower = function(machine, _, inputs, results)
      load_lapack(name)
      local outputs = operands.allocate(machine, results)
      local given = tables.map(inputs, function(x)
        return machine:dense(x, "float32")
      end)
      machine:run(name, { inputs = given, outputs = outputs })
      return compat.unpack(outputs)
    end,
    gradient = gradient,
    shard = function(_, x)
      local batch = rules.labels(#x._shape - 2)
      return { inputs = { batch, batch }, outputs = { batch, batch, batch } }
    end,
  })
end

local function T(x)
  return x:transpose(-1, -2)
end

local function identity_for(x)
  return create.eye(x:axis(-1), "bool")
end

local function as_diagonal(values)
  return values:unsqueeze(-2):masked_fill(identity_for(values):logical_not(), 0)
end

local function skew(x)
  return x - T(x)
end

--- Element [i, j] is values[j] - values[i], and the diagonal is 1. Vectors' gradients are divided by these gaps, so
--- they are not finite where values repeat.
local function gaps(values)
  return (values:unsqueeze(-2) - values:unsqueeze(-1)):masked_fill(identity_for(values), 1)
end

--- x times the inverse of the transpose of `factor`.
local function divided_by_transpose(x, factor)
  return T(ops.solve(factor, T(x)))
end

--- Columns and rows beyond the first k are arbitrary, and pass no gradient.
local function svd_gradient(call, d_u, d_s, d_vh)
  local s = call.outputs[2]
  local k = s:axis(-1)
  local u, vh = call.outputs[1]:slice(-1, 1, k), call.outputs[3]:slice(-2, 1, k)
  local core = as_diagonal(d_s or ops.zeros_like(s))
  d_u, d_vh = d_u and d_u:slice(-1, 1, k), d_vh and d_vh:slice(-2, 1, k)
  if d_u then core = core + skew(T(u):matmul(d_u)) * s:unsqueeze(-2) / gaps(s * s) end
  if d_vh then core = core + s:unsqueeze(-1) * skew(vh:matmul(T(d_vh))) / gaps(s * s) end
  local grad = u:matmul(core):matmul(vh)
  if d_u and u:axis(-2):gt(k) then
    local scaled = d_u / s:unsqueeze(-2)
    grad = grad + (scaled - u:matmul(T(u):matmul(scaled))):matmul(vh)
  end
  if d_vh and vh:axis(-1):gt(k) then
    local scaled = d_vh / s:unsqueeze(-1)
    grad = grad + u:matmul(scaled - scaled:matmul(T(vh)):matmul(vh))
  end
  return grad
end

-- With `full`, U and Vh are square.
define("svd", function(a, x)
  local m, n, batch_of = matrices("svd", x)
  local k = dims.min(m, n)
  return batch_of(m, a.full and m or k), "float32", batch_of(k), "float32", batch_of(a.full and n or k, n), "float32"
end, svd_gradient)

local function qr_gradient(call, d_q, d_r)
  local q, r = call.outputs[1], call.outputs[2]
  local m, n = q:axis(-2), r:axis(-1)
  if call.attributes.full and m:gt(n) then errors.raise("qr: the mode 'complete' has no gradient for a tall matrix") end
  d_q, d_r = d_q or ops.zeros_like(q), d_r or ops.zeros_like(r)
  local mixed = d_r:matmul(T(r)) - T(q):matmul(d_q)
  if m:ge(n) then return divided_by_transpose(q:matmul(mixed:triu() + T(mixed:triu(1))) + d_q, r) end
  local square = divided_by_transpose(q:matmul(skew(-mixed):tril()), r:slice(-1, 1, m))
  return square:pad({ 0, n - m }) + q:matmul(d_r)
end

-- With `full`, Q is square.
define("qr", function(a, x)
  local m, n, batch_of = matrices("qr", x)
  local k = a.full and m or dims.min(m, n)
  return batch_of(m, k), "float32", batch_of(k, n), "float32"
end, qr_gradient)

define("eigh", function(_, x)
  local n, _, batch_of = matrices("eigh", x, true)
  return batch_of(n), "float32", batch_of(n, n), "float32"
end, function(call, d_values, d_vectors)
  local values, vectors = call.outputs[1], call.outputs[2]
  local core = as_diagonal(d_values or ops.zeros_like(values))
  if d_vectors then core = core + skew(T(vectors):matmul(d_vectors)) / 2 / gaps(values) end
  return vectors:matmul(core):matmul(T(vectors))
end)

define("cholesky", function(_, x)
  matrices("cholesky", x, true)
  return x._shape, "float32"
end, function(call, grad)
  local upper = T(call.outputs[1])
  local product = upper:matmul(grad)
  return divided_by_transpose(ops.solve(upper, (product:tril() + T(product:tril(-1))) / 2), upper)
end)

local function solution_shape(name, square)
  return function(_, a, b)
    local m, n, batch_of = matrices(name, a, square)
    local _, columns = matrices(name, b)
    if not shapes.require_same(b._shape, batch_of(m, columns)) then
      errors.raise(
        "%s: the right side %s doesn't fit the matrix %s",
        name,
        shapes.text(b._shape),
        shapes.text(a._shape)
      )
    end
    return batch_of(n, columns), "float32"
  end
end

define("solve", solution_shape("solve", true), function(call, grad)
  local d_b = ops.solve(T(call.inputs[1]), grad)
  return call.needs[1] and -d_b:matmul(T(call.outputs[1])), d_b
end)

-- The derivative of the pseudo-inverse, for a matrix whose rank stays the same.
define("lstsq", solution_shape("lstsq"), function(call, grad)
  local a, b, x = call.inputs[1], call.inputs[2], call.outputs[1]
  local d_b = ops.lstsq(T(a), grad)
  if not call.needs[1] then return nil, d_b end
  local through_residual = (b - a:matmul(x)):matmul(T(ops.lstsq(a, d_b)))
  local through_null_space = ops.lstsq(T(a), x):matmul(T(grad - T(a):matmul(d_b)))
  return through_residual + through_null_space - d_b:matmul(T(x)), d_b
end)
