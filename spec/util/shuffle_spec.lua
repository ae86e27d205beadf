local shuffle = require("lunatensor.util.shuffle")

describe("shuffle", function()
  it("gives each number once", function()
    for count = 0, 40 do
      local order = shuffle.permutation(count, count)
      table.sort(order)
      assert.equal(count, #order)
      for i = 1, count do
        assert.equal(i, order[i])
      end
    end
  end)

  it("follows from all of its seeds, and nothing else", function()
    local seen = {}
    for _, seeds in ipairs({ { 0 }, { 1 }, { -1 }, { 0, 0 }, { 0, 1 }, { 1, 0 }, { 2 ^ 40 }, { math.maxinteger } }) do
      local order = table.concat(shuffle.permutation(20, table.unpack(seeds)), " ")
      assert.equal(order, table.concat(shuffle.permutation(20, table.unpack(seeds)), " "))
      assert.is_nil(seen[order])
      seen[order] = true
    end
  end)

  it("makes every order as likely, over consecutive seeds", function()
    local counts, orders, chi_square = {}, 0, 0
    for seed = 1, 12000 do
      local order = table.concat(shuffle.permutation(4, seed))
      counts[order] = (counts[order] or 0) + 1
    end
    for _, count in pairs(counts) do
      orders, chi_square = orders + 1, chi_square + (count - 500) ^ 2 / 500
    end
    assert.equal(24, orders)
    assert.is_true(chi_square < 49.7) -- the 0.999 quantile at 23 degrees of freedom
  end)

  it("leaves math.random where it was", function()
    math.randomseed(3)
    local expected = math.random()
    math.randomseed(3)
    shuffle.permutation(10, 1)
    assert.equal(expected, math.random())
  end)
end)
