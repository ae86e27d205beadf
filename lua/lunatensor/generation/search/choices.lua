--- Answering one prompt with one of a list of strings, ranked by the log-probability of the whole string.

local errors = require("lunatensor.util.errors")
local expect = require("lunatensor.models.expect")
local memory = require("lunatensor.tensor.memory")
local sampling = require("lunatensor.generation.search.sampling")
local scoring = require("lunatensor.generation.search.scoring")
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
local function score_tokens(task, prompt, lists)
  local first_ids = memory.tensor(
    tables.map(lists, function(ids)
      return ids[1]
    end),
    "int64"
  )
  local after_prompt = task:read({ task:open(prompt.ids, prompt.source) }, 1)[1]
  local firsts = after_prompt:log_softmax(2):index_select(2, first_ids):totable()[1]
  after_prompt:close()
  return tables.map(lists, function(ids, i)
    local sequence = task:fork(task.sequence)
    table.insert(sequence.ids, ids[1])
    local later = scoring.append(task, sequence, tables.slice(ids, 2))
    task:drop(sequence)
    return tables.extend({ firsts[i] }, later)
  end)
end

---@type lt.Search
function choices.search(task, writer, chosen)
  local texts = assert(chosen.choices)
  local lists = tables.map(texts, function(text)
    return ids_of(chosen.caller, task.engine.model, writer.prompt, text)
  end)
  local logprobs = score_tokens(task, writer.prompt, lists)
  local totals = tables.map(logprobs, sum)
  local best = sampling.picker(chosen, writer.prompt.place)(memory.tensor({ totals }), 0) + 1
  writer:choose(texts[best], lists[best], logprobs[best])
  writer.finished.scores = {}
  for i, text in ipairs(texts) do
    writer.finished.scores[text] = totals[i]
  end
end

return choices
