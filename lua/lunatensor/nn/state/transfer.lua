--- What a sequence has read, as bytes and back. For each group in turn they are its blocks in order, each cut down to
--- the positions that are wanted, and whole even if the model is sharded.

local errors = require("lunatensor.util.errors")
local layouts = require("lunatensor.nn.state.layout")
local memory = require("lunatensor.tensor.memory")
local paged = require("lunatensor.tensor.ops.paged")
local sequences = require("lunatensor.nn.state.sequence")
local shapes = require("lunatensor.tensor.sizes.shapes")
local sharding = require("lunatensor.tensor.sharding")

local BLOCK = paged.BLOCK

local transfer = {}

--- The parts of blocks that the positions after `start` lie in, up to `length`.
local function parts_of(start, length)
  local parts = {}
  while start < length do
    local count = math.min(BLOCK - start % BLOCK, length - start)
    parts[#parts + 1] =
      { number = math.floor(start / BLOCK) + 1, first = start % BLOCK, count = count, positions = count }
    start = start + count
  end
  return parts
end

--- Gives `use(x)`, and closes x whatever happens.
local function consume(x, use)
  return errors.finally(use, function()
    x:close()
  end, x)
end

--- The bytes of all but the first `skipped` positions; and for each group, how many positions it leaves out, which is
--- more if a window has passed them.
---@param sequence lt.Sequence
---@param skipped integer
---@return string[] pieces, integer[] starts
function transfer.export(sequence, skipped)
  local pieces, starts = {}, {}
  for i, group in ipairs(sequence.layout.groups) do
    local blocks = sequence.blocks[i]
    starts[i] = math.max(skipped, (blocks.first - 1) * BLOCK)
    for _, part in ipairs(parts_of(starts[i], sequence.length)) do
      local block = blocks[part.number].tensor
      pieces[#pieces + 1] = part.count < BLOCK and consume(sequences.splice(group, block, part), block.to_bytes)
        or block:to_bytes()
    end
  end
  return pieces, starts
end

--- How many bytes `export` gives with those starts; nil if it could not give them.
---@param layout lt.StateLayout
---@param skipped integer
---@param starts integer[]
---@param length integer
---@return integer?
function transfer.bytes(layout, skipped, starts, length)
  local bytes = 0
  for i, group in ipairs(layout.groups) do
    local start, latest = starts[i] or -1, (sequences.first_needed(group, length) - 1) * BLOCK
    if start ~= skipped and not (start > skipped and start <= latest and start % BLOCK == 0) then return nil end
    local count = shapes.count(layouts.block_shape(group, length - start)) --[[@as integer]]
    bytes = bytes + count
  end
  return skipped <= length and #starts == #layout.groups and bytes --[[@as integer]] or nil
end

local function import_block(group, blocks, part, bytes, offset)
  local whole = memory.from_string(bytes, offset, layouts.block_shape(group, part.count), "uint8")
  local piece = sharding.place(whole, group.placement)
  if not rawequal(piece, whole) then whole:close() end
  if part.count == BLOCK then return piece end
  local before = part.first > 0 and blocks[part.number].tensor or piece
  return consume(piece, function()
    return sequences.splice(group, before, { first = 0, count = part.first, positions = BLOCK }, piece)
  end)
end

--- Gives a sequence that has read the skipped positions all the rest of its ids, from `export`'s bytes.
---@param sequence lt.Sequence
---@param starts integer[]
---@param bytes string
---@param offset integer where they begin, from 0
function transfer.import(sequence, starts, bytes, offset)
  for i, group in ipairs(sequence.layout.groups) do
    local blocks = sequence.blocks[i]
    if starts[i] > sequence.length then sequences.begin_at(blocks, math.floor(starts[i] / BLOCK) + 1) end
    for _, part in ipairs(parts_of(starts[i], #sequence.ids)) do
      sequences.put(blocks, part.number, import_block(group, blocks, part, bytes, offset))
      offset = offset + shapes.count(layouts.block_shape(group, part.count)) --[[@as integer]]
    end
  end
  sequence.length = #sequence.ids
end

return transfer
