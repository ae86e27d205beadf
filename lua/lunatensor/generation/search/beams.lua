--- Beam search for one prompt, step for step as transformers does it. Beams share the blocks of their common start.

local Chain = require("lunatensor.generation.processors")
local errors = require("lunatensor.util.errors")
local join = require("lunatensor.tensor.ops.join")
local memory = require("lunatensor.tensor.memory")
local tables = require("lunatensor.util.tables")

---@class lt.Beam
---@field ids integer[]
---@field logprobs number[]
---@field total number the sum of its tokens' scores
---@field chain lt.ProcessorChain
---@field sequence? lt.Sequence while it runs
---@field parent? lt.Beam until it has a sequence
---@field score? number once it has ended: the total, under the length penalty

local beams = {}

local function appended(list, item)
  return tables.extend(tables.slice(list, 1), { item })
end

local function close_all(list)
  for _, x in ipairs(list) do
    x:close()
  end
end

--- The best continuations of all beams: their totals, their places in [beams * vocabulary], and their own scores.
local function best_continuations(running, logits, count, remaining)
  local joined = join.cat(logits, 1)
  local logprobs = joined:log_softmax(2)
  local processed = tables.map(running, function(beam, row)
    return beam.chain:apply(logprobs:slice(1, row, row):clone(), remaining)
  end)
  local before = memory.tensor(tables.map(running, function(beam)
    return { beam.total }
  end))
  local totals = join.cat(processed, 1):add_(before)
  local best, places = totals:view({ -1 }):topk(count)
  local own = logprobs:view({ -1 }):index_select(1, places):totable()
  close_all(tables.extend(tables.extend(processed, logits), { joined, logprobs, totals }))
  return best:totable(), places:totable(), own
end

--- Enough of them, the best first, to leave `num_beams` open even if every beam's end tokens are among them.
local function candidates(running, logits, chosen, remaining)
  local vocabulary, found = logits[1]:size(2), {}
  local count = math.min(math.max(2, 1 + #chosen.eos_token_id) * chosen.num_beams, #running * vocabulary)
  local totals, places, logprobs = best_continuations(running, logits, count, remaining)
  for i, total in ipairs(totals) do
    local parent, id = running[math.floor(places[i] / vocabulary) + 1], places[i] % vocabulary
    if total > -math.huge then
      local beam = { ids = appended(parent.ids, id), logprobs = appended(parent.logprobs, logprobs[i]), total = total }
      found[#found + 1], beam.parent, beam.chain = beam, parent, parent.chain:fork()
      beam.chain:accept(id)
    end
  end
  return found
end

--- Keeps the best `num_beams` that have ended, in order.
local function keep(ended, beam, chosen)
  beam.score = beam.total / (#beam.ids) ^ chosen.length_penalty
  local place = #ended + 1
  while place > 1 and ended[place - 1].score < beam.score do
    place = place - 1
  end
  table.insert(ended, place, beam)
  ended[chosen.num_beams + 1] = nil
end

local function can_improve(running, ended, chosen, budget)
  local best = running[1]
  if not best or #ended < chosen.num_beams then return best ~= nil end
  if chosen.early_stopping == true then return false end
  local length = chosen.early_stopping == "never" and chosen.length_penalty > 0 and budget or #best.ids
  return best.total / length ^ chosen.length_penalty > ended[#ended].score
end

local function write(writer, beam, chosen)
  if not beam then errors.raise("%s: the options leave beam search no token to go on with", chosen.caller) end
  for i, id in ipairs(beam.ids) do
    if not writer.finished then writer:push(id, beam.logprobs[i], i == #beam.ids and beam.chain:done()) end
  end
  writer.finished.score = beam.score
end

--- Gives the open beams their parents' sequences, and the parents' up.
local function branch(task, open, parents)
  for _, beam in ipairs(open) do
    beam.sequence, beam.parent = task:fork(beam.parent.sequence), nil
    table.insert(beam.sequence.ids, beam.ids[#beam.ids])
  end
  for _, parent in ipairs(parents) do
    task:drop(parent.sequence)
  end
  return open
end

local function sequence_of(beam)
  return beam.sequence
end

--- Writes the best beam, and the next best with any further writers.
---@type lt.Search
function beams.search(task, writer, chosen, further)
  local prompt, ended = writer.prompt, {}
  local chain = Chain.new(task.engine.model, prompt, chosen)
  local running =
    { { ids = {}, logprobs = {}, total = 0, chain = chain, sequence = task:open(prompt.ids, prompt.source) } }
  repeat
    local logits, open = task:read(tables.map(running, sequence_of), 1), {}
    for rank, beam in ipairs(candidates(running, logits, chosen, prompt.budget - #running[1].ids)) do
      if not (writer:would_end(beam.ids) or beam.chain:done()) then
        open[#open + 1] = beam
      elseif rank <= chosen.num_beams then
        keep(ended, beam, chosen)
      end
    end
    running = branch(task, tables.slice(open, 1, chosen.num_beams), running)
  until not can_improve(running, ended, chosen, prompt.budget)
  for rank, each in ipairs(tables.extend({ writer }, further or {})) do
    write(each, ended[rank], chosen)
  end
end

return beams
