--- What a tokenizer makes of a text, in the form of spec/oracle/tokenizer_cases.py.

local tables = require("lunatensor.util.tables")

---@param tensorizer lt.Tensorizer
---@param text string
---@return table<string, string>
return function(tensorizer, text)
  local tokenizer, offsets = assert(tensorizer.tokenizer), {}
  local ids = tokenizer:encode(text)
  for _, token in ipairs(tensorizer:tokenize(text)) do
    tables.extend(offsets, { token.first, token.last, token.word })
  end
  -- Backwards, the ids make broken characters and misplaced word parts.
  local reversed = tables.map(ids, function(_, i)
    return ids[#ids + 1 - i]
  end)
  return {
    ids = table.concat(ids, " "),
    decoded = tokenizer:decode(ids),
    skipped = tokenizer:decode(reversed, { skip_special_tokens = true }),
    offsets = table.concat(offsets, " "),
  }
end
