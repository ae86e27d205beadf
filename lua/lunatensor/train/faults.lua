--- What ends a run with an error before it can spoil the weights or a checkpoint.

local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local optimizers = require("lunatensor.train.optim")

local faults = {}

local function diverge(progress, ...)
  progress.diverged = true
  errors.raise(...)
end

--- Raises unless the loss and the gradients of the coming update are finite.
---@param progress lt.Progress
---@param found lt.Gradients
function faults.check_gradients(progress, found)
  local message = "train: %s is not finite at step %d, so the weights stay as they were before it"
  for _, each in ipairs({ { "the loss", found.scalars.loss or 0 }, { "the gradient", found.norm } }) do
    if not check.non_negative.accept(math.abs(each[2])) then
      diverge(progress, message, each[1], progress.global_step + 1)
    end
  end
end

--- A step's loss vouches for the update before it. The last update before a checkpoint or the end has no such step.
---@param progress lt.Progress
---@param optimizer lt.Optimizer
function faults.check_weights(progress, optimizer)
  if check.non_negative.accept(optimizers.norm(optimizers.tensors(optimizer)):item()) then return end
  diverge(
    progress,
    "train: step %d has left weights that are not finite: lower the learning_rate",
    progress.global_step
  )
end

--- Once an adapter is out of the model, its training would be lost.
---@param pins lt.Pins
function faults.check_adapters(pins)
  for _, adapter in pairs(pins) do
    if adapter and adapter.removed then
      local fate = adapter.merged and "merged" or "removed"
      errors.raise("train: the adapter '%s' was %s while it was being trained", adapter.name, fate)
    end
  end
end

return faults
