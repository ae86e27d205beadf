local files = require("lunatensor.util.files")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local process = require("spec.support.process")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")
local training = require("spec.support.training")

local function refuses(options, ...)
  tensors.assert_raises(function()
    training.net_trainer(options):train()
  end, ...)
end

describe("a trainer", function()
  after_each(lt.state.reset)

  it("trains a user's module on rows of numbers, and leaves it in eval mode", function()
    local trainer = training.net_trainer({ train = training.points(64), eval = training.points(90), epochs = 5 })
    local progress = trainer:train()
    assert.same({ 80, 80, 5 }, { progress.global_step, progress.max_steps, progress.epoch })
    assert.is_true(trainer:evaluate().accuracy > 0.9)
    assert.is_false(trainer.model.training)
    assert.matches("^trainer of a Net on 64 examples: step 80 of 80, epoch 5.00, loss 0%.", tostring(trainer))
  end)

  it("tells callbacks of each event in order", function()
    local events, callback = {}, {}
    local expected = "init_end train_begin epoch_begin step_begin substep_end pre_optimizer_step optimizer_step "
      .. "step_end log log evaluate epoch_end save train_end"
    for event in expected:gmatch("%S+") do
      callback["on_" .. event] = function()
        events[#events + 1] = event
      end
    end
    local options = { max_steps = 1, gradient_accumulation_steps = 2, eval = training.points(3), eval_steps = 1 }
    training.net_trainer(tables.merge(options, { output_dir = scratch.path(), callbacks = { callback } })):train()
    assert.equal(expected, table.concat(events, " "))
  end)

  it("logs the mean of the loss, and of a loss function's scalars, since the last entry", function()
    local function loss(model, batch)
      return model(batch).loss, { rows = lt.tensor(batch.x:axis(1)) }
    end
    local each = training.logged(training.net_trainer({ epochs = 1, logging_steps = 1 }):train(), "loss")
    local progress = training.net_trainer({ epochs = 1, logging_steps = 0.75, loss = loss }):train()
    assert.same({ { 3, 4 }, { 4, 2 } }, { training.logged(progress, "step"), training.logged(progress, "rows") })
    tensors.assert_close(training.logged(progress, "loss"), { (each[1] + each[2] + each[3]) / 3, each[4] })
  end)

  it("writes a log and the loss curves, and prints nothing off a terminal", function()
    local folder = scratch.path()
    local script = [[local training = require("spec.support.training")
      training.net_trainer({ output_dir = %q, logging_steps = 4, eval = training.points(5), eval_steps = 6 }):train()]]
    assert.same({ "", true }, { process.run(script:format(folder)) })
    local steps = {}
    for line in files.read(folder .. "/log.jsonl"):gmatch("[^\n]+") do
      steps[#steps + 1] = json.decode(line).step
    end
    assert.same({ 4, 6, 8, 12, 12 }, steps)
    assert.equal(2, select(2, files.read(folder .. "/loss.svg"):gsub('<polyline points="[%d. ]+"', "")))
  end)

  it("turns dropout on for its own model only, and in its own coroutine", function()
    local teacher, seen = training.net():eval(), {}
    local function loss(model, batch)
      seen = {
        model.dropout.training,
        teacher.dropout.training,
        coroutine.wrap(function()
          return model.training
        end)(),
      }
      return model(batch).loss
    end
    training.net_trainer({ loss = loss, max_steps = 1 }):train()
    assert.same({ true, false, false }, seen)
  end)

  it("goes on after a stop, without an output_dir too", function()
    local whole, stopped = training.net_trainer(), training.net_trainer({ callbacks = training.stop_at(5) })
    whole:train()
    assert.equal(5, stopped:train().global_step)
    assert.equal(12, stopped:train({ resume = true }).global_step)
    tensors.assert_close(training.weights(stopped.model), training.weights(whole.model), 0)
  end)

  it("runs as a job, and leaves whole updates wherever it is cancelled", function()
    local whole = training.net_trainer({ max_steps = 3, gradient_accumulation_steps = 2 })
    local job, pauses = lt.job(function()
      return whole:train()
    end), 0
    while not job:step(0) do
      pauses = pauses + 1
    end
    for cut = 1, pauses, math.ceil(pauses / 12) do
      local trainer = training.net_trainer({ max_steps = 3, gradient_accumulation_steps = 2 })
      job = lt.job(function()
        return trainer:train()
      end)
      for _ = 1, cut do
        job:step(0)
      end
      job:cancel()
      trainer:train({ resume = true })
      tensors.assert_close(training.weights(trainer.model), training.weights(whole.model), 0)
    end
  end)

  it("refuses to train a model that is being trained", function()
    refuses(
      { callbacks = { {
        on_step_end = function(trainer)
          trainer:train()
        end,
      } } },
      "being trained already"
    )
  end)

  describe("with a metric to watch", function()
    local function scripted(values, options)
      local trainer
      local function compute_metrics()
        return { score = values[trainer.progress.global_step] }
      end
      local given = { eval = training.points(4), eval_steps = 1, metric_for_best_model = "eval_score" }
      trainer = training.net_trainer(tables.merge(given, { compute_metrics = compute_metrics }, options))
      return trainer
    end
    local SCORES = { 1, 3, 2, 3, 2.5, 9 }

    for _, place in ipairs({ "memory", "a checkpoint" }) do
      it("stops early, and takes the best weights back from " .. place, function()
        local history = {}
        local callbacks = {
          {
            on_step_end = function(t)
              history[#history + 1] = training.weights(t.model)
            end,
          },
        }
        local options = { early_stopping_patience = 3, load_best_model_at_end = true, callbacks = callbacks }
        local trainer =
          scripted(SCORES, tables.merge(options, { output_dir = place ~= "memory" and scratch.path() or nil }))
        local progress = trainer:train()
        assert.same({ 5, 2, 3 }, { progress.global_step, progress.best_global_step, progress.best_metric })
        assert.is_true(progress.stopped_early)
        tensors.assert_close(training.weights(trainer.model), history[2], 0)
      end)
    end

    it("stops at the same step after a restart (transformers#28544)", function()
      local options = { early_stopping_patience = 3, output_dir = scratch.path() }
      scripted(SCORES, tables.merge(options, { callbacks = training.stop_at(4) })):train()
      assert.equal(5, scripted(SCORES, options):train({ resume = true }).global_step)
      assert.equal(5, scripted(SCORES, options):train({ resume = true }).global_step)
    end)

    it("spares the best checkpoint when it rotates them", function()
      local folder = scratch.path()
      local progress =
        scripted(SCORES, { max_steps = 5, output_dir = folder, save_steps = 1, save_total_limit = 2 }):train()
      assert.same({ ".lock", "checkpoint-2", "checkpoint-5", "log.jsonl", "loss.svg" }, files.list(folder))
      assert.equal(folder .. "/checkpoint-2", progress.best_model_checkpoint)
    end)

    it("lowers the rate on a plateau", function()
      local options = { schedule = "reduce_lr_on_plateau", lr_scheduler_kwargs = { patience = 1, factor = 0.5 } }
      local progress = scripted(SCORES, tables.merge(options, { max_steps = 6, logging_steps = 1 })):train()
      assert.same({ 0.05, 0.05, 0.05, 0.05, 0.025, 0.025 }, training.logged(progress, "learning_rate"))
    end)

    it("lists the metrics that there are if that one is missing", function()
      tensors.assert_raises(function()
        scripted({}):train()
      end, "'score'", "accuracy, f1, loss")
    end)
  end)

  describe("and the configured state", function()
    it("never touches it unasked, however many are made (transformers#35702)", function()
      local state = lt.state.configure({ seed = 7, tensor_parallel = 2 })
      for seed = 1, 2 do
        local trainer = training.net_trainer({ seed = seed })
        trainer:train()
        assert.same({ seed, 1 }, { trainer.state.seed, trainer.state.tensor_parallel })
      end
      assert.equal(state, lt.state.configured())
      assert.same({ 7, { "a" } }, { state.seed, state:gather({ "a" }) })
    end)

    it("adopts it when asked, and shards the model as it says (transformers#29781)", function()
      local state = lt.state.configure({ seed = 7, tensor_parallel = 2 })
      local trainer = training.trainer("gpt2", { use_configured_state = true, seed = 7 })
      assert.equal(state, trainer.state)
      assert.equal(2, #trainer.model.transformer.h[1].mlp.c_fc.weight._pieces)
    end)

    it("raises if there is none, if an option conflicts, or if it has been reset", function()
      refuses({ use_configured_state = true }, "there is no configured state")
      lt.state.configure({ seed = 7 })
      refuses({ use_configured_state = true, seed = 8 }, "'seed' is 8, but the configured state has 7")
      refuses({ use_configured_state = true, state = lt.state.new() }, "another state")
      local trainer = training.net_trainer({ use_configured_state = true })
      lt.state.reset()
      tensors.assert_raises(function()
        trainer:train()
      end, "lt.state.reset()")
    end)
  end)

  it("refuses options that are unknown, wrong or without effect", function()
    refuses({ learning_rat = 1 }, "did you mean 'learning_rate'")
    refuses({ batch_size = 0 }, "'batch_size' must be a positive integer")
    refuses({ train = {} }, "one or more rows")
    refuses({ save_steps = 2 }, "needs 'output_dir'")
    refuses({ momentum = 0.9 }, "is for optim = 'sgd'")
    refuses({ early_stopping_patience = 2 }, "option 'eval'")
    refuses({ freeze = { "upp" } }, "matches no parameter")
    refuses({ freeze = { "" } }, "no parameter to train")
    refuses({ callbacks = { { on_step_ends = print } } }, "did you mean 'on_step_end'")
    refuses({
      schedule = function()
        return -1
      end,
    }, "the schedule must return")
    refuses({
      loss = function(_, batch)
        return batch.x
      end,
    }, "float tensor of one element", "[4, 2]")
    refuses({ model = training.reader("bert") }, "has no head")
  end)
end)
