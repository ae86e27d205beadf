--- The chain of processors that stands between a sequence's logits and the pick of its next token.

local grammar = require("lunatensor.generation.processors.grammar")
local penalties = require("lunatensor.generation.processors.penalties")
local rules = require("lunatensor.generation.processors.rules")
local tables = require("lunatensor.util.tables")

--- `remaining` is how many tokens the reply may still have, the next one included.
---@class lt.Processor
--- The logits are float32 [1, vocabulary]; in beam search, log-probabilities. It may write to them.
---@field apply fun(self, logits: lt.Tensor, remaining: integer): lt.Tensor
---@field accept fun(self, id: integer) that token has been added to the sequence
---@field fork fun(self): lt.Processor
---@field forced? fun(self, remaining: integer): integer[]? tokens that must come next, and so need no logits
---@field done? fun(self): boolean whether the reply is complete

--- Gives nil if the options don't call for its processor.
---@alias lt.ProcessorMaker fun(model: lt.Model, prompt: lt.Prompt, chosen: lt.Generation): lt.Processor?

--- In the order in which they apply, which for those that transformers has is its order.
---@type lt.ProcessorMaker[]
local MAKERS = {
  penalties.bias,
  penalties.repetition,
  penalties.presence_and_frequency,
  rules.bans,
  rules.allowed_by_hook,
  rules.forced_ends,
  rules.suppressed,
  rules.users_own,
  grammar,
}

---@class lt.ProcessorChain
---@field [integer] lt.Processor
local Chain = {}
Chain.__index = Chain

---@param model lt.Model
---@param prompt lt.Prompt
---@param chosen lt.Generation
---@return lt.ProcessorChain
function Chain.new(model, prompt, chosen)
  local self = setmetatable({}, Chain)
  for _, make in ipairs(MAKERS) do
    self[#self + 1] = make(model, prompt, chosen)
  end
  return self
end

--- Takes over the logits, and gives a tensor that the caller closes.
---@param logits lt.Tensor
---@param remaining integer
---@return lt.Tensor
function Chain:apply(logits, remaining)
  for _, processor in ipairs(self) do
    local processed = processor:apply(logits, remaining)
    if not rawequal(processed, logits) then logits:close() end
    logits = processed
  end
  return logits
end

---@param id integer
function Chain:accept(id)
  for _, processor in ipairs(self) do
    processor:accept(id)
  end
end

---@return lt.ProcessorChain
function Chain:fork()
  local forks = tables.map(self, function(processor)
    return processor:fork()
  end)
  return setmetatable(forks, Chain)
end

--- The tokens that a processor forces next, which may be none.
---@param remaining integer
---@return integer[]
function Chain:forced(remaining)
  for _, processor in ipairs(self) do
    local ids = processor.forced and processor:forced(remaining)
    if ids and #ids > 0 then return tables.slice(ids, 1, remaining) end
  end
  return {}
end

---@return boolean
function Chain:done()
  for _, processor in ipairs(self) do
    if processor.done and processor:done() then return true end
  end
  return false
end

return Chain
