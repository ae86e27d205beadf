-- Rewrites a graph: how much does MiniLM mind if its GELUs become ReLUs?

local lt = require("lunatensor")

local model = lt.load("sentence-transformers/all-MiniLM-L6-v2")
local graph = lt.trace(model, { "input_ids", "attention_mask" })

local replaced = 0
local edited = graph:rewrite(function(node, inputs)
  if node.op ~= "gelu" then return nil end
  replaced = replaced + 1
  return inputs[1]:relu()
end)

local batch = model.tensorizer({ "The bridge is out, so take the forest road." })
local before, after = graph(batch).last_hidden_state, edited(batch).last_hidden_state
local cosine = (before * after):sum() / ((before * before):sum() * (after * after):sum()):sqrt()
print(("%d nodes replaced; the hidden states have a cosine of %.3f with the old ones"):format(replaced, cosine:item()))
