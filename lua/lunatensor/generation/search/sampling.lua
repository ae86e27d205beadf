--- Greedy and sampled decoding.

local Chain = require("lunatensor.generation.processors")
local Lookup = require("lunatensor.generation.search.lookup")
local eager = require("lunatensor.tensor.eager")
local memory = require("lunatensor.tensor.memory")
local ops = require("lunatensor.tensor.ops")
local random = require("lunatensor.tensor.ops.random")
local scoring = require("lunatensor.generation.search.scoring")
local tables = require("lunatensor.util.tables")

local sampling = {}

--- A function that picks an id from logits [1, count]. Its random number depends only on the seed, on the number of
--- the draw, and on the reply's place among those of the call, from 1.
---@param chosen lt.Generation
---@param place integer
---@return fun(logits: lt.Tensor, draw: integer): integer
function sampling.picker(chosen, place)
  local settings =
    memory.tensor({ chosen.do_sample and chosen.temperature or 0, chosen.top_k, chosen.top_p, chosen.min_p })
  return function(logits, draw)
    local key = random.new_stream(chosen.seed or 0, draw, place - 1)
    local picked = ops.sample(logits, settings, key)
    local id = picked:item()
    key:close()
    picked:close()
    return id
  end
end

--- One reply in the making.
---@class lt.Decoding
---@field task lt.Task
---@field sequence lt.Sequence
---@field writer lt.ReplyWriter
---@field chosen lt.Generation
---@field chain lt.ProcessorChain
---@field pick fun(logits: lt.Tensor, draw: integer): integer
---@field lookup? lt.PromptLookup

local function remaining(self)
  return self.writer.prompt.budget - #self.writer.ids
end

local function push(self, id, logprob)
  self.chain:accept(id)
  if not self.writer.finished then self.writer:push(id, logprob, self.chain:done()) end
end

--- Forced tokens are read along with the next step's, unless their log-probabilities are wanted.
local function push_forced(self, ids)
  local logprobs = self.chosen.logprobs and scoring.append(self.task, self.sequence, ids)
  if not logprobs then tables.extend(self.sequence.ids, ids) end
  for i, id in ipairs(ids) do
    push(self, id, logprobs and logprobs[i])
  end
end

local function push_picked(self, logits, row)
  local words = logits:size(2)
  local scores = eager:view(logits, { 1, words }, nil, (row - 1) * words)
  local unprocessed = self.chosen.logprobs and scores:clone()
  scores = self.chain:apply(scores, remaining(self))
  local id = self.pick(scores, #self.writer.ids)
  scores:close()
  push(self, id, unprocessed and scoring.logprobs(unprocessed, { id })[1])
  if unprocessed then unprocessed:close() end
  return id
end

--- Reads the last token and a guess at the next ones. A row of logits holds for as long as the guess was right.
local function decode_step(self)
  local sequence = self.sequence
  local known, most = #sequence.ids, math.min(self.chosen.prompt_lookup_num_tokens, remaining(self) - 1)
  local guess = self.lookup and self.lookup:guess(sequence.ids, most) or {}
  tables.extend(sequence.ids, guess)
  local logits, row = self.task:read({ sequence }, #guess + 1)[1], 0
  local id
  repeat
    row = row + 1
    id = push_picked(self, logits, row)
  until id ~= guess[row] or self.writer.finished or #self.chain:forced(remaining(self)) > 0
  logits:close()
  sequence:truncate(known + row - 1)
  table.insert(sequence.ids, id)
end

---@type lt.Search
function sampling.search(task, writer, chosen)
  local prompt = writer.prompt
  local self = { task = task, writer = writer, chosen = chosen, sequence = task:open(prompt.ids, prompt.source) }
  self.chain, self.pick = Chain.new(task.engine.model, prompt, chosen), sampling.picker(chosen, prompt.place)
  self.lookup = chosen.prompt_lookup_num_tokens > 0 and Lookup.new() or nil
  if self.chain:done() then writer:stop() end
  while not writer.finished do
    local forced = self.chain:forced(remaining(self))
    if #forced > 0 then
      push_forced(self, forced)
    else
      decode_step(self)
    end
  end
end

return sampling
