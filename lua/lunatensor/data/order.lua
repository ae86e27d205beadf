--- Which examples each update takes. That follows from the seed and the step alone, so resuming needs no saved
--- position, and neither the replicas nor the way that a window is cut into batches changes it.

local errors = require("lunatensor.util.errors")
local jobs = require("lunatensor.util.jobs")
local shuffle = require("lunatensor.util.shuffle")
local tables = require("lunatensor.util.tables")

---@class lt.Order
---@field steps_per_epoch integer
---@field max_steps integer
---@field private lengths integer[] of the examples
---@field private options lt.TrainerSettings
---@field private seed integer
---@field private size integer examples an update
---@field private epoch? integer the one that `positions` is for
---@field private positions integer[]
local Order = {}
Order.__index = Order

local MOST_WINDOWS_SORTED = 50

---@param lengths integer[] of the examples
---@param options lt.TrainerSettings
---@param seed integer
---@return lt.Order
function Order.new(lengths, options, seed)
  local size = options.batch_size * options.gradient_accumulation_steps
  local steps = (options.dataloader_drop_last and math.floor or math.ceil)(#lengths / size)
  if steps == 0 then
    errors.raise("trainer: dataloader_drop_last leaves nothing of %d examples, since a step takes %d", #lengths, size)
  end
  local self = { lengths = lengths, options = options, seed = seed, size = size, steps_per_epoch = steps }
  self.max_steps = options.max_steps or math.ceil(options.epochs * steps)
  return setmetatable(self, Order)
end

--- The positions 1 to `count`.
---@param count integer
---@return integer[]
function Order.all(count)
  local positions = {}
  for i = 1, count do
    positions[i] = i
  end
  return positions
end

--- Sorts the positions of examples, the longest first.
---@param lengths integer[]
---@param positions integer[]
---@return integer[] positions
function Order.longest_first(lengths, positions)
  table.sort(positions, function(a, b)
    if lengths[a] == lengths[b] then return a < b end
    return lengths[a] > lengths[b]
  end)
  return positions
end

--- As in transformers, stretches of the shuffled order are sorted, which saves padding and keeps it random.
---@private
function Order:grouped(positions)
  local stretch = self.size * math.max(1, math.min(MOST_WINDOWS_SORTED, math.floor(#positions / (4 * self.size))))
  local grouped = {}
  for first = 1, #positions, stretch do
    tables.extend(grouped, Order.longest_first(self.lengths, tables.slice(positions, first, first + stretch - 1)))
    jobs.pause()
  end
  return grouped
end

---@private
function Order:positions_for(epoch)
  local positions = self.options.shuffle and shuffle.permutation(#self.lengths, self.seed, epoch)
    or Order.all(#self.lengths)
  return self.options.group_by_length and self:grouped(positions) or positions
end

--- The positions of the examples for the update that follows `step` others, and its epoch, from 0.
---@param step integer
---@return integer[], integer
function Order:window(step)
  local epoch, before = math.floor(step / self.steps_per_epoch), step % self.steps_per_epoch * self.size
  if self.epoch ~= epoch then
    self.positions, self.epoch = self:positions_for(epoch), epoch
  end
  return tables.slice(self.positions, before + 1, before + self.size), epoch
end

return Order
