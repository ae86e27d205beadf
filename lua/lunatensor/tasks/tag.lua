--- `model:tag`: the entities that a token classifier finds in a text.

local check = require("lunatensor.util.check")
local expect = require("lunatensor.models.expect")
local jobs = require("lunatensor.util.jobs")
local scores = require("lunatensor.tasks.scores")
local tables = require("lunatensor.util.tables")
local windows = require("lunatensor.tasks.windows")

---@class lt.Entity
---@field label string without a prefix such as B- or I-
---@field score number the mean of its words' probabilities
---@field text string
---@field first integer its bytes, as `string.sub` takes them
---@field last integer
local Entity = { __name = "entity" }

function Entity:__tostring()
  return ("%s: %s (%s)"):format(self.label, self.text, scores.text(self.score))
end

---@class lt.TagOptions: lt.WindowOptions
---@field aggregation_strategy? "first"|"simple"|"none" label words by their first token; label tokens; and don't join
---@field ignore_labels? string[] { "O" } by default

local OPTIONS = tables.merge(windows.OPTIONS, {
  aggregation_strategy = check.default(check.one_of({ "first", "simple", "none" }), "first"),
  ignore_labels = check.default(check.list_of(check.string), { "O" }),
})

--- Each token of the text once. Where two windows overlap, each has the half that is nearer to its middle.
local function tokens_of(row_windows, stride)
  local tokens = {}
  for number, window in ipairs(row_windows) do
    local own = {}
    for i, sequence in ipairs(window.sequences) do
      if sequence > 0 then
        own[#own + 1] =
          { logits = window.logits[i], word = window.words[i], first = window.starts[i], last = window.ends[i] }
      end
    end
    local first = number > 1 and math.floor(stride / 2) + 1 or 1
    tables.extend(tokens, tables.slice(own, first, number < #row_windows and #own - math.ceil(stride / 2) or #own))
    jobs.pause()
  end
  return tokens
end

local function words_of(tokens)
  local words = {}
  for _, token in ipairs(tokens) do
    local word = words[#words]
    if word and word.word == token.word then
      word.last = token.last
    else
      words[#words + 1] = token
    end
  end
  return words
end

-- In the BIO, BIOES and BILOU schemes, the prefixes that begin an entity and those that end one.
local BEGINS, ENDS = { B = true, S = true, U = true }, { E = true, L = true, S = true, U = true }

--- Runs of units of one kind, each with the sum of its scores.
local function runs_of(units, labels, joins)
  local runs, open = {}, nil
  for _, unit in ipairs(units) do
    local best = scores.best(unit.logits)
    local prefix, kind = labels[best]:match("^([BIELSU])%-(.+)")
    kind = joins and kind or labels[best]
    if not open or open.label ~= kind or BEGINS[prefix] then
      open = { label = kind, first = unit.first, total = 0, count = 0 }
      runs[#runs + 1] = open
    end
    open.last, open.total, open.count = unit.last, open.total + scores.softmax(unit.logits)[best], open.count + 1
    if ENDS[prefix] or not joins then open = nil end
    jobs.pause()
  end
  return runs
end

local function entities_of(text, runs, ignored)
  local entities = {}
  for _, run in ipairs(runs) do
    if not tables.find(ignored, run.label) then
      local first, last = windows.trim(text, run.first, run.last)
      local fields =
        { label = run.label, score = run.total / run.count, text = text:sub(first, last), first = first, last = last }
      entities[#entities + 1] = setmetatable(fields, Entity)
    end
  end
  return entities
end

--- For each text, its entities in order.
---@param model lt.Model
---@param input string|string[]
---@param options? lt.TagOptions
---@return lt.Entity[]|lt.Entity[][]
return function(model, input, options)
  expect.model("tag", model, "token_classification")
  options = check.options("tag", options, OPTIONS)
  local strategy, texts, is_single = options.aggregation_strategy, expect.items("tag", input, check.string)
  local by_text, stride = windows.read("tag", model, texts, options)
  local results = tables.map(texts, function(text, i)
    local tokens = tokens_of(by_text[i], stride)
    local runs = runs_of(strategy == "first" and words_of(tokens) or tokens, model.labels, strategy ~= "none")
    return entities_of(text, runs, options.ignore_labels)
  end)
  return is_single and results[1] or results
end
