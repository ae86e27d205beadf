--- The memory plan: which buffers are the same memory, and when each is live. An output takes over an input that is
--- dead afterwards, so a pure `update` becomes a write in place again, and the copy that it began with is dropped.
--- C places the buffers in the arena at each call, once it knows their sizes.

local jobs = require("lunatensor.util.jobs")
local shapes = require("lunatensor.tensor.sizes.shapes")

--- One piece of memory, which several buffers use one after another.
---@class lt.Region
---@field buffer lt.Buffer the first of them, or the external one if there is one
---@field busy_until integer the last instruction that uses any of them so far
---@field first? integer the instructions, of those that are kept, between which it is live
---@field last? integer

local NONE = {}

local function each_operand(instruction, visit, position)
  for _, operand in ipairs(instruction.inputs or NONE) do
    if operand then visit(operand, position) end
  end
  for _, operand in ipairs(instruction.outputs) do
    visit(operand, position)
  end
end

local function is_whole(operand)
  return operand._offset == 0
    and not (operand._strides or operand._packing)
    and shapes.count(operand._shape) == operand._buffer.count
end

local function may_overwrite(instruction, output, input)
  for _, pair in ipairs(instruction.overwrites) do
    if pair[1] == output and pair[2] == input then return is_whole(input) end
  end
end

local Planner = {}
Planner.__index = Planner

function Planner:region_of(buffer)
  self.regions[buffer] = self.regions[buffer] or { buffer = buffer, busy_until = self.last_use[buffer] or 0 }
  return self.regions[buffer]
end

--- Whether the op allows `output` to alias each of these operands that lies in the region.
function Planner:may_share(instruction, operands, output, region)
  for _, operand in ipairs(operands) do
    local aliases = operand and self.regions[operand._buffer] == region
    if aliases and not may_overwrite(instruction, output, operand) then return false end
  end
  return true
end

--- Whether an output can be written over a region that this instruction is the last to read.
function Planner:can_take(instruction, position, output, region)
  local owner, buffer = region.buffer, output._buffer
  if region.busy_until ~= position or owner.count ~= buffer.count or owner.dtype ~= buffer.dtype then return false end
  if owner.external and buffer.destination ~= owner then return false end
  return self:may_share(instruction, instruction.inputs or NONE, output, region)
    and self:may_share(instruction, instruction.outputs, output, region)
end

--- The region that an output can reuse, or nil. Prefer the memory of the tensor that this value will be written back
--- to; failing that, any dead input's. A copy takes its own input's, since it is then dropped.
function Planner:region_for(instruction, position, output)
  local destination, found = output._buffer.destination and self:region_of(output._buffer.destination), nil
  for _, pair in ipairs(is_whole(output) and instruction.overwrites or NONE) do
    local region = pair[1] == output and self:region_of(pair[2]._buffer)
    if region and (not found or region == destination) and self:can_take(instruction, position, output, region) then
      found = region
    end
  end
  local dropped = found and instruction.name == "copy"
  return destination and destination.busy_until < position and not dropped and destination or found
end

--- Gives each new output its region, and tells whether the instruction is still needed.
function Planner:place_outputs(instruction, position)
  for _, input in ipairs(instruction.inputs or NONE) do
    if input then self:region_of(input._buffer) end
  end
  local needed = true
  for _, output in ipairs(instruction.outputs) do
    local buffer = output._buffer
    local region = not self.regions[buffer] and self:region_for(instruction, position, output)
    if region then
      self.regions[buffer], region.busy_until = region, self.last_use[buffer]
      region.buffer = buffer.is_result and buffer or region.buffer
      needed = instruction.name ~= "copy" or self.regions[instruction.inputs[1]._buffer] ~= region
    end
    self:region_of(buffer)
  end
  return needed
end

local function last_uses(listing)
  local last_use = {}
  local function note(operand, position)
    last_use[operand._buffer] = position
  end
  for position, instruction in jobs.ipairs(listing.instructions) do
    each_operand(instruction, note, position)
  end
  for _, write in ipairs(listing.write_backs) do
    last_use[write.from._buffer] = math.huge
  end
  return last_use
end

--- The instructions that are left, and the region of each buffer.
---@param listing lt.Listing
---@return table[], table<lt.Buffer, lt.Region>
return function(listing)
  local planner, kept = setmetatable({ regions = {}, last_use = last_uses(listing) }, Planner), {}
  for position, instruction in ipairs(listing.instructions) do
    if planner:place_outputs(instruction, position) then kept[#kept + 1] = instruction end
    jobs.pause()
  end
  for _, write in ipairs(listing.write_backs) do
    if planner:region_of(write.from._buffer) ~= planner:region_of(write.to._buffer) then
      kept[#kept + 1] = { name = "copy", inputs = { write.from }, outputs = { write.to }, node = write.node }
    end
  end
  local function extend_lifetime(operand, position)
    local region = planner.regions[operand._buffer]
    region.first, region.last = region.first or position, position
  end
  for position, instruction in jobs.ipairs(kept) do
    each_operand(instruction, extend_lifetime, position)
  end
  return kept, planner.regions
end
