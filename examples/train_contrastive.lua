-- Fine-tunes a sentence encoder so that lines with the same intent lie close together. Each line must pick out its
-- partner among all the partners in its batch (a contrastive loss with in-batch negatives).
--   lua5.4 examples/train_contrastive.lua [FOLDER]
local lt = require("lunatensor")

local lines = lt.dataset("examples/intents.csv", { columns = { text = "utterance", label = "intent" } })
local known, unseen = lines:split(0.8)

-- Each line's partner is the one before it with the same intent.
local latest = {}
local pairs_of_lines = known
  :map(function(row)
    row.partner, latest[row.label] = latest[row.label], row.text
  end)
  :filter(function(row)
    return row.partner
  end)

local model = lt.load("sentence-transformers/all-MiniLM-L6-v2")

local function vectors(encoder, texts)
  local mask = texts.attention_mask:to("float32"):unsqueeze(-1)
  return ((encoder(texts).last_hidden_state * mask):sum(2) / mask:sum(2)):normalize()
end

local function loss(encoder, batch)
  local scores = 20 * vectors(encoder, batch.text):linear(vectors(encoder, batch.partner))
  local own = lt.arange(scores:axis(1))
  -- Another partner with the same intent is no negative.
  local alike = batch.label:unsqueeze(2):eq(batch.label):logical_and(own:unsqueeze(2):ne(own))
  return lt.cross_entropy(scores:masked_fill(alike, -1e9), own)
end

-- The share of unseen lines whose nearest known line has their intent.
local function accuracy()
  local right = 0
  for row, nearest in ipairs(model:embed(unseen):linear(model:embed(known)):argmax(2):totable()) do
    if known[nearest + 1].label == unseen[row].label then right = right + 1 end
  end
  return right / #unseen
end

print(("accuracy before: %.3f"):format(accuracy()))
local trainer = lt.trainer({
  model = model,
  train = pairs_of_lines,
  text_fields = { "text", "partner" },
  loss = loss,
  epochs = 1,
  batch_size = 16,
  learning_rate = 1e-4,
  logging_steps = 1,
})
print(trainer:train():plot())
print(("accuracy after: %.3f"):format(accuracy()))
if arg[1] then model:save(arg[1]) end
