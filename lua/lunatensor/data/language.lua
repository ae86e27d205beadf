--- Preparing plain text for language models: packing it into blocks, joining it to a target, and masking it.

local IGNORED = require("lunatensor.tensor.ignored_label")
local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local tables = require("lunatensor.util.tables")

local language = {}

local function ids_of(row, tensorizer, separator)
  if row.messages or row.labels or row.pair or row.target then
    errors.raise("block_size packs plain text or input_ids, and no more")
  end
  local joined = type(row.text) == "string" and tables.merge(row, { text = row.text .. separator }) or row
  return tensorizer:numberize(joined, { truncation = false }).input_ids
end

--- Gives a function that takes rows in turn and returns the blocks that they fill; called without one, the rest.
---@param tensorizer lt.Tensorizer
---@param size integer tokens a block
---@param separator string follows each text
---@return fun(row?: table): { input_ids: integer[] }[]
function language.packer(tensorizer, size, separator)
  local limit, open = tensorizer.settings.max_length or size, {}
  if size > limit then errors.raise("trainer: block_size is %d, but the model takes %d tokens at most", size, limit) end
  return function(row)
    if not row then return { #open > 1 and { input_ids = open } or nil } end
    local blocks = {}
    for _, id in ipairs(ids_of(row, tensorizer, separator)) do
      open[#open + 1] = id
      if #open == size then
        blocks[#blocks + 1], open = { input_ids = open }, {}
        jobs.pause()
      end
    end
    return blocks
  end
end

--- A text and its target as one sequence, of which only the target is learnt, and then the token that ends a text.
--- They are tokenized together, as the model would have met them; a token that spans both belongs to the target.
---@param tensorizer lt.Tensorizer
---@param row table
---@return lt.NumberizedRow
function language.continuation(tensorizer, row)
  local text = check.argument("trainer", "its text", row.text, check.string)
  local whole = text .. check.argument("trainer", "its target", row.target, check.string)
  if row.pair ~= nil then errors.raise("a row with a target cannot have a pair") end
  local found = tensorizer:numberize({ text = whole, language = row.language }, { offsets = true })
  local ids, labels, learning = found.input_ids, {}, false
  for i, id in ipairs(ids) do
    learning = learning or found.ends[i] > #text
    labels[i] = learning and id or IGNORED
  end
  local ending, truncated = tensorizer.tokenizer.eos_token_id, found.truncated
  if ending and ids[#ids] ~= ending then
    local fits = #ids < (tensorizer.settings.max_length or math.huge)
    if fits then
      ids[#ids + 1], labels[#ids + 1] = ending, ending
    else
      truncated = truncated + 1
    end
  end
  return { input_ids = ids, labels = labels, language = found.language, truncated = truncated }
end

local RESOLUTION = 1000000

--- Gives a function that hides tokens as BERT's training did: of those chosen, 8 in 10 become the mask token, one
--- becomes a random token, and one stays.
---@param tokenizer lt.Tokenizer
---@param probability number
---@return fun(tokens: lt.NumberizedRow, draw: fun(n: integer): integer): lt.NumberizedRow
function language.masker(tokenizer, probability)
  local is_special = {}
  for _, token in ipairs(tokenizer.special_tokens) do
    is_special[tokenizer:token_to_id(token) or token] = true
  end
  return function(tokens, draw)
    local ids, labels = {}, {}
    for i, id in ipairs(tokens.input_ids) do
      local chosen = not is_special[id] and draw(RESOLUTION) <= probability * RESOLUTION
      local tenth = chosen and draw(10) or 10
      ids[i] = tenth <= 8 and tokenizer.mask_token_id or tenth == 9 and draw(tokenizer.vocab_size) - 1 or id
      labels[i] = chosen and id or IGNORED
    end
    return tables.merge(tokens, { input_ids = ids, labels = labels })
  end
end

return language
