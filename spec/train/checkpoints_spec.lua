local core = require("lunatensor.util.core")
local files = require("lunatensor.util.files")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local process = require("spec.support.process")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")
local training = require("spec.support.training")

local function finished(trainer, resume)
  local progress = trainer:train({ resume = resume })
  return { weights = training.weights(trainer.model):to_bytes(), log = progress.log_history }
end

local function net_stopped_at(step, options)
  local folder = scratch.path()
  training.net_trainer(tables.merge({ output_dir = folder, callbacks = training.stop_at(step) }, options)):train()
  return folder
end

describe("a checkpoint", function()
  for step, place in pairs({ [8] = "in an epoch", [6] = "at an epoch's end" }) do
    it("resumes " .. place .. " to the very bits, with shuffling and dropout (transformers#39755)", function()
      local function trainer(options)
        local given = { model = training.checkpoint("gpt2", 0.2), max_steps = 14, logging_steps = 5 }
        return training.trainer("gpt2", tables.merge(given, options))
      end
      local folder, moved = scratch.path(), scratch.path()
      trainer({ output_dir = folder, callbacks = training.stop_at(step) }):train()
      files.rename(folder, moved)
      assert.same(finished(trainer()), finished(trainer({ output_dir = moved }), true))
    end)
  end

  it("from 2 ranks resumes on 1 and on 3, and opens as a model", function()
    local function trainer(options)
      return training.trainer(
        "llama",
        tables.merge({ model = training.checkpoint("llama", 0.2), max_steps = 8 }, options)
      )
    end
    local folder, whole = scratch.path(), trainer()
    local first = trainer({ tensor_parallel = 2, output_dir = folder, callbacks = training.stop_at(4) })
    first:train()
    tensors.assert_close(training.weights(lt.load(folder .. "/checkpoint-4")), training.weights(first.model), 0)
    whole:train()
    for _, ranks in ipairs({ 1, 3 }) do
      local resumed = trainer({ tensor_parallel = ranks })
      resumed:train({ resume = folder .. "/checkpoint-4" })
      tensors.assert_close(training.weights(resumed.model), training.weights(whole.model))
    end
  end)

  it("survives SIGKILL at any moment, in a save too (transformers#35782)", function()
    local script = [[local training = require("spec.support.training")
      local told = { { on_step_end = function() print("stepped") io.stdout:flush() end } }
      training.net_trainer({ max_steps = 400, output_dir = %q, save_steps = 1, save_total_limit = 1, callbacks = told })
        :train({ resume = true })]]
    local folder = scratch.path()
    for kill = 1, tonumber(os.getenv("KILLS") or 6) do
      local child = assert(io.popen("echo $$; exec " .. process.command(script:format(folder))))
      local id = child:read("l")
      assert.same({ "stepped", "stepped" }, { child:read("l", "l") })
      core.sleep(kill * 0.00137 % 0.004)
      os.execute("kill -KILL " .. id)
      child:close()
    end
    local resumed = finished(training.net_trainer({ max_steps = 400, output_dir = folder, save_total_limit = 1 }), true)
    assert.same(finished(training.net_trainer({ max_steps = 400 })), resumed)
    assert.same({ ".lock", "checkpoint-400", "log.jsonl", "loss.svg" }, files.list(folder))
  end)

  it("that was cut short in copying is passed over, and refused by name", function()
    local folder = net_stopped_at(6, { save_steps = 2 })
    files.write(folder .. "/checkpoint-6/optimizer.safetensors", "short")
    files.remove(folder .. "/checkpoint-4/trainer_state.json")
    local function by_name()
      training.net_trainer():train({ resume = folder .. "/checkpoint-6" })
    end
    tensors.assert_raises(by_name, "optimizer.safetensors is missing or has changed")
    assert.same(finished(training.net_trainer()), finished(training.net_trainer({ output_dir = folder }), true))
  end)

  it("that is the only one, and damaged, is neither resumed nor lost", function()
    local damages = {
      ["model.safetensors has changed since"] = { "model.safetensors", "....$", "\0\0\0\0" },
      ["optimizer.safetensors is missing or has changed its size"] = { "optimizer.safetensors", "$", "\n" },
      ["trainer_state.json has no 'counters'"] = { "trainer_state.json", "counters", "other" },
    }
    for cause, damage in pairs(damages) do
      local folder = net_stopped_at(2)
      local path = folder .. "/checkpoint-2/" .. damage[1]
      files.write(path, (files.read(path):gsub(damage[2], damage[3], 1)))
      tensors.assert_raises(function()
        training.net_trainer({ output_dir = folder, save_total_limit = 1 }):train({ resume = true })
      end, "no checkpoint in", cause)
      assert.is_true(files.exists(path))
    end
    assert.equal(0xe3069283, core.crc32c("56789", core.crc32c("1234")))
    assert.equal(0x8a9136aa, core.crc32c(("\0"):rep(32))) -- RFC 3720
  end)

  it("refuses another adapter's scale, and other rows for a metric that is watched", function()
    local function trainer(folder, alpha, count)
      local model = training.net():add_adapter("a", { rank = 1, alpha = alpha })
      local options = { model = model, eval = training.points(count), load_best_model_at_end = true }
      return training.net_trainer(tables.merge(options, { output_dir = folder, callbacks = training.stop_at(5) }))
    end
    local folder = scratch.path()
    trainer(folder, 2, 5):train()
    tensors.assert_raises(function()
      trainer(folder, 4, 6):train({ resume = true })
    end, "adapter alpha was '2' and is now '4'", "eval rows was '5 examples")
    assert.equal(12, trainer(folder, 2.0, 5):train({ resume = true }).global_step)
  end)

  it("is overwritten only once the new run's first update has worked", function()
    local folder = net_stopped_at(2, { logging_steps = 1 })
    local before = files.read(folder .. "/log.jsonl")
    tensors.assert_raises(function()
      training.net_trainer({ output_dir = folder, overwrite_output_dir = true, loss = function() end }):train()
    end, "must give a float tensor")
    assert.same({ true, before }, { files.exists(folder .. "/checkpoint-2"), files.read(folder .. "/log.jsonl") })
  end)

  it("of version 1, from the middle of a LoRA run, opens and ends as that run did", function()
    local sample, rows = training.FIXTURES .. "checkpoint-v1-lora", {}
    for i = 1, 10 do
      rows[i] = { input_ids = { i, i * 3 % 16, i * 5 % 16, i * 7 % 16, i % 3 == 0 and 2 or nil } }
    end
    local model = lt.load(sample)
    tensors.assert_close(lt.trainer({ model = model, eval = rows, batch_size = 4 }):evaluate().loss, 3.29958972)
    model:add_adapter("a", { rank = 2, alpha = 4, dropout = 0.1, target_modules = { "c_attn" } })
    local options = { model = model, train = rows, eval = rows, batch_size = 4, max_steps = 8, learning_rate = 0.02 }
    options.warmup_steps, options.eval_steps, options.logging_steps, options.metric_for_best_model = 2, 2, 3, "loss"
    local progress = lt.trainer(options):train({ resume = sample })
    tensors.assert_close(training.logged(progress, "loss"), { 3.39852277, 3.2196397, 3.28925526 })
    tensors.assert_close(training.logged(progress, "eval_loss"), { 3.31796501, 3.29958972, 3.28687885, 3.28211635 })
    model:add_adapter("b", { rank = 2, alpha = 8, dropout = 0.1, target_modules = { "c_attn" } })
    tensors.assert_raises(function()
      lt.trainer(options):train({ resume = sample })
    end, "adapter alpha was '4' and is now '8'")
  end)

  it("stays whole when the next one cannot be written", function()
    local folder = net_stopped_at(2)
    local script =
      [[local trainer = require("spec.support.training").net_trainer({ output_dir = %q, save_total_limit = 1 })
      print(select(2, pcall(trainer.train, trainer, { resume = true })))]]
    local output = process.start("trap '' XFSZ; ulimit -f 1; " .. process.command(script:format(folder)))()
    assert.matches("cannot write .*File too large", output)
    assert.same({ ".lock", "checkpoint-2", "log.jsonl", "loss.svg" }, files.list(folder))
    assert.same(finished(training.net_trainer()), finished(training.net_trainer({ output_dir = folder }), true))
  end)

  it("refuses options and rows that would change the result, naming both values", function()
    local folder = net_stopped_at(2)
    local function refuses(options, ...)
      local trainer = training.net_trainer(tables.merge({ output_dir = folder }, options))
      tensors.assert_raises(function()
        trainer:train({ resume = true })
      end, ...)
    end
    refuses({ learning_rate = 0.1 }, "learning_rate was 0.05 and is now 0.1")
    refuses({ seed = 1, shuffle = false }, "seed was 42 and is now 1", "shuffle was true and is now false")
    refuses({ epochs = 4 }, "max_steps was 12 and is now 16")
    refuses({ freeze = { "^up" } }, "trained_parameters was")
    local rows = training.points(14)
    rows[9].x[1] = 0
    refuses({ train = rows }, "train was '14 examples")
  end)

  it("is not lost to a new run in its folder, unless that is asked for", function()
    local folder = net_stopped_at(2)
    tensors.assert_raises(function()
      training.net_trainer({ output_dir = folder }):train()
    end, "resume = true")
    training
      .net_trainer({ output_dir = folder, overwrite_output_dir = true, save_strategy = "epoch", epochs = 2 })
      :train()
    assert.same({ ".lock", "checkpoint-4", "checkpoint-8", "log.jsonl", "loss.svg" }, files.list(folder))
  end)

  it("of each version still resumes, and one of a later version says so", function()
    local whole, resumed = training.net_trainer(), training.net_trainer()
    whole:train()
    for version = 1, 2 do
      resumed:train({ resume = training.FIXTURES .. "checkpoint-v" .. version })
      tensors.assert_close(training.weights(resumed.model), training.weights(whole.model))
    end
    local later = scratch.folder({ ["trainer_state.json"] = json.encode({ version = 3 }) })
    tensors.assert_raises(function()
      resumed:train({ resume = later })
    end, "format version 3")
  end)
end)
