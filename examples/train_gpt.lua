-- Trains a small GPT from scratch on the bytes of a text file. Stop it at any time: it resumes when run again.
--   lua5.4 examples/train_gpt.lua FILE [STEPS] [FOLDER]
local lt = require("lunatensor")

local file = assert(io.open(assert(arg[1], "usage: train_gpt.lua FILE [STEPS] [FOLDER]"), "rb"))
local rows = {}
for bytes in file:lines(128) do
  rows[#rows + 1] = { input_ids = { bytes:byte(1, -1) } }
end
file:close()
local train, eval = lt.dataset(rows):split(0.95, { seed = 0 })

local model = lt.new({
  model_type = "gpt2",
  vocab_size = 256,
  n_positions = 128,
  n_embd = 128,
  n_layer = 3,
  n_head = 4,
  bos_token_id = 0,
  eos_token_id = 0,
})
local trainer = lt.trainer({
  model = model,
  train = train,
  eval = eval,
  max_steps = tonumber(arg[2]) or 1000,
  batch_size = 16,
  learning_rate = 3e-3,
  schedule = "cosine",
  warmup_ratio = 0.05,
  weight_decay = 0.1,
  logging_steps = 10,
  eval_steps = 0.25,
  output_dir = arg[3] or "small-gpt",
  save_steps = 100,
  save_total_limit = 2,
})
print(trainer:train({ resume = true }))
print(("perplexity by byte: %.2f"):format(trainer:evaluate().perplexity))

local reply = model:generate({ input_ids = { ("\n"):byte() } }, { max_new_tokens = 120, temperature = 0.8, seed = 1 })
print(string.char(table.unpack(reply.ids)))
