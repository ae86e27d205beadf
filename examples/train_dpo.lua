-- Direct preference optimization (Rafailov et al., 2023) of a LoRA adapter: a guard learns to prefer curt answers.
-- The reference model is the same one with its adapter off, so it takes no memory.
--   lua5.4 examples/train_dpo.lua [FOLDER]
local lt = require("lunatensor")

local BETA = 0.1
local PREFERENCES = {
  { "May I pass?", "No. Move along.", "Of course! Please come in." },
  { "Where is the inn?", "Down the road. Go.", "I would be happy to help you!" },
  { "Nice weather today.", "Keep walking.", "Yes, it is a lovely day!" },
  { "Who rules here?", "Not your concern.", "That is a great question!" },
  { "Can I see the king?", "No visitors.", "Certainly, I will ask him." },
  { "I lost my horse.", "Not my problem.", "I am so sorry to hear that." },
  { "What is in the tower?", "Stay away from it.", "I am glad that you asked!" },
  { "Good morning!", "State your business.", "Good morning! How can I help?" },
  { "Is the gate open?", "Closed. Come back later.", "Sure, let me check for you." },
  { "Do you like your job?", "Enough talk.", "I love helping people!" },
}

local function exchange(question, answer)
  return { messages = { { role = "user", content = question }, { role = "assistant", content = answer } } }
end

local rows = {}
for i, each in ipairs(PREFERENCES) do
  rows[i] = { chosen = exchange(each[1], each[2]), rejected = exchange(each[1], each[3]) }
end

-- The log-probability of each row's answer. Its labels are -100 for the prompt and the padding.
local function log_probability(model, texts)
  local logits = model({ input_ids = texts.input_ids, attention_mask = texts.attention_mask }).logits
  local labels = texts.labels:slice(2, 2)
  local each = logits:slice(2, 1, logits:axis(2) - 1):log_softmax(-1):gather(-1, labels:maximum(0):unsqueeze(-1))
  return (each:squeeze(-1) * labels:ge(0)):sum(2)
end

local function preference(model, batch)
  return log_probability(model, batch.chosen) - log_probability(model, batch.rejected)
end

local function loss(model, batch)
  local own = preference(model, batch)
  local reference = lt.no_grad(preference, model:eval():use_adapter(false), batch) -- Both last until this returns.
  local margin = BETA * (own - reference)
  return (-margin):softplus():mean(), { margin = margin:mean() }
end

lt.seed(0)
local model = lt.load("HuggingFaceTB/SmolLM2-135M-Instruct"):add_adapter("curt", { rank = 8, alpha = 16 })
local trainer = lt.trainer({
  model = model,
  train = rows,
  text_fields = { "chosen", "rejected" },
  loss = loss,
  epochs = 2,
  batch_size = 2,
  learning_rate = 5e-4,
  logging_steps = 1,
})
print(trainer:train():plot({ "loss", "margin" }))
for _, adapter in ipairs({ false, "curt" }) do
  print(
    adapter or "plain",
    model:chat({ adapter = adapter }):say("Can I come in?", { max_new_tokens = 12, temperature = 0 })
  )
end
if arg[1] then model:save_adapter("curt", arg[1]) end
