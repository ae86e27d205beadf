local files = require("lunatensor.util.files")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local mpi = require("spec.support.mpi")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")
local training = require("spec.support.training")

-- Each process runs the body of a function of `folder`, and writes what that returns.
local SCRIPT = [[
  local json, tables = require("lunatensor.util.json"), require("lunatensor.util.tables")
  local training, rank = require("spec.support.training"), lt.state.new({ backend = "mpi" }).rank
  local folder = %q
  local result = (function() %s end)()
  json.write(folder .. "/" .. rank .. ".json", result)
]]

--- The result, which must be the same on all processes, and the folder.
local function on_processes(count, body)
  local folder = scratch.folder({})
  assert.same({ "", true }, { mpi.run(count, SCRIPT:format(folder, body)) })
  for rank = 1, count - 1 do
    assert.equal(files.read(folder .. "/0.json"), files.read(folder .. "/" .. rank .. ".json"))
  end
  return json.read(folder .. "/0.json"), folder
end

-- The last batch of an epoch has one row, so that a replica gets none.
local OPTIONS = { batch_size = 3, gradient_accumulation_steps = 2, max_steps = 10 }

local function gpt2(options)
  return training.trainer("gpt2", tables.merge(OPTIONS, { model = training.checkpoint("gpt2", 0.2) }, options))
end

describe("training on replicas", function()
  for _, job in ipairs({ { 2, 1, false }, { 3, 1, true }, { 4, 2, true } }) do
    local processes, ranks, split = table.unpack(job)
    local how = ("%d processes with tensor_parallel %d%s"):format(processes, ranks, split and " and split state" or "")
    it("gives one process's losses, rates and weights on " .. how .. " (accelerate#2926)", function()
      local body = [[
        local options = tables.merge(json.decode(%q), { model = training.checkpoint("gpt2", 0.2), backend = "mpi" })
        options.output_dir, options.callbacks = folder .. "/run", rank == 1 and training.stop_at(5) or nil
        local stopped = training.trainer("gpt2", options):train().global_step
        options.model, options.callbacks = training.checkpoint("gpt2", 0.2), nil
        local log = training.trainer("gpt2", options):train({ resume = true }).log_history
        return { stopped = stopped, log = log, weights = training.weights(options.model):totable() }]]
      local options = tables.merge(OPTIONS, { tensor_parallel = ranks, shard_optimizer = split })
      local result, folder = on_processes(processes, body:format(json.encode(options)))
      local alone, resumed = gpt2(), gpt2()
      local expected = { stopped = 5, log = alone:train().log_history, weights = training.weights(alone.model) }
      tensors.assert_close(result, expected, 2e-5)
      resumed:train({ resume = folder .. "/run/checkpoint-5" })
      tensors.assert_close(training.weights(resumed.model), expected.weights, 2e-5)
    end)
  end

  it("takes an optimizer of the user's, predicts in order, and writes events once", function()
    local body = [[
      local model = training.net()
      local optimizer = lt.optim.sgd({ { params = model.up, learning_rate = 0.2 }, { params = model.down } })
      local options = { model = model, train = training.points(14), optimizer = optimizer, backend = BACKEND }
      options.logging_dir, options.report_to = folder .. "/events", "tensorboard"
      local trainer = lt.trainer(options)
      trainer:train()
      return trainer:predict(training.points(5))]]
    local result, folder = on_processes(2, (body:gsub("BACKEND", '"mpi"')))
    local globals = { lt = lt, training = training, folder = scratch.path(), BACKEND = "threads" }
    tensors.assert_close(result, assert(load(body, "body", "t", globals))())
    assert.equal(1, #files.list(folder .. "/events"))
  end)

  it("evaluates 96, 97 and 99 rows once each, in order (accelerate#952)", function()
    local result = on_processes(
      2,
      [[
      local found = {}
      for i, count in ipairs({ 96, 97, 99 }) do
        local function labels(all) return { labels = all.labels } end
        found[i] = training.net_trainer({ backend = "mpi", compute_metrics = labels }):evaluate(training.points(count))
      end
      return found]]
    )
    for i, count in ipairs({ 96, 97, 99 }) do
      local rows = training.points(count)
      local labels = tables.map(rows, function(row)
        return row.label == "below" and 1 or 0
      end)
      tensors.assert_close(result[i], tables.merge(training.net_trainer():evaluate(rows), { labels = labels }))
    end
  end)

  it(
    "starts from the first replica's weights, and raises everywhere if the processes differ or one cannot write",
    function()
      local result = on_processes(
        2,
        [[
      local model = training.net()
      model.up.weight:add_(rank)
      training.net_trainer({ model = model, backend = "mpi" }):train()
      local function failure(options, cause)
        local trainer = training.net_trainer(tables.merge({ backend = "mpi" }, options))
        return select(2, pcall(trainer.train, trainer)):match(cause)
      end
      require("lunatensor.util.files").write(folder .. "/taken", "")
      return {
        weights = training.weights(model):totable(),
        differ = failure({ learning_rate = 1 + rank }, "disagree on the run.*learning_rate"),
        unwritable = failure({ output_dir = folder .. "/taken" }, "a file has that name"),
      }]]
      )
      local alone = training.net_trainer()
      alone:train()
      tensors.assert_close(result.weights, training.weights(alone.model))
      assert.truthy(result.differ and result.unwritable)
    end
  )

  it("sweeps over accumulation steps with the same settings on each process (transformers#34642)", function()
    local function objectives(best)
      return tables.map(best.trials, function(trial)
        return { trial.settings, trial.objective }
      end)
    end
    local space = { gradient_accumulation_steps = { min = 1, max = 4, integer = true } }
    local result = on_processes(
      2,
      ([[
      lt.state.configure({ backend = "mpi" })
      local trainer = { train = training.points(20), eval = training.points(7), batch_size = 3, use_configured_state = true }
      local best = lt.sweep({ model = training.net, trainer = trainer, space = json.decode(%q), trials = 4 })
      return tables.map(best.trials, function(trial) return { trial.settings, trial.objective } end)]]):format(
        json.encode(space)
      )
    )
    local trainer = { train = training.points(20), eval = training.points(7), batch_size = 3 }
    tensors.assert_close(
      result,
      objectives(lt.sweep({ model = training.net, trainer = trainer, space = space, trials = 4 }))
    )
  end)
end)
