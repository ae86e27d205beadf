local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")
local training = require("spec.support.training")

local function rounded(x)
  return x:to("bfloat16"):to("float32")
end

describe("bf16", function()
  it("rounds an operand of all three products of a layer, at any shape, and sums in float32", function()
    lt.seed(1)
    for _, transposed in ipairs({ false, true }) do
      local layer = lt.nn.Linear(37, 19, { transposed = transposed })
      local function differentiate(x, grad)
        local _, grads, y = lt.value_and_grad(function(all)
          local y = all.layer(all.x)
          return (y * grad):sum(), y
        end)({ layer = layer, x = x })
        return { y = y, x = grads.x, weight = grads.layer.weight }
      end
      local mixed, weight = lt.compile(differentiate, { bf16 = true }), layer.weight:clone()
      for _, rows in ipairs({ 70, 1, 33 }) do
        -- Whether the left operands are rounded too depends on the processor, so these are exact in bfloat16.
        local x, grad = rounded(lt.randn({ 2, rows, 37 })), rounded(lt.randn({ 2, rows, 19 }))
        local found = mixed(x, grad)
        assert.is_true((found.y - layer(x)):abs():max():item() > 1e-4)
        layer.weight:copy_(rounded(weight))
        tensors.assert_close(found, differentiate(x, grad), 1e-4)
        layer.weight:copy_(weight)
      end
      local x, grad = lt.full({ 1, 1, 37 }, 1 + 2 ^ -10), lt.full({ 1, 1, 19 }, 1 + 2 ^ -10)
      assert.is_true(mixed(x, grad).weight:max():item() <= 1 + 2 ^ -10)
    end
  end)

  it("trains close to float32, on two ranks and over a quantized base too, and resumes to the very bits", function()
    local function losses(options, resume)
      local progress = training.trainer("llama", tables.merge({ max_steps = 6 }, options)):train({ resume = resume })
      return training.logged(progress, "loss")
    end
    local plain, mixed, folder = losses(), losses({ bf16 = true }), scratch.path()
    assert.not_same(plain, mixed)
    tensors.assert_close(mixed, plain, 0.02)
    tensors.assert_close(losses({ bf16 = true, tensor_parallel = 2, gradient_checkpointing = true }), mixed, 0.02)
    losses({ bf16 = true, output_dir = folder, callbacks = training.stop_at(3) })
    tensors.assert_raises(function()
      losses({ output_dir = folder }, true)
    end, "bf16 was true")
    assert.same(mixed, losses({ bf16 = true, output_dir = folder }, true))
    local function adapted(bf16)
      lt.seed(1)
      return losses({ bf16 = bf16, model = training.checkpoint("llama", 0, { precision = "int8" }):add_adapter("a") })
    end
    tensors.assert_close(adapted(true), adapted(false), 0.02)
  end)

  it("is refused where it would have no effect", function()
    tensors.assert_raises(function()
      training.net_trainer({ bf16 = true, compile = false })
    end, "compile = false")
    tensors.assert_raises(function()
      lt.value_and_grad(lt.compile(lt.ones({ 1 }).sum, { bf16 = true }))(lt.ones({ 1 }))
    end, "outermost")
    local trainer = training.net_trainer({ bf16 = true })
    trainer.model:hook("up", function() end)
    tensors.assert_raises(function()
      trainer:train()
    end, "bf16 needs a trace")
  end)
end)
