--- Zero-shot classification (Yin et al., 2019): a model of entailment reads the text beside a hypothesis for each label.

local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local scores = require("lunatensor.tasks.scores")

local zero_shot = {}

--- Its options of `classify`, for `check`.
zero_shot.OPTIONS = {
  candidate_labels = check.list_of(check.string),
  hypothesis_template = check.kind("a sentence with {} in it", function(template)
    return type(template) == "string" and template:find("{}", 1, true)
  end),
  multi_label = check.boolean,
}

--- Whether the options ask for it. Raises if they do so by halves.
---@param options lt.ClassifyOptions
---@return boolean
function zero_shot.is_asked(options)
  local labels, seen = options.candidate_labels, {}
  if not labels and (options.hypothesis_template or options.multi_label ~= nil) then
    errors.raise("classify: hypothesis_template and multi_label need candidate_labels")
  end
  if labels and (not labels[1] or options.function_to_apply) then
    errors.raise("classify: candidate_labels needs at least one label, and cannot go with function_to_apply")
  end
  for _, label in ipairs(labels or {}) do
    if seen[label] then errors.raise("classify: the label %s is there twice", errors.describe(label)) end
    seen[label] = true
  end
  return labels ~= nil
end

--- The places of entailment and of contradiction among the model's labels, as transformers finds them.
local function verdicts(model)
  for place, label in ipairs(model.labels) do
    if label:lower():find("^entail") and #model.labels > 1 then return place, place == 1 and #model.labels or 1 end
  end
  errors.raise("classify: candidate_labels needs a model with the label 'entailment', such as facebook/bart-large-mnli")
end

--- A row for each text and label.
---@param model lt.Model
---@param rows lt.Row[]
---@param options lt.ClassifyOptions
---@return lt.Row[]
function zero_shot.pairs(model, rows, options)
  verdicts(model)
  local before, after = (options.hypothesis_template or "This example is {}."):match("^(.-){}(.*)$")
  local all = {}
  for _, row in ipairs(rows) do
    local text = type(row) == "table" and not row.pair and row.text or row
    if type(text) ~= "string" then errors.raise("classify: with candidate_labels, each row must be one text") end
    for _, label in ipairs(options.candidate_labels) do
      all[#all + 1] = { text = text, pair = before .. label .. after }
    end
  end
  return all
end

--- For each text a logit for each label, and the function that makes scores of those.
---@param model lt.Model
---@param by_pair number[][] the model's logits for `pairs`
---@param options lt.ClassifyOptions
---@return number[][], fun(logits: number[]): number[]
function zero_shot.logits(model, by_pair, options)
  local entails, contradicts = verdicts(model)
  local count, by_text = #options.candidate_labels, {}
  local apart = options.multi_label or count == 1
  for i, logits in ipairs(by_pair) do
    local text = math.ceil(i / count)
    by_text[text] = by_text[text] or {}
    table.insert(by_text[text], logits[entails] - (apart and logits[contradicts] or 0))
  end
  return by_text, apart and scores.sigmoid or scores.softmax
end

return zero_shot
