--- What `lunatensor train` makes of a file's labels: classes, or scores to regress on. A CSV file has only strings where
--- JSON has numbers and booleans, and both must train alike.

local IGNORED = require("lunatensor.tensor.ignored_label")
local check = require("lunatensor.util.check")
local numbers = require("lunatensor.data.readers.numbers")
local tables = require("lunatensor.util.tables")

local training_labels = {}

local WORD_LABELS = { "labels", "ner_tags", "tags" }

--- The field that has the labels of a row's words, if it has words and labels.
---@param row table
---@return string?
function training_labels.word_field(row)
  for _, field in ipairs((row.words or row.tokens) and WORD_LABELS or {}) do
    if row[field] then return field end
  end
end

local function score_of(label)
  if type(label) == "string" then return numbers.parse(label, ".") or numbers.parse(label, ",") end
  return type(label) == "number" and label or nil
end

--- As in transformers' examples: they are all numbers, and not all whole.
local function are_scores(rows, field)
  local has_fraction = false
  for _, row in ipairs(rows) do
    local score = score_of(row[field])
    if not score then return false end
    has_fraction = has_fraction or score % 1 ~= 0
  end
  return has_fraction
end

--- Whether each row has a number from 0 to 1 for each class, rather than a list of its classes.
local function are_marks(rows, field)
  for _, row in ipairs(rows) do
    local marks = check.list_of(check.fraction).accept(row[field])
    if not marks or #marks < 2 or #marks ~= #rows[1][field] then return false end
  end
  return true
end

local function each_label(label, convert)
  if label == nil then return nil end
  return tables.is_list(label) and tables.map(label, convert) or convert(label)
end

local function name_of(label)
  if label == IGNORED or type(label) == "table" then return label end
  return check.to_integer(label) and ("%d"):format(label) or tostring(label)
end

--- Integers in the order of their size, so that ids from 0 keep their places, and then names bytewise.
local function class_names(rows, field)
  local seen = {}
  for _, row in ipairs(rows) do
    each_label(row[field], function(label)
      if label ~= IGNORED then seen[check.to_integer(label) or tostring(label)] = true end
    end)
  end
  return tables.map(tables.sorted_keys(seen), name_of)
end

--- The labels for the model, and a function that makes a data set's labels fit them.
---@param rows lt.Dataset
---@param field string
---@param problem? "classes"|"scores" what they are, if the user has said so
---@return (string|integer)[], fun(rows: lt.Dataset): lt.Dataset
function training_labels.choose(rows, field, problem)
  local function converter(convert)
    return function(data)
      return data:map(function(row)
        row[field] = each_label(row[field], convert)
      end)
    end
  end
  local function as_score(label)
    return score_of(label) or label
  end
  if problem == "scores" or not problem and are_scores(rows, field) then return { "score" }, converter(as_score) end
  if field == "label" and are_marks(rows, field) then
    return tables.map(rows[1].label, function(_, position)
      return position - 1
    end), converter(as_score)
  end
  return class_names(rows, field), converter(name_of)
end

return training_labels
