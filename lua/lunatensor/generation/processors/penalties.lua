--- The processors that make tokens more or less likely.

local edit = require("lunatensor.generation.processors.edits")
local tables = require("lunatensor.util.tables")

local penalties = {}

--- How often each id has come.
---@class lt.TokenCounts: lt.Processor
---@field ids integer[] each once
---@field counts integer[] by id
local Counts = {}
Counts.__index = Counts

local function counting(apply, earlier)
  local self = setmetatable({ ids = {}, counts = {}, apply = apply }, Counts)
  for _, id in ipairs(earlier) do
    self:accept(id)
  end
  return self
end

function Counts:accept(id)
  if not self.counts[id] then self.ids[#self.ids + 1] = id end
  self.counts[id] = (self.counts[id] or 0) + 1
end

function Counts:fork()
  return setmetatable(
    { ids = tables.slice(self.ids, 1), counts = tables.merge(self.counts), apply = self.apply },
    Counts
  )
end

--- transformers' penalty, for the tokens of the prompt and of the reply.
---@type lt.ProcessorMaker
function penalties.repetition(_, prompt, chosen)
  if chosen.repetition_penalty == 1 then return nil end
  return counting(function(self, logits)
    return edit(logits, "penalize", self.ids, chosen.repetition_penalty)
  end, prompt.ids)
end

--- OpenAI's penalties, for the tokens of the reply alone.
---@type lt.ProcessorMaker
function penalties.presence_and_frequency(_, _, chosen)
  if chosen.presence_penalty == 0 and chosen.frequency_penalty == 0 then return nil end
  return counting(function(self, logits)
    local amounts = tables.map(self.ids, function(id)
      return -chosen.presence_penalty - chosen.frequency_penalty * self.counts[id]
    end)
    return edit(logits, "add", self.ids, amounts)
  end, {})
end

---@type lt.ProcessorMaker
function penalties.bias(_, _, chosen)
  local ids = tables.sorted_keys(chosen.logit_bias or {})
  local amounts = tables.map(ids, function(id)
    return chosen.logit_bias[id]
  end)
  local function apply(_, logits)
    return edit(logits, "add", ids, amounts)
  end
  return #ids > 0 and counting(apply, {}) or nil
end

return penalties
