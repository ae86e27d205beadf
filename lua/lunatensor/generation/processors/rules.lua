--- The processors that rule tokens out or in by the tokens so far, and the user's own.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local edit = require("lunatensor.generation.processors.edits")
local errors = require("lunatensor.util.errors")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

local rules = {}

local IDS = check.list_of(check.count)

--- A processor that keeps all the decoder's ids.
---@class lt.TokenHistory: lt.Processor
---@field ids integer[]
---@field generated integer how many of them are new
local History = {}
History.__index = History

local function following(prompt, apply)
  return setmetatable({ ids = tables.slice(prompt.ids, 1), generated = 0, apply = apply }, History)
end

function History:accept(id)
  self.ids[#self.ids + 1], self.generated = id, self.generated + 1
end

function History:fork()
  return setmetatable({ ids = tables.slice(self.ids, 1), generated = self.generated, apply = self.apply }, History)
end

local function matches(ids, start, pattern, first, count)
  for i = 0, count - 1 do
    if ids[start + i] ~= pattern[first + i] then return false end
  end
  return true
end

local function ban_repeats(banned, ids, length)
  local last_start = #ids - length + 2
  for start = 1, length > 0 and last_start - 1 or 0 do
    if matches(ids, start, ids, last_start, length - 1) then banned[#banned + 1] = ids[start + length - 1] end
  end
end

local function ban_words(banned, ids, chosen)
  for _, word in ipairs(chosen.bad_words_ids) do
    local is_end = #word == 1 and tables.find(chosen.eos_token_id, word[1]) -- transformers never bans those
    if not is_end and matches(ids, #ids - #word + 2, word, 1, #word - 1) then banned[#banned + 1] = word[#word] end
  end
end

local function fewest_new_tokens(prompt, chosen)
  return chosen.min_new_tokens or (chosen.min_length or 0) - #prompt.ids
end

local function banned_ids(history, prompt, chosen, vocabulary)
  local banned = {}
  for _, id in ipairs(history.generated < fewest_new_tokens(prompt, chosen) and chosen.eos_token_id or {}) do
    if id < vocabulary then banned[#banned + 1] = id end
  end
  ban_repeats(banned, history.ids, chosen.no_repeat_ngram_size)
  ban_words(banned, history.ids, chosen)
  return banned
end

--- Repeated n-grams, bad words, and an end that comes too early.
---@type lt.ProcessorMaker
function rules.bans(model, prompt, chosen)
  local any = chosen.no_repeat_ngram_size > 0 or #chosen.bad_words_ids > 0 or fewest_new_tokens(prompt, chosen) > 0
  return any
      and following(prompt, function(self, logits)
        return edit(logits, "ban", banned_ids(self, prompt, chosen, model.config.vocab_size))
      end)
    or nil
end

local function allowed_ids(given, banned, history, chosen, vocabulary)
  local allowed, usable = check.argument(chosen.caller, "the result of prefix_allowed_tokens_fn", given, IDS), false
  for _, id in ipairs(allowed) do
    if id >= vocabulary then
      errors.raise("%s: prefix_allowed_tokens_fn gave %d, and ids go from 0 to %d", chosen.caller, id, vocabulary - 1)
    end
    usable = usable or not tables.find(banned, id)
  end
  if usable then return allowed end
  local reason = #allowed > 0 and "only tokens that another option bans" or "no token"
  errors.raise("%s: prefix_allowed_tokens_fn allows %s as new token %d", chosen.caller, reason, history.generated + 1)
end

---@type lt.ProcessorMaker
function rules.allowed_by_hook(model, prompt, chosen)
  local hook, vocabulary = chosen.prefix_allowed_tokens_fn, model.config.vocab_size
  return hook
    and following(prompt, function(self, logits)
      local given = hook(prompt.row, tables.slice(self.ids, 1), tables.slice(self.ids, #prompt.ids + 1))
      if given == nil then return logits end
      local banned = tables.extend(banned_ids(self, prompt, chosen, vocabulary), chosen.suppress_tokens)
      return edit(logits, "allow", allowed_ids(given, banned, self, chosen, vocabulary))
    end)
end

--- As in transformers, the first token is forced only after a prompt of one token, such as a decoder's start.
---@type lt.ProcessorMaker
function rules.forced_ends(_, prompt, chosen)
  local first, last = chosen.forced_bos_token_id, chosen.forced_eos_token_id
  return (first or last)
    and following(prompt, function(self, logits, remaining)
      local forced = remaining == 1 and last or #self.ids == 1 and { first } or {}
      return edit(logits, "force", forced)
    end)
end

---@type lt.ProcessorMaker
function rules.suppressed(_, prompt, chosen)
  if #chosen.suppress_tokens == 0 and #chosen.begin_suppress_tokens == 0 then return nil end
  local beginning = #prompt.ids + (#prompt.ids == 1 and chosen.forced_bos_token_id and 1 or 0)
  local at_beginning = tables.extend(tables.slice(chosen.suppress_tokens, 1), chosen.begin_suppress_tokens)
  return following(prompt, function(self, logits)
    return edit(logits, "ban", #self.ids == beginning and at_beginning or chosen.suppress_tokens)
  end)
end

--- Each of the user's functions gets a tensor of its own, which it may write to or keep.
---@type lt.ProcessorMaker
function rules.users_own(_, prompt, chosen)
  if #chosen.logits_processor == 0 then return nil end
  return following(prompt, function(self, logits)
    local shape = { logits:size(2) }
    local scores = logits:reshape(shape)
    for i, process in ipairs(chosen.logits_processor) do
      scores = process(tables.slice(self.ids, 1), scores)
      if not (class.is(scores) and shapes.same(scores._shape, shape)) then
        local given = class.is(scores) and shapes.text(scores._shape) or errors.describe(scores)
        local message = "%s: logits_processor %d must return a tensor of the shape %s, not %s"
        errors.raise(message, chosen.caller, i, shapes.text(shape), given)
      end
    end
    return scores:to("float32"):reshape(logits._shape)
  end)
end

return rules
