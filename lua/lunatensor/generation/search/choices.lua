--- Answering one prompt with one of a list of strings, ranked by the log-probability of the whole string.

local errors = require("lunatensor.util.errors")
local expect = require("lunatensor.models.expect")
local memory = require("lunatensor.tensor.memory")
local sampling = require("lunatensor.generation.search.sampling")
local tables = require("lunatensor.util.tables")

local choices = {}

local BARE, UNCUT = { add_special_tokens = false }, { truncation = false }

--- Some tokenizers put a space before every text, so a choice is read together with its prompt where that leaves the
--- prompt's own tokens as they were.
local function ids_in_place(model, prompt, text)
  local whole = model.tensorizer:numberize(prompt.text .. text, UNCUT).input_ids
  for i, id in ipairs(prompt.ids) do
    if whole[i] ~= id then return nil end
  end
  return tables.slice(whole, #prompt.ids + 1)
end

local function ids_of(caller, model, prompt, text)
  local ids = prompt.text and ids_in_place(model, prompt, text) or expect.tokenizer(caller, model):encode(text, BARE)
  if #ids == 0 then errors.raise("%s: the choice %s has no tokens", caller, errors.describe(text)) end
  if #prompt.ids + #ids > expect.positions(model) then
    local message = "%s: the prompt and the choice %s have %d tokens, and the model has %d positions"
    errors.raise(message, caller, errors.describe(text), #prompt.ids + #ids, expect.positions(model))
  end
  return ids
end

local function sum(list)
  local total = 0
  for _, value in ipairs(list) do
    total = total + value
  end
  return total
end

--- The log-probabilities of each choice's tokens. The prompt is read once.
local function score_tokens(context, prompt, lists)
  local first_ids = memory.tensor(
    tables.map(lists, function(ids)
      return ids[1]
    end),
    "int64"
  )
  local firsts = context:begin({ prompt }):log_softmax(2):index_select(2, first_ids):totable()[1]
  return tables.map(lists, function(ids, i)
    context:rewind(#prompt.ids)
    return tables.extend({ firsts[i] }, context:score(ids))
  end)
end

---@type lt.Search
function choices.search(context, drafts, chosen)
  local draft, texts = drafts[1], assert(chosen.choices)
  local lists = tables.map(texts, function(text)
    return ids_of(chosen.caller, context.model, draft.prompt, text)
  end)
  return function()
    local logprobs = score_tokens(context, draft.prompt, lists)
    local totals = tables.map(logprobs, sum)
    local pick = sampling.picker(chosen, draft.prompt.row)
    local best = pick(memory.tensor(totals):unsqueeze(1), {}):item() + 1
    draft:choose(texts[best], lists[best], logprobs[best])
    draft.finished.scores = {}
    for i, text in ipairs(texts) do
      draft.finished.scores[text] = totals[i]
    end
  end
end

return choices
