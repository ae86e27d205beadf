local lt = require("lunatensor")
local tables = require("lunatensor.util.tables")

local function ints(values)
  return lt.tensor(values, "int64")
end

describe("arithmetic", function()
  it("divides and takes remainders as Lua does #needs_integers", function()
    local compute = assert(load("local a, b = ... return { a // b, a % b, a * b }"))
    local cases = {
      int64 = { 7, -7, 2, -2, 1, -1, math.maxinteger, math.mininteger },
      float32 = { 7.5, -7.5, 2.0, -2.0, 0.25, math.huge, -math.huge },
    }
    for dtype, values in pairs(cases) do
      for _, a in ipairs(values) do
        for _, b in ipairs(math.abs(a) < math.huge and values or {}) do
          assert.same(
            compute(a, b),
            tables.map(compute(lt.tensor(a, dtype), b), function(y)
              return y:item()
            end)
          )
        end
      end
    end
  end)

  it("takes size objects on either side, and keeps them dynamic", function()
    local function f(x)
      return (x:axis(1) - x) / x:axis(1) + lt.arange(1, x:axis(1) + 1) * x:mean()
    end
    local compiled = lt.compile(f)
    assert.same({ 1, 3 }, compiled(lt.tensor({ 2, 0 })):totable())
    assert.same(f(lt.ones({ 4 })):totable(), compiled(lt.ones({ 4 })):totable())
  end)

  it("writes in place through views, even from a source that overlaps", function()
    local x = lt.tensor({ { 1, 2 }, { 3, 4 } })
    assert.equal(x, x:add_(x:transpose(1, 2)))
    x:select(2, 1):mul_(10):sub_(lt.tensor({ 4, 2 })):div_(2)
    x:select(1, 2):slice(1, 2):fill_(-1)
    assert.same({ { 8, 5 }, { 24, -1 } }, x:totable())
    assert.same({ 5 }, ints({ 1 }):add_(2 ^ 2):totable())
  end)

  it("saturates floats that become integers, and wraps integers that narrow", function()
    local x = lt.tensor({ -1e30, -1.9, 0 / 0, 300.7, 1e30 })
    assert.same({ math.mininteger, -1, 0, 300, math.maxinteger }, x:to("int64"):totable())
    assert.same({ -2 ^ 31, -1, 0, 300, 2 ^ 31 - 1 }, x:to("bfloat16"):to("int32"):totable())
    assert.same({ 0, 0, 0, 255, 255 }, x:to("uint8"):totable())
    assert.same({ 255, 44 }, ints({ -1, 300 }):to("uint8"):totable())
    assert.same({ true, false }, ints({ 256, 0 }):to("bool"):totable())
  end)

  it("gives the first size as its length #needs_metamethods", function()
    assert.equal(2, #lt.ones({ 2, 3 }))
  end)

  it("shares a gradient among equal extremes", function()
    local _, grad = lt.value_and_grad(function(x)
      return x:max() + x:minimum(1):sum()
    end)(lt.tensor({ 3, 3, 1, 0 }))
    assert.same({ 0.5, 0.5, 0.5, 1 }, grad:totable())
  end)

  it("puts the lowest index first among equals in topk", function()
    local _, indices = lt.tensor({ 1, 5, 0 / 0, 5, 5, 2 }):topk(3)
    assert.same({ 2, 1, 3 }, indices:totable())
  end)
end)

describe("a misused method", function()
  local x = lt.ones({ 2, 3 })
  local MISUSES = {
    ["add: cannot broadcast [2, 3] with [2]"] = function()
      return x + lt.ones({ 2 })
    end,
    ["mul: expected a tensor or a number, not a table"] = function()
      return x * { 1 }
    end,
    ["add: expected a tensor or a number, not nil"] = function()
      return x:add()
    end,
    ["exp: expected a tensor, not nil"] = function()
      return x.exp()
    end,
    ["gelu: takes no argument"] = function()
      return x:gelu("tanh")
    end,
    ["cannot compare tensors: use x:lt(y)"] = function()
      return x < x
    end,
    ["sub: expected numbers, not bool"] = function()
      return x:gt(0) - x:gt(1)
    end,
    ["integer division by zero"] = function()
      return ints({ 1 }) % 0
    end,
    ["negative integer power"] = function()
      return ints({ 2 }) ^ -1
    end,
    ["div_: the result is float32, which a tensor of int64 cannot hold"] = function()
      ints({ 1 }):div_(2)
    end,
    ["add_: cannot write [2, 3] into [3]"] = function()
      lt.ones({ 3 }):add_(x)
    end,
    ["fill_: expected a number that int64 can hold, not 0.5"] = function()
      ints({ 1 }):fill_(0.5)
    end,
    ["full: expected a number that uint8 can hold, not 256"] = function()
      lt.full({ 1 }, 256, "uint8")
    end,
    ["where: the condition must be bool"] = function()
      lt.where(x, 1, 2)
    end,
    ["masked_fill: the condition must be bool, not int64"] = function()
      x:masked_fill(ints({ 1 }), 0)
    end,
    ["clamp: expected a tensor or a number, not 'low'"] = function()
      x:clamp("low")
    end,
    ["clamp: give a lower bound"] = function()
      x:clamp()
    end,
    ["sum: there is no axis 0"] = function()
      x:sum(0)
    end,
    ["sum: axis 2 is named twice"] = function()
      x:sum({ 2, -1 })
    end,
    ["with the options after them"] = function()
      x:sum({ keepdim = true })
    end,
    ["mean: unknown option 'keepdims'"] = function()
      x:mean(1, { keepdims = true })
    end,
    ["max: axis 1 of [0] has no elements"] = function()
      lt.ones({ 0 }):max()
    end,
    ["topk: k must be from 0 to 3"] = function()
      x:topk(4)
    end,
    ["gather: index 3 is out of range: the axis has size 3"] = function()
      x:gather(2, ints({ { 0 }, { 3 } }))
    end,
    ["gather: the indices must be integers"] = function()
      x:gather(2, x)
    end,
    ["gather: the indices [3, 1] don't fit [2, 3]"] = function()
      x:gather(2, lt.zeros({ 3, 1 }, "int64"))
    end,
    ["index_select: index -1 is out of range"] = function()
      x:index_select(1, ints({ -1 }))
    end,
    ["cat: cannot join [2, 3] and [2, 4]"] = function()
      lt.cat({ x, lt.ones({ 2, 4 }) })
    end,
    ["cat: the list of tensors is empty"] = function()
      lt.cat({})
    end,
    ["stack: the shapes [2, 3] and [3] differ"] = function()
      lt.stack({ x, lt.ones({ 3 }) })
    end,
    ["arange: the step must not be 0"] = function()
      lt.arange(0, 1, 0)
    end,
    ["arange: expected a number that uint8 can hold, not 299"] = function()
      lt.arange(300, "uint8")
    end,
    ["randn: the dtype must be one of"] = function()
      lt.randn({ 1 }, "int64")
    end,
    ["zeros: the shape must be a list"] = function()
      lt.zeros(2, 3)
    end,
  }
  for message, misuse in tables.sorted_pairs(MISUSES) do
    it("says: " .. message, function()
      assert.error_matches(misuse, message, 1, true)
    end)
  end
end)

describe("a printed tensor", function()
  it("shows its dtype, shape and aligned elements", function()
    assert.equal("tensor float32 [] 2.5", tostring(lt.tensor(2.5)))
    assert.equal("tensor bool [2] [true, false]", tostring(lt.tensor({ true, false }, "bool")))
    assert.equal("tensor float32 [0, 2] []", tostring(lt.zeros({ 0, 2 })))
    assert.equal(
      "tensor float32 [2, 2]\n[[   1, -inf],\n [ nan, 0.25]]",
      tostring(lt.tensor({ { 1, -math.huge }, { 0 / 0, 0.25 } }))
    )
  end)

  it("leaves out the middle of a large one", function()
    assert.equal("tensor int64 [1000] [0, 1, 2, ..., 997, 998, 999]", tostring(lt.arange(1000)))
  end)

  it("says why it has no elements to show", function()
    local x, text = lt.ones({ 2 }), nil
    lt.compile(function(a)
      text = tostring(a)
      return a
    end)(x)
    x:close()
    assert.same({ "tensor float32 [2] (traced)", "tensor float32 [2] (closed)" }, { text, tostring(x) })
  end)
end)
