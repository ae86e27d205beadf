-- Splits GPT-2 over three thread ranks: the plan, and the same reply as before.

local lt = require("lunatensor")

local model = lt.load("openai-community/gpt2")
local function reply()
  return model:generate("The old wizard", { max_new_tokens = 16, temperature = 0 }).text
end

print("whole:  " .. reply())
model:shard(3)
print("shards: " .. reply())

local plan = model:shard_plan()
print(("%d collectives in a forward"):format(plan.collectives))
for i, bytes in ipairs(plan.bytes) do
  print(("rank %d holds %.0f MB"):format(i - 1, bytes / 1e6))
end
