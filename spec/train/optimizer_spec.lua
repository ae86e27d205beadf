local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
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

  it("trains only a model's active adapter, and leaves a quantized base as it is", function()
    local model, case = training.checkpoint("gpt2", 0, { precision = "int8" })
    local before = model(case.inputs).loss:item()
    local optimizer = lt.optim.adamw({ model = model:add_adapter("a") }, { learning_rate = 0.01, weight_decay = 0.5 })
    optimizer:step((select(
      2,
      lt.value_and_grad(function(m)
        return m(case.inputs).loss
      end)(model)
    )))
    assert.is_true(model(case.inputs).loss:item() < before)
    assert.equal(before, model:use_adapter(nil)(case.inputs).loss:item())
  end)

  it("gives each group its own options, with the gradients of the whole", function()
    local w = { a = lt.ones({ 1 }), b = lt.ones({ 1 }), c = lt.ones({ 1 }) }
    local groups = { { params = w.a, learning_rate = 0.5 }, { params = { w.b }, weight_decay = 1 }, { params = w.c } }
    local optimizer = lt.optim.sgd(groups, { learning_rate = 0.25 })
    local differentiate = lt.compile(function()
      return lt.value_and_grad(function(all)
        return (all.a + all.b + all.c):sum()
      end)(w)
    end)
    optimizer:step((select(2, differentiate())))
    tensors.assert_close(w, { a = { 0.5 }, b = { 0.5 }, c = { 0.75 } }, 0)
    optimizer:step(select(2, differentiate()), { learning_rate = 0.125 })
    tensors.assert_close(w, { a = { 0.25 }, b = { 0.3125 }, c = { 0.625 } }, 0)
    for cause, subject in pairs({
      ["in an earlier group too"] = { { params = w }, { params = w.a } },
      ["group 1: unknown option 'lr'"] = { { params = w, lr = 1 } },
      ["group 1 must be a table with 'params'"] = { w.a, { params = w.b } },
      ["go in a list"] = { params = w, learning_rate = 1 },
    }) do
      tensors.assert_raises(function()
        lt.optim.sgd(subject)
      end, cause)
    end
  end)

  it("goes on from its saved state, of version 1 too, and refuses another's", function()
    local path, x, grad = scratch.path(), lt.tensor({ 1, 2 }), lt.tensor({ 0.5, -3 })
    local first = lt.optim.adamw({ x = x })
    first:step({ x = lt.tensor({ 2, 1 }) })
    first:save(path)
    local copies = { x:clone(), x:clone() }
    first:step({ x = grad })
    for i, saved in ipairs({ path, training.FIXTURES .. "optimizer-v1.safetensors" }) do
      lt.optim.adamw({ x = copies[i] }):load(saved):step({ x = grad })
      tensors.assert_close(copies[i], x, 1e-7)
    end
    tensors.assert_raises(function()
      lt.optim.adamw({ x = lt.ones({ 3 }) }):load(path)
    end, "has the shape [2], not [3]")
    tensors.assert_raises(function()
      lt.optim.sgd({ x = x }):load(path)
    end, "another optimizer")
  end)

  it("takes its rates from any of the trainer's schedules", function()
    for _, name in ipairs({ "linear", "cosine", "cosine_with_restarts", "polynomial", "inverse_sqrt" }) do
      local trainer = training.net_trainer({ schedule = name, max_steps = 6, warmup_steps = 2, logging_steps = 1 })
      local rate = lt.optim.schedule(name, { learning_rate = 0.05, max_steps = 6, warmup_steps = 2 })
      local rates = training.logged(trainer:train(), "learning_rate")
      assert.same(rates, { rate(0), rate(1), rate(2), rate(3), rate(4), rate(5) })
      assert.is_true(rate(7) >= 0 and rate(7) <= rates[6])
    end
    tensors.assert_raises(function()
      lt.optim.schedule("linear", { learning_rate = 1 })
    end, "'max_steps'")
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
