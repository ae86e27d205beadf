--- What each head learns from a row: its tokens, which come from the model's tensorizer, and its labels.

local IGNORED = require("lunatensor.tensor.ignored_label")
local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local language = require("lunatensor.data.language")
local numbers = require("lunatensor.data.readers.numbers")
local tables = require("lunatensor.util.tables")

---@class lt.LearningTask
---@field head string
---@field tensorizer lt.Tensorizer
---@field labels string[] the names of the classes
---@field vocab_size? integer
---@field ids table<string, integer> by name
---@field takes_all boolean the loss is the user's own, which may read any field
---@field predicts_tokens boolean its labels are ids of tokens
---@field may_be_empty? boolean an example need hold nothing, since the row's texts are read elsewhere

--- Gives a row's examples, of which there is one unless a long row is cut into windows.
---@alias lt.Target fun(row: table, task: lt.LearningTask): lt.Example[]

---@type table<string, lt.Target>
local targets = {}

local MOST_OVERLAP = 128

local function class_id(label, task)
  local id = task.ids[type(label) == "boolean" and tostring(label) or label] or check.to_integer(label)
  if id and (id == IGNORED or #task.labels == 0 or task.labels[id + 1]) then return id end
  local names = table.concat(tables.slice(task.labels, 1, 20), ", ") .. (#task.labels > 20 and ", ..." or "")
  local message = "the label %s is neither one of the model's (%s) nor an id from 0 to %d"
  local hint = task.ids[tostring(label)] and ": to use it as a name, make it a string" or ""
  errors.raise(message .. hint, errors.describe(label), names, #task.labels - 1)
end

local function score(label)
  local number = type(label) == "string" and numbers.parse(label, ".") or label
  return check.argument("trainer", "a score", number, check.number) + 0.0
end

--- A list of names, or a number for each class.
local function several_labels(list, task)
  if type(list[1]) == "number" then
    if #list ~= #task.labels then errors.raise("it has %d numbers for %d labels", #list, #task.labels) end
    return tables.map(list, score)
  end
  local marks = tables.map(task.labels, function()
    return 0.0
  end)
  for _, name in ipairs(list) do
    marks[class_id(name, task) + 1] = 1.0
  end
  return marks
end

local function label_of(row)
  if row.label == nil then return row.labels end
  return row.label
end

local function without_labels(row, changes)
  if row.labels == nil and not changes then return row end
  local copy = tables.merge(row, changes)
  copy.labels = nil
  return copy
end

function targets.sequence_classification(row, task)
  local label = label_of(row)
  if tables.is_list(label) then
    label = several_labels(label, task)
  elseif label ~= nil then
    label = (#task.labels == 1 and score or class_id)(label, task)
  end
  return { { tokens = task.tensorizer:numberize(without_labels(row)), fields = { labels = label } } }
end

function targets.token_classification(row, task)
  if not (row.words or row.input_ids) then errors.raise("a token classifier learns from words and their labels") end
  local function id(label)
    return class_id(label, task)
  end
  local labels = row.labels and tables.map(check.argument("trainer", "its labels", row.labels, check.list), id)
  return { { tokens = task.tensorizer:numberize(tables.merge(row, { labels = labels })), fields = {} } }
end

-- In rows that were tokenized beforehand, a 0 in one of these lists marks a token that is not to be learnt.
local MASKS = { "attention_mask", "completion_mask", "assistant_masks", "loss_mask" }

local function with_masks(row)
  local labels = row.labels
  for _, name in ipairs(type(row.input_ids) == "table" and MASKS or {}) do
    local mask = row[name] ~= nil and check.argument("trainer", "its " .. name, row[name], check.list)
    -- Labels that were given already say what becomes of the padding.
    if mask and not (name == "attention_mask" and row.labels) then
      if #mask ~= #row.input_ids then errors.raise("its %s has %d items for %d ids", name, #mask, #row.input_ids) end
      labels = tables.map(labels or row.input_ids, function(label, i)
        return (mask[i] == 0 or mask[i] == false) and IGNORED or label
      end)
    end
  end
  return labels == row.labels and row or tables.merge(row, { labels = labels })
end

function targets.causal_lm(row, task)
  local continues = row.target ~= nil and row.input_ids == nil
  local tokens = continues and language.continuation(task.tensorizer, row) or task.tensorizer:numberize(with_masks(row))
  tokens.labels = tokens.labels or tokens.input_ids
  return { { tokens = tokens, fields = {} } }
end

function targets.masked_lm(row, task)
  local tokens, tokenizer = task.tensorizer:numberize(row), task.tensorizer.tokenizer
  if not (tokens.labels or tokenizer and tokenizer.mask_token_id) then
    errors.raise("it needs labels, since the model's tokenizer has no mask token")
  end
  return { { tokens = tokens, fields = {} } }
end

function targets.seq2seq_lm(row, task)
  local target = row.target or label_of(row)
  local labels = type(target) == "string" and task.tensorizer:numberize(target).input_ids or target
  if labels ~= nil then check.argument("trainer", "its target", labels, check.list_of(check.integer)) end
  return { { tokens = task.tensorizer:numberize(without_labels(row)), fields = { labels = labels } } }
end

local function answer_bytes(row)
  local answer = check.argument("trainer", "its answer", row.answer, check.string)
  local passage = check.argument("trainer", "its pair, the passage,", row.pair, check.string)
  local start =
    check.argument("trainer", "its answer_start", row.answer_start, check.default(check.positive_integer, 1))
  local first, last = passage:find(answer, start, true)
  if not first or (row.answer_start and first ~= start) then
    local place = row.answer_start and ("at byte %d of"):format(start) or "in"
    errors.raise("the answer %s is not %s the passage", errors.describe(answer), place)
  end
  return first, last
end

--- A window that lacks a part of the answer, or whose answer is empty, points at its first token, as transformers' examples do.
local function span(tokens, first, last)
  local from, to, begins_before, ends_after
  for i, sequence in ipairs(tokens.sequences) do
    if sequence == 2 then
      begins_before, ends_after = begins_before or tokens.starts[i] <= first, tokens.ends[i] >= last
      if tokens.ends[i] >= first and tokens.starts[i] <= last then
        from, to = from or i, i
      end
    end
  end
  local whole = from and begins_before and ends_after and first <= last
  return { start_positions = whole and from - 1 or 0, end_positions = whole and to - 1 or 0 }
end

function targets.question_answering(row, task)
  if row.start_positions then return { { tokens = task.tensorizer:numberize(row), fields = {} } } end
  local first, last = answer_bytes(row)
  local stride = math.min(MOST_OVERLAP, math.floor((task.tensorizer.settings.max_length or 0) / 4))
  return tables.map(task.tensorizer:windows(row, { offsets = true, stride = stride }), function(tokens)
    local kept = { input_ids = tokens.input_ids, token_type_ids = tokens.token_type_ids, language = tokens.language }
    return { tokens = kept, fields = span(tokens, first, last) }
  end)
end

function targets.multiple_choice(row, task)
  local choices, label =
    check.argument("trainer", "its choices", row.choices, check.list_of(check.string)), label_of(row)
  local own = { labels = choices, ids = {} }
  local tokens = tables.map(choices, function(choice, position)
    own.ids[choice] = position - 1
    return task.tensorizer:numberize(without_labels(row, { pair = choice }))
  end)
  return { { tokens = tokens[1], choices = tokens, fields = { labels = label and class_id(label, own) } } }
end

--- For a model without a head and for a user's module: labels are taken as they are, but for names.
function targets.base(row, task)
  local label, has_tokens = label_of(row), row.input_ids or row.messages or row.words
  has_tokens = has_tokens or row.text and task.tensorizer.tokenizer
  local by_token = has_tokens and tables.is_list(row.labels) and #row.labels == #(row.input_ids or row.words or {})
  if by_token then return targets.token_classification(row, task) end
  if type(label) == "string" then label = class_id(label, task) end
  return {
    { tokens = has_tokens and task.tensorizer:numberize(without_labels(row)) or nil, fields = { labels = label } },
  }
end

return targets
