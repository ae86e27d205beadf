local checkpoints = require("spec.support.checkpoints")
local gradients = require("spec.support.gradients")
local lt = require("lunatensor")
local ops = require("lunatensor.tensor.ops")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")

local close, raises = tensors.assert_close, tensors.assert_raises

-- The gradient of `f` at `x`: eagerly, compiled, and from a graph that was traced without a tape.
local function assert_gradient(f, x, expected)
  local graph = lt.trace(f, lt.input({ "n" }))
  for _, differentiate in ipairs({ lt.value_and_grad(f), lt.compile(lt.value_and_grad(f)), lt.value_and_grad(graph) }) do
    close(select(2, differentiate(x)), expected)
  end
  close(select(2, graph:differentiate().fused({ x }, { lt.ones({}) }))[1], expected)
end

describe("no_grad", function()
  it("stops gradients through what it returns, leaves in an upvalue, or views", function()
    assert_gradient(function(x)
      local left
      local square, view = lt.no_grad(function(a)
        left = a * 3
        return a * a, a:slice(1, 1)
      end, x)
      return (x * (square + left + view)):sum()
    end, lt.tensor({ 1, 2 }), { 5, 12 })
  end)

  it("leaves a gradient that is taken inside it alone", function()
    local inner = lt.value_and_grad(function(a)
      return (a * a * a):sum()
    end)
    assert_gradient(function(x)
      return (x * select(2, lt.no_grad(inner, x))):sum()
    end, lt.tensor({ 1, 2 }), { 3, 12 })
  end)
end)

describe("custom_gradient", function()
  local floored = lt.custom_gradient(function(a)
    return a:floor()
  end, function(grad)
    return grad
  end)

  it("gives a straight-through estimator", function()
    local x = lt.tensor({ 1.5, -2.5 })
    close(floored(x), { 1, -3 })
    assert_gradient(function(a)
      return (floored(a) ^ 2):sum()
    end, x, { 2, -6 })
  end)

  it(
    "takes several arguments and results, of which some are no tensors, and a backward that writes in place",
    function()
      local both = lt.custom_gradient(function(a, scale, b)
        return a * scale, "label", a + b
      end, function(first, second, a, scale)
        return first:mul_(scale):add_(second):add_(a), nil, nil
      end)
      assert_gradient(function(x)
        local scaled, label = both(x, 3, x * 100)
        assert.equal("label", label)
        return scaled:sum()
      end, lt.tensor({ 1, 2 }), { 4, 5 })
    end
  )

  it("hands its backward the ids, masks and sizes that its forward got", function()
    local weighed = lt.custom_gradient(function(a)
      return a * 1
    end, function(grad, _, ids, mask, length)
      return (grad * ids * length):masked_fill(mask, 0)
    end)
    assert_gradient(function(x)
      local ids = x:to("int64")
      local y = weighed(x, ids, x:gt(2), x:axis(1))
      ids:add_(10)
      return y:sum()
    end, lt.tensor({ 1, 2, 3 }), { 3, 6, 0 })
  end)

  it("refuses tensors in a table, whose gradients it would lose", function()
    local of_table = lt.custom_gradient(function(pair)
      return pair[1]:sum()
    end, function(_, pair)
      return pair
    end)
    raises(function()
      lt.value_and_grad(of_table)({ lt.ones({ 2 }) })
    end, "autograd_spec.lua", "the tensors in argument 1, a table, would get no gradient")
  end)

  it("works on a sharded module", function()
    local net, x = lt.nn.Sequential(lt.nn.Linear(2, 4), floored, lt.nn.Linear(4, 2)), lt.randn({ 3, 2 })
    local differentiate = lt.value_and_grad(function(module)
      return module(x):sum()
    end)
    local expected = { differentiate(net) }
    net:shard(2, { plan = { { pattern = "^0%.", axis = 1 } } })
    close({ { differentiate(net) }, { lt.compile(differentiate)(net) } }, { expected, expected })
  end)

  it("refuses a gradient of another shape", function()
    raises(function()
      lt.value_and_grad(lt.custom_gradient(function(a)
        return a:sum()
      end, function(grad)
        return grad
      end))(lt.ones({ 2 }))
    end, "autograd_spec.lua", "argument 1 must be nil or a float tensor of the shape [2], not float32 []")
  end)
end)

describe("vjp", function()
  local function f(a, scale, b)
    local y = a:exp()
    return { y = y:mul_(scale), z = a * b }, "more"
  end

  it("gives a gradient for each argument, as often as it is asked, eagerly and compiled", function()
    local function rows(a, b)
      local output, pullback, more = lt.vjp(f, a, 2, b)
      local of_a, of_scale, of_b = pullback({ y = lt.ones({ 2 }), z = lt.zeros({ 2 }) })
      return { output.z, more, of_a, of_scale == nil, of_b, { pullback({ y = lt.zeros({ 2 }), z = b }) } }
    end
    local a, b = lt.tensor({ 0, 1 }), lt.tensor({ 3, 4 })
    local expected = { { 0, 4 }, "more", a:exp() * 2, true, { 0, 0 }, { { 9, 16 }, nil, { 0, 4 } } }
    close({ rows(a, b), lt.compile(rows)(a, b) }, { expected, expected })
  end)

  it("refuses a gradient of another form, and a backward after a write to what it needs", function()
    local a = lt.ones({ 2 })
    local _, pullback = lt.vjp(f, a, 2, a)
    raises(function()
      pullback({ y = a })
    end, "the gradient of z must be a float tensor of the shape [2], not nil")
    a:mul_(2)
    raises(function()
      pullback({ y = a, z = a })
    end, "was written after the forward")
  end)
end)

describe("parameters and gradients", function()
  it("come in the order of their names, with numbers by value", function()
    local net, expected = lt.nn.module("Net")(), {}
    net.z, net.layers = lt.ones({}), {}
    for i = 1, 12 do
      net.layers[i], expected[i] = lt.ones({}), "layers." .. i - 1
    end
    expected[13] = "z"
    local _, grads = lt.compile(lt.value_and_grad(function(module)
      return module.z * 2
    end))(net)
    local orders = { { net:named_parameters() }, { net:trainable_parameters() } }
    if not rawget(_G, "jit") then tables.extend(orders, { { pairs(net:parameters()) }, { pairs(grads) } }) end -- No __pairs.
    for _, order in ipairs(orders) do
      local names = {}
      for name in order[1] do
        names[#names + 1] = name
      end
      assert.same(expected, names)
    end
  end)

  it("are trainable only in the active adapter, if there is one", function()
    local net, names = lt.nn.Sequential(lt.nn.Linear(2, 2)):add_adapter("a"):add_adapter("b"), {}
    for name in net:trainable_parameters() do
      names[#names + 1] = name:match("b%.lora_.")
    end
    assert.same({ "b.lora_A", "b.lora_B" }, names)
  end)
end)

describe("a second derivative", function()
  local function heads(count, length)
    return lt.randn({ 2, count, length, 4 })
  end
  local IDS, MASK = lt.tensor({ { 2, 0 }, { 1, 2 } }, "int64"), lt.tensor({ { 1, 1, 0, 1 }, { 0, 1, 1, 1 } }, "int64")
  local function attention(options)
    return function(t)
      lt.seed(3)
      return lt.attention(t[1], t[2], t[3], tables.merge(options, { bias = t[4] }))
    end,
      heads(2, 3),
      heads(1, 4),
      heads(1, 4),
      lt.randn({ 2, 1, 4 })
  end
  lt.seed(1)
  local cases = {
    causal_attention = { attention({ causal = true, mask = MASK }) },
    attention_in_a_window = { attention({ window = 2, segments = MASK }) },
    attention_with_dropout = { attention({ dropout = 0.4 }) },
    cross_entropy = {
      function(t)
        return lt.cross_entropy(t[1], IDS:masked_fill(IDS:eq(1), -100))
      end,
      lt.randn({ 2, 2, 3 }),
    },
    embedding = {
      function(t)
        return t[1]:embedding(IDS, { padding_idx = 1 }):tanh()
      end,
      lt.randn({ 3, 2 }),
    },
  }
  for _, name in ipairs({ "gelu", "gelu_tanh", "silu", "softplus", "softmax", "log_softmax" }) do
    cases[name] = {
      function(t)
        return ops[name](t[1], { axis = 2 })
      end,
      lt.randn({ 2, 3 }),
    }
  end
  for _, name in ipairs({ "layer_norm", "rms_norm" }) do
    cases[name] = {
      function(t)
        return ops[name](t[1], t[2], name == "layer_norm" and t[2], { epsilon = 1e-5 })
      end,
      lt.randn({ 2, 5 }),
      lt.randn({ 5 }),
    }
  end

  for name, case in tables.sorted_pairs(cases) do
    it("is the slope of the gradient: " .. name, function()
      local inputs = tables.slice(case, 2)
      local differentiate = lt.value_and_grad(gradients.loss(function(t)
        return case[1](t):sin()
      end, inputs))
      gradients.check(function(t)
        return lt.cat(tables.map(select(2, differentiate(t)), function(grad)
          return grad:reshape({ -1 })
        end))
      end, inputs, { most = 4 })
    end)
  end

  -- The Hessian times the gradient, which is the gradient of half the gradient's square.
  local curvature = lt.value_and_grad(function(model, batch)
    local _, grads = lt.value_and_grad(function(m)
      return m(batch).loss
    end)(model)
    return (checkpoints.joined(grads) ^ 2):sum() / 2
  end)

  for name, expected in tables.sorted_pairs((lt.safetensors.load("spec/fixtures/insides.safetensors"))) do
    local variant, head = name:match("^(.*)/(.*)/curvature$")
    if variant then
      it("of a whole " .. variant .. " is PyTorch's", function()
        local case = checkpoints.case(variant, head)
        local model = lt.load(checkpoints.write(case))
        local scale = expected:abs():max()
        local function assert_curvature(f)
          close(checkpoints.joined((select(2, f(model, case.inputs)))) / scale, expected / scale)
        end
        assert_curvature(curvature)
        if variant == "gpt2" then
          model:shard(2)
          assert_curvature(lt.compile(curvature))
        end
      end)
    end
  end
end)
