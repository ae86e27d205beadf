-- Loads a real transformer, traces it, shards it, fine-tunes it, saves it and runs it. Start it with `make demo`.

local lt = require("lunatensor")

local rows = lt.dataset("examples/intents.csv", { columns = { text = "utterance", label = "intent" } })
local train, eval = rows:split(0.8, { seed = 0 })
local classifier = { head = "sequence_classification", labels = rows:labels() }

local online, model = pcall(lt.load, "sentence-transformers/all-MiniLM-L6-v2", classifier)
if not online then
  print(("%s\n\nWithout MiniLM, a small model will learn from scratch instead.\n"):format(model))
  model = dofile("examples/small_model.lua")(train, classifier)
end

print(lt.trace(model, { "input_ids", "attention_mask" }):summary({ batch = 16, length = 16 }))

model:shard(lt.state.configure({ tensor_parallel = 2, seed = 0 }))
local trainer = lt.trainer({
  model = model,
  train = train,
  eval = eval,
  epochs = online and 5 or 30,
  batch_size = 16,
  learning_rate = online and 2e-4 or 3e-3,
  use_configured_state = true,
})
print(("\nAccuracy on %d held-out lines, before: %.1f%%"):format(#eval, 100 * trainer:evaluate().accuracy))
trainer:train()
print(("After training on %d lines and 2 ranks: %.1f%%\n"):format(#train, 100 * trainer:evaluate().accuracy))

model:save("build/intents")
local lines = { "How much for that old helmet?", "Which road leads to the harbour?", "Step aside or you'll regret it" }
for i, best in ipairs(lt.load("build/intents"):classify(lines)) do
  print(("%-36s %s (%.2f)"):format(lines[i], best.label, best.score))
end

local has_gpt, gpt = pcall(lt.load, "distilbert/distilgpt2")
local prompt = "The old wizard opened the door and"
if not has_gpt then return print("\nWithout distilgpt2 there is no story to tell:\n" .. gpt) end
io.write("\n", prompt)
for piece in gpt:stream(prompt, { max_new_tokens = 40, temperature = 0.8, top_p = 0.9, seed = 1 }) do
  io.write(piece):flush()
end
print()
