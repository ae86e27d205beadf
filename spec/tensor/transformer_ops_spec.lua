require("lunatensor.tensor")

local core = require("lunatensor.util.core")
local gradients = require("spec.support.gradients")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local ops = require("lunatensor.tensor.ops")
local placement = require("lunatensor.tensor.sharding.placement")
local random = require("lunatensor.tensor.ops.random")
local shapes = require("lunatensor.tensor.sizes.shapes")
local sharding = require("lunatensor.tensor.sharding")
local tables = require("lunatensor.util.tables")

local FIXTURE = json.read("spec/fixtures/transformer_ops.json")

--- The inputs of spec/oracle/transformer_ops.py.
local function wave(shape, seed)
  local values = {}
  for i = 1, shapes.count(shape) do
    values[i] = 2 * math.sin(i * i * 0.37 + seed)
  end
  return lt.tensor(values):reshape(shape)
end

local function flat(x)
  return sharding.replicate(x):reshape({ shapes.count(x:shape()) }):totable()
end

local function assert_near(expected, x, tolerance)
  local values = flat(x)
  expected = lt.is_tensor(expected) and flat(expected) or expected
  assert.equal(#expected, #values)
  for i, value in ipairs(expected) do
    assert.near(value, values[i], (tolerance or 3e-6) * (1 + math.abs(value)), "element " .. i)
  end
end

local function integers(list)
  return list and lt.tensor(list, "int64")
end

--- The fixture's ops, from a list of float inputs and a case's options.
local CALL = {
  layer_norm = function(x, options)
    return ops.layer_norm(x[1], x[2], x[3], options)
  end,
  rms_norm = function(x, options)
    return ops.rms_norm(x[1], x[2], options)
  end,
  rope = function(x, options)
    local angles = wave(options.angles, 9)
    return ops.rope(x[1], angles:cos(), angles:sin(), { interleaved = options.interleaved })
  end,
  attention = function(x, options)
    local tensors = { bias = x[4], mask = integers(options.mask), segments = integers(options.segments) }
    return lt.attention(x[1], x[2], x[3], tables.merge(options, tensors))
  end,
  cross_entropy = function(x, options)
    return lt.cross_entropy(x[1], integers(options.labels), { reduction = options.reduction })
  end,
}

local function result_and_gradients(f, inputs)
  local _, grads, result = lt.value_and_grad(function(given)
    local y = f(given)
    return (y * wave(y:shape(), 0)):sum(), y
  end)(inputs)
  return result, grads
end

describe("against PyTorch,", function()
  for _, case in ipairs(FIXTURE.cases) do
    local function f(inputs)
      return CALL[case.op](inputs, case.options)
    end

    it(("%s %s has the same result and gradients"):format(case.op, case.name), function()
      local result, grads = result_and_gradients(f, tables.map(case.shapes, wave))
      assert_near(case.result, result)
      for i, grad in ipairs(case.grads) do
        assert_near(grad, grads[i])
      end
      gradients.check(f, tables.map(case.shapes, wave), { most = 6 })
    end)
  end

  it("adamw takes the same steps", function()
    local parameter, mean, square = wave({ 11 }, 1), lt.zeros({ 11 }), lt.zeros({ 11 })
    local settings = { beta1 = 0.9, beta2 = 0.99, epsilon = 1e-6, weight_decay = 0.1 }
    for step, expected in ipairs(FIXTURE.adamw) do
      local grad, rate, scale = wave({ 11 }, step + 1), lt.tensor(2 ^ -6), lt.tensor(0.5)
      parameter, mean, square = ops.adamw(parameter, grad, mean, square, rate, lt.tensor(step), scale, settings)
      assert_near(expected, parameter, 1e-7)
    end
  end)
end)

local function heads(batch, count, key_count, length, width)
  local keys = { batch, key_count, length, width }
  return tables.map({ { batch, count, length, width }, keys, keys }, wave)
end

local function dropped_attention(x)
  lt.seed(3)
  return lt.attention(x[1], x[2], x[3], { bias = x[4], causal = true, dropout = 0.4 })
end

describe("attention", function()
  it("merges its heads without a copy", function()
    local merged = lt.attention(table.unpack(heads(2, 4, 2, 3, 5))):transpose(2, 3):view({ 2, 3, 20 })
    assert.same({ 2, 3, 20 }, merged:shape())
  end)

  it("takes half floats, views and a mask of any integer dtype", function()
    local x = tables.map(heads(2, 2, 2, 4, 4), function(y)
      return y:to("bfloat16"):transpose(3, 4)
    end)
    local plain = tables.map(x, function(y)
      return y:to("float32")
    end)
    local mask = integers({ { 1, 0 }, { 0, 1 }, { 1, 1 }, { 1, 0 } }):transpose(1, 2)
    local expected = lt.attention(plain[1], plain[2], plain[3], { mask = mask:clone() })
    for _, dtype in ipairs({ "int32", "uint8", "bool" }) do
      assert_near(expected, lt.attention(x[1], x[2], x[3], { mask = mask:to(dtype) }), 0)
    end
  end)

  it("gives zeros without keys, and nothing without queries, heads or rows", function()
    for _, sizes in ipairs({ { 1, 2, 3, 0 }, { 1, 2, 30, 0 }, { 1, 2, 0, 3 }, { 1, 0, 3, 3 }, { 0, 2, 3, 3 } }) do
      local batch, count, queries, keys = table.unpack(sizes)
      local x = { lt.ones({ batch, count, queries, 4 }), lt.ones({ batch, count, keys, 4 }) }
      local _, grads, y = lt.value_and_grad(function(given)
        local y = lt.attention(given[1], given[2], given[2])
        return y:sum(), y
      end)(x)
      assert.same(x[1]:shape(), y:shape())
      assert.equal(0, y:abs():sum():item() + grads[1]:abs():sum():item() + grads[2]:abs():sum():item())
    end
  end)

  it("differentiates through the weights that dropout kept", function()
    gradients.check(dropped_attention, tables.extend(heads(2, 2, 1, 5, 3), { wave({ 2, 5, 5 }, 4) }))
  end)

  it("drops the same weights of a row in any batch", function()
    local function rows_from(first)
      local x = tables.map(heads(3, 2, 2, 6, 4), function(y)
        return y:slice(1, first, 3)
      end)
      return random.with_stream(random.new_stream(5, 0, first - 1), lt.attention, x[1], x[2], x[3], { dropout = 0.5 })
    end
    assert_near(rows_from(1):slice(1, 2, 3), rows_from(2), 0)
  end)

  it("drops other weights at each call", function()
    local x = heads(1, 1, 1, 6, 2)
    local function draw()
      return flat(lt.attention(x[1], x[2], x[3], { dropout = 0.5 }))
    end
    assert.not_same(draw(), draw())
  end)

  it("is traced once for a prompt and for the tokens after it", function()
    local function attend(q, k, mask, bias)
      return lt.attention(q, k, k, { mask = mask, bias = bias, causal = true })
    end
    local graph = lt.trace(
      attend,
      lt.input({ "batch", 4, "queries", 3 }),
      lt.input({ "batch", 2, "keys", 3 }),
      lt.input({ "batch", "keys" }, "bool"),
      lt.input({ 4, 1, "keys" })
    )
    for _, sizes in ipairs({ { 2, 20, 20 }, { 1, 1, 140 }, { 3, 1, 1 } }) do
      local batch, queries, keys = table.unpack(sizes)
      local q, k = wave({ batch, 4, queries, 3 }, 1), wave({ batch, 2, keys, 3 }, 2)
      local mask, bias = wave({ batch, keys }, 3):gt(-1), wave({ 4, 1, keys }, 4)
      assert_near(attend(q, k, mask, bias), graph(q, k, mask, bias), 0)
    end
  end)

  it("holds no matrix of scores, forward or backward", function()
    local length = 1500
    local x = lt.ones({ 1, 1, length, 8 })
    collectgarbage()
    core.reset_peak()
    local before = lt.memory().used
    lt.value_and_grad(function(q)
      return lt.attention(q, q, q, { causal = true }):sum()
    end)(x)
    assert.is_true(lt.memory().peak - before < length * length)
  end)

  it("says what is wrong with its operands", function()
    local q, k, v = table.unpack(heads(2, 4, 2, 3, 5))
    for message, arguments in pairs({
      ["q must be a float tensor [batch, heads, queries, width], not float32 [4, 3, 5]"] = { q:select(1, 1), k, v },
      ["v, like k, must have the shape [2, 2, 3, 5], not float32 [2, 4, 3, 5]"] = { q, k, q },
      ["the 2 heads of q cannot share the 4 heads of k"] = { k, q, q },
      ["[batch, keys], here [2, 3], not float32 [2, 3]"] = { q, k, v, { mask = lt.ones({ 2, 3 }) } },
      ["broadcasts to [2, 4, 3, 3], not float32 [1, 2, 3, 3]"] = { q, k, v, { bias = lt.ones({ 2, 3, 3 }) } },
      ["did you mean 'causal'"] = { q, k, v, { is_causal = true } },
      ["expected a tensor, not nil"] = { q, k },
    }) do
      assert.error_matches(function()
        lt.attention(table.unpack(arguments))
      end, message, 1, true)
    end
  end)
end)

describe("cross_entropy", function()
  it("names a label that is out of range", function()
    for _, label in ipairs({ 5, -1 }) do
      local function loss()
        return lt.cross_entropy(wave({ 2, 5 }, 1), integers({ 0, label }))
      end
      assert.error_matches(loss, "the label " .. label .. " is out of range: with 5 classes", 1, true)
    end
  end)

  it("gives no loss and no gradient when every label is ignored", function()
    local loss, grad = lt.value_and_grad(lt.cross_entropy)(lt.full({ 2, 3 }, 0 / 0), integers({ -100, -100 }))
    assert_near({ 0 }, loss, 0)
    assert_near(lt.zeros({ 2, 3 }), grad, 0)
  end)

  it("keeps its digits when the logits are far from zero", function()
    local loss = lt.cross_entropy(lt.tensor({ 1e6, 1e6, -math.huge }), lt.tensor(1, "int32"))
    assert_near({ math.log(2) }, loss, 1e-7)
  end)

  it("refuses labels of another shape", function()
    local function loss()
      return lt.cross_entropy(wave({ 2, 5 }, 1), integers({ 0 }))
    end
    assert.error_matches(loss, "logits of [2, 5] need integer labels of [2], not int64 [1]", 1, true)
  end)
end)

describe("the norms", function()
  it("give a bias its gradient without a gain, and zeros without rows", function()
    local function norm(x)
      return ops.layer_norm(x[1], nil, x[2], { epsilon = 1e-5 })
    end
    gradients.check(norm, { wave({ 3, 5 }, 1), wave({ 5 }, 2) })
    local _, grads = lt.value_and_grad(function(x)
      return norm(x):sum()
    end)({ lt.ones({ 0, 5 }), lt.ones({ 5 }) })
    assert_near(lt.zeros({ 5 }), grads[2], 0)
  end)

  it("take a gain in its stored width", function()
    local x, gain, settings = wave({ 3, 5 }, 1), wave({ 5 }, 2):to("float16"), { epsilon = 1e-5 }
    assert_near(ops.rms_norm(x, gain:to("float32"), settings), ops.rms_norm(x, gain, settings), 0)
  end)
end)

describe("adamw", function()
  it("steps in place when it is compiled", function()
    local count, one = 100000, lt.tensor(1)
    local state, grad = { lt.ones({ count }), lt.zeros({ count }), lt.zeros({ count }) }, lt.ones({ count })
    local step = lt.compile(function()
      local settings = { beta1 = 0, beta2 = 0, epsilon = 0, weight_decay = 0 }
      for i, value in ipairs({ ops.adamw(state[1], grad, state[2], state[3], one, one, one, settings) }) do
        state[i]:copy_(value)
      end
    end)
    collectgarbage()
    core.reclaim()
    core.reset_peak()
    local before = lt.memory().used
    step()
    step()
    assert.is_true(lt.memory().peak - before < count)
    assert.same({ -1, -1 }, { state[1]:min():item(), state[1]:max():item() })
  end)
end)

describe("sum_of_squares", function()
  it("sums a view, and has a gradient", function()
    assert.equal(30, ops.sum_of_squares(lt.tensor({ { 1, 2 }, { 3, 4 } }):transpose(1, 2)):item())
    gradients.check(function(x)
      return ops.sum_of_squares(x[1])
    end, { wave({ 5 }, 1) })
  end)
end)

describe("on sharded operands,", function()
  local RANKS = { 2, 3, 5 }

  local function split(x, ranks, axis, unit)
    return sharding.place(x, placement.even(placement.threads(ranks), axis, x:size(axis), unit))
  end

  --- The elements of each tensor that is gathered while `body` runs.
  local function gathered(body)
    local lower, counts = ops.all_gather.lower, {}
    ops.all_gather.lower = function(machine, attributes, inputs, results)
      counts[#counts + 1] = shapes.count(results[1]._shape)
      return lower(machine, attributes, inputs, results)
    end
    local finished, message = pcall(body)
    ops.all_gather.lower = lower
    assert(finished, message)
    return counts
  end

  local function assert_as_unsharded(f, inputs, shard, expected_gathers)
    local expected, expected_grads = result_and_gradients(f, inputs)
    for _, ranks in ipairs(RANKS) do
      local sharded, result, grads = shard(ranks), nil, nil
      local counts = gathered(function()
        result, grads = result_and_gradients(f, sharded)
      end)
      if expected_gathers then assert.same(expected_gathers(ranks), counts) end
      assert_near(expected, result)
      for i, grad in ipairs(expected_grads) do
        assert_near(grad, grads[i])
      end
    end
  end

  local function none()
    return {}
  end

  it("attention drops the same weights, and gathers nothing", function()
    for _, bias_heads in ipairs({ 6, 1 }) do
      local x = tables.extend(heads(2, 6, 3, 5, 4), { wave({ 1, bias_heads, 5, 5 }, 4) })
      assert_as_unsharded(dropped_attention, x, function(ranks)
        local bias = bias_heads > 1 and split(x[4], ranks, 2, 2) or x[4]
        return { split(x[1], ranks, 2, 2), split(x[2], ranks, 2), split(x[3], ranks, 2), bias }
      end, none)
    end
  end)

  it("attention drops the same weights when a rank's heads are not together", function()
    local x = heads(1, 3, 3, 5, 4)
    local ranges = { { { offset = 0, count = 1 }, { offset = 2, count = 1 } }, { { offset = 1, count = 1 } } }
    local where = { group = placement.threads(2), axis = 2, ranges = ranges }
    local sharded = tables.map(x, function(y)
      return sharding.place(y, where)
    end)
    assert_near(dropped_attention(x), dropped_attention(sharded), 0)
  end)

  it("a norm of each head and rope gather nothing", function()
    local x = { wave({ 2, 3, 3, 4 }, 1), wave({ 4 }, 2) }
    local function f(given)
      return CALL.rope({ CALL.rms_norm(given, { epsilon = 1e-6 }) }, { angles = { 1, 3, 2 } })
    end
    assert_as_unsharded(f, x, function(ranks)
      return { split(x[1], ranks, 3), x[2] }
    end, none)
  end)

  it("a norm gathers the axis that it works along", function()
    local x = tables.map({ { 3, 7 }, { 7 }, { 7 } }, wave)
    local function f(given)
      return CALL.layer_norm(given, { epsilon = 1e-5 })
    end
    assert_as_unsharded(f, x, function(ranks)
      return { split(x[1], ranks, 2), x[2], x[3] }
    end)
  end)

  it("cross_entropy exchanges three numbers a row and rank", function()
    local x, labels = { wave({ 4, 33 }, 1) }, integers({ 0, 32, -100, 16 })
    local function f(given)
      return lt.cross_entropy(given[1], labels)
    end
    local function shard(ranks)
      return { split(x[1], ranks, 2, 16) }
    end
    assert_as_unsharded(f, x, shard, function(ranks)
      return { 4 * 3 * ranks }
    end)
  end)

  it("the optimizer's ops gather nothing", function()
    local x, one = tables.map({ { 3, 4 }, { 3, 4 } }, wave), lt.tensor(1)
    local function step(parameter, grad)
      local scale, zeros = ops.sum_of_squares(grad):rsqrt(), ops.zeros_like(parameter)
      local settings = { beta1 = 0.9, beta2 = 0.999, epsilon = 0.1, weight_decay = 0 }
      return (ops.adamw(parameter, grad, zeros, zeros, one, one, scale, settings))
    end
    for _, ranks in ipairs(RANKS) do
      local stepped
      assert.same(
        {},
        gathered(function()
          stepped = step(split(x[1], ranks, 1), split(x[2], ranks, 1))
        end)
      )
      assert_near(step(x[1], x[2]), stepped)
    end
  end)
end)
