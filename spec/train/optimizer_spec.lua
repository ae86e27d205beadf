local lt = require("lunatensor")
local tensors = require("spec.support.tensors")
local training = require("spec.support.training")

local OPTIONS = {
  adamw = { learning_rate = 3e-3, epsilon = 1e-4, weight_decay = 0.1 },
  sgd = { learning_rate = 0.02, momentum = 0.9, nesterov = true, weight_decay = 0.01 },
}

local function ten_steps(variant, algorithm, way)
  local model, case = training.checkpoint(variant, 0, { shard = way == "on two ranks" and 2 or nil })
  local optimizer, losses = lt.optim[algorithm](model, OPTIONS[algorithm]), {}
  local differentiate = lt.value_and_grad(function(m, batch)
    return m(batch).loss
  end)
  local function step(batch)
    local loss, grads = differentiate(model, batch)
    optimizer:step(grads, { max_grad_norm = 2 })
    return loss
  end
  local run = way == "eagerly" and step or lt.compile(step)
  for i = 1, 10 do
    losses[i] = run(case.inputs):item()
  end
  return { losses = losses, weights = training.weights(model) }
end

describe("an optimizer", function()
  for _, way in ipairs({ "eagerly", "compiled", "on two ranks" }) do
    for _, run in ipairs({ { "bert", "adamw" }, { "gpt2", "adamw" }, { "llama", "adamw" }, { "llama", "sgd" } }) do
      it(("takes PyTorch's ten steps of %s with %s, %s"):format(run[1], run[2], way), function()
        tensors.assert_close(ten_steps(run[1], run[2], way), training.expected(run[1], run[2]), 2e-5)
      end)
    end
  end

  it("takes a tensor, or a nested table of them, and a rate for one step", function()
    local x, nested = lt.tensor({ 1, 2 }), { a = { lt.tensor(1) }, name = "kept" }
    assert.equal(5, lt.optim.sgd(x, { learning_rate = 0.5 }):step(lt.tensor({ 3, 4 })):item())
    assert.same({ -0.5, 0 }, x:totable())
    lt.optim.sgd(nested):step({ a = { lt.tensor(2) } }, { learning_rate = 0.25 })
    assert.equal(0.5, nested.a[1]:item())
  end)

  it("updates a view in its base, and a shared tensor once", function()
    local base, shared = lt.zeros({ 2, 2 }), lt.zeros({})
    lt.optim.sgd(base:select(1, 2), { learning_rate = 1 }):step(lt.ones({ 2 }))
    assert.same({ { 0, 0 }, { -1, -1 } }, base:totable())
    lt.optim.sgd({ shared, shared }, { learning_rate = 1 }):step({ lt.tensor(1), lt.tensor(1) })
    assert.equal(-1, shared:item())
  end)

  it("refuses gradients that are missing, misshapen or not finite, and changes nothing", function()
    local weights = { a = lt.ones({ 2 }), b = lt.ones({ 1 }) }
    local optimizer = lt.optim.adamw(weights)
    tensors.assert_raises(function()
      optimizer:step({ a = lt.ones({ 2 }) })
    end, "no gradient for 'b'")
    tensors.assert_raises(function()
      optimizer:step({ a = lt.ones({ 3 }), b = lt.ones({ 1 }) })
    end, "'a'", "[3]")
    tensors.assert_raises(function()
      optimizer:step({ a = lt.ones({ 2 }), b = lt.tensor({ 0 / 0 }) })
    end, "not finite")
    tensors.assert_close(weights, { a = { 1, 1 }, b = { 1 } }, 0)
  end)

  it("checks its arguments, and prints", function()
    tensors.assert_raises(function()
      lt.optim.adamw({})
    end, "expected a float tensor")
    tensors.assert_raises(function()
      lt.optim.adamw(lt.ones({ 1 }), { learning_rat = 1 })
    end, "'learning_rate'")
    assert.equal("sgd optimizer of 1 tensor, learning_rate 0.001", tostring(lt.optim.sgd(lt.ones({ 1 }))))
  end)
end)
