local gradients = require("spec.support.gradients")
local lt = require("lunatensor")
local matrices = require("spec.support.matrices")
local ops = require("lunatensor.tensor.ops")
local packing = require("lunatensor.tensor.packing")
local process = require("spec.support.process")

local assert_near, sharded = matrices.assert_near, matrices.sharded

before_each(function()
  lt.seed(1)
end)

--- The product by broadcasting, which shares no code with the kernels under test.
local function plain_product(a, b)
  return (a:to("float32"):unsqueeze(-1) * b:to("float32"):unsqueeze(-3)):sum(-2)
end

describe("matmul", function()
  it("multiplies matrices", function()
    assert.same(
      { { 19, 22 }, { 43, 50 } },
      lt.tensor({ { 1, 2 }, { 3, 4 } }):matmul(lt.tensor({ { 5, 6 }, { 7, 8 } })):totable()
    )
  end)

  it("takes factors with any strides, at sizes around its tiles", function()
    local layouts = {
      function(rows, columns)
        return lt.randn({ rows, columns })
      end,
      function(rows, columns)
        return lt.randn({ columns, rows }):transpose(1, 2)
      end,
      function(rows, columns)
        return lt.randn({ rows, columns, 2 }):select(3, 2)
      end,
      function(rows, columns)
        return lt.randn({ 1, columns }):expand({ rows, columns })
      end,
      function(rows, columns)
        return lt.randn({ rows, 1 }):expand({ rows, columns })
      end,
    }
    for _, sizes in ipairs({ { 1, 1, 1 }, { 1, 7, 300 }, { 9, 1, 5 }, { 5, 6, 1 }, { 101, 260, 9 }, { 3, 2, 8300 } }) do
      for _, left in ipairs(layouts) do
        for _, right in ipairs(layouts) do
          local a, b = left(sizes[1], sizes[3]), right(sizes[3], sizes[2])
          assert_near(plain_product(a, b), a:matmul(b), 1e-4)
        end
      end
    end
  end)

  it("takes strides too long for BLIS's integers to multiply", function()
    local a, b = lt.randn({ 2, 2 ^ 18 + 8 }):slice(2, 1, 3), lt.randn({ 3, 4 })
    assert_near(plain_product(a, b), a:matmul(b))
    local wide = lt.randn({ 3, 2 ^ 18 + 8 })
    assert_near(plain_product(a, wide), a:matmul(wide))
  end)

  it("broadcasts batches", function()
    local pairs_of_shapes = {
      { { 2, 3, 4 }, { 4, 5 } },
      { { 3, 4 }, { 2, 4, 5 } },
      { { 2, 1, 3, 4 }, { 3, 4, 2 } },
      { { 700, 2, 3 }, { 700, 3, 2 } },
    }
    for _, shapes in ipairs(pairs_of_shapes) do
      local a, b = lt.randn(shapes[1]), lt.randn(shapes[2])
      assert_near(plain_product(a, b), a:matmul(b))
    end
    local uneven, b = lt.randn({ 3, 2, 4 }):transpose(1, 2), lt.randn({ 4, 5 })
    assert_near(plain_product(uneven, b), uneven:matmul(b))
  end)

  it("treats vectors as NumPy does", function()
    local v, m = lt.tensor({ 1, 2 }), lt.tensor({ { 1, 2 }, { 3, 4 } })
    assert.same({ 5, { 7, 10 }, { 5, 11 } }, { v:matmul(v):totable(), v:matmul(m):totable(), m:matmul(v):totable() })
    assert.same({ 3, 2 }, v:matmul(m:expand({ 3, 2, 2 })):shape())
  end)

  it("gives zeros for an empty sum, and nothing for an empty side", function()
    assert.same({ { 0, 0 }, { 0, 0 } }, lt.ones({ 2, 0 }):matmul(lt.ones({ 0, 2 })):totable())
    assert.same({ 0, 2, 4 }, lt.ones({ 0, 2, 3 }):matmul(lt.ones({ 3, 4 })):shape())
    assert.same({ 2, 0 }, lt.ones({ 2, 3 }):matmul(lt.ones({ 3, 0 })):shape())
  end)

  it("keeps a shared float dtype, and gives float32 for mixed ones", function()
    local half = lt.tensor({ { 1, 2 }, { 3, 4 } }, "bfloat16")
    assert.equal("bfloat16", half:matmul(half):dtype())
    assert.same({ { 7, 10 }, { 15, 22 } }, half:matmul(half:to("float16")):totable())
    assert.equal("float32", half:matmul(half:to("float16")):dtype())
  end)

  it("says what is wrong with its factors", function()
    local x = lt.ones({ 4, 8 })
    assert.error_matches(function()
      x:matmul(lt.ones({ 7, 2 }))
    end, "cannot multiply [4, 8] by [7, 2]: the inner sizes 8 and 7 differ", 1, true)
    assert.error_matches(function()
      x:matmul(lt.tensor(1))
    end, "at least one axis")
    assert.error_matches(function()
      x:matmul(lt.ones({ 8, 2 }, "int64"))
    end, "expected floats, not int64")
    assert.error_matches(function()
      x:matmul(2)
    end, "expected a tensor")
  end)

  it("raises where the system would refuse BLIS its buffers", function()
    if os.getenv("ASAN_OPTIONS") then return end -- AddressSanitizer cannot start under a limit on address space.
    local code = [[
      local lt = require("lunatensor")
      local x, ballast = lt.ones({ 256, 256 }), {}
      repeat
        local made, block = pcall(lt.zeros, { 1024, 1024 })
        ballast[#ballast + 1] = made and block or nil
      until not made
      table.remove(ballast):close()
      print(pcall(x.matmul, x, x))
      for _, block in ipairs(ballast) do
        block:close()
      end
      print(x:matmul(x):mean():item())]]
    local command = "ulimit -v 120000 && " .. process.command(code, { LUNATENSOR_THREADS = "1" })
    local output, succeeded = process.start(command)()
    assert.matches("^false.*out of memory.*BLIS.*\n256", output)
    assert.is_true(succeeded)
  end)

  it("raises where BLIS would abort on its environment", function()
    local code = "local x = require('lunatensor').ones({ 2, 2 }); print(pcall(x.matmul, x, x))"
    local output, succeeded = process.run(code, { BLIS_ARCH_TYPE = "999" })
    assert.is_true(succeeded)
    assert.matches("^false.*BLIS_ARCH_TYPE", output)
  end)

  it("has the gradients that differences show", function()
    for _, shapes in ipairs({
      { { 2, 3, 4 }, { 4, 5 } },
      { { 2, 1, 3, 4 }, { 3, 4, 2 } },
      { { 4 }, { 2, 4, 3 } },
      { { 3, 4 }, { 4 } },
    }) do
      gradients.check(function(x)
        return x[1]:matmul(x[2])
      end, { lt.randn(shapes[1]), lt.randn(shapes[2]) })
    end
  end)

  it("gives the same when either factor is sharded along any axis", function()
    local a, b = lt.randn({ 2, 4, 5 }), lt.randn({ 1, 5, 3 })
    for axis = 1, 3 do
      assert.truthy(sharded(a, 3, axis):matmul(b)._placement)
      assert_near(a:matmul(b), sharded(a, 3, axis):matmul(b))
      assert_near(a:matmul(b), a:matmul(sharded(b, 3, axis)))
    end
  end)
end)

describe("linear", function()
  it("multiplies by the weight's transpose and adds the bias, in float32", function()
    for _, dtype in ipairs({ "float32", "float16", "bfloat16" }) do
      local x, weight, bias =
        lt.randn({ 3, 2, 37 }):transpose(1, 2), lt.randn({ 21, 37 }):to(dtype), lt.randn({ 21 }):to(dtype)
      local expected = plain_product(x, weight:transpose(1, 2)) + bias
      assert_near(expected, x:linear(weight, bias))
      assert_near(expected, ops.linear(x, weight:transpose(1, 2):clone(), bias, { transposed = true }))
    end
  end)

  it("gives a sum that is long enough to be done in parts the bits that one row gets", function()
    local x, weight, bias = lt.randn({ 49, 8300 }), lt.randn({ 70, 8300 }), lt.randn({ 70 })
    local packed, turned = weight:clone(), weight:transpose(1, 2):clone()
    packing.pack(packed, "float32")
    packing.pack(turned, "float32")
    local y = x:linear(weight, bias)
    assert_near(x:matmul(weight:transpose(1, 2)) + bias, y)
    assert_near(x:select(1, 49):linear(packed, bias), y:select(1, 49), 0)
    assert_near(x:linear(packed, bias), y, 0)
    assert_near(ops.linear(x, turned, bias, { transposed = true }), y, 0)
  end)

  it("takes one vector, and no rows at all", function()
    assert.same({ 5, 11 }, lt.tensor({ 1, 2 }):linear(lt.tensor({ { 1, 2 }, { 3, 4 } })):totable())
    assert.same({ 2, 0, 4 }, lt.ones({ 2, 0, 3 }):linear(lt.ones({ 4, 3 })):shape())
  end)

  it("says what is wrong with its operands", function()
    local x = lt.ones({ 2, 3 })
    assert.error_matches(function()
      x:linear(lt.ones({ 3, 4 }))
    end, "the weight [3, 4] takes 4 features", 1, true)
    assert.error_matches(function()
      x:linear(lt.ones({ 3 }))
    end, "must be a matrix")
    assert.error_matches(function()
      x:linear(lt.ones({ 4, 3 }), lt.ones({ 3 }))
    end, "the bias must be [4], not [3]", 1, true)
    assert.error_matches(function()
      x:to("int64"):linear(lt.ones({ 4, 3 }))
    end, "expected floats, not int64")
  end)

  it("has the gradients that differences show", function()
    for _, shape in ipairs({ { 4 }, { 2, 3, 4 } }) do
      gradients.check(function(p)
        return p[1]:linear(p[2], p[3])
      end, { lt.randn(shape), lt.randn({ 5, 4 }), lt.randn({ 5 }) })
      gradients.check(function(p)
        return ops.linear(p[1], p[2], { transposed = true })
      end, { lt.randn(shape), lt.randn({ 4, 5 }) })
    end
    gradients.check(function(p)
      return ops.outer_sum(p[1], p[2])
    end, { lt.randn({ 2, 3, 4 }), lt.randn({ 2, 3, 5 }) })
  end)

  it("splits by outputs and then by inputs with no gather, and adds the second bias once", function()
    local whole = {
      x = lt.randn({ 2, 3, 4 }),
      up = lt.randn({ 4, 4 }),
      lift = lt.randn({ 4 }),
      down = lt.randn({ 5, 4 }),
      bias = lt.randn({ 5 }),
    }
    local function layers(p)
      return p.x:linear(p.up, p.lift):tanh():linear(p.down, p.bias)
    end
    local step = lt.value_and_grad(gradients.loss(layers, whole))
    local _, expected = step(whole)
    for _, ranks in ipairs({ 1, 3, 5 }) do
      local split = { x = whole.x, bias = whole.bias }
      split.up, split.lift, split.down =
        sharded(whole.up, ranks, 1), sharded(whole.lift, ranks, 1), sharded(whole.down, ranks, 2)
      assert.is_true(layers(split)._placement.partial)
      assert_near(layers(whole), layers(split))
      for name, grad in pairs((select(2, step(split)))) do
        assert_near(expected[name], grad)
      end
    end
  end)
end)

describe("embedding", function()
  local weight, ids

  before_each(function()
    weight, ids = lt.tensor({ { 1, 2 }, { 3, 4 }, { 5, 6 } }), lt.tensor({ { 2, 0 }, { 2, 1 } }, "int64")
  end)

  it("gives the rows of any float table in float32", function()
    local expected = { { { 5, 6 }, { 1, 2 } }, { { 5, 6 }, { 3, 4 } } }
    assert.same(expected, weight:embedding(ids):totable())
    assert.same(expected, weight:to("float16"):embedding(ids:to("int32")):totable())
    assert.same(
      { { 2, 4, 6 }, { 1, 3, 5 } },
      weight:transpose(1, 2):embedding(lt.tensor({ { 1, 7 }, { 0, 7 } }, "int64"):select(2, 1)):totable()
    )
    assert.same({ 3, 4 }, weight:to("bfloat16"):embedding(lt.tensor(1, "int64")):totable())
    assert.same({ 0, 2 }, weight:embedding(lt.zeros({ 0 }, "int64")):shape())
  end)

  it("names an id that is out of range, sharded or not", function()
    for _, id in ipairs({ -1, 3, 2 ^ 40 }) do
      for _, table_ in ipairs({ weight, sharded(weight, 2, 1) }) do
        local message = ("id %d is out of range: the table has ids 0 to 2"):format(id)
        assert.error_matches(function()
          table_:embedding(lt.tensor({ 0, id }, "int64"))
        end, message, 1, true)
      end
    end
    assert.error_matches(function()
      weight:embedding(lt.tensor({ 0 }))
    end, "must be int64 or int32, not float32")
    assert.error_matches(function()
      weight:embedding(ids, { padding_idx = 3 })
    end, "padding_idx is 3, but the table has 3 rows")
  end)

  it("adds up the gradients of a repeated id, and gives the padding none, on any ranks", function()
    local step = lt.value_and_grad(function(table_)
      return table_:embedding(ids, { padding_idx = 1 }):sum()
    end)
    for _, table_ in ipairs({ weight, sharded(weight, 2, 1), sharded(weight, 5, 1), sharded(weight, 3, 2) }) do
      local loss, grad = step(table_)
      assert.same({ 32, { { 1, 1 }, { 0, 0 }, { 2, 2 } } }, { loss:item(), grad:totable() })
    end
  end)

  it("has the gradient that differences show", function()
    gradients.check(function(p)
      return p[1]:embedding(ids)
    end, { weight })
  end)

  it("scatters gradients over a table of many tiles", function()
    local many = (lt.rand({ 20000 }) * 9000):to("int64")
    local _, grad = lt.value_and_grad(function(table_)
      return table_:embedding(many):sum()
    end)(lt.zeros({ 9000, 64 }))
    local counts = lt.zeros({ 9000 }):totable()
    for _, id in ipairs(many:totable()) do
      counts[id + 1] = counts[id + 1] + 1
    end
    assert.same(counts, grad:mean(2):totable())
  end)
end)
