--- Random functions cannot be held to PyTorch's numbers, so they are held to their distributions.

local lt = require("lunatensor")
local tensors = require("spec.support.tensors")

local DRAWS = 20000

--- Within four standard errors.
local function assert_shares(draws, expected)
  local counts = draws:flatten():bincount({ minlength = #expected }):totable()
  assert.equal(#expected, #counts)
  for i, chance in ipairs(expected) do
    assert.near(chance, counts[i] / draws:numel(), 4 * math.sqrt(chance * (1 - chance) / draws:numel()))
  end
end

describe("random functions", function()
  before_each(function()
    lt.seed(1)
  end)

  it("draw integers evenly, from small ranges and from large ones", function()
    assert_shares(lt.randint(-1, 2, { DRAWS }) + 1, { 1 / 3, 1 / 3, 1 / 3 })
    local large = lt.randint(2 ^ 40, { DRAWS })
    assert_shares(large % 2, { 0.5, 0.5 })
    assert_shares(large:floor_divide(0x8000000000), { 0.5, 0.5 })
    assert.equal("uint8", lt.randint(256, { 1 }, "uint8"):dtype())
  end)

  it("permute", function()
    local order = lt.randperm(1000)
    assert.is_true(order:sort():equal(lt.arange(1000)))
    assert.near(250, (order[{ { 1, 500 } }]:lt(500)):sum():item(), 32)
  end)

  it("draw indices in proportion to their weights, and never one of weight 0", function()
    local weights = lt.tensor({ 0, 1, 3, 0, 4, 0 })
    assert_shares(weights:multinomial(DRAWS, { replacement = true }), { 0, 1 / 8, 3 / 8, 0, 1 / 2, 0 })
    local distinct = weights:expand({ DRAWS, 6 }):multinomial(3)
    assert_shares(distinct[{ {}, 1 }], { 0, 1 / 8, 3 / 8, 0, 1 / 2, 0 })
    assert.is_true(distinct:sort():eq(lt.tensor({ 1, 2, 4 })):all():item())
  end)

  it("draw by weights of any scale", function()
    for _, scale in ipairs({ 2 ^ -149, 2 ^ 126 }) do
      local weights = lt.tensor({ 0, scale, 3 * scale, 2 * scale })
      assert_shares(weights:multinomial(DRAWS, { replacement = true }), { 0, 1 / 6, 1 / 2, 1 / 3 })
    end
  end)

  it("flip coins, and fill in place through a view", function()
    assert_shares(lt.full({ DRAWS }, 0.3):bernoulli():to("int64"), { 0.7, 0.3 })
    local x = lt.zeros({ DRAWS, 2 })
    x[{ {}, 1 }]:normal_(3, 2)
    x[{ {}, 2 }]:uniform_(-1, 5)
    tensors.assert_close({ x:mean(1), x:std(1) }, { { 3, 2 }, { 2, math.sqrt(3) } }, 0.025)
  end)

  it("give the same numbers compiled, at any size", function()
    local function draws(x)
      local n = x:axis(1)
      return lt.randint(9, { n }),
        lt.randperm(n),
        x:multinomial(2),
        x:bernoulli(),
        lt.randn_like(x),
        x:clone():uniform_()
    end
    local compiled = lt.compile(draws)
    for _, rows in ipairs({ 3, 5, 0 }) do
      local x = lt.rand({ rows, 4 })
      lt.seed(2)
      local expected = { draws(x) }
      lt.seed(2)
      tensors.assert_close({ compiled(x) }, expected, 0)
    end
  end)

  it("refuse weights that are no distribution, compiled too", function()
    local function two_of(weights)
      return (weights:multinomial(2))
    end
    for _, weights in ipairs({ { 1, -1, 2 }, { 1, 0 / 0, 2 }, { 0, 1, 0 } }) do
      for _, draw in ipairs({ two_of, lt.compile(two_of) }) do
        tensors.assert_raises(function()
          draw(lt.tensor(weights))
        end, "sampling_spec.lua:", "the weights of multinomial must be")
      end
    end
  end)
end)
