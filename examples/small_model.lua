-- A small untrained BERT with a vocabulary of the given rows' words. The demo uses it when it has no network.

local lt = require("lunatensor")

local function vocabulary(rows)
  local tokens, seen = { "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]" }, {}
  for _, row in ipairs(rows) do
    for word in row.text:lower():gmatch("%w+") do
      if not seen[word] then table.insert(tokens, word) end
      seen[word] = true
    end
  end
  return tokens
end

return function(rows, options)
  local tokens = vocabulary(rows)
  local config = {
    model_type = "bert",
    vocab_size = #tokens,
    hidden_size = 64,
    num_hidden_layers = 1,
    num_attention_heads = 4,
    intermediate_size = 128,
    max_position_embeddings = 64,
  }
  local tokenizer = lt.tokenizer({ ["vocab.txt"] = table.concat(tokens, "\n") })
  return lt.new(config, { head = options.head, labels = options.labels, tokenizer = tokenizer })
end
