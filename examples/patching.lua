-- Three experiments on GPT-2 with hooks: activation patching, an attention map, and steering.
--   lua5.4 examples/patching.lua [FOLDER]     also saves the pictures there, as SVG

local lt = require("lunatensor")

local gpt = lt.load("openai-community/gpt2")

local function show(plot, name)
  print(plot)
  if arg[1] then plot:save(arg[1] .. "/" .. name .. ".svg") end
end

local function encode(text)
  return gpt.tensorizer({ text }).input_ids
end

local function block(layer)
  return "transformer.h." .. layer - 1
end

-- 1. Patching. The two prompts differ in one name, and so in their answers. Copying one position of the residual stream
-- from the clean run into the corrupted one shows where the answer is carried after each layer.
local clean = encode("When Mary and John went to the store, John gave a drink to")
local corrupted = encode("When Mary and John went to the store, Mary gave a drink to")
local mary, john = encode(" Mary"):item(), encode(" John"):item()

local function preference(ids)
  local logits = gpt({ input_ids = ids, logits_to_keep = 1 }).logits[{ 1, 1 }]
  return (logits[mary + 1] - logits[john + 1]):item()
end

local stream = {}
local recorder = gpt:hook("transformer.h.*", function(output)
  stream[#stream + 1] = output
end)
local best = preference(clean)
recorder:remove()
local worst = preference(corrupted)

local restored = {}
for name, position in pairs({ ["the changed name"] = 10, ["the last token"] = -1 }) do
  restored[name] = {}
  for layer, output in ipairs(stream) do
    local patch = gpt:hook(block(layer), function(x)
      x[{ 1, position }] = output[{ 1, position }]
    end)
    restored[name][layer] = (preference(corrupted) - worst) / (best - worst)
    patch:remove()
  end
end
show(lt.plot(restored, { title = "Share of the answer that a patch restores", x_label = "after layer" }), "patching")

-- 2. Attention. In the tenth layer, the tenth head looks from the last token to the answer, and copies it.
local weights, words = gpt({ input_ids = clean, output_attentions = true }).attentions[10][{ 1, 10 }], {}
for i, id in ipairs(clean[1]:totable()) do
  words[i] = gpt.tokenizer:decode({ id })
end
show(
  lt.plot(weights, { kind = "heatmap", title = "A head that moves names", row_labels = words, column_labels = words }),
  "attention"
)
print("The last token attends most to:" .. words[weights[-1]:argmax():item() + 1])

-- 3. Steering. The difference between two prompts' activations, added at every position, turns what is generated.
local function direction(text)
  return gpt({ input_ids = encode(text), output_hidden_states = true }).hidden_states[7][{ 1, -1 }]
end
local steer = (direction("I talk about the ocean") - direction("I talk about the topic")) * 0.8
local prompt, options = "Yesterday I went out and saw", { max_new_tokens = 16, do_sample = false }
print("Plain:   " .. prompt .. gpt:generate(prompt, options).text)
gpt:hook(block(6), function(output)
  return output + steer
end, { traceable = true })
print("Steered: " .. prompt .. gpt:generate(prompt, options).text)
