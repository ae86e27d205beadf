--- `model:generate` and `model:stream`. A search writes into drafts, a step at a time, from what a context gives it.

local ReplyWriter = require("lunatensor.generation.reply_writer")
local check = require("lunatensor.util.check")
local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local expect = require("lunatensor.models.expect")
local jobs = require("lunatensor.util.jobs")
local new_stream = require("lunatensor.generation.stream")
local options = require("lunatensor.generation.options")
local programs = require("lunatensor.models.programs")
local prompts = require("lunatensor.generation.prompts")
local random = require("lunatensor.tensor.ops.random")
local readers = require("lunatensor.generation.reader")
local shuffle = require("lunatensor.util.shuffle")
local tables = require("lunatensor.util.tables")

--- Gives the function that takes one step. It is called until every draft is finished.
---@alias lt.Search fun(context: lt.DecodingContext, drafts: lt.ReplyWriter[], chosen: lt.Generation): fun()

local generation = {}

--- The options for one call. Without a seed, sampling takes one from the random numbers that `lt.seed` sets.
---@param caller string
---@param model lt.Model
---@param given? lt.GenerateOptions
---@return lt.Generation
function generation.prepare(caller, model, given)
  expect.model(caller, model, "causal_lm", "seq2seq_lm")
  local chosen = options.resolve(caller, model, given)
  if chosen.do_sample and not chosen.seed then
    chosen.seed = shuffle.generator(compat.unpack(random.key():totable()))(2000000000)
  end
  return chosen
end

local function strategy(chosen)
  return chosen.choices and "choices" or chosen.num_beams > 1 and "beams" or "sampling"
end

---@type lt.Search
function generation.search(context, drafts, chosen)
  return require("lunatensor.generation.search." .. strategy(chosen)).search(context, drafts, chosen)
end

--- Searches until every draft is finished.
---@param context lt.DecodingContext
---@param drafts lt.ReplyWriter[]
---@param chosen lt.Generation
function generation.complete(context, drafts, chosen)
  local step = generation.search(context, drafts, chosen)
  for _, draft in ipairs(drafts) do
    while not draft.finished do
      step()
    end
  end
end

local function new_draft(model, row, number, chosen)
  local prompt = prompts.of_row(model, row, chosen)
  prompt.row = number
  jobs.pause()
  return ReplyWriter.new(model, prompt, chosen)
end

--- Continues a prompt, or each of a list of prompts.
---@param model lt.Model
---@param input lt.Row|lt.Row[]
---@param given? lt.GenerateOptions
---@return lt.Reply|lt.Reply[]
function generation.generate(model, input, given)
  local chosen = generation.prepare("generate", model, given)
  local rows, is_single = expect.items("generate", input, expect.ROW)
  local drafts = tables.map(rows, function(row, number)
    return new_draft(model, row, number, chosen)
  end)
  local context = readers.new(model, programs.adapter("generate", model))
  local together = strategy(chosen) == "sampling" and chosen.batch_size or 1
  errors.finally(function()
    for first = 1, #drafts, together do
      generation.complete(context, tables.slice(drafts, first, first + together - 1), chosen)
    end
  end, function()
    context:close()
  end)
  local replies = tables.map(drafts, function(draft)
    return draft.finished
  end)
  return is_single and replies[1] or replies
end

--- Continues one prompt, as an iterator over pieces of whole characters.
---@param model lt.Model
---@param input lt.Row
---@param given? lt.GenerateOptions
---@return lt.Stream, nil, nil, lt.Stream
function generation.stream(model, input, given)
  local chosen = generation.prepare("stream", model, given)
  expect.tokenizer("stream", model)
  local draft = new_draft(model, check.argument("stream", "the prompt", input, expect.ROW), 1, chosen)
  local context = readers.new(model, programs.adapter("stream", model))
  local step = generation.search(context, { draft }, chosen)
  return new_stream(draft, {
    step = step,
    release = function()
      context:close()
    end,
  })
end

return generation
