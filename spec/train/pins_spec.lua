-- What a run holds on to while other code uses its model and its folder.
local files = require("lunatensor.util.files")
local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")
local training = require("spec.support.training")

local function after_step(step, action)
  local function on_step_end(trainer)
    if trainer.progress.global_step == step then action(trainer) end
  end
  return { { on_step_end = on_step_end } }
end

local function with_adapters()
  lt.seed(1)
  return training.checkpoint("gpt2", 0.2):add_adapter("other", { rank = 1 }):add_adapter("own", { rank = 2 })
end

describe("a run with an adapter", function()
  it("trains, evaluates and saves that adapter, whichever is chosen meanwhile", function()
    local function run(callbacks)
      local options = { model = with_adapters(), max_steps = 3, output_dir = scratch.path(), callbacks = callbacks }
      local given = tables.merge(options, { eval = training.stored("gpt2"), eval_steps = 3 })
      local log = training.trainer("gpt2", given):train().log_history
      return { log, files.read(options.output_dir .. "/checkpoint-3/adapter_model.safetensors") }
    end
    assert.same(
      run(),
      run(after_step(1, function(trainer)
        trainer.model:use_adapter("other")
      end))
    )
  end)

  it("raises once the adapter is removed or merged", function()
    for method, fate in pairs({ remove_adapter = "removed", merge_adapter = "merged" }) do
      local callbacks = after_step(1, function(trainer)
        trainer.model[method](trainer.model, "own")
      end)
      tensors.assert_raises(function()
        training.trainer("gpt2", { model = with_adapters(), callbacks = callbacks }):train()
      end, "'own' was " .. fate)
    end
  end)
end)

describe("a loss function", function()
  for _, compile in ipairs({ true, false }) do
    it(
      "may turn dropout and the adapter off for a reference pass, " .. (compile and "compiled" or "eagerly"),
      function()
        local model, rows = with_adapters(), tables.slice(training.stored("gpt2"), 1, 4)
        local expected = lt.trainer({ model = training.checkpoint("gpt2", 0.2), eval = rows }):evaluate().loss
        local function loss(m, batch)
          local own = m(batch).loss
          return own, { reference = m:eval():use_adapter(false)(batch).loss }
        end
        local options = { model = model, train = rows, max_steps = 5, loss = loss, compile = compile }
        local progress = training.trainer("gpt2", options):train()
        tensors.assert_close(
          training.logged(progress, "reference"),
          { expected, expected, expected, expected, expected }
        )
        assert.is_true(math.abs(training.logged(progress, "loss")[1] - expected) > 1e-4)
        assert.equal("own", select(2, model:list_adapters()))
      end
    )
  end

  it("has no dropout with dropout = false, even after train()", function()
    local function loss(model, batch)
      return model:train()(batch).loss
    end
    local quiet = training.trainer("gpt2", { model = training.checkpoint("gpt2", 0.2), dropout = false, loss = loss })
    tensors.assert_close(
      training.logged(quiet:train(), "loss"),
      training.logged(training.trainer("gpt2"):train(), "loss")
    )
  end)
end)

describe("a job that trains", function()
  local function begin(trainer)
    local job = lt.job(function()
      trainer:train()
    end)
    job:step(60)
    return job
  end

  local function paused_trainer(folder)
    return training.net_trainer({
      output_dir = folder,
      callbacks = after_step(2, function()
        coroutine.yield()
      end),
    })
  end

  it("keeps other trainers from its model and its folder until it is dropped", function()
    local folder = scratch.path()
    local first = paused_trainer(folder)
    local jobs = { begin(first) }
    local of_model, of_folder =
      training.net_trainer({ model = first.model }), training.net_trainer({ output_dir = folder })
    tensors.assert_raises(function()
      of_model:train()
    end, "being trained already")
    tensors.assert_raises(function()
      of_folder:train()
    end, "another trainer is at work")
    table.remove(jobs)
    assert.same({ 12, 12 }, { of_folder:train().global_step, of_model:train().global_step })
    first:close()
  end)
end)

describe("values that are not finite", function()
  it("give no metrics", function()
    local trainer = training.net_trainer({ eval = training.points(5) })
    trainer.model.down.bias:fill_(0 / 0)
    tensors.assert_raises(function()
      trainer:evaluate()
    end, "the loss is not finite")
    local function loss(model, batch)
      return { loss = batch.x:mean(), logits = model(batch).logits }
    end
    tensors.assert_raises(function()
      lt.trainer({ model = trainer.model, eval = training.points(5), loss = loss }):evaluate()
    end, "the logits are not finite")
  end)

  it("are noticed after the last update, and reach no checkpoint", function()
    for _, folder in ipairs({ false, scratch.path() }) do
      local trainer = training.net_trainer({ max_steps = 1, learning_rate = 1e39, output_dir = folder or nil })
      tensors.assert_raises(function()
        trainer:train()
      end, "step 1 has left weights that are not finite")
      assert.is_true(trainer.progress.diverged)
      assert.is_false(files.exists((folder or scratch.path()) .. "/checkpoint-1"))
    end
  end)
end)
