--- One update. `accumulate` adds a batch's gradients, times the number of its labels, to sums that are placed as the
--- parameters are. `measure` adds the replicas' sums and gives their norm, so that the trainer can refuse a step before
--- any weight has changed. `update` divides by the window's labels, clips and steps. Each is traced once.

local class = require("lunatensor.tensor.class")
local compile = require("lunatensor.graph.compile")
local gradients = require("lunatensor.tensor.autograd.gradients")
local groups = require("lunatensor.tensor.sharding.groups")
local memory = require("lunatensor.tensor.memory")
local objective = require("lunatensor.train.objective")
local ops = require("lunatensor.tensor.ops")
local optimizers = require("lunatensor.train.optim")
local random = require("lunatensor.tensor.ops.random")
local replicas = require("lunatensor.train.replicas")
local skipped_rows = require("lunatensor.train.skipped_rows")
local states = require("lunatensor.parallel.state")
local tables = require("lunatensor.util.tables")

---@class lt.Step
---@field programs { accumulate: lt.Compiled, measure: lt.Compiled, update: lt.Compiled }
---@field private options lt.TrainerSettings
---@field private state lt.State
---@field private data lt.Data
---@field private wanted_rows fun(batch: table): lt.WantedRows
---@field private sums lt.Tensor[]
---@field private adds boolean otherwise the one batch of a window overwrites the sums, which saves clearing them
local Step = {}
Step.__index = Step

--- Each step has draws of its own, above any that `lt.seed` with the same seed will reach.
local DRAWS_PER_STEP = 4294967296

local function accumulator(self, tensors, pins)
  local compute = objective.new(self.options, true, pins)
  local differentiate = gradients.value_and_grad(function(_, batch, weight, wanted)
    local scalars = skipped_rows.only(self.options.model, wanted, compute, batch).scalars
    return scalars.loss * weight, scalars
  end, { recompute = self.options.gradient_checkpointing })
  return function(batch, weight, stream, wanted)
    local _, grads, scalars = random.with_stream(stream, differentiate, tensors, batch, weight, wanted)
    for i, sum in ipairs(self.sums) do
      sum:copy_(self.adds and sum + grads[i] or grads[i])
    end
    return scalars
  end
end

local function measure(self, share)
  for _, sum in ipairs(self.state.replicas > 1 and self.sums or {}) do
    sum:copy_(groups.sum(sum, states.groups(self.state).data))
  end
  return optimizers.norm(self.sums) * share
end

---@param options lt.TrainerSettings
---@param state lt.State
---@param data lt.Data
---@param optimizer lt.Optimizer
---@param pins lt.Pins
---@return lt.Step
function Step.new(options, state, data, optimizer, pins)
  local tensors = optimizers.tensors(optimizer)
  local self = { options = options, state = state, data = data, adds = options.gradient_accumulation_steps > 1 }
  self.wanted_rows = skipped_rows.finder(options, data)
  self.sums = tables.map(tensors, function(x)
    return class.mark_scratch(ops.zeros_like(x))
  end)
  self.programs = {
    accumulate = objective.compiled(options, accumulator(self, tensors, pins), options.bf16),
    measure = objective.compiled(options, function(share)
      return measure(self, share)
    end),
    update = objective.compiled(options, function(rate, share, norm)
      optimizers.apply(optimizer, self.sums, rate, share * optimizers.clipping(norm, options.max_grad_norm))
    end),
  }
  return setmetatable(self, Step)
end

---@private
function Step:clear()
  for _, sum in ipairs(self.sums) do
    sum:fill_(0)
  end
end

--- What a window's gradients came to.
---@class lt.Gradients
---@field scalars table<string, number> means over its labels
---@field labels number
---@field norm number

--- Finds the gradients of a window of examples.
---@param window integer[]
---@param step integer the updates before this one
---@param epoch integer
---@param between fun() called between its batches
---@return lt.Gradients
function Step:differentiate(window, step, epoch, between)
  local options, state, sums = self.options, self.state, {}
  if self.adds then self:clear() end
  for i, share in ipairs(replicas.shares(state, window, options.batch_size)) do
    if i > 1 then between() end
    local batch = self.data:batch(share.positions, state.seed, epoch)
    local count = objective.count(options, batch, #share.positions)
    local stream = random.new_stream(state.seed, (step + 1) * DRAWS_PER_STEP, share.before * self.data.rows_per_example)
    if count > 0 then
      objective.add(sums, self.programs.accumulate(batch, memory.tensor(count), stream, self.wanted_rows(batch)), count)
    end
  end
  if not (self.adds or next(sums)) then self:clear() end
  local scalars, labels = objective.means(replicas.sum(state, sums))
  local norm = labels > 0 and self.programs.measure(memory.tensor(1 / labels)):item() or 0
  return { scalars = scalars, labels = labels, norm = norm }
end

--- Gives the function that changes the weights, unless the window had no label.
---@param found lt.Gradients
---@param rate number
---@return function?
function Step:prepare_update(found, rate)
  if found.labels == 0 then return nil end
  local share, norm = memory.tensor(1 / found.labels), memory.tensor(found.norm)
  return compile.prepare(self.programs.update, memory.tensor(rate), share, norm)
end

function Step:close()
  for _, sum in ipairs(self.sums) do
    sum:close()
  end
end

return Step
