--- Labels that stand in where rows have none, so that predicting takes the very path of evaluating.

local jobs = require("lunatensor.util.jobs")
local tables = require("lunatensor.util.tables")

local placeholders = {}

local function has_any(row, names)
  for _, name in ipairs(names) do
    if row[name] ~= nil then return true end
  end
  return false
end

local LABELS, TEXTS = { "label", "labels" }, { "target", "completion", "output", "labels", "conversations" }

local function for_generator(row)
  local messages = type(row.messages) == "table" and row.messages
  if has_any(row, TEXTS) or messages and (messages[#messages] or {}).role == "assistant" then return nil end
  if messages then
    return { messages = tables.extend(tables.slice(messages, 1), { { role = "assistant", content = "" } }) }
  end
  return { [row.instruction and "output" or row.prompt and "completion" or "target"] = "" }
end

--- By head, or for generated texts: the fields that a row lacks, or nil.
---@type table<string, fun(row: table, learner: lt.Learner, like: lt.Examples?): table?>
local MISSING = { generated = for_generator }

function MISSING.sequence_classification(row, learner)
  return not has_any(row, LABELS) and { label = learner.several_labels and {} or 0 } or nil
end

function MISSING.multiple_choice(row)
  return not has_any(row, LABELS) and { label = 0 } or nil
end

function MISSING.token_classification(row)
  if has_any(row, { "labels", "ner_tags", "tags" }) then return nil end
  return { labels = tables.map(row.words or row.tokens or row.input_ids or {}, function()
    return 0
  end) }
end

function MISSING.question_answering(row)
  return not has_any(row, { "answer", "answers", "start_positions", "paragraphs" }) and { answer = "" } or nil
end

--- For a module of the user's own, the first training row lends its label.
function MISSING.base(row, _, like)
  local labels = like and like.store.fields.labels
  return labels and not has_any(row, LABELS) and { label = labels[1] } or nil
end

--- The rows with a label each, and whether all had their own.
---@param rows lt.Row[]
---@param learner lt.Learner
---@param options lt.TrainerSettings
---@param like? lt.Examples the training rows
---@return lt.Row[], boolean
function placeholders.fill(rows, learner, options, like)
  local missing, labelled = MISSING[options.predict_with_generate and "generated" or learner.head], true
  local filled = jobs.map(rows, function(given)
    local row = type(given) == "string" and { text = given } or given --[[@as table]]
    local fields = missing and type(row) == "table" and missing(row, learner, like)
    labelled = labelled and not fields
    return fields and tables.merge(row, fields) or row
  end)
  return filled, labelled
end

return placeholders
