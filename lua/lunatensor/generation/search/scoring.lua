--- The log-probabilities that a model gives to tokens which are known already.

local memory = require("lunatensor.tensor.memory")
local ops = require("lunatensor.tensor.ops")
local tables = require("lunatensor.util.tables")

-- The most rows of logits at once, which bounds their memory.
local SCORED_AT_ONCE = 128

local scoring = {}

--- The log-probability of an id under each row of logits.
---@param logits lt.Tensor [#ids, vocabulary]
---@param ids integer[]
---@return number[]
function scoring.logprobs(logits, ids)
  return tables.map(ops.cross_entropy(logits, memory.tensor(ids, "int64")):totable(), function(loss)
    return -loss
  end)
end

--- Appends ids to a sequence whose last token is unread, and gives the log-probability of each. The last is left unread.
---@param task lt.Task
---@param sequence lt.Sequence
---@param ids integer[]
---@return number[]
function scoring.append(task, sequence, ids)
  local logprobs = {}
  for first = 1, #ids, SCORED_AT_ONCE do
    local targets = tables.slice(ids, first, first + SCORED_AT_ONCE - 1)
    tables.extend(sequence.ids, tables.slice(targets, 1, #targets - 1))
    local logits = task:read({ sequence }, #targets)[1]
    tables.extend(logprobs, scoring.logprobs(logits, targets))
    logits:close()
    table.insert(sequence.ids, targets[#targets])
  end
  return logprobs
end

return scoring
