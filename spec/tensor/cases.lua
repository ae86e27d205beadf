--- The cases of ops_spec.lua. Each takes the named tensors of spec/oracle/tensor_ops.py, and returns some results.

local lt = require("lunatensor")
local ops = require("lunatensor.tensor.ops")

local KEEP = { keepdim = true }

--- These have PyTorch's results, under the same names, in the fixture.
local oracle = {
  sign = function(t)
    return t.x:sign(), t.ints:sign()
  end,
  add = function(t)
    return t.x + t.y, t.x + t.row, t.column + t.row, 2 + t.x
  end,
  sub = function(t)
    return t.x - t.row, 1 - t.x, t.x - t.scalar
  end,
  mul = function(t)
    return t.cube * t.column, t.x * t.x, t.x * 0.1
  end,
  div = function(t)
    return t.x / t.positive, 2 / t.row, t.x / 3
  end,
  pow = function(t)
    return t.positive ^ t.x, t.x ^ 2, t.x ^ 3, 2 ^ t.x, t.positive ^ -0.5
  end,
  floor_divide = function(t)
    return t.x:floor_divide(t.row), t.x:floor_divide(-2.5)
  end,
  mod = function(t)
    return t.x % t.row, t.x % -2.5
  end,
  ["minimum and maximum"] = function(t)
    return t.x:minimum(t.y), t.x:maximum(t.y), t.x:maximum(0)
  end,
  ["minimum and maximum with NaN"] = function(t)
    return t.ties:minimum(t.row), t.row:maximum(t.ties), t.ties:max(-1)
  end,
  clamp = function(t)
    return t.x:clamp(-1, 1), t.x:clamp(nil, 1), t.x:clamp(-1), (t.x * 2):clamp(-t.row, t.column)
  end,
  where = function(t)
    return lt.where(t.mask, t.x, t.row), lt.where(t.flags, 0.5, t.x), lt.where(t.mask, 1, 0)
  end,
  masked_fill = function(t)
    return t.x:masked_fill(t.flags, -9), t.ints:masked_fill(t.mask, 4)
  end,
  logic = function(t)
    return t.mask:logical_and(t.flags),
      t.mask:logical_or(t.flags),
      t.mask:logical_not(),
      t.x:logical_and(t.ints),
      t.edges:isfinite()
  end,
  ["any and all"] = function(t)
    return t.mask:any(), t.mask:all(), t.mask:any(2), t.ints:all(2), t.empty:any(), t.empty:all()
  end,
  ["sines of large angles"] = function(t)
    return t.angles:sin(), t.angles:cos()
  end,
  ["integer arithmetic"] = function(t)
    return t.ints + t.divisors, t.ints * 3, t.ints:floor_divide(t.divisors), t.ints % t.divisors, t.ints ^ 2
  end,
  ["integers beyond float32"] = function(t)
    return t.large - 1, t.large + 1, t.large:sum(), t.large:max(), t.large:gt(0x20000000000000)
  end,
  ["narrow integers wrap"] = function(t)
    return t.small + 1, t.bytes * 2, -t.bytes
  end,
  promotion = function(t)
    return t.ints / 2, t.ints * 0.5, t.ints + t.x, t.small + t.bytes, t.small + t.ints, t.mask + 1, t.ints:exp()
  end,
  ["promotion of bools"] = function(t)
    return t.mask * t.x, t.mask * t.flags, t.mask:sum(), t.mask:cumsum(2), t.bytes:sum()
  end,
  ["narrow floats"] = function(t)
    return t.half + t.half, t.brain * 3, t.half + t.x, t.half + t.brain, t.half * t.ints, t.brain:sum()
  end,
  ["empty tensors"] = function(t)
    return t.empty + 1, t.empty:sum(), t.empty:sum(1), t.empty:max(2), t.empty:softmax(1), t.empty:mean()
  end,
  ["0-d tensors"] = function(t)
    return t.scalar * t.scalar, t.scalar:sum(), t.scalar:max(), t.scalar:argmax()
  end,
  ["strided operands"] = function(t)
    local flipped = t.x:transpose(1, 2)
    return flipped + t.y:transpose(1, 2), t.cube:transpose(1, 3):sum(2), t.cube:slice(3, 2, 3):exp(), flipped:argmax()
  end,
  var = function(t)
    return t.cube:var(), t.cube:var(-1), t.cube:std(2, KEEP), t.cube:var(-1, { correction = 0 })
  end,
  topk = function(t)
    local values, indices = t.cube:topk(2)
    local middle_values, middle_indices = t.cube:topk(3, 2)
    return values, indices, middle_values, middle_indices, (t.ints:topk(2, -1))
  end,
  gather = function(t)
    return t.x:gather(2, t.picks), t.ints:gather(2, t.picks), t.x:gather(2, t.picks:slice(1, 1, 2))
  end,
  index_select = function(t)
    return t.x:index_select(1, t.order), t.cube:index_select(2, t.order), t.cube:index_select(-1, t.order)
  end,
  cat = function(t)
    return lt.cat({ t.x, t.y }), lt.cat({ t.x, t.column, t.x }, -1), lt.cat({ t.ints, t.x }, 2)
  end,
  stack = function(t)
    return lt.stack({ t.x, t.y }), lt.stack({ t.x, t.y }, -1), lt.stack({ t.scalar, t.scalar })
  end,
  arange = function()
    return lt.arange(4), lt.arange(2, 9, 3), lt.arange(3, 0, -1), lt.arange(0, 1, 0.25), lt.arange(0)
  end,
  ["a chain"] = function(t)
    return ((t.x * t.row + 1):tanh() * t.y:sigmoid() - t.column / 2):abs():sqrt()
  end,
}

local function each(names, define)
  for name in names:gmatch("%S+") do
    define(name, getmetatable(lt.zeros({}))[name])
  end
end

each("neg abs floor exp sin cos tanh erf sigmoid relu gelu gelu_tanh silu softplus", function(name, f)
  oracle[name] = function(t)
    return f(t.x)
  end
  oracle[name .. " over a wide range"] = function(t)
    return f(t.wide)
  end
end)

each("log sqrt rsqrt", function(name, f)
  oracle[name] = function(t)
    return f(t.positive)
  end
  oracle[name .. " at the edges"] = function(t)
    return f(t.edges)
  end
end)

each("eq ne lt le gt ge", function(name, f)
  oracle[name] = function(t)
    return f(t.ints, t.divisors), f(t.edges, 1), f(t.ints, 2.5)
  end
end)

each("sum mean max min", function(name, f)
  oracle[name] = function(t)
    return f(t.cube)
  end
  oracle[name .. " along an axis"] = function(t)
    return f(t.cube, 2), f(t.cube, -1, KEEP)
  end
  oracle[name .. " along two axes"] = function(t)
    return f(t.cube, { 3, 1 })
  end
end)

each("argmax argmin", function(name, f)
  oracle[name] = function(t)
    return f(t.cube), f(t.cube, 2), f(t.ties, -1), f(t.ints, 1, KEEP)
  end
end)

each("softmax log_softmax logsumexp cumsum", function(name, f)
  oracle[name] = function(t)
    return f(t.cube, -1), f(t.cube, 2)
  end
  oracle[name .. " with infinities"] = function(t)
    return f(t.masked, -1)
  end
end)

local function gradient_of(f)
  return function(t)
    return (
      select(
        2,
        lt.value_and_grad(function(x)
          return (f(x, t) * t.y):sum()
        end)(t.x)
      )
    )
  end
end

local function key()
  return lt.tensor({ 5, 0, 0 }, "int64")
end

--- These have their values checked in other specs.
local others = {
  matmul = function(t)
    return t.cube:matmul(t.y:transpose(1, 2)), t.x:matmul(t.row)
  end,
  linear = function(t)
    return t.cube:linear(t.y, t.column:view({ 3 }))
  end,
  embedding = function(t)
    return t.x:embedding(t.order)
  end,
  norms = function(t)
    local attributes = { epsilon = 1e-5 }
    return ops.layer_norm(t.cube, t.row, t.x:select(1, 1), attributes), ops.rms_norm(t.cube, t.row, attributes)
  end,
  routed_linear = function(t)
    local choices = lt.tensor({ { 1, 0 }, { 1, 1 } }, "int64")
    local up = ops.routed_linear(t.cube:slice(2, 1, 1), choices, t.x, t.y)
    return up, ops.routed_linear(up, choices, t.y, t.x, { transposed = true })
  end,
  rope = function(t)
    local angles = lt.arange(6):view({ 1, 3, 2 })
    return ops.rope(t.cube:view({ 2, 3, 1, 4 }), angles:cos(), angles:sin(), { interleaved = false })
  end,
  attention = function(t)
    local shared = { 1, 1, 3, 4 }
    return lt.attention(t.cube:unsqueeze(1), t.x:view(shared), t.y:view(shared), { causal = true })
  end,
  cross_entropy = function(t)
    return lt.cross_entropy(t.x, t.picks:select(2, 1))
  end,
  sum_of_squares = function(t)
    return ops.sum_of_squares(t.x)
  end,
  ["second gradients of linear"] = gradient_of(function(x)
    return x:linear(x):linear(x:transpose(1, 2)) / 8
  end),
  dropout = function(t)
    return ops.dropout(t.cube, key(), { rate = 0.4 })
  end,
  views = function(t)
    return t.cube:select(2, 2), t.row:expand({ 2, 4 }), t.cube:reshape({ 6, -1 }), t.cube:permute({ 3, 1, 2 })
  end,
  writes = function(t)
    local z = t.x:clone()
    z:slice(2, 2, 3):mul_(t.column):add_(1)
    z:select(1, 1):fill_(t.scalar)
    return z:sub_(t.y):div_(t.row)
  end,
  ["second gradients of activations"] = gradient_of(function(x)
    return x:tanh() * x:sigmoid() * x:relu()
  end),
  ["second gradients of a convolution"] = gradient_of(function(x)
    return x:conv1d(x:slice(2, 1, 3):slice(1, 1, 3):reshape({ 1, 3, 3 }), nil, { padding = 1 }) ^ 2 / 16
  end),
  ["second gradients along an axis"] = gradient_of(function(x, t)
    return (x:cumsum() * x:gather(2, t.picks):sum() * x:index_select(1, t.order):mean()) ^ 2 / 16
  end),
}

return { oracle = oracle, others = others }
