-- Fine-tunes a classifier on a CSV file with the columns "utterance" and "intent", and keeps its best epoch.
--   lua5.4 examples/train_classifier.lua [FILE] [FOLDER]
local lt = require("lunatensor")

local file, folder = arg[1] or "examples/intents.csv", arg[2] or "intent-model"
local rows = lt.dataset(file, { columns = { text = "utterance", label = "intent" } })
local train, eval = rows:split(0.8, { seed = 0 })
local model =
  lt.load("sentence-transformers/all-MiniLM-L6-v2", { head = "sequence_classification", labels = rows:labels() })

local trainer = lt.trainer({
  model = model,
  train = train,
  eval = eval,
  epochs = 5,
  batch_size = 16,
  learning_rate = 2e-4,
  warmup_ratio = 0.1,
  group_by_length = true,
  load_best_model_at_end = true,
  early_stopping_patience = 2,
})
print(trainer:train())

local metrics = trainer:evaluate()
print(("accuracy %.3f, F1 %.3f"):format(metrics.accuracy, metrics.f1))
for _, label in ipairs(model.labels) do
  local scores = metrics.per_class[label]
  if scores then print(("  %-16s precision %.2f  recall %.2f"):format(label, scores.precision, scores.recall)) end
end
model:save(folder)
