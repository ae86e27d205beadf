--- Greedy and sampled decoding: a token for each row at each step.

local compile = require("lunatensor.graph.compile")
local constraints = require("lunatensor.generation.processors.constraints")
local memory = require("lunatensor.tensor.memory")
local ops = require("lunatensor.tensor.ops")
local random = require("lunatensor.tensor.ops.random")
local tables = require("lunatensor.util.tables")

local sampling = {}

local pick = compile.new(function(logits, limits, settings, stream, with_losses)
  local ids = ops.sample(constraints.apply(logits, limits), settings, random.with_stream(stream, random.key))
  return ids, with_losses and ops.cross_entropy(logits, ids) or nil
end, { cache_size = 16 })

--- A function that picks an id from each row of logits, and gives minus their log-probabilities too if asked. It has
--- a random stream of its own, in which a prompt's numbers depend only on the seed and on its place in the list.
---@param chosen lt.Generation
---@param first_row integer
---@return fun(logits: lt.Tensor, limits: lt.Constraints): lt.Tensor, lt.Tensor?
function sampling.picker(chosen, first_row)
  local temperature = chosen.do_sample and chosen.temperature or 0
  local filters = { temperature, chosen.top_k, chosen.top_p, chosen.min_p }
  local settings = memory.tensor(filters)
  local stream = random.new_stream(chosen.seed or 0, 0, first_row - 1)
  return function(logits, limits)
    return pick(logits, limits, settings, stream, chosen.logprobs)
  end
end

---@type lt.Search
function sampling.search(context, drafts, chosen)
  local picker, last = sampling.picker(chosen, drafts[1].prompt.row), nil
  return function()
    local logits = last and context:read(last, 1)
      or context:begin(tables.map(drafts, function(d)
        return d.prompt
      end))
    local ids, losses = picker(logits, constraints.list(drafts, chosen, context.model.config.vocab_size))
    logits:close()
    losses = losses and losses:totable()
    last = tables.map(ids:totable(), function(id, row)
      if not drafts[row].finished then drafts[row]:push(id, losses and -losses[row]) end
      return { id }
    end)
  end
end

return sampling
