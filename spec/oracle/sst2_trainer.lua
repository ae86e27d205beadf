-- Our side of sst2_trainer.py, with the same settings: `sst2_trainer.lua FOLDER SEED... [--bf16]`.
local lt = require("lunatensor")

local function read(name)
  return lt.dataset(arg[1] .. "/" .. name, { header = false, quotes = false, columns = { text = 1, label = 2 } })
end

local train, eval = read("train.tsv"), read("dev.tsv")
local bf16 = arg[#arg] == "--bf16"
for i = 2, bf16 and #arg - 1 or #arg do
  local seed = tonumber(arg[i])
  lt.seed(seed)
  local options = { head = "sequence_classification", labels = train:labels() }
  local model = lt.load("sentence-transformers/all-MiniLM-L6-v2", options)
  model.tensorizer = model.tensorizer:with({ max_length = 64 })
  local trainer = lt.trainer({
    model = model,
    train = train,
    seed = seed,
    bf16 = bf16,
    epochs = 1,
    batch_size = 32,
    learning_rate = 1e-4,
    group_by_length = true,
  })
  trainer:train()
  print(("seed %d: accuracy %.4f"):format(seed, trainer:evaluate(eval).accuracy))
  io.stdout:flush()
end
