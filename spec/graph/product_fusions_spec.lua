local call = require("lunatensor.graph.call")
local lt = require("lunatensor")
local matrices = require("spec.support.matrices")
local ops = require("lunatensor.tensor.ops")
local packing = require("lunatensor.tensor.packing")
local tables = require("lunatensor.util.tables")

local function weight(rows, columns, precision, options)
  local made = lt.randn({ rows, columns }) / math.sqrt(columns)
  if precision then packing.pack(made, precision, options) end
  return made
end

--- Checks that the compiled function gives what `f` does, and returns the C ops of its instructions.
local function instructions(f, ...)
  local compiled = lt.compile(f)
  local expected, actual = { f(...) }, { compiled(...) }
  for i = 1, #expected do
    matrices.assert_near(expected[i], actual[i])
  end
  return tables.map(call.program(compiled:graph(), { ... }).labels, function(label)
    return label.op
  end)
end

describe("fusing products", function()
  local x, bias

  before_each(function()
    lt.seed(3)
    x, bias = lt.randn({ 2, 5, 40 }), lt.randn({ 40 })
  end)

  it("makes one instruction of a layer, its bias, its activation and its residual", function()
    local w = weight(40, 40)
    for _, activation in ipairs({ "relu", "gelu", "gelu_tanh", "silu", "tanh" }) do
      local function layer(input)
        return input + ops[activation](input:linear(w) + bias)
      end
      assert.same({ "linear" }, instructions(layer, x))
    end
  end)

  it("never writes over a residual that is also the input", function()
    local w = weight(200, 200, "float32")
    local function layers(input)
      local hidden = input:linear(w)
      return (hidden + hidden:linear(w)):sum(1)
    end
    assert.equal(3, #instructions(layers, lt.randn({ 3, 200 })))
  end)

  it("keeps the order of what it cannot move", function()
    local w, row = weight(40, 40), lt.randn({ 5, 40 })
    assert.equal(2, #instructions(function(input)
      return (input:linear(w) + input):relu()
    end, x))
    assert.equal(2, #instructions(function(input)
      return input:linear(w):relu() + bias
    end, x))
    assert.equal(2, #instructions(function(input)
      return input:linear(w, bias) + bias
    end, x))
    assert.equal(2, #instructions(function(input)
      return input:linear(w) + row
    end, x))
  end)

  it("leaves a sum alone that something else reads", function()
    local w = weight(40, 40)
    local function both(input)
      local sum = input:linear(w)
      return sum, sum:gelu()
    end
    assert.same({ "linear", "elementwise" }, instructions(both, x))
  end)

  for _, precision in ipairs({ "float32", "bfloat16", "int8", "int4" }) do
    it("runs a gated MLP in two instructions and attention's three layers in one, in " .. precision, function()
      local gate, up, down = weight(70, 40, precision), weight(70, 40, precision), weight(40, 70, precision)
      local function mlp(input)
        return input + (input:linear(gate):silu() * input:linear(up)):linear(down, bias)
      end
      assert.same({ "gated_linear", "linear" }, instructions(mlp, x))
      local narrow = weight(40, 40, precision)
      local function three(input)
        return input:linear(gate), input:linear(narrow, bias), input:linear(up)
      end
      assert.same({ "linear" }, instructions(three, x))
    end)
  end

  it("keeps layers apart whose weights differ in kind", function()
    local plain, small, turned = weight(40, 40), weight(40, 40, "int8"), weight(40, 40, "int8", { transposed = true })
    local function three(input)
      return input:linear(plain), input:linear(small), input:linear(turned)
    end
    assert.same({ "linear", "linear", "linear_transposed" }, instructions(three, x))
    assert.equal(3, #instructions(function(input)
      return input:linear(small) * input:linear(plain)
    end, x))
  end)

  it("adds the gradients of weights and tables straight to their sums", function()
    local parameters, ids = { table = weight(9, 40), w = weight(7, 40) }, lt.tensor({ 1, 8, 1 }, "int64")
    local sums = { table = lt.zeros({ 9, 40 }), w = lt.zeros({ 7, 40 }) }
    local gradients = lt.value_and_grad(function(p, input)
      return p.table:embedding(input):linear(p.w):tanh():sum()
    end)
    local accumulate = lt.compile(function(input)
      for name, grad in tables.sorted_pairs((select(2, gradients(parameters, input)))) do
        sums[name]:add_(grad)
      end
    end)
    accumulate(ids)
    accumulate(ids)
    for name, grad in pairs((select(2, gradients(parameters, ids)))) do
      matrices.assert_near(2 * grad, sums[name])
    end
    local listing = tostring(accumulate:graph():optimize())
    assert.matches("add_outer_sum", listing)
    assert.matches("add_embedding_backward", listing)
    for _, label in ipairs(call.program(accumulate:graph(), { ids }).labels) do
      assert.not_equal("copy", label.op)
    end
  end)
end)
