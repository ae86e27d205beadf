local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local ops = require("lunatensor.tensor.ops")
local placement = require("lunatensor.tensor.sharding.placement")
local sharding = require("lunatensor.tensor.sharding")
local tables = require("lunatensor.util.tables")

local ones = lt.ones
local random = require("lunatensor.tensor.ops.random")

local function key(first_row)
  return random.new_stream(11, 3, first_row)
end

local function drop(x, first_row)
  return ops.dropout(x, key(first_row), { rate = 0.3 })
end

describe("random numbers", function()
  it("repeat after the same seed, and differ between draws and seeds", function()
    lt.seed(7)
    local first, second = lt.randn({ 9 }):totable(), lt.randn({ 9 }):totable()
    lt.seed(8)
    assert.are_not.same(first, lt.randn({ 9 }):totable())
    lt.seed(7)
    assert.same(first, lt.randn({ 9 }):totable())
    assert.are_not.same(first, second)
  end)

  it("have the moments and tails of their distributions", function()
    lt.seed(1)
    local uniform, normal = lt.rand({ 400, 500 }), lt.randn({ 400, 500 })
    assert.near(0.5, uniform:mean():item(), 0.003)
    assert.near(1 / 12, uniform:var():item(), 0.001)
    assert.near(0, normal:mean():item(), 0.01)
    assert.near(1, normal:var():item(), 0.015)
    assert.near(0.0027, normal:abs():gt(3):mean():item(), 0.0005)
    for axis = 1, 2 do
      assert.near(0, (normal:slice(axis, 2) * normal:slice(axis, 1, -2)):mean():item(), 0.01)
    end
  end)

  it("stay below 1 in every dtype", function()
    for _, dtype in ipairs({ "float32", "float16", "bfloat16" }) do
      local x = lt.rand({ 50000 }, dtype)
      assert.is_true(x:max():item() < 1 and x:min():item() >= 0)
    end
  end)

  it("leave the default stream alone while another is in use", function()
    lt.seed(2)
    local expected = lt.rand({ 4 }):totable()
    lt.seed(2)
    random.with_stream(key(), lt.rand, { 4 })
    assert.same(expected, lt.rand({ 4 }):totable())
  end)

  it("are drawn anew by each call of a compiled function, as by eager code", function()
    local function noisy(x)
      return x:dropout(0.5) + lt.randn({ x:axis(1) })
    end
    local function three_calls(f)
      lt.seed(3)
      return { f(ones({ 8 })):totable(), f(ones({ 8 })):totable(), f(ones({ 5 })):totable(), lt.rand({}):item() }
    end
    assert.same(three_calls(noisy), three_calls(lt.compile(noisy)))
  end)
end)

describe("dropout", function()
  it("drops its share, and keeps the mean", function()
    local y = drop(ones({ 300, 300 }))
    assert.near(0.3, y:eq(0):mean():item(), 0.006)
    assert.near(1, y:mean():item(), 0.01)
    assert.same({ { 1, 1 }, { 0, 0 } }, { ones({ 2 }):dropout(0):totable(), ones({ 2 }):dropout(1):totable() })
  end)

  it("gives a row the same mask under padding and in any micro-batch", function()
    local part = drop(ones({ 6, 9, 20 })):slice(1, 3, 4):slice(2, 1, 5):slice(3, 1, 13)
    assert.same(part:totable(), drop(ones({ 2, 5, 13 }), 2):totable())
  end)

  it("gives ranks with several ranges the masks of the whole", function()
    local x, group = ones({ 12, 12, 12 }), placement.threads(2)
    for axis = 1, 3 do
      local where = placement.moved(placement.even(group, 1, 4), axis, function(ranges)
        return placement.repeated(ranges, 4, 3)
      end)
      local y = drop(sharding.place(x, where), 5)
      assert.is_true(placement.same(where, y._placement))
      assert.same(drop(x, 5):totable(), y:totable())
    end
  end)
end)

describe("sample", function()
  local fixture = json.read("spec/fixtures/sampling.json")
  local values = tables.map(fixture.logits, function(value)
    return value == "-inf" and -math.huge or value
  end)
  local logits = lt.tensor({ values })

  local function sample(scores, settings)
    return ops.sample(scores, lt.tensor(settings), key()):totable()
  end

  --- The ids of the tokens with those logits, in order. Of equal ones it takes the last.
  local function ids_of(kept)
    local ids, left = {}, tables.slice(kept, 1)
    for id = #values - 1, 0, -1 do
      local place = tables.find(left, values[id + 1])
      if place then
        table.insert(ids, 1, id)
        table.remove(left, place)
      end
    end
    return ids
  end

  it("draws from just the tokens that transformers keeps, by their probabilities", function()
    local rows = 300
    local units = ops.uniform(key(), { shape = { rows, 1 }, dtype = "float32", low = 0, high = 1 })
    for _, case in ipairs(fixture.cases) do
      local settings, ids = case[1], lt.tensor(ids_of(case[2]), "int64")
      local passed = (logits:index_select(2, ids) / settings[1]):softmax():cumsum():le(units):sum(2)
      assert.same(
        { settings, ids:index_select(1, passed):totable() },
        { settings, sample(logits:expand({ rows, #values }), settings) }
      )
    end
  end)

  it("takes the first largest logit at temperature 0", function()
    assert.same({ 1, 0 }, sample(lt.tensor({ { 1, 3, 3 }, { 0, -1, -2 } }), { 0, 0, 1, 0 }))
  end)

  it("refuses logits that give no distribution, and settings out of range", function()
    assert.error_matches(function()
      sample(lt.tensor({ { 1, 2 }, { 1, 0 / 0 } }), { 1, 0, 1, 0 })
    end, "row 2 .* NaN")
    assert.error_matches(function()
      sample(lt.full({ 1, 2 }, -math.huge), { 1, 0, 1, 0 })
    end, "no finite value")
    assert.error_matches(function()
      sample(logits, { 1, 0, 1.5, 0 })
    end, "from 0 to 1")
  end)
end)
