-- One function that uses every public op with each of its attributes, and the frozen samples that were made of it.
-- A sample is never made again. After adding an op or an attribute, use it here, and freeze a further one:
--   require("spec.support.every_op").freeze("spec/fixtures/graph-v1-ops/3")
local files = require("lunatensor.util.files")
local lt = require("lunatensor")
local ops = require("lunatensor.tensor.ops")
local packing = require("lunatensor.tensor.packing")
local random = require("lunatensor.tensor.ops.random")
local tables = require("lunatensor.util.tables")

local every_op = { SAMPLES = "spec/fixtures/graph-v1-ops", VALUES = "values.safetensors" }

local function ramp(rows, columns, step)
  return (lt.arange(1, rows * columns + 1) * step):sin():reshape({ rows, columns }) * 1.5
end

--- Holds a tensor of each kind that a file tells apart.
local Held = lt.nn.module("Held")

function Held:init()
  self.buffer, self.packed = lt.nn.buffer(ramp(1, 2, 0.3)), {}
  for _, precision in ipairs({ "float32", "bfloat16", "int8", "int4" }) do
    self.packed[precision] = ramp(32, 2, 0.9)
    packing.pack(self.packed[precision], precision, { transposed = true })
  end
end

function Held:forward()
  local results = { buffer = self.buffer:clone() }
  for precision, weight in tables.sorted_pairs(self.packed) do
    results["packed_" .. precision] = weight:slice(1, 1, 2):clone()
  end
  return results
end

local held = Held()

local function elementwise(results, x, y)
  local unary = "neg abs sign floor exp sin cos tanh erf sigmoid relu gelu gelu_tanh silu softplus isfinite"
  local binary = "add sub mul div floor_divide mod minimum maximum"
  for name in unary:gmatch("%S+") do
    results[name] = x[name](x)
  end
  for name in binary:gmatch("%S+") do
    results[name] = x[name](x, y)
  end
  for name in ("eq ne lt le gt ge"):gmatch("%S+") do
    results[name] = x[name](results.minimum, y)
  end
  local positive, left, right = results.exp, results.lt, x:gt(0)
  results.log, results.sqrt, results.rsqrt, results.pow =
    positive:log(), positive:sqrt(), positive:rsqrt(), positive ^ y
  results.logical_and, results.logical_or = left:logical_and(right), left:logical_or(right)
  results.logical_not, results.where, results.clamp = left:logical_not(), lt.where(right, x, y), x:clamp(-0.5, 0.75)
end

local function along_axes(results, x, ids)
  for name in ("sum max min argmax argmin"):gmatch("%S+") do
    results[name], results[name .. "_kept"] = x[name](x, 2), x[name](x, 1, { keepdim = true })
  end
  for name in ("softmax log_softmax logsumexp cumsum"):gmatch("%S+") do
    results[name] = x[name](x, 1)
  end
  results.topk, results.topk_indices = x:topk(2, 2)
  results.gather, results.index_select = x:gather(2, ids:unsqueeze(2)), x:index_select(2, ids)
end

local function arrangements(results, x, y)
  local rows = x:axis(1)
  results.cat, results.detach, results.copy = lt.cat({ x, y }, 2), x:detach(), x:to("bfloat16")
  results.expand = x:select(1, -1):expand({ 2, 4 })
  results.update = x:clone()
  results.update:view({ rows, 2, 2 }):transpose(2, 3):slice(1, 2):select(3, 1):copy_(lt.tensor({ 7, 8 }))
  results.arange, results.fractions = lt.arange(rows, rows * 3, 2), lt.arange(0.5, 2, 0.75)
  results.full = lt.full({ rows:floor_div(2), rows % 2 }, rows:min(9):max(1), "int32")
end

local function transformer(results, p, ids)
  local x, weight, rows = p.x, p.weight, p.x:axis(1)
  local gain, bias = weight:select(1, 1), weight:select(1, 2)
  results.matmul, results.linear = x:matmul(weight), x:linear(weight, bias)
  results.linear_transposed = ops.linear(x, weight, { transposed = true })
  results.embedding = weight:embedding(ids, { padding_idx = 1 })
  results.layer_norm = ops.layer_norm(x, gain, bias, { epsilon = 0.1 })
  results.rms_norm = ops.rms_norm(x, gain, { epsilon = 0.2 })
  results.cross_entropy, results.sum_of_squares = lt.cross_entropy(x, ids), ops.sum_of_squares(x)

  local choices, experts = ids:mod(2):view({ rows, 1 }), { lt.eye(4), lt.ones({ 4, 4 }):tril() }
  for name, transposed in tables.sorted_pairs({ routed_linear = false, routed_linear_transposed = true }) do
    results[name] = ops.routed_linear(x:unsqueeze(2), choices, experts[1], experts[2], { transposed = transposed })
  end

  local angles = lt.arange(rows * 2):view({ 1, rows, 2 })
  for name, interleaved in tables.sorted_pairs({ rope = false, rope_interleaved = true }) do
    results[name] = ops.rope(x:view({ 1, rows, 1, 4 }), angles:cos(), angles:sin(), { interleaved = interleaved })
  end
  local q, k = x:view({ 1, rows, 2, 2 }):transpose(2, 3), p.y:view({ 1, 1, rows, 4 }):slice(4, 1, 2)
  results.attention = lt.attention(q, k, k, { causal = true, window = 2, dropout = 0.25, scale = 0.9 })
  results.attention_masked = lt.attention(q, k, k, { mask = ids:ne(0), segments = ids:eq(1), bias = x:select(2, 1) })
end

local function further_functions(results, x, y, ids)
  local small = x * 0.5
  for name in ("round log1p expm1 tan asin acos atan sinh cosh asinh atanh"):gmatch("%S+") do
    results[name] = small[name](small)
  end
  for name in ("log2 log10 acosh"):gmatch("%S+") do
    results[name] = x[name](x + 3)
  end
  results.atan2, results.prod, results.steps = x:atan2(y + 2), x:prod(2), x:slice(2, 2, 4, 2):clone()
  results.sort, results.sort_indices = x:sort(2)
  results.lower_bound = results.sort:searchsorted(x)
  results.upper_bound = results.sort:searchsorted(x, { right = true })
  results.scatter, results.scatter_add = x:scatter(2, ids:unsqueeze(2), y), x:scatter_add(2, ids:unsqueeze(2), y)
  results.checked = ops.checked(x, x:isfinite(), { message = "x must be finite" })
end

local function layers(results, x, weight)
  local images, steps, state = x:view({ x:axis(1), 1, 2, 2 }), x:unsqueeze(2), weight:slice(1, 1, 1):slice(2, 1, 1)
  results.convolution =
    images:conv2d(weight:view({ 4, 1, 2, 2 }), nil, { stride = { 1, 2 }, padding = { 1, 2 }, dilation = 2 })
  results.max_pool = images:max_pool2d({ 2, 1 }, { stride = 1, padding = { 1, 0 } })
  local hidden, _, cells = ops.lstm(steps, weight:slice(2, 1, 1), state, state * 2)
  results.lstm, results.lstm_cells = hidden, cells
  local three = weight:slice(1, 1, 3)
  results.gru = ops.gru(steps:slice(3, 1, 3), three:slice(2, 1, 1), state, three:select(2, 2))
end

--- The signs of singular vectors and eigenvectors depend on the LAPACK, so the samples hold their squares.
local function linear_algebra(results, weight)
  local square = weight * 0.25 + lt.arange(1, 5):diag()
  local tall, symmetric = square:slice(2, 1, 2), square:matmul(square:transpose(1, 2)) / 8
  local u, singular_values = lt.linalg.svd(tall)
  local eigenvalues, eigenvectors = lt.linalg.eigh(symmetric)
  results.svd, results.singular_values = u:slice(2, 1, 2) ^ 2, singular_values
  results.eigh, results.eigenvalues, results.cholesky = eigenvectors ^ 2, eigenvalues, lt.linalg.cholesky(symmetric)
  results.qr = lt.linalg.qr(square, { mode = "complete" }) ^ 2
  results.solve, results.lstsq = lt.linalg.solve(square, weight), lt.linalg.lstsq(tall, weight)
end

local function draws(results, x)
  results.uniform = ops.uniform(random.key(), { shape = { 2 }, dtype = "float32", low = 1, high = 3 })
  results.normal = ops.normal(random.key(), { shape = { 2 }, dtype = "float32", mean = 1, deviation = 3 })
  results.dropout = x:dropout(0.3)
  results.sample = ops.sample(x, lt.tensor({ 2, 3, 0.95, 0.01 }), random.key())
end

--- Squares, so that the gradient of a softmax or a norm doesn't vanish.
local function forward(p, ids)
  local results, squares = {}, {}
  elementwise(results, p.x, p.y)
  along_axes(results, p.x, ids)
  arrangements(results, p.x, p.y)
  transformer(results, p, ids)
  draws(results, p.x)
  further_functions(results, p.x, p.y, ids)
  layers(results, p.x, p.weight)
  linear_algebra(results, p.weight)
  for _, result in tables.sorted_pairs(results) do
    if result:dtype() == "float32" then table.insert(squares, ops.sum_of_squares(result):unsqueeze(1)) end
  end
  return lt.cat(squares):sum() / 64, results
end

local function all_results(inputs)
  local p = { x = inputs.x, y = inputs.y, weight = inputs.weight }
  local _, grads, results = lt.value_and_grad(forward)(p, inputs.ids)
  local settings = { beta1 = 0.8, beta2 = 0.9, epsilon = 0.1, weight_decay = 0.3 }
  results.adamw, results.adamw_mean, results.adamw_square =
    ops.adamw(p.x, p.y, results.sin, results.exp, lt.tensor(0.1), lt.tensor(3), lt.tensor(0.5), settings)
  return tables.merge(
    tables.merge(results, held()),
    { x_gradient = grads.x, y_gradient = grads.y, weight_gradient = grads.weight }
  )
end

local function with_new_stream(...)
  return random.with_stream(random.new_stream(7), ...)
end

function every_op.trace()
  local matrix = lt.input({ "rows", 4 })
  local inputs = { x = matrix, y = matrix, weight = lt.input({ 4, 4 }), ids = lt.input({ "rows" }, "int64") }
  return lt.passes.remove_dead_code(lt.passes.merge_duplicates(with_new_stream(lt.trace, all_results, inputs)))
end

--- Saves the graph, with some inputs and what eager code gives for them.
function every_op.freeze(folder)
  assert(not files.exists(folder), "a frozen sample is never made again")
  local inputs =
    { x = ramp(3, 4, 0.7), y = ramp(3, 4, 1.9), weight = ramp(4, 4, 1.3), ids = lt.tensor({ 3, 0, 1 }, "int64") }
  every_op.trace():save(folder)
  lt.safetensors.save(files.join(folder, every_op.VALUES), tables.merge(with_new_stream(all_results, inputs), inputs))
end

return every_op
