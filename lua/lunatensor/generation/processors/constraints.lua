--- The rules on which token may come next. Lua lists the ids that they concern, and a program changes the scores.

local arithmetic = require("lunatensor.tensor.ops.arithmetic")
local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local memory = require("lunatensor.tensor.memory")
local ops = require("lunatensor.tensor.ops")
local tables = require("lunatensor.util.tables")

--- Each but `penalty` holds a list of ids for each row, filled up with -1.
---@class lt.Constraints
---@field seen? lt.Tensor
---@field penalty? lt.Tensor 0-d
---@field banned? lt.Tensor
---@field allowed? lt.Tensor an empty row allows all

local constraints = {}

local IDS = check.list_of(check.count)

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

local function banned_ids(prompt, generated, ids, chosen, vocabulary)
  local banned = tables.slice(chosen.suppress_tokens, 1)
  if #generated < (chosen.min_new_tokens or (chosen.min_length or 0) - #prompt.ids) then
    for _, id in ipairs(chosen.eos_token_id) do
      if id < vocabulary then banned[#banned + 1] = id end
    end
  end
  ban_repeats(banned, ids, chosen.no_repeat_ngram_size)
  ban_words(banned, ids, chosen)
  return banned
end

local function allowed_ids(prompt, generated, ids, chosen, vocabulary, banned)
  local given = chosen.prefix_allowed_tokens_fn(prompt.row, tables.slice(ids, 1), tables.slice(generated, 1))
  if given == nil then return {} end
  local allowed, usable = check.argument(chosen.caller, "the result of prefix_allowed_tokens_fn", given, IDS), false
  for _, id in ipairs(allowed) do
    if id >= vocabulary then
      errors.raise("%s: prefix_allowed_tokens_fn gave %d, and ids go from 0 to %d", chosen.caller, id, vocabulary - 1)
    end
    usable = usable or not tables.find(banned, id)
  end
  if usable then return allowed end
  local reason = #allowed > 0 and "only tokens that another option bans" or "no token"
  errors.raise("%s: prefix_allowed_tokens_fn allows %s as new token %d", chosen.caller, reason, #generated + 1)
end

local function as_tensor(lists)
  local width = 0
  for _, list in ipairs(lists) do
    width = math.max(width, #list)
  end
  for _, list in ipairs(lists) do
    for i = #list + 1, width do
      list[i] = -1
    end
  end
  return width > 0 and memory.tensor(lists, "int64") or nil
end

local function reads_history(chosen)
  return chosen.repetition_penalty ~= 1
    or chosen.no_repeat_ngram_size > 0
    or #chosen.bad_words_ids > 0
    or chosen.prefix_allowed_tokens_fn
end

--- The constraints on the next token of each row. A row that is finished has none.
---@param rows { prompt: lt.Prompt, ids: integer[], finished: any }[]
---@param chosen lt.Generation
---@param vocabulary integer
---@return lt.Constraints
function constraints.list(rows, chosen, vocabulary)
  local seen, banned, allowed = {}, {}, {}
  for i, row in ipairs(rows) do
    local prompt, open = row.prompt, not row.finished
    local ids = open and reads_history(chosen) and tables.extend(tables.slice(prompt.ids, 1), row.ids) or {}
    seen[i] = chosen.repetition_penalty ~= 1 and ids or {}
    banned[i] = open and banned_ids(prompt, row.ids, ids, chosen, vocabulary) or {}
    local hooked = open and chosen.prefix_allowed_tokens_fn
    allowed[i] = hooked and allowed_ids(prompt, row.ids, ids, chosen, vocabulary, banned[i]) or {}
  end
  local found = { seen = as_tensor(seen), banned = as_tensor(banned), allowed = as_tensor(allowed) }
  found.penalty = found.seen and memory.tensor(chosen.repetition_penalty)
  return found
end

--- True at the listed ids. The backward of `gather` adds at indices, which makes it a scatter.
local function marks(lists, scores)
  local counts = ops.gather_backward(lists:ge(0):to("float32"), lists:clamp(0), { axis = 2, size = scores._shape[2] })
  return counts:gt(0)
end

--- Scores [rows, vocabulary] under the constraints.
---@param scores lt.Tensor
---@param given lt.Constraints
---@return lt.Tensor
function constraints.apply(scores, given)
  if given.seen then
    local lowered = arithmetic.where(scores:lt(0), scores * given.penalty, scores / given.penalty)
    scores = arithmetic.where(marks(given.seen, scores), lowered, scores)
  end
  if given.banned then scores = scores:masked_fill(marks(given.banned, scores), -math.huge) end
  if given.allowed then
    local restricted = given.allowed:slice(2, 1, 1):ge(0)
    scores = scores:masked_fill(marks(given.allowed, scores):logical_not():logical_and(restricted), -math.huge)
  end
  return scores
end

return constraints
