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
    assert.same({ "checkpoint-400", "log.jsonl", "loss.svg" }, files.list(folder))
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

  it("stays whole when the next one cannot be written", function()
    local folder = net_stopped_at(2)
    local script =
      [[local trainer = require("spec.support.training").net_trainer({ output_dir = %q, save_total_limit = 1 })
      print(select(2, pcall(trainer.train, trainer, { resume = true })))]]
    local output = process.start("trap '' XFSZ; ulimit -f 1; " .. process.command(script:format(folder)))()
    assert.matches("cannot write .*File too large", output)
    assert.same({ "checkpoint-2", "log.jsonl", "loss.svg" }, files.list(folder))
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
    assert.same({ "checkpoint-4", "checkpoint-8", "log.jsonl", "loss.svg" }, files.list(folder))
  end)

  it("of version 1 still resumes, and one of a later version says so", function()
    local sample, whole, resumed = training.FIXTURES .. "checkpoint-v1", training.net_trainer(), training.net_trainer()
    whole:train()
    resumed:train({ resume = sample })
    tensors.assert_close(training.weights(resumed.model), training.weights(whole.model))
    local later = scratch.folder({ ["trainer_state.json"] = json.encode({ version = 2 }) })
    tensors.assert_raises(function()
      resumed:train({ resume = later })
    end, "format version 2")
  end)
end)
