--- An eager op that has run once follows its recipe, and freed blocks are used again. Neither may show.

local lt = require("lunatensor")
local tensors = require("spec.support.tensors")

describe("an op that is repeated", function()
  it("tells its inputs apart, though they were one tensor before", function()
    local a, b = lt.full({ 1, 7, 1 }, 5), lt.full({ 1, 7, 1 }, 2)
    for _ = 1, 3 do
      assert.same({ 0, 3, -3 }, { (a - a):max():item(), (a - b):max():item(), (b - a):max():item() })
    end
  end)

  it("minds each input's dtype, shape and strides", function()
    local square, row = lt.tensor({ { 1, 2 }, { 3, 4 } }), lt.tensor({ 10, 20 })
    for _ = 1, 3 do
      assert.same({ { 11, 22 }, { 13, 24 } }, (square + row):totable())
      assert.same({ { 11, 23 }, { 12, 24 } }, (square:transpose(1, 2) + row):totable())
      assert.same({ { 11, 12 }, { 23, 24 } }, (square + row:view({ 2, 1 })):totable())
      assert.same({ 13, 24 }, (square[2] + row):totable())
      assert.equal("int64", (square:to("int64") + row:to("int32")):dtype())
    end
  end)

  it("still raises for bad data or a closed tensor, and keeps no memory", function()
    local x, one, zero = lt.arange(6), lt.ones({ 1 }, "int64"), lt.zeros({ 1 }, "int64")
    assert.same({ 0, 0 }, { (x % one):sum():item(), (x % one):sum():item() })
    collectgarbage()
    collectgarbage("stop")
    local before = lt.memory().used
    local ok, message = pcall(x.mod, x, zero)
    local after = lt.memory().used
    collectgarbage("restart")
    assert.is_true(not ok and message:find("division by zero") ~= nil and after <= before)
    one:close()
    tensors.assert_raises(function()
      return x % one
    end, "closed")
  end)

  it("gives right results in recycled blocks, which don't count as used", function()
    collectgarbage()
    local x, before = lt.ones({ 300000 }), lt.memory().used
    for i = 1, 100 do
      assert.equal(i + 1, (x[{ { i % 2 + 1, -1 } }] + i):min():item())
    end
    collectgarbage()
    assert.is_true(lt.memory().used < before + 2 ^ 20)
  end)
end)
