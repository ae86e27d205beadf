--- `tokenizer:add_tokens`. The tokens are written into the tokenizer's files, from which it is then read again. So
--- what it does afterwards is what a saved copy will do.

local json = require("lunatensor.util.json")
local tables = require("lunatensor.util.tables")

local FLAGS = { "single_word", "lstrip", "rstrip", "normalized", "special" }
local AS_WRITTEN = { ordered = true, keep_null = true }

local function entry_of(content, flags)
  local entry = { content = content }
  for _, flag in ipairs(FLAGS) do
    entry[flag] = flags[flag] or false
  end
  return entry
end

--- A token that is in the vocabulary keeps its id, and from now on is never cut or joined to others.
local function new_ids(tokenizer, tokens)
  local ids, size = {}, tokenizer.vocab_size
  for _, token in ipairs(tokens) do
    if not (ids[token] or tokenizer.parts.added[token]) then
      ids[token] = tokenizer:token_to_id(token) or size
      size = math.max(size, ids[token] + 1)
    end
  end
  return ids
end

--- The tokenizer's files with those tokens added, or nil if it has them all.
---@param tokenizer lt.Tokenizer
---@param tokens string[]
---@param special boolean
---@return table<string, string>?
return function(tokenizer, tokens, special)
  local ids, contents, by_id = new_ids(tokenizer, tokens), tokenizer:files(), {}
  if not next(ids) then return nil end
  for token, id in pairs(ids) do
    by_id[id] = entry_of(token, { special = special, normalized = not special })
  end
  if contents["tokenizer.json"] then
    local definition = json.decode(contents["tokenizer.json"], "tokenizer.json", AS_WRITTEN)
    definition.added_tokens = json.is_array(definition.added_tokens) and definition.added_tokens or {}
    for id, entry in tables.sorted_pairs(by_id) do
      table.insert(definition.added_tokens, tables.merge(entry, { id = id }))
    end
    contents["tokenizer.json"] = json.encode(definition)
  end
  local config = json.decode(contents["tokenizer_config.json"], "tokenizer_config.json", AS_WRITTEN)
  for token, added in pairs(tokenizer.parts.added) do
    by_id[added.id] = entry_of(token, added)
  end
  config.added_tokens_decoder = {}
  for id, entry in pairs(by_id) do
    config.added_tokens_decoder[("%d"):format(id)] = entry
  end
  contents["tokenizer_config.json"] = json.document(config)
  return contents
end
