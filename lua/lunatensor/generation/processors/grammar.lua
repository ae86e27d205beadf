--- The processor that holds a reply to its grammar. It comes last, so that nothing can lift its bans.

local class = require("lunatensor.tensor.class")
local errors = require("lunatensor.util.errors")
local grammars = require("lunatensor.text.grammar")
local structure = require("lunatensor.generation.structure")
local tables = require("lunatensor.util.tables")

---@class lt.GrammarProcessor: lt.Processor
---@field private cursor lt.GrammarCursor
---@field private chosen lt.Generation
---@field private left integer how many more tokens the grammar may take
---@field private may_force boolean
local Processor = {}
Processor.__index = Processor

function Processor:apply(logits)
  local chosen = self.chosen
  if self.left <= 0 then return logits end
  local any = self.cursor:restrict(class.native(logits), self.left, chosen.eos_token_id)
  if not any and chosen.num_beams == 1 then
    errors.raise("%s: the other options ban every token that the reply's structure allows next", chosen.caller)
  end
  return logits
end

function Processor:accept(id)
  self.cursor:accept(id)
  self.left = self.left - 1
end

function Processor:fork()
  return setmetatable(tables.merge(self, { cursor = self.cursor:fork() }), Processor)
end

function Processor:forced()
  local ids = self.may_force and self.cursor:forced(self.left) or nil
  for _, id in ipairs(ids or {}) do
    if tables.find(self.chosen.eos_token_id, id) then return nil end
  end
  return ids
end

--- Where a match could go on but has no room to, the model would pick an end token. Some models have none.
function Processor:done()
  local cursor, left = self.cursor, self.left
  if cursor:done() then return true end
  return cursor.may_end and not self.chosen.eos_token_id[1] and left > 0 and not cursor:mask(left):find("[^%z]")
end

-- Forced tokens pass by the other processors, so there are none if one of those could ban a token, or watches each.
local function needs_every_step(chosen)
  return chosen.prefix_allowed_tokens_fn
    or chosen.logit_bias
    or chosen.no_repeat_ngram_size > 0
    or #chosen.logits_processor + #chosen.bad_words_ids + #chosen.suppress_tokens + #chosen.begin_suppress_tokens > 0
end

---@type lt.ProcessorMaker
return function(model, prompt, chosen)
  local plan = structure.of(model, prompt, chosen)
  if not (plan and plan.grammar) then return nil end
  local cursor = grammars.cursor(model.tokenizer, plan.grammar, not prompt.runs_on)
  local left = prompt.budget - structure.reserved(chosen)
  return setmetatable(
    { cursor = cursor, chosen = chosen, left = left, may_force = not needs_every_step(chosen) },
    Processor
  )
end
