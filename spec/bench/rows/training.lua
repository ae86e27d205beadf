-- Our case for the rows of training.py.
local lt = require("lunatensor")

local cases = {}

local function load(given)
  if not given.classes then return lt.load(given.model) end
  local model = lt.load(given.model, { head = "sequence_classification", labels = { "no", "yes" } })
  local weight = lt.arange(2 * model.config.hidden_size):to("float32"):sin():view({ 2, -1 })
  return model:load_parameters({ ["classifier.weight"] = weight }, { strict = false })
end

--- Each run is one turn of the trainer's own loop, from rows to updated weights.
function cases.step(given)
  local model, rows = load(given), {}
  if given.rank then model:add_adapter("bench", { rank = given.rank }) end
  for i, ids in ipairs(given.ids) do
    rows[i] = { input_ids = ids, label = given.classes and given.classes[i] }
  end
  local callbacks = { { on_step_end = coroutine.yield } }
  local trainer = lt.trainer({
    model = model,
    train = rows,
    batch_size = #rows,
    max_steps = 1e6,
    bf16 = given.bf16,
    callbacks = callbacks,
    disable_tqdm = true,
  })
  local first_loss = trainer:evaluate(rows).loss
  return coroutine.wrap(function()
    trainer:train()
  end), function()
    return first_loss
  end
end

return cases
