--- `model:generate`, `stream`, `start` and `advance`: the engine's clients for a prompt without a chat.

local Engine = require("lunatensor.generation.engine")
local History = require("lunatensor.generation.history")
local ReplyWriter = require("lunatensor.generation.reply_writer")
local adapters = require("lunatensor.nn.adapters")
local check = require("lunatensor.util.check")
local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local expect = require("lunatensor.models.expect")
local jobs = require("lunatensor.util.jobs")
local models = require("lunatensor.models.model")
local new_stream = require("lunatensor.generation.stream")
local new_turn = require("lunatensor.generation.turn")
local options = require("lunatensor.generation.options")
local prompts = require("lunatensor.generation.prompts")
local random = require("lunatensor.tensor.ops.random")
local replies = require("lunatensor.generation.replies")
local shuffle = require("lunatensor.util.shuffle")
local tables = require("lunatensor.util.tables")

local generation = {}

--- The options for one call. Without a seed, sampling takes one from the random numbers that `lt.seed` sets.
---@param caller string
---@param model lt.Model
---@param given? lt.GenerateOptions
---@param adapter? string|false for a call that names none
---@return lt.Generation
function generation.prepare(caller, model, given, adapter)
  expect.model(caller, model, "causal_lm", "seq2seq_lm")
  if next(models.source_inputs(model)) then errors.raise("%s: this model listens: use model:transcribe", caller) end
  local chosen = options.resolve(caller, model, given)
  if chosen.adapter ~= nil then adapter = chosen.adapter end
  chosen.pinned = adapters.pin(caller, model, adapter)
  if caller ~= "generate" and chosen.num_return_sequences > 1 then
    errors.raise("%s: gives one reply, so num_return_sequences must be 1", caller)
  end
  if chosen.do_sample and not chosen.seed then
    chosen.seed = shuffle.generator(compat.unpack(random.key():totable()))(2000000000)
  end
  return chosen
end

--- A writer for each of the replies to the prompt at that place in the caller's list.
local function new_writers(model, row, number, chosen)
  local prompt, count, writers = prompts.of_row(model, row, chosen), chosen.num_return_sequences, {}
  for i = 1, count do
    writers[i] =
      ReplyWriter.new(model, tables.merge(prompt, { row = number, place = (number - 1) * count + i }), chosen)
  end
  jobs.pause()
  return writers
end

--- The work of each task. One beam search writes all the replies to its prompt.
local function plan_tasks(by_prompt, chosen)
  local plans, searches_beams = {}, replies.strategy(chosen) == "beams"
  for _, writers in ipairs(by_prompt) do
    for i = 1, searches_beams and 1 or #writers do
      plans[#plans + 1] = function(task)
        replies.write(task, writers[i], chosen, searches_beams and tables.slice(writers, 2) or nil)
      end
    end
  end
  return plans
end

--- Runs up to `width` tasks at once, and starts the next as soon as one is over. The first error ends them all.
local function run_all(engine, adapter, plans, width)
  local running, spawned = {}, 0
  local function is_done()
    for i = #running, 1, -1 do
      if running[i]:is_over() then
        running[i]:result()
        table.remove(running, i):close()
      end
    end
    while spawned < #plans and #running < width do
      spawned = spawned + 1
      running[#running + 1] = engine:spawn(adapter, plans[spawned])
    end
    if running[1] then running[1]:report() end
    return #running == 0
  end
  errors.finally(engine.drive, function()
    for _, task in ipairs(running) do
      task:close()
    end
  end, engine, is_done)
end

local function reply_of(writer)
  return writer.finished
end

--- Continues a prompt, or each of a list of prompts.
---@param model lt.Model
---@param input lt.Row|lt.Row[] a text, a table such as `{ messages = ... }`, or a list of those
---@param given? lt.GenerateOptions
---@return lt.Reply|lt.Reply[]|lt.Reply[][] # with `num_return_sequences` above 1, a list in place of each reply
function generation.generate(model, input, given)
  local chosen = generation.prepare("generate", model, given)
  local rows, is_single = expect.items("generate", input, expect.ROW)
  local by_prompt = tables.map(rows, function(row, number)
    return new_writers(model, row, number, chosen)
  end)
  local width = replies.strategy(chosen) == "sampling" and chosen.batch_size or 1
  run_all(Engine.of(model), chosen.pinned, plan_tasks(by_prompt, chosen), width)
  local results = tables.map(by_prompt, function(writers)
    return #writers > 1 and tables.map(writers, reply_of) or writers[1].finished
  end)
  return is_single and results[1] or results
end

local function keeping_prefix(engine)
  return function(_, sequence)
    engine.store:keep(sequence)
  end
end

--- Continues one prompt, as an iterator over pieces of whole characters.
---@param model lt.Model
---@param input lt.Row a text, or a table such as `{ messages = ... }`
---@param given? lt.GenerateOptions
---@return lt.Stream, nil, nil, lt.Stream
function generation.stream(model, input, given)
  local chosen, engine = generation.prepare("stream", model, given), Engine.of(model)
  expect.tokenizer("stream", model)
  local writer = new_writers(model, check.argument("stream", "the prompt", input, expect.ROW), 1, chosen)[1]
  return new_stream(engine, writer, chosen, { conclude = keeping_prefix(engine) })
end

--- Begins to continue one prompt, and returns at once. `model:advance` does the work.
---@param model lt.Model
---@param input lt.Row a text, or a table such as `{ messages = ... }`
---@param given? lt.GenerateOptions
---@return lt.Turn
function generation.start(model, input, given)
  local chosen, engine = generation.prepare("start", model, given), Engine.of(model)
  local row = History.copy(check.argument("start", "the prompt", input, expect.ROW))
  local function prepare()
    return new_writers(model, row, 1, chosen)[1]
  end
  return new_turn(engine, chosen, { prepare = prepare, conclude = keeping_prefix(engine) })
end

--- Works for about that long on all the turns that were started on the model, together. True when none is left.
---@param model lt.Model
---@param seconds number
---@return boolean
function generation.advance(model, seconds)
  expect.model("advance", model, "causal_lm", "seq2seq_lm")
  return Engine.of(model):advance(check.argument("advance", "the time in seconds", seconds, jobs.SECONDS))
end

return generation
