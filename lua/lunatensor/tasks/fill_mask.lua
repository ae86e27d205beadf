--- `model:fill_mask`: the likeliest tokens in the place of a text's mask token.

local batches = require("lunatensor.tasks.batches")
local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local expect = require("lunatensor.models.expect")
local scores = require("lunatensor.tasks.scores")
local tables = require("lunatensor.util.tables")

---@class lt.Filling
---@field token string its text
---@field id integer
---@field score number its probability
---@field text string the whole text with it in place
local Filling = { __name = "filling" }

function Filling:__tostring()
  return ("%s (%s)"):format(self.text, scores.text(self.score))
end

---@class lt.FillMaskOptions: lt.BatchOptions
---@field top_k? integer 5 by default

local OPTIONS = tables.merge(batches.OPTIONS, { top_k = check.default(check.positive_integer, 5) })

--- The head, which is as wide as the vocabulary, reads the masks alone.
local function forward(model, inputs, spans, wanted)
  local is_mask = inputs.input_ids:eq(wanted.mask_id):to("int64"):unsqueeze(3)
  local places = spans.starts + batches.by_row(is_mask, spans):squeeze(3):argmax(2)
  local logits = model:read_out(batches.at(model:run_backbone(inputs).last_hidden_state, places))
  return logits:softmax(2):topk(wanted.count, 2)
end

local function expect_one_mask(tokenizer, row, number)
  local count = 0
  for _, id in ipairs(row.input_ids) do
    if id == tokenizer.mask_token_id then count = count + 1 end
  end
  if count == 1 then return end
  local cut = row.truncated > 0 and " in its first " .. #row.input_ids .. " tokens" or ""
  errors.raise("fill_mask: text %d must hold %s once%s, not %d times", number, tokenizer.mask_token, cut, count)
end

--- The user's own text stays as it is around the mask. The token is read after another, to learn its spacing.
local function filling(tokenizer, text, row, id, score)
  local first, last = text:find(tokenizer.mask_token, 1, true)
  local previous = row.input_ids[tables.find(row.input_ids, tokenizer.mask_token_id) - 1]
  local decoder = tokenizer:decoder({ after = { previous } })
  local token = (decoder:push(id) .. decoder:finish()):gsub("^ (.)", "%1")
  local whole = first and text:sub(1, first - 1) .. token .. text:sub(last + 1) or text
  return setmetatable({ token = token, id = id, score = score, text = whole }, Filling)
end

--- For each text, a list of fillings, the likeliest first.
---@param model lt.Model
---@param input string|string[]
---@param options? lt.FillMaskOptions
---@return lt.Filling[]|lt.Filling[][]
return function(model, input, options)
  expect.model("fill_mask", model, "masked_lm")
  options = check.options("fill_mask", options, OPTIONS)
  local tokenizer, texts, is_single =
    expect.tokenizer("fill_mask", model), expect.items("fill_mask", input, check.string)
  if not tokenizer.mask_token then errors.raise("fill_mask: the tokenizer has no mask token") end
  local rows, results = batches.numberize("fill_mask", model, texts, { max_length = options.max_length }), {}
  for number, row in ipairs(rows) do
    expect_one_mask(tokenizer, row, number)
  end
  local wanted = { mask_id = tokenizer.mask_token_id, count = math.min(options.top_k, model.config.vocab_size) }
  local plan = { forward = forward, argument = wanted, batch_size = options.batch_size }
  batches.run("fill_mask", model, rows, plan, function(numbers, probabilities, ids)
    probabilities = probabilities:totable()
    for i, best in ipairs(ids:totable()) do
      local text, row = texts[numbers[i]], rows[numbers[i]]
      results[numbers[i]] = tables.map(best, function(id, rank)
        return filling(tokenizer, text, row, id, probabilities[i][rank])
      end)
    end
  end)
  return is_single and results[1] or results
end
