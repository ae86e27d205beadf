--- `model:classify` and `model:rerank`: what a sequence classifier says of texts and of pairs.

local batches = require("lunatensor.tasks.batches")
local check = require("lunatensor.util.check")
local embedders = require("lunatensor.tasks.embedder")
local errors = require("lunatensor.util.errors")
local expect = require("lunatensor.models.expect")
local jobs = require("lunatensor.util.jobs")
local models = require("lunatensor.models.model")
local pooling = require("lunatensor.models.blocks.pooling")
local scores = require("lunatensor.tasks.scores")
local tables = require("lunatensor.util.tables")
local zero_shot = require("lunatensor.tasks.zero_shot")

local classify = {}

---@class lt.Classification
---@field label string
---@field score number
---@field scores table<string, number> by label
local Classification = { __name = "classification" }

function Classification:__tostring()
  return ("%s (%s)"):format(self.label, scores.text(self.score))
end

local FUNCTIONS = {
  softmax = scores.softmax,
  sigmoid = scores.sigmoid,
  none = function(logits)
    return logits
  end,
}

---@class lt.ClassifyOptions: lt.BatchOptions
---@field function_to_apply? "softmax"|"sigmoid"|"none" to the logits; by default as the config's problem needs
---@field candidate_labels? string[] zero-shot: the labels to choose from, for a model of entailment
---@field hypothesis_template? string zero-shot: a sentence with {} in the label's place; "This example is {}." by default
---@field multi_label? boolean zero-shot: score each label by itself, so that several can hold

local OPTIONS =
  tables.merge(batches.OPTIONS, zero_shot.OPTIONS, { function_to_apply = check.one_of(tables.sorted_keys(FUNCTIONS)) })

---@class lt.RerankOptions: lt.BatchOptions
---@field top_k? integer how many to give; all by default

local RERANK_OPTIONS = tables.merge(batches.OPTIONS, { top_k = check.positive_integer })

local function forward(model, inputs, spans)
  return model(tables.merge(inputs, { cls_positions = inputs.segments and spans.starts })).logits
end

local function logits_of(caller, model, rows, options)
  local pool = models.assembly(caller, model).recipe.pool
  local by_first_token = pool == pooling.first or pool == pooling.pooler
  local plan = { forward = forward, packed = by_first_token, batch_size = options.batch_size }
  rows = batches.numberize(
    caller,
    model,
    rows,
    { max_length = options.max_length, truncation = options.candidate_labels and "only_first" }
  )
  return batches.collect(caller, model, rows, plan)
end

local function usual_function(config)
  if config.problem_type == "regression" then return "none" end
  return (config.problem_type == "multi_label_classification" or config.num_labels == 1) and "sigmoid" or "softmax"
end

--- The best label of each row, with all the scores.
---@param model lt.Model
---@param input lt.Row|lt.Row[]
---@param options? lt.ClassifyOptions
---@return lt.Classification|lt.Classification[]
function classify.classify(model, input, options)
  expect.model("classify", model, "sequence_classification")
  options = check.options("classify", options, OPTIONS)
  local rows, is_single = expect.items("classify", input, expect.ROW)
  local labels = options.candidate_labels or model.labels
  local all_logits, to_scores
  if zero_shot.is_asked(options) then
    local pairs_logits = logits_of("classify", model, zero_shot.pairs(model, rows, options), options)
    all_logits, to_scores = zero_shot.logits(model, pairs_logits, options)
  else
    all_logits = logits_of("classify", model, rows, options)
    to_scores = FUNCTIONS[options.function_to_apply or usual_function(model.config)]
  end
  local results = tables.map(all_logits, function(logits)
    local values, best, by_label = to_scores(logits), scores.best(logits), {}
    for i, label in ipairs(labels) do
      by_label[label] = values[i]
    end
    jobs.pause()
    return setmetatable({ label = labels[best], score = values[best], scores = by_label }, Classification)
  end)
  return is_single and results[1] or results
end

---@class lt.RankedDocument
---@field index integer its place among the documents
---@field text string
---@field score number the one logit, or how far the second of two is above the first
local Ranked = { __name = "ranked document" }

function Ranked:__tostring()
  return ("%d: %s (%s)"):format(self.index, self.text, scores.text(self.score))
end

local function better(a, b)
  return a.score > b.score or (a.score == b.score and a.index < b.index)
end

--- The documents in the order in which a cross-encoder finds that they fit the query.
---@param model lt.Model
---@param query string
---@param documents string[]
---@param options? lt.RerankOptions
---@return lt.RankedDocument[]
function classify.rerank(model, query, documents, options)
  expect.model("rerank", model, "sequence_classification")
  check.argument("rerank", "the query", query, check.string)
  documents = check.argument("rerank", "the documents", documents, check.list_of(check.string))
  options = check.options("rerank", options, RERANK_OPTIONS)
  if #model.labels > 2 then errors.raise("rerank: needs a model with one or two labels, not %d", #model.labels) end
  local prompted = embedders.query_prompt(model.files) .. query
  local rows = tables.map(documents, function(document)
    return { text = prompted, pair = document }
  end)
  local ranked = tables.map(logits_of("rerank", model, rows, options), function(logits, index)
    local score = logits[2] and logits[2] - logits[1] or logits[1]
    return setmetatable({ index = index, text = documents[index], score = score }, Ranked)
  end)
  table.sort(ranked, better)
  return tables.slice(ranked, 1, options.top_k)
end

return classify
