--- `model:perplexity`: how surprised a causal language model is by a text of any length.

local Engine = require("lunatensor.generation.engine")
local adapters = require("lunatensor.nn.adapters")
local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local expect = require("lunatensor.models.expect")
local scoring = require("lunatensor.generation.search.scoring")
local tables = require("lunatensor.util.tables")

---@class lt.PerplexityOptions
---@field max_length? integer the tokens in a window; by default the model's positions, up to 2,048
---@field stride? integer how far a window is from the last; by default its length

local OPTIONS = { max_length = check.positive_integer, stride = check.positive_integer }

local LONGEST_USUAL_WINDOW = 2048

--- Each token but the first is predicted once, by the first window that holds the token before it.
local function log_likelihood(task, ids, length, stride)
  local total, first, known = 0, 1, 1
  while known < #ids do
    local last = math.min(first + length, #ids)
    local window = task:open(tables.slice(ids, first, known))
    for _, logprob in ipairs(scoring.append(task, window, tables.slice(ids, known + 1, last))) do
      total = total + logprob
    end
    first, known = first + stride, last
  end
  task.sequence:close()
  return total
end

--- The exponential of the mean loss of a text's tokens; or a list of those for a list of texts.
---@param model lt.Model
---@param input lt.Row|lt.Row[]
---@param options? lt.PerplexityOptions
---@return number|number[]
return function(model, input, options)
  expect.model("perplexity", model, "causal_lm")
  options = check.options("perplexity", options, OPTIONS)
  expect.length("perplexity", model, options.max_length)
  local length = options.max_length or math.min(expect.positions(model), LONGEST_USUAL_WINDOW)
  if (options.stride or 0) > length then
    errors.raise("perplexity: a stride of %d would skip tokens, since a window has %d", options.stride, length)
  end
  local rows, is_single = expect.items("perplexity", input, expect.ROW)
  local adapter = adapters.pin("perplexity", model)
  local results = tables.map(rows, function(row, number)
    local ids = model.tensorizer:numberize(row, { truncation = false }).input_ids
    if #ids < 2 then errors.raise("perplexity: needs 2 tokens or more, and text %d has %d", number, #ids) end
    local total = Engine.of(model):run(adapter, function(task)
      return log_likelihood(task, ids, length, options.stride or length)
    end)
    if total - total ~= 0 then
      errors.raise("perplexity: the model gave values that are not finite for text %d", number)
    end
    return math.exp(-total / (#ids - 1))
  end)
  return is_single and results[1] or results
end
