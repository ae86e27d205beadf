local expression = require("lunatensor.tensor.sizes.expression")
local lt = require("lunatensor")
local placement = require("lunatensor.tensor.sharding.placement")
local process = require("spec.support.process")
local sharding = require("lunatensor.tensor.sharding")
local shuffle = require("lunatensor.util.shuffle")
local tensors = require("spec.support.tensors")

local close, raises = tensors.assert_close, tensors.assert_raises

local function grid()
  return lt.tensor({ { 1, 2, 3 }, { 4, 5, 6 } })
end

describe("a tensor", function()
  it("comes back from tables and bytes in every dtype", function()
    for _, dtype in ipairs({ "float32", "float16", "bfloat16", "int64", "int32", "uint8" }) do
      local x = lt.tensor({ { 1, 2 }, { 3, 250 } }, dtype):transpose(1, 2)
      assert.same({ { 1, 3 }, { 2, 250 } }, lt.from_bytes(x:to_bytes(), { 2, 2 }, dtype):totable())
    end
    assert.same(
      { { true, false }, false },
      { lt.tensor({ 1, false }, "bool"):totable(), lt.tensor(false, "bool"):totable() }
    )
    assert.same({ 2, 0 }, lt.tensor({ {}, {} }):shape())
  end)

  it("holds the largest integer #needs_integers", function()
    assert.equal(math.maxinteger, lt.tensor(math.maxinteger, "int64"):item())
  end)

  it("refuses data that it would change, and says where", function()
    raises(function()
      lt.tensor({ { 1, 2 }, { 3 } })
    end, "core_spec.lua:", "data[2] must be a list of 2, not a list of 1")
    raises(function()
      lt.tensor({ 1, "2" })
    end, "data[2] is '2', which float32 cannot hold")
    raises(function()
      lt.tensor({ 1.5 }, "int64")
    end, "1.5, which int64 cannot hold")
    raises(function()
      lt.tensor({ 256 }, "uint8")
    end, "256, which uint8 cannot hold")
    raises(function()
      lt.tensor({ a = 1 })
    end, "must be a list")
    raises(function()
      lt.tensor({ 1 }, "float")
    end, "one of float32")
    raises(function()
      lt.from_bytes("abc", { 1 })
    end, "takes 4 bytes, not 3")
  end)

  it("counts axes and positions from 1, or from the end", function()
    close(
      { grid():slice(-1, -2), grid():select(1, -1), grid():slice(2, 4) },
      { { { 2, 3 }, { 5, 6 } }, { 4, 5, 6 }, { {}, {} } }
    )
    raises(function()
      grid():size(0)
    end, "there is no axis 0")
    raises(function()
      grid():slice(1, 0, 1)
    end, "there is no position 0")
    raises(function()
      grid():select(2, 4)
    end, "axis 2 of [2, 3] has no position 4")
    raises(function()
      grid():view({ 4, -1 })
    end, "the 6 elements of [2, 3] don't fill [4, -1]")
    raises(function()
      grid():permute({ 1, 1 })
    end, "each of the 2 axes once")
  end)

  it("shares elements with its views, and never with a reshape", function()
    local x = grid()
    local flat, copy = x:view({ -1 }), x:reshape({ -1 })
    x:permute({ 2, 1 }):slice(1, 2, 2):mul_(10)
    close({ flat, copy }, { { 1, 20, 3, 4, 50, 6 }, { 1, 2, 3, 4, 5, 6 } })
    raises(function()
      x:transpose(1, 2):view({ 6 })
    end, "use reshape")
    raises(function()
      x:expand({ 2, 2, 3 }):fill_(0)
    end, "expanded view")
  end)

  it("copies from an overlapping view as if from a clone", function()
    local x = lt.arange(100000)
    x:slice(1, 2):copy_(x:slice(1, 1, -2))
    close(x:slice(1, -3), { 99996, 99997, 99998 })
  end)

  it("frees its memory when it is closed, and then raises", function()
    collectgarbage()
    local x = lt.zeros({ 1000 })
    local before = lt.memory().used
    x:close()
    x:close()
    assert.is_true(lt.memory().used <= before - 4000)
    raises(function()
      return x + 1
    end, "closed")
  end)

  for mode, tag in pairs({ incremental = "", generational = " #needs_generational_collector" }) do
    it("drives the " .. mode .. " collector with its bytes" .. tag, function()
      local before = _VERSION ~= "Lua 5.1" and collectgarbage(mode)
      finally(function()
        if before then collectgarbage(before) end
      end)
      local start, most, kept = lt.memory().used, 0, {}
      for i = 1, 100 do
        kept[i % 3] = lt.zeros({ 2 ^ 20 })
        most = math.max(most, lt.memory().used)
      end
      assert.is_true(#kept > 0 and most < 1.5 * start + 100 * 2 ^ 20)
    end)
  end

  it("raises at the memory limit, and the library carries on", function()
    finally(function()
      lt.set_memory_limit(nil)
    end)
    lt.set_memory_limit(lt.memory().used + 2 ^ 22)
    raises(function()
      lt.zeros({ 2 ^ 28 })
    end, "core_spec.lua:", "would pass the limit")
    for _ = 1, 20 do
      assert.equal(0, lt.zeros({ 2 ^ 18 }):sum():item())
    end
  end)

  it("makes what reshape gives a tensor of its own, which close frees and a graph holds as it is", function()
    local x = lt.zeros({ 100, 100 })
    local flat = x:reshape({ -1 })
    local used = lt.memory().used
    flat:close()
    assert.is_true(lt.memory().used <= used - 40000)
    local w = lt.ones({ 6 }):reshape({ 2, 3 })
    local split = lt.trace(function()
      return w:sum()
    end):differentiate()
    local _, saved = split.forward({})
    assert.same({ 2, 3 }, split.backward(saved, { lt.ones({}) })[1]:shape())
  end)
end)

describe("a size", function()
  it("computes and compares as integers do", function()
    local n = grid():axis(2)
    assert.same({ 7, 1, 2, -2 }, { (2 * n + 1):value(), (n % 2):value(), n:min(2):value(), (-n):floor_div(2):value() })
    assert.same({ true, true, false, true, false }, { n:gt(2.5), n:le(3), n:lt(3), n:eq(3), n == 3 })
    close({ n / 2, n ^ 2, n * 0.5, grid():sum() / n }, { 1.5, 9, 1.5, 7 })
    assert.equal("3 columns", n .. " columns")
  end)

  it("compares with a number through Lua's operators #needs_metamethods", function()
    local n = grid():axis(2)
    assert.same({ true, true, false }, { n > 2.5, n <= 3, n < 3 })
  end)

  it("has the same value symbolically as in integers", function()
    local draw, a, b = shuffle.generator(2), expression.symbol("a", 1), expression.symbol("b", 1)
    local function pair(depth, values)
      if depth == 0 then
        local choice, constant = draw(3), draw(9) - 4
        return ({ a, b, constant })[choice], ({ values.a, values.b, constant })[choice]
      end
      local kind, x, x_value = draw(7), pair(depth - 1, values)
      local y, y_value = pair(draw(depth) - 1, values)
      if kind <= 3 or y_value == 0 then
        return ({ x + y, x - y, x * y })[kind % 3 + 1],
          ({ x_value + y_value, x_value - y_value, x_value * y_value })[kind % 3 + 1]
      end
      local exact =
        { math.floor(x_value / y_value), x_value % y_value, math.min(x_value, y_value), math.max(x_value, y_value) }
      return expression.combine(({ "div", "mod", "min", "max" })[kind - 3], x, y), exact[kind - 3]
    end
    for _ = 1, 500 do
      local values = { a = draw(8) - 1, b = draw(8) - 1 }
      local symbolic, expected = pair(3, values)
      assert.equal(
        expected,
        expression.substitute(symbolic, function(symbol)
          return values[symbol.name]
        end)
      )
      assert.is_true(expected >= 0 or not expression.never_negative(symbolic))
    end
    assert.equal(a * b, expression.combine("div", a * b * 64, 64))
  end)
end)

describe("value_and_grad", function()
  it("gives gradients in the form of its first argument, and further results after them", function()
    local loss, grads, extra = lt.value_and_grad(function(p, scale)
      return (p.a * p.list[1]):sum() * scale, "more"
    end)({
      a = lt.tensor({ 1, 2 }),
      list = { lt.tensor(3), lt.ones({ 2 }) },
      ids = lt.tensor({ 1 }, "int64"),
    }, 2)
    close({ loss, grads, extra }, { 18, { a = { 6, 6 }, list = { 6, { 0, 0 } } }, "more" })
  end)

  it("uses the values from before a write, and still makes the write", function()
    local base = lt.tensor({ 1, 2, 3, 4 })
    local _, grad = lt.value_and_grad(function(x)
      local square = x * x
      x:slice(1, 1, 1):mul_(10)
      return square:sum() + x:sum()
    end)(base:slice(1, 2, 3))
    close({ grad, base }, { { 14, 7 }, { 1, 20, 3, 4 } })
  end)

  it("nests", function()
    local slope = function(x)
      return (
        select(
          2,
          lt.value_and_grad(function(y)
            return y * y * y
          end)(x)
        )
      )
    end
    close({ lt.value_and_grad(slope)(lt.tensor(2)) }, { 12, 12 })
  end)

  it("refuses a loss that is not one float", function()
    raises(function()
      lt.value_and_grad(function(x)
        return x
      end)(grid())
    end, "one element, not the shape [2, 3]")
    raises(function()
      lt.value_and_grad(function()
        return 1
      end)(grid())
    end, "a float tensor first, not 1")
    raises(function()
      lt.value_and_grad(print)(3)
    end, "the first argument must be")
  end)

  it("raises if its function leaves a part of the work to another coroutine", function()
    local function aside(f)
      return coroutine.wrap(f)()
    end
    local w = lt.ones({ 1 })
    raises(function()
      lt.value_and_grad(function()
        return aside(function()
          return w * 3
        end):sum()
      end)(w)
    end, "mul: no gradient can flow through another coroutine")
    local _, grad = lt.value_and_grad(function()
      return (w * aside(function()
        return w:detach() * 3
      end)):sum()
    end)(w)
    close(grad, { 3 })
  end)
end)

describe("a sharded tensor", function()
  local whole = lt.arange(48):reshape({ 2, 24 })
  local group = placement.threads(3)
  local one = placement.even(group, 2, 8, 4)
  local fused = placement.moved(one, 2, function(ranges)
    return placement.repeated(ranges, 8, 3)
  end)

  it("keeps its ranges through views, with a rank that has none", function()
    local x = sharding.place(whole, fused)
    local heads = x:view({ 2, 3, 2, 4 })
    assert.equal("axis 3: 0-0 | 1-1 | none", placement.text(heads._placement))
    assert.equal("axis 2: 0-3 8-11 16-19 | 4-7 12-15 20-23 | none", placement.text(heads:view({ 2, 24 })._placement))
    assert.equal("axis 1: 0-3 | 4-7 | none", placement.text(x:slice(2, 9, 16):transpose(1, 2)._placement))
    close(heads:select(2, 2), whole:view({ 2, 3, 2, 4 }):select(2, 2))
  end)

  it("shows a write in a view that had to be gathered", function()
    local x = sharding.place(whole, fused)
    local column = x:select(2, 5)
    x:slice(2, 3, 6):fill_(-1)
    close(column, { -1, -1 })
    column:add_(3)
    close(x:slice(2, 4, 7), { { -1, 2, -1, 6 }, { -1, 2, -1, 30 } })
    assert.equal(fused, x._placement)
  end)
end)

describe("a job", function()
  it("stops inside an op at its deadline, and gives the same bits", function()
    local x = lt.randn({ 512, 512 })
    for _, background in ipairs({ false, true }) do
      local job, steps = lt.job(function()
        return x:matmul(x):tanh()
      end, { background = background }), 1
      while not job:step(0) do
        steps = steps + 1
      end
      assert.is_true(steps > 2)
      assert.equal(x:matmul(x):tanh():to_bytes(), job:result():to_bytes())
    end
  end)
end)

describe("the memory limit", function()
  it("goes on counting what BLIS holds after it has refused it more", function()
    local output = process.run([[
      local lt = require("lunatensor")
      lt.set_threads(1)
      local x = lt.ones({ 64, 64 })
      x:matmul(x)
      lt.set_threads(2)
      lt.set_memory_limit(20 * 2 ^ 20)
      print(pcall(x.matmul, x, x) == false, lt.memory().used > 17 * 2 ^ 20)
    ]])
    assert.matches("^true%s+true", output)
  end)
end)
