-- Reads GPT-2's activations: what would it predict if it stopped after each layer?

local lt = require("lunatensor")

local gpt = lt.load("openai-community/gpt2")
local graph = lt.trace(gpt, { "input_ids" })

local results = {}
for layer = 1, gpt.config.num_hidden_layers do
  results[layer] = "transformer.h." .. layer - 1
end

local prompt = "The Eiffel Tower stands in the city of"
for layer, hidden in ipairs(graph:with_outputs(results)(gpt.tensorizer({ prompt }))) do
  local last = hidden:select(2, -1)
  local probability, id = gpt.lm_head(gpt.transformer.ln_f(last)):softmax(-1):topk(1, -1)
  print(("after layer %2d: %s%s (%.2f)"):format(layer, prompt, gpt.tokenizer:decode({ id:item() }), probability:item()))
end
