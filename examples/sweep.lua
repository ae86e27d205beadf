-- Searches for a classifier's settings. Under mpiexec the processes share each trial's batches.
--   lua5.4 examples/sweep.lua
--   mpiexec -n 2 lua5.4 examples/sweep.lua mpi
local lt = require("lunatensor")

local state = lt.state.configure({ backend = arg[1] or "threads", seed = 0 })
local rows = lt.dataset("examples/intents.csv", { columns = { text = "utterance", label = "intent" } })
local train, eval = rows:split(0.8, { seed = 0 })

local best = lt.sweep({
  model = function()
    return lt.load(
      "sentence-transformers/all-MiniLM-L6-v2",
      { head = "sequence_classification", labels = rows:labels() }
    )
  end,
  trainer = { train = train, eval = eval, epochs = 1, batch_size = 16, use_configured_state = true },
  space = { learning_rate = { 1e-4, 4e-4 }, gradient_accumulation_steps = { 1, 2 } },
  metric = "accuracy",
  on_trial = function(trial)
    state:print(trial)
  end,
})
state:print("best:", best)
best.model:save("best-intent-model")
