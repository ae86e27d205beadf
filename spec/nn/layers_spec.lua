--- The layers at sizes that cross vectors, tiles and phases, and what they keep. function_cases.lua holds them to PyTorch.

local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local tensors = require("spec.support.tensors")

local nn = lt.nn

local function squares(run)
  return lt.value_and_grad(function(subject)
    return (run(subject) ^ 2):mean()
  end)
end

--- The textbook equations, a step at a time.
local STEPS = {
  LSTM = function(from_input, from_hidden, _, cell)
    local gates = (from_input + from_hidden):chunk(4, 2)
    cell = gates[2]:sigmoid() * cell + gates[1]:sigmoid() * gates[3]:tanh()
    return gates[4]:sigmoid() * cell:tanh(), cell
  end,
  GRU = function(from_input, from_hidden, hidden)
    local a, b = from_input:chunk(3, 2), from_hidden:chunk(3, 2)
    local update = (a[2] + b[2]):sigmoid()
    return (1 - update) * (a[3] + (a[1] + b[1]):sigmoid() * b[3]):tanh() + update * hidden
  end,
}

describe("a recurrent layer", function()
  for name, step in pairs(STEPS) do
    it("follows the " .. name .. "'s equations through several tiles and phases", function()
      local layer, x = nn[name](5, 200), lt.randn({ 19, 37, 5 })
      local function by_steps()
        local hidden, cell, outputs = lt.zeros({ 37, 200 }), 0, {}
        for t, input in ipairs(x:unbind()) do
          local from_input = input:linear(layer.weight_ih_l0, layer.bias_ih_l0)
          hidden, cell = step(from_input, hidden:linear(layer.weight_hh_l0, layer.bias_hh_l0), hidden, cell)
          outputs[t] = hidden
        end
        return lt.stack(outputs) * 100
      end
      local loss, grads = squares(function()
        return layer(x) * 100
      end)(layer)
      local expected_loss, expected = squares(by_steps)(layer)
      tensors.assert_close(loss, expected_loss)
      for key, grad in pairs(expected) do
        assert.is_true(grads[key]:allclose(grad, { rtol = 1e-4, atol = 1e-5 }), key)
      end
    end)

    it("serves every length and batch with one trace of the " .. name, function()
      local layer = nn[name](3, 4, { bidirectional = true, batch_first = true })
      local function step_of(x)
        return squares(function()
          return (layer(x))
        end)(layer)
      end
      local graph = lt.trace(step_of, lt.input({ "batch", "steps", 3 }))
      for _, shape in ipairs({ { 2, 1, 3 }, { 1, 7, 3 }, { 5, 40, 3 } }) do
        local x = lt.randn(shape)
        tensors.assert_close({ graph(x) }, { step_of(x) })
      end
    end)
  end

  it("drops out between layers, only while training", function()
    local layer, x = nn.GRU(2, 8, { num_layers = 2, dropout = 0.5 }), lt.ones({ 3, 2 })
    assert.is_false(layer(x):equal(layer(x)))
    assert.is_true(layer:eval()(x):equal(layer(x)))
  end)
end)

describe("a convolutional network", function()
  local function network()
    local function flatten(x)
      return x:mean({ 3, 4 })
    end
    return nn.Sequential(
      nn.Conv2d(3, 6, 3, { padding = 1 }),
      nn.BatchNorm2d(6),
      nn.MaxPool2d(2),
      flatten,
      nn.Linear(6, 2)
    )
  end

  it("convolves and pools as unfolded windows do, over several tiles", function()
    local layer, x = nn.Conv2d(5, 7, 3, { stride = { 1, 2 } }), lt.randn({ 3, 5, 41, 75 })
    local expected = lt.einsum("nchwij,ocij->nohw", x:unfold(3, 3, 1):unfold(4, 3, 2), layer.weight)
    assert.is_true(layer(x):allclose(expected + layer.bias:view({ 7, 1, 1 }), { atol = 1e-5 }))
    assert.is_true(x:max_pool2d(3, { stride = 2 }):equal(x:unfold(3, 3, 2):unfold(4, 3, 2):max({ 5, 6 })))
  end)

  it("pools NaN and minus infinity as PyTorch does", function()
    local y = lt.tensor({ { 1, 0 / 0, -math.huge, -math.huge } }):max_pool1d(2):totable()[1]
    assert.is_true(y[1] ~= y[1] and y[2] == -math.huge)
  end)

  it("serves every size with one trace, and gives the same sharded and in a job", function()
    local net = network():eval()
    local graph = lt.trace(net, lt.input({ "batch", 3, "height", "width" }))
    local x = lt.randn({ 2, 3, 9, 4 })
    local expected = net(x)
    tensors.assert_close(graph(x), expected)
    local job = lt.job(function()
      return net(x)
    end)
    repeat
    until job:step(0)
    tensors.assert_close(job:result(), expected)
    tensors.assert_close(net:shard(2, { inputs = { lt.input({ "batch", 3, 8, 8 }) } })(x), expected)
    tensors.assert_close(net:shard(3, { plan = { { pattern = "^[01]%.", axis = 1 } } })(x), expected)
  end)

  it("saves and loads its buffers with its state, all or none", function()
    local trained, fresh, path, x = network(), network(), scratch.path(), lt.randn({ 4, 3, 4, 4 })
    local compiled = lt.compile(trained)
    for _ = 1, 3 do
      compiled(x + 1)
    end
    lt.safetensors.save(path, trained:state_dict())
    local before = fresh:eval()(x)
    tensors.assert_raises(function()
      fresh:load_state_dict(trained:parameters())
    end, "load_state_dict: '1.num_batches_tracked' is missing")
    assert.is_true(fresh(x):equal(before))
    fresh:load_state_dict((lt.safetensors.load(path)))
    assert.is_true(fresh(x):equal(trained:eval()(x)))
    assert.equal(3, fresh[2].num_batches_tracked:item())
  end)
end)

describe("GroupNorm", function()
  it("works without its bias", function()
    local norm, x = nn.GroupNorm(1, 2), lt.randn({ 3, 2 })
    local expected = norm(x)
    norm.bias = nil
    tensors.assert_close(norm(x), expected)
  end)
end)

describe("MultiheadAttention", function()
  it("puts the first query at the first key under is_causal, as PyTorch does", function()
    local layer, long, short = nn.MultiheadAttention(4, 2), lt.randn({ 5, 4 }), lt.randn({ 3, 4 })
    local compiled = lt.compile(layer)
    for _, pair in ipairs({ { short, long }, { long, short }, { long, long + 1 } }) do
      local query, key = pair[1], pair[2]
      local expected = layer(query, key, key, { attn_mask = lt.ones({ query:size(1), key:size(1) }, "bool"):triu(1) })
      tensors.assert_close(compiled(query, key, key + 0, { is_causal = true }), expected)
      tensors.assert_close((layer(query, key, key, { is_causal = true, need_weights = true })), expected)
    end
  end)
end)

describe("nn.init", function()
  it("draws with PyTorch's deviations", function()
    local weight, fan_in, fan_out = lt.zeros({ 40, 100, 5 }), 500, 200
    for _, case in ipairs({
      { "xavier_uniform_", { gain = 2 }, 2 * math.sqrt(2 / (fan_in + fan_out)) },
      { "xavier_normal_", nil, math.sqrt(2 / (fan_in + fan_out)) },
      { "kaiming_uniform_", { a = math.sqrt(5) }, math.sqrt(1 / 3 / fan_in) },
      { "kaiming_normal_", { mode = "fan_out", nonlinearity = "tanh" }, 5 / 3 / math.sqrt(fan_out) },
    }) do
      assert.equal(weight, nn.init[case[1]](weight, case[2]))
      assert.near(1, weight:std():item() / case[3], 0.02)
      assert.equal(case[1]:find("uniform") ~= nil, weight:abs():max():item() < 1.74 * case[3])
    end
  end)

  it("makes the shorter side orthonormal", function()
    local wide, tall = nn.init.orthogonal_(lt.zeros({ 3, 2, 4 }), { gain = 2 }), nn.init.orthogonal_(lt.zeros({ 5, 2 }))
    tensors.assert_close(lt.einsum("aij,bij", wide, wide), lt.eye(3) * 4)
    tensors.assert_close(lt.einsum("ia,ib", tall, tall), lt.eye(2))
  end)
end)
