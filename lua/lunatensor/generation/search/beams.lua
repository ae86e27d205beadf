--- Beam search for one prompt, step for step as transformers does it.

local compile = require("lunatensor.graph.compile")
local constraints = require("lunatensor.generation.processors.constraints")
local errors = require("lunatensor.util.errors")
local memory = require("lunatensor.tensor.memory")
local size = require("lunatensor.tensor.sizes.size")
local tables = require("lunatensor.util.tables")

---@class lt.Beam
---@field prompt lt.Prompt
---@field ids integer[]
---@field logprobs number[]
---@field total number the sum of its tokens' scores
---@field parent? integer the row that it goes on from
---@field score? number once it has ended: the total, under the length penalty

local beams = {}

--- The best continuations of all rows: their totals, their places in [rows * vocabulary], and their own scores.
local best_continuations = compile.new(function(logits, limits, totals, count)
  local logprobs, all = logits:log_softmax(2), { logits:axis(1) * logits:axis(2) }
  local best, places = (constraints.apply(logprobs, limits) + totals:unsqueeze(2)):view(all):topk(count)
  return best, places, logprobs:view(all):index_select(1, places)
end, { cache_size = 16 })

local function appended(list, item)
  return tables.extend(tables.slice(list, 1), { item })
end

--- Enough of them, the best first, to leave `num_beams` open even if every beam's end tokens are among them.
local function candidates(running, logits, chosen)
  local vocabulary, found = logits:size(2), {}
  local count = math.min(math.max(2, 1 + #chosen.eos_token_id) * chosen.num_beams, #running * vocabulary)
  local before = memory.tensor(tables.map(running, function(beam)
    return beam.total
  end))
  local limits = constraints.list(running, chosen, vocabulary)
  local totals, places, logprobs = best_continuations(logits, limits, before, size.new(count))
  logits:close()
  places, logprobs = places:totable(), logprobs:totable()
  for i, total in ipairs(totals:totable()) do
    local parent = math.floor(places[i] / vocabulary) + 1
    local from = running[parent]
    local ids, scores = appended(from.ids, places[i] % vocabulary), appended(from.logprobs, logprobs[i])
    found[#found + 1] = total > -math.huge
        and { prompt = from.prompt, ids = ids, logprobs = scores, total = total, parent = parent }
      or nil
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

local function can_improve(running, ended, chosen)
  local best = running[1]
  if not best or #ended < chosen.num_beams then return best ~= nil end
  if chosen.early_stopping == true then return false end
  local length = chosen.early_stopping == "never" and chosen.length_penalty > 0 and best.prompt.budget or #best.ids
  return best.total / length ^ chosen.length_penalty > ended[#ended].score
end

local function conclude(draft, best, chosen)
  if not best then errors.raise("%s: the options leave beam search no token to go on with", chosen.caller) end
  for i, id in ipairs(best.ids) do
    if not draft.finished then draft:push(id, best.logprobs[i]) end
  end
  draft.finished.score = best.score
end

---@type lt.Search
function beams.search(context, drafts, chosen)
  local draft, ended = drafts[1], {}
  local running = { { prompt = draft.prompt, ids = {}, logprobs = {}, total = 0 } }
  local function read()
    if not running[1].parent then return context:begin({ draft.prompt }) end
    context:branch(tables.map(running, function(beam)
      return beam.parent
    end))
    return context:read(
      tables.map(running, function(beam)
        return { beam.ids[#beam.ids] }
      end),
      1
    )
  end
  return function()
    local open = {}
    for rank, beam in ipairs(candidates(running, read(), chosen)) do
      if not draft:would_end(beam.ids) then
        open[#open + 1] = beam
      elseif rank <= chosen.num_beams then
        keep(ended, beam, chosen)
      end
    end
    running = tables.slice(open, 1, chosen.num_beams)
    if not can_improve(running, ended, chosen) then conclude(draft, ended[1], chosen) end
  end
end

return beams
