local core = require("lunatensor.util.core")
local files = require("lunatensor.util.files")
local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")
local training = require("spec.support.training")

local SHARED = { train = training.points(16), eval = training.points(9), epochs = 2, learning_rate = 0.05 }

local function new_model(settings)
  local width = settings.width or 4
  return lt.nn.Sequential(lt.nn.Linear(2, width), lt.nn.Dropout(0.1), lt.nn.Linear(width, 2))
end

local function loss(model, batch)
  local logits = model(batch.x)
  return { loss = lt.cross_entropy(logits, batch.labels), logits = logits }
end

local function sweep(options, shared)
  return lt.sweep(tables.merge({ model = new_model, trainer = tables.merge(SHARED, { loss = loss }, shared) }, options))
end

local function each(trials, field)
  return tables.map(trials, function(trial)
    return trial[field]
  end)
end

describe("a sweep", function()
  after_each(lt.state.reset)

  it("tries a whole grid under a configured state, and returns the best run with its model", function()
    local state, folder = lt.state.configure({ seed = 3 }), scratch.path()
    local options = { space = { learning_rate = { 0, 0.2 } }, model_space = { width = { 2, 8 } } }
    local best = sweep(options, { use_configured_state = true, output_dir = folder })
    assert.same({ learning_rate = 0, width = 8 }, best.trials[2].settings)
    assert.same({ "sweep.svg", "trial-1", "trial-2", "trial-3", "trial-4" }, files.list(folder))
    assert.same(
      { 0.2, math.min(table.unpack(each(best.trials, "objective"))) },
      { best.settings.learning_rate, best.objective }
    )
    assert.equal(best.objective, lt.trainer({ model = best.model, eval = SHARED.eval, loss = loss }):evaluate().loss)
    assert.matches("^trial %d %(learning_rate = 0.2, width = %d%): 0%.%d+$", tostring(best))
    assert.equal(state, lt.state.configured())
  end)

  it("draws the same settings from the same seed, within their ranges", function()
    local space =
      { learning_rate = { min = 1e-3, max = 0.1, log = true }, batch_size = { min = 7, max = 8, integer = true } }
    local function drawn(seed)
      return each(sweep({ space = space, trials = 4, metric = "accuracy" }, { seed = seed }).trials, "settings")
    end
    local settings = drawn(1)
    assert.same(settings, drawn(1))
    assert.not_same(settings, drawn(2))
    for _, one in ipairs(settings) do
      assert.is_true(
        one.learning_rate >= 1e-3 and one.learning_rate <= 0.1 and (one.batch_size == 7 or one.batch_size == 8)
      )
    end
  end)

  it("keeps memory flat over 20 trials, and repeats a trial exactly (transformers#13019)", function()
    local used = {}
    local function on_trial()
      collectgarbage()
      core.reclaim()
      used[#used + 1] = lt.memory().used
    end
    local best = sweep({ model_space = { width = { 512 } }, search = "random", on_trial = on_trial })
    assert.same({ 20, best.objective, 1 }, { #best.trials, best.trials[20].objective, best.number })
    assert.is_true(used[20] <= used[3], used[20] .. " bytes after " .. used[3])
  end)

  it("notes a trial that diverges, and goes on", function()
    local best = sweep({ space = { learning_rate = { 1e30, 0.1 } } })
    assert.same({ 2, true }, { best.number, best.trials[1].progress.diverged })
  end)

  it("refuses a bad space before the first trial", function()
    local function refuses(options, ...)
      tensors.assert_raises(function()
        sweep(tables.merge({ model = error }, options))
      end, ...)
    end
    refuses({ space = { learning_rat = { 1 } } }, "did you mean 'learning_rate'")
    refuses({ space = { batch_size = { 4, 0 } } }, "'batch_size' must be")
    refuses({ space = { epochs = 2 } }, "a list of values")
    refuses({ space = { learning_rate = { min = 0, max = 1, log = true } } }, "above 0")
    refuses({ space = { epochs = { min = 1, max = 2 } }, search = "grid" }, "a range for epochs")
    refuses({}, "something to vary")
  end)
end)
