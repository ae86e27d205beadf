--- The ops that compute each element from the same element of their broadcast inputs. Each is one step of a program
--- for the C op `elementwise`, and a fused chain of them is several.

local compat = require("lunatensor.util.compat")
local core = require("lunatensor.util.core")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local ops = require("lunatensor.tensor.ops")
local promotion = require("lunatensor.tensor.promotion")
local rules = require("lunatensor.tensor.ops.rules")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

--- Registers count from 0: the inputs, `integers`, `reals`, and then each step's result.
---@class lt.ElementwiseProgram
---@field exact boolean it computes in int64, not in float32
---@field integers lt.Dim[] constants
---@field reals number[] constants
---@field steps { name: string, registers: integer[] }[]
---@field results integer[] a register for each output

---@class lt.Op
---@field elementwise? boolean it is the step of that name in an elementwise program

local NONE = {}

local function encode(program)
  local integers = tables.extend({ program.exact and 1 or 0, #program.integers }, program.integers)
  for _, step in ipairs(program.steps) do
    local a, b, c = compat.unpack(step.registers)
    tables.extend(integers, { core.elementwise_functions[step.name], a, b or a, c or a })
  end
  return tables.extend(integers, program.results)
end

local function lower_program(machine, program, inputs, results)
  local shape, overwrites = results[1]._shape, {}
  local outputs = tables.map(results, function(result)
    return machine:allocate(shape, result._dtype)
  end)
  local operands = tables.map(inputs, function(x)
    local operand = machine:broadcast(x, shape)
    if operand == x then overwrites[#overwrites + 1] = { outputs[#outputs], x } end
    return operand
  end)
  machine:run(
    "elementwise",
    { inputs = operands, outputs = outputs, integers = encode(program), reals = program.reals, overwrites = overwrites }
  )
  return compat.unpack(outputs)
end

ops.define({
  name = "fused_elementwise",
  shape = function(a)
    local layouts = {}
    for _, dtype in ipairs(a.dtypes) do
      tables.extend(layouts, { a.shape, dtype })
    end
    return compat.unpack(layouts)
  end,
  lower = function(machine, a, inputs, results)
    return lower_program(machine, a.program, inputs, results)
  end,
  private = true,
})

-- The rules for a result's dtype.
local function common(_, inputs)
  return promotion.common(inputs)
end
local function float(_, inputs)
  return promotion.float(promotion.common(inputs))
end
local function bool()
  return "bool"
end

local function numeric(name, inputs)
  local dtype = promotion.common(inputs)
  if dtype == "bool" then errors.raise("%s: expected numbers, not bool: use the logical ops, or :to('int64')", name) end
  return dtype
end

local function chosen(_, inputs)
  return promotion.common(inputs, 2)
end

local function pass(grad)
  return grad
end
local function negate(grad)
  return -grad
end

--- Gradient rules that call a backward op with `grad` and one saved value. For a unary op, the first saved value is
--- its input and the second its result.
local function by_first(name)
  return function(grad, x)
    return ops[name](grad, x)
  end
end
local function by_second(name)
  return function(grad, _, y)
    return ops[name](grad, y)
  end
end

--- The share of the gradient that goes to `a`, if it `wins` over `b`. Equals have half each.
local function share(grad, a, b, wins)
  return grad * (ops[wins](a, b) + ops.eq(a, b) * 0.5)
end

--- A row is the number of inputs, the rule for the dtype, and the gradient of each input in turn. A gradient's
--- arguments are the result's gradient, the inputs, and the result. Named fields go to the record as they are.
local FUNCTIONS = {
  add = { 2, common, pass, pass, additive = true },
  sub = { 2, numeric, pass, negate },
  mul = {
    2,
    common,
    function(g, _, b)
      return g * b
    end,
    function(g, a)
      return g * a
    end,
    linear = { true, true },
  },
  div = {
    2,
    float,
    function(g, _, b)
      return g / b
    end,
    function(g, _, b, y)
      return -g * y / b
    end,
    linear = { true },
  },
  floor_divide = { 2, numeric, gradient = false },
  mod = {
    2,
    numeric,
    pass,
    function(g, a, b)
      return -g * ops.floor_divide(a, b)
    end,
  },
  pow = {
    2,
    numeric,
    function(g, a, b)
      return g * (b * a ^ (b - 1)):masked_fill(b:eq(0), 0)
    end,
    function(g, a, _, y)
      return g * (y * a:log()):masked_fill(a:eq(0), 0)
    end,
  },
  minimum = {
    2,
    common,
    function(g, a, b)
      return share(g, a, b, "lt")
    end,
    function(g, a, b)
      return share(g, b, a, "lt")
    end,
  },
  maximum = {
    2,
    common,
    function(g, a, b)
      return share(g, a, b, "gt")
    end,
    function(g, a, b)
      return share(g, b, a, "gt")
    end,
  },
  clamp = {
    3,
    common,
    function(g, x, low, high)
      return g:masked_fill(x:lt(low):logical_or(x:gt(high)), 0)
    end,
    function(g, x, low, high)
      return g:masked_fill(x:ge(low):logical_or(low:gt(high)), 0)
    end,
    function(g, x, low, high)
      return g:masked_fill(x:maximum(low):le(high), 0)
    end,
  },
  where = {
    3,
    chosen,
    false,
    function(g, condition)
      return g:masked_fill(condition:logical_not(), 0)
    end,
    function(g, condition)
      return g:masked_fill(condition, 0)
    end,
  },

  neg = { 1, numeric, negate, linear = { true } },
  abs = {
    1,
    common,
    function(g, x)
      return g * x:sign()
    end,
  },
  sign = { 1, common, gradient = false },
  floor = { 1, common, gradient = false },
  round = { 1, float, gradient = false },
  exp = {
    1,
    float,
    function(g, _, y)
      return g * y
    end,
  },
  log = {
    1,
    float,
    function(g, x)
      return g / x
    end,
  },
  sqrt = {
    1,
    float,
    function(g, _, y)
      return g * 0.5 / y
    end,
  },
  rsqrt = {
    1,
    float,
    function(g, _, y)
      return g * -0.5 * y * y * y
    end,
  },
  sin = {
    1,
    float,
    function(g, x)
      return g * x:cos()
    end,
  },
  cos = {
    1,
    float,
    function(g, x)
      return -g * x:sin()
    end,
  },
  expm1 = {
    1,
    float,
    function(g, _, y)
      return g * (y + 1)
    end,
  },
  log1p = {
    1,
    float,
    function(g, x)
      return g / (x + 1)
    end,
  },
  log2 = {
    1,
    float,
    function(g, x)
      return g / (x * math.log(2))
    end,
  },
  log10 = {
    1,
    float,
    function(g, x)
      return g / (x * math.log(10))
    end,
  },
  tan = {
    1,
    float,
    function(g, _, y)
      return g * (1 + y * y)
    end,
  },
  asin = {
    1,
    float,
    function(g, x)
      return g * (1 - x * x):rsqrt()
    end,
  },
  acos = {
    1,
    float,
    function(g, x)
      return -g * (1 - x * x):rsqrt()
    end,
  },
  atan = {
    1,
    float,
    function(g, x)
      return g / (1 + x * x)
    end,
  },
  sinh = {
    1,
    float,
    function(g, x)
      return g * x:cosh()
    end,
  },
  cosh = {
    1,
    float,
    function(g, x)
      return g * x:sinh()
    end,
  },
  asinh = {
    1,
    float,
    function(g, x)
      return g * (x * x + 1):rsqrt()
    end,
  },
  acosh = {
    1,
    float,
    function(g, x)
      return g * (x * x - 1):rsqrt()
    end,
  },
  atanh = {
    1,
    float,
    function(g, x)
      return g / (1 - x * x)
    end,
  },
  atan2 = {
    2,
    float,
    function(g, a, b)
      return g * b / (a * a + b * b)
    end,
    function(g, a, b)
      return -g * a / (a * a + b * b)
    end,
  },
  erf = {
    1,
    float,
    function(g, x)
      return g * (2 / math.sqrt(math.pi)) * (-x * x):exp()
    end,
  },

  tanh = { 1, float, by_second("tanh_backward") },
  sigmoid = { 1, float, by_second("sigmoid_backward") },
  relu = { 1, common, by_second("relu_backward") },
  gelu = { 1, float, by_first("gelu_backward") },
  gelu_tanh = { 1, float, by_first("gelu_tanh_backward") },
  silu = { 1, float, by_first("silu_backward") },
  softplus = { 1, float, by_first("softplus_backward") },
  tanh_backward = {
    2,
    float,
    by_second("tanh_backward"),
    function(g, grad, y)
      return -2 * g * grad * y
    end,
  },
  sigmoid_backward = {
    2,
    float,
    by_second("sigmoid_backward"),
    function(g, grad, y)
      return g * grad * (1 - 2 * y)
    end,
  },
  relu_backward = { 2, float, by_second("relu_backward"), false },
  gelu_backward = { 2, float },
  gelu_tanh_backward = { 2, float },
  silu_backward = { 2, float },
  softplus_backward = { 2, float },

  eq = { 2, bool, gradient = false },
  ne = { 2, bool, gradient = false },
  lt = { 2, bool, gradient = false },
  le = { 2, bool, gradient = false },
  gt = { 2, bool, gradient = false },
  ge = { 2, bool, gradient = false },
  logical_and = { 2, bool, gradient = false },
  logical_or = { 2, bool, gradient = false },
  logical_not = { 1, bool, gradient = false },
  isfinite = { 1, bool, gradient = false },
}

local function gradient_rule(row)
  return function(call, grad)
    local arguments, grads = tables.extend(tables.slice(call.inputs, 1), call.outputs), {}
    for i = 1, #call.inputs do
      grads[i] = call.needs[i] and row[2 + i] and row[2 + i](grad, compat.unpack(arguments))
    end
    return compat.unpack(grads, 1, #call.inputs)
  end
end

local function define(name, row)
  local count, dtype_of = row[1], row[2]
  local steps = { { name = name, registers = tables.slice({ 0, 1, 2 }, 1, count) } }
  ops.define({
    name = name,
    shape = function(_, ...)
      local inputs = { ... }
      if #inputs ~= count then errors.raise("%s: takes %d inputs, not %d", name, count, #inputs) end
      local shape = inputs[1]._shape
      for i = 2, count do
        shape = shapes.broadcast(name, shape, inputs[i]._shape)
      end
      return shape, dtype_of(name, inputs)
    end,
    lower = function(machine, _, inputs, results)
      local exact = not dtypes.is_float[promotion.join(results[1]._dtype, promotion.common(inputs))]
      local program = { exact = exact, integers = NONE, reals = NONE, steps = steps, results = { count } }
      return lower_program(machine, program, inputs, results)
    end,
    gradient = #row > 2 and gradient_rule(row) or row.gradient,
    shard = rules.elementwise,
    linear = row.linear,
    additive = row.additive,
    elementwise = true,
  })
end

for name, row in pairs(FUNCTIONS) do
  define(name, row)
end
