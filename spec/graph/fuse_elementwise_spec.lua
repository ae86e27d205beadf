local lt = require("lunatensor")
local tables = require("lunatensor.util.tables")

local MATRIX = lt.input({ "rows", 4 })

--- The ops of the optimized graph, without its inputs.
local function ops_of(f, ...)
  local names = {}
  for _, node in ipairs(lt.trace(f, ...):optimize().nodes) do
    if node.op ~= "input" then names[#names + 1] = node.op end
  end
  return table.concat(names, " ")
end

describe("fusing elementwise chains", function()
  it("makes one node of a chain with branches, casts, numbers and sizes", function()
    local function f(x, mask)
      return lt.where(x:gt(0):logical_and(mask), (x * 2 + 1):tanh(), x / x:axis(1)) + mask:to("float32")
    end
    assert.equal("fused_elementwise", ops_of(f, MATRIX, lt.input({ "rows", 4 }, "bool")))
  end)

  it("gives a chain several outputs", function()
    local function f(x)
      local y = x:exp()
      return y, y * y + x
    end
    assert.equal("fused_elementwise", ops_of(f, MATRIX))
  end)

  it("ends a chain that another op reads", function()
    local function f(x)
      local y = (x * 2):exp()
      return y / y:sum(2, { keepdim = true }) + 1
    end
    assert.equal("fused_elementwise sum fused_elementwise", ops_of(f, MATRIX))
  end)

  it("computes a broadcast operand at its own size", function()
    assert.equal(
      "exp add",
      ops_of(function(x, row)
        return x + row:exp()
      end, MATRIX, lt.input({ 4 }))
    )
  end)

  local STEPS = {
    function(a, b)
      return a + b
    end,
    function(a, b)
      return a * b
    end,
    function(a, b)
      return a:maximum(b)
    end,
    function(a, b)
      return a:lt(b)
    end,
    function(a, b)
      return a:logical_or(b)
    end,
    function(a, b)
      return lt.where(a:gt(0), b, 3)
    end,
    function(a)
      return a:tanh()
    end,
    function(a)
      return a * 0.3
    end,
    function(a)
      return (a + 100) % 7
    end,
    function(a)
      return a:to("bfloat16")
    end,
    function(a)
      return a:to("float32")
    end,
    function(a)
      return a:to("uint8") + 200
    end,
    function(a)
      return a * a:axis(1)
    end,
    function(a)
      return a:max(-1, { keepdim = true })
    end,
    function(a, b)
      return (a + b * 1.0):mul_(a)
    end,
  }

  it("gives the bits of eager code on random programs", function()
    for seed = 1, 40 do
      local function program(...)
        math.randomseed(seed)
        local values = { ... }
        local function recent()
          return values[math.max(1, #values + 1 - math.random(math.random(6)))]
        end
        for _ = 1, 40 do
          values[#values + 1] = STEPS[math.random(seed % 2 == 0 and #STEPS or 8)](recent(), recent())
        end
        return { values[#values], recent(), values[math.random(#values)] }
      end
      lt.seed(seed)
      local inputs =
        { lt.randn({ 5 }), (lt.randn({ 3, 5 }) * 3):to("int64"), lt.randn({ 3, 5 }):gt(0), lt.randn({ 3, 5 }) }
      local function contents(x)
        return { seed, x:dtype(), x:to_bytes() }
      end
      assert.same(
        tables.map(program(table.unpack(inputs)), contents),
        tables.map(lt.compile(program)(table.unpack(inputs)), contents)
      )
    end
  end)
end)
