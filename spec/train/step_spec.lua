local lt = require("lunatensor")
local packing = require("lunatensor.tensor.packing")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")
local training = require("spec.support.training")

local function outcome(trainer)
  local progress = trainer:train()
  return { losses = training.logged(progress, "loss"), weights = training.weights(trainer.model) }
end

describe("training steps", function()
  for _, variant in ipairs({ "bert", "gpt2", "llama" }) do
    it("follow transformers' Trainer for twenty steps of " .. variant, function()
      tensors.assert_close(
        outcome(training.trainer(variant, { shuffle = false })),
        training.expected(variant, "trainer"),
        2e-5
      )
    end)
  end

  describe("with dropout", function()
    local function run(variant, options)
      return outcome(training.trainer(variant, tables.merge({ model = training.checkpoint(variant, 0.2) }, options)))
    end
    local plain = {}
    local WAYS = {
      ["accumulated from single rows"] = { batch_size = 1, gradient_accumulation_steps = 4 },
      ["on 2 tensor ranks"] = { tensor_parallel = 2 },
      ["on 3 tensor ranks, accumulated"] = { tensor_parallel = 3, batch_size = 2, gradient_accumulation_steps = 2 },
      ["recomputed"] = { gradient_checkpointing = true },
    }
    for _, variant in ipairs({ "bert", "llama" }) do
      for way, options in tables.sorted_pairs(WAYS) do
        it(("are the same for %s %s"):format(variant, way), function()
          plain[variant] = plain[variant] or run(variant)
          tensors.assert_close(run(variant, options), plain[variant], 2e-5)
        end)
      end
    end

    it("are the same uncompiled, and differ by seed", function()
      local compiled = outcome(training.net_trainer({ shuffle = false }))
      tensors.assert_close(outcome(training.net_trainer({ shuffle = false, compile = false })), compiled)
      assert.truthy(tensors.difference(outcome(training.net_trainer({ shuffle = false, seed = 1 })), compiled, 1e-3))
    end)

    it("neither use nor move the default random stream", function()
      local expected, trainer = outcome(training.net_trainer()), training.net_trainer()
      lt.seed(9)
      tensors.assert_close(outcome(trainer), expected, 0)
      local next_draw = lt.rand({ 2 })
      lt.seed(9)
      tensors.assert_close(next_draw, lt.rand({ 2 }), 0)
    end)
  end)

  it("weigh rows of 11 and 101 tokens by their labels, with a custom loss too (transformers#24725, #37766)", function()
    local rows = { { input_ids = {} }, { input_ids = {} } }
    for i = 1, 112 do
      table.insert(rows[i <= 11 and 1 or 2].input_ids, i * 7 % 20 + 3)
    end
    local function shifted_loss(model, batch)
      local logits = model({ input_ids = batch.input_ids, attention_mask = batch.attention_mask }).logits
      return lt.cross_entropy(logits:slice(2, 1, -2), batch.labels:slice(2, 2))
    end
    local function one_step(batch_size, loss)
      local model = training.reader("qwen2")
      local settings = { model = model, train = rows, max_steps = 1, optim = "sgd", learning_rate = 1, loss = loss }
      return outcome(
        lt.trainer(tables.merge(settings, { batch_size = batch_size, gradient_accumulation_steps = 2 / batch_size }))
      )
    end
    local whole = one_step(2)
    tensors.assert_close(one_step(1), whole, 1e-6)
    tensors.assert_close(one_step(1, shifted_loss), whole, 1e-6)
  end)

  it("trace each program once for all shapes, and write in place", function()
    local programs, memory
    local function on_step_end(trainer)
      programs = trainer.run.step.programs
      memory = memory or trainer.model.lm_head.weight._native
      assert.equal(memory, trainer.model.lm_head.weight._native)
    end
    training.trainer("llama", { max_steps = 7, callbacks = { { on_step_end = on_step_end } } }):train()
    assert.same(
      { 1, 1, 1 },
      { programs.accumulate.trace_count, programs.measure.trace_count, programs.update.trace_count }
    )
  end)

  it("follow transformers' schedules", function()
    for name, expected in pairs(training.stored("schedules")) do
      local options = { schedule = name, lr_scheduler_kwargs = expected.options, learning_rate = 0.1, warmup_steps = 3 }
      local progress = training.net_trainer(tables.merge(options, { logging_steps = 1 })):train()
      tensors.assert_close(training.logged(progress, "learning_rate"), expected.rates, 1e-12)
    end
  end)

  it("leave frozen parameters as they are, and pack the others again without rounding", function()
    local model = training.checkpoint("llama", 0, { precision = "int8" })
    local frozen, trained = model.model.layers[1].mlp.up_proj.weight, model.model.layers[2].mlp.up_proj.weight
    local before, last = frozen:to_bytes(), nil
    local callbacks = { {
      on_step_end = function()
        last = trained:to_bytes()
      end,
    } }
    training
      .trainer("llama", { model = model, freeze = { "layers%.0%." }, max_steps = 3, callbacks = callbacks })
      :train()
    assert.same({ "int8", "float32" }, { packing.of(frozen).format, packing.of(trained).format })
    assert.same({ before, last }, { frozen:to_bytes(), trained:to_bytes() })
  end)

  it("take a model sharded by the user, which then saves whole (tensor_parallel#132, #48)", function()
    local model, folder = training.checkpoint("gpt2", 0, { shard = 3 }), scratch.path()
    local expected = training.expected("gpt2", "trainer")
    tensors.assert_close(outcome(training.trainer("gpt2", { model = model, shuffle = false })), expected, 2e-5)
    model:save(folder)
    for ranks = 1, 2 do
      tensors.assert_close(training.weights(lt.load(folder, { shard = ranks })), training.weights(model), 0)
    end
  end)

  for what, poison in pairs({
    ["the loss"] = function(loss, gap)
      return loss / gap
    end,
    ["the gradient"] = function(loss, gap)
      return loss + (loss * gap):sqrt()
    end,
  }) do
    it("stop before " .. what .. ", if it is not finite, reaches the weights", function()
      local gap, before = lt.tensor(1), nil
      local function on_step_begin(trainer)
        gap:fill_(trainer.progress.global_step == 2 and 0 or 1)
        before = training.weights(trainer.model)
      end
      local trainer = training.net_trainer({
        loss = function(model, batch)
          return poison(model(batch).loss, gap)
        end,
        callbacks = { { on_step_begin = on_step_begin } },
      })
      tensors.assert_raises(function()
        trainer:train()
      end, what .. " is not finite at step 3")
      tensors.assert_close(training.weights(trainer.model), before, 0)
    end)
  end
end)
