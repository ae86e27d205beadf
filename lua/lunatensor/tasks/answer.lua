--- `model:answer`: the part of a text that answers a question, scored as transformers' pipeline does.

local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local expect = require("lunatensor.models.expect")
local jobs = require("lunatensor.util.jobs")
local scores = require("lunatensor.tasks.scores")
local tables = require("lunatensor.util.tables")
local windows = require("lunatensor.tasks.windows")

---@class lt.Answer
---@field text string empty if there is no answer
---@field score number the probability of its start times that of its end
---@field first? integer its bytes in the context, as `string.sub` takes them
---@field last? integer
local Answer = { __name = "answer" }

function Answer:__tostring()
  return self.text
end

---@class lt.AnswerOptions: lt.WindowOptions
---@field max_answer_len? integer in tokens; 15 by default
---@field handle_impossible_answer? boolean let the model say that the context has no answer

local OPTIONS = tables.merge(windows.OPTIONS, {
  max_answer_len = check.default(check.positive_integer, 15),
  handle_impossible_answer = check.boolean,
})

-- What models are trained with on SQuAD.
local USUAL_LENGTH = 384
local START, END, CONTEXT = 1, 2, 2

--- The probability that the answer starts, or ends, at each token. The class token stands for no answer.
local function probabilities(window, side, class_token)
  return scores.softmax(tables.map(window.sequences, function(sequence, i)
    return (sequence == CONTEXT or i == class_token) and window.logits[i][side] or -math.huge
  end))
end

local function best_span(window, starts, ends, longest)
  local best = { score = -1 }
  for first, sequence in ipairs(window.sequences) do
    for last = first, sequence == CONTEXT and math.min(first + longest - 1, #ends) or 0 do
      local score = starts[first] * ends[last]
      if score > best.score and window.sequences[last] == CONTEXT then
        best = { score = score, first = first, last = last }
      end
    end
  end
  return best
end

--- The last token in that direction that is a part of the same word.
local function word_edge(window, token, direction)
  while window.sequences[token + direction] == CONTEXT and window.words[token + direction] == window.words[token] do
    token = token + direction
  end
  return token
end

local function answer_in(context, row_windows, class_id, options)
  local best, nothing = { score = -1 }, math.huge
  for _, window in ipairs(row_windows) do
    local class_token = tables.find(window.input_ids, class_id)
    local starts, ends = probabilities(window, START, class_token), probabilities(window, END, class_token)
    local span = best_span(window, starts, ends, options.max_answer_len)
    if span.score > best.score then
      local first, last = window.starts[word_edge(window, span.first, -1)], window.ends[word_edge(window, span.last, 1)]
      first, last = windows.trim(context, first, last)
      best = { text = context:sub(first, last), score = span.score, first = first, last = last }
    end
    nothing = math.min(nothing, class_token and starts[class_token] * ends[class_token] or 0)
    jobs.pause()
  end
  if not best.text then errors.raise("answer: the context has no tokens") end
  if options.handle_impossible_answer and nothing > best.score then best = { text = "", score = nothing } end
  return setmetatable(best, Answer)
end

--- The answer to a question, or to each of a list of questions, in the context.
---@param model lt.Model
---@param input string|string[]
---@param context string
---@param options? lt.AnswerOptions
---@return lt.Answer|lt.Answer[]
return function(model, input, context, options)
  expect.model("answer", model, "question_answering")
  local questions, is_single = expect.items("answer", input, check.string)
  check.argument("answer", "the context", context, check.string)
  options = check.options("answer", options, OPTIONS)
  options.max_length = options.max_length or math.min(USUAL_LENGTH, model.tensorizer.settings.max_length or math.huge)
  local rows = tables.map(questions, function(question)
    return { text = question, pair = context }
  end)
  local class_id = expect.tokenizer("answer", model).cls_token_id
  local results = tables.map(windows.read("answer", model, rows, options), function(row_windows)
    return answer_in(context, row_windows, class_id, options)
  end)
  return is_single and results[1] or results
end
