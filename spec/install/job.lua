-- The main job, as an installed library must do it offline: load a model, shard it, fine-tune it on a CSV file, save
-- it, trace it and use it. It runs in a scratch folder, and is given a tokenizer's folder.
local lt = require("lunatensor")

local tokenizer = lt.tokenizer(arg[1])
local sizes = { hidden_size = 32, intermediate_size = 64, num_attention_heads = 2, num_hidden_layers = 1 }
sizes.model_type, sizes.vocab_size = "bert", tokenizer.vocab_size
lt.new(sizes, { tokenizer = tokenizer }):save("base")
local file = assert(io.open("rows.csv", "w"))
assert(file:write("text,label\n", ("good day,greeting\nget out,threat\n"):rep(8)))
file:close()

local rows = lt.dataset("rows.csv")
local model = lt.load("./base", { head = "sequence_classification", labels = rows:labels(), shard = 2 })
local trainer = lt.trainer({ model = model, train = rows, eval = rows, epochs = 20, learning_rate = 3e-3 })
trainer:train()
assert(trainer:evaluate().accuracy == 1)
model:save("tuned")

local job = lt.job(function()
  return lt.load("./tuned", { precision = "int8" }):classify("get out")
end)
repeat
until job:step(0.004)
assert(job:result().label == "threat")

local tuned = lt.load("./tuned")
local graph = lt.trace(tuned, { "input_ids", "attention_mask" })
assert(graph(tuned.tensorizer({ "good day" })).logits:argmax(2):item() == 0)
assert(require("lunatensor.http"))
