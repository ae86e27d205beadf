--- A sequence of tokens, and the blocks of the KV cache that hold what a model has read of it.
---
--- Sequences share blocks, which count their holders. A block is written only while it has one holder; otherwise it is
--- copied first. Each block is a tensor of its own, so the cache never moves as it grows, and the collector frees the
--- blocks of a sequence that is dropped without `close`.

local layouts = require("lunatensor.nn.state.layout")
local ops = require("lunatensor.tensor.ops")
local paged = require("lunatensor.tensor.ops.paged")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

local BLOCK = paged.BLOCK

-- A windowed layer keeps this many positions more than it reads, so that a prompt which differs from a sequence only
-- in the last tokens, as a chat's next one does, can still go on from it.
local REWIND = 32

---@class lt.Block
---@field tensor lt.Tensor
---@field holders integer

--- One group's blocks, by their numbers from the start of the sequence. A window lets go of those before `first`.
---@class lt.BlockTable
---@field first integer
---@field last integer
---@field [integer] lt.Block

--- An encoder's input.
---@class lt.EncoderInput
---@field inputs table<string, lt.Tensor> for the model, with a batch of one
---@field length integer the positions of the encoder's output

---@class lt.Sequence
---@field layout lt.StateLayout
---@field ids integer[]
---@field length integer how many of the ids have been read
---@field source? lt.EncoderInput it is read with the first ids
---@field blocks lt.BlockTable[] by group
---@field prefixes? lt.Prefixes the sequences that may share its blocks
---@field private digests string[] the ids of each whole block as one string, so that comparing them is quick
local Sequence = { __name = "sequence" }
Sequence.__index = Sequence

local sequences = {}

local function blocks_for(positions)
  return math.ceil(positions / BLOCK)
end

local function empty_tables(layout)
  return tables.map(layout.groups, function()
    return { first = 1, last = 0 }
  end)
end

--- A sequence of which nothing has been read.
---@param layout lt.StateLayout
---@param ids integer[] it takes a copy
---@param source? lt.EncoderInput
---@return lt.Sequence
function sequences.new(layout, ids, source)
  local self = { layout = layout, ids = tables.slice(ids, 1), length = 0, source = source, digests = {} }
  self.blocks = empty_tables(layout)
  return setmetatable(self, Sequence)
end

local function release(blocks, number)
  local block = blocks[number]
  blocks[number], block.holders = nil, block.holders - 1
  if block.holders == 0 then block.tensor:close() end
end

local function release_after(blocks, last)
  for number = math.max(last + 1, blocks.first), blocks.last do
    release(blocks, number)
  end
  blocks.first, blocks.last = math.min(blocks.first, last + 1), math.min(blocks.last, last)
end

--- How many positions a group has when `length` tokens have been read.
local function positions_in(self, group, length)
  return group.kind == "source" and length > 0 and self.source.length or length
end

--- The number of the first block that the token after `length` others reads.
---@param group lt.StateGroup
---@param length integer
---@return integer
function sequences.first_needed(group, length)
  return group.window and math.floor(math.max(length + 1 - group.window, 0) / BLOCK) + 1 or 1
end

--- Whether reading could go on after its first `length` tokens: they have been read, and no window has passed them.
---@param length integer
---@return boolean
function Sequence:can_resume(length)
  for i, group in ipairs(self.layout.groups) do
    if length > 0 and self.blocks[i].first > sequences.first_needed(group, length) then return false end
  end
  return length <= self.length
end

local function forget_after(self, length)
  for i, group in ipairs(self.layout.groups) do
    release_after(self.blocks[i], blocks_for(positions_in(self, group, length)))
  end
  self.length = length
end

--- Forgets all that has been read, and keeps the ids.
---@param layout? lt.StateLayout for the blocks from now on
function Sequence:reset(layout)
  forget_after(self, 0)
  self.layout = layout or self.layout
  self.blocks = empty_tables(self.layout)
end

--- Lets go of its blocks now.
function Sequence:close()
  forget_after(self, 0)
end

--- Keeps only the first `count` ids.
---@param count integer
function Sequence:truncate(count)
  for i = #self.ids, count + 1, -1 do
    self.ids[i], self.digests[blocks_for(i)] = nil, nil
  end
  if count < self.length then forget_after(self, self:can_resume(count) and count or 0) end
end

--- Takes what another sequence has read of their first `length` ids, which are the same, in place of its own.
---@param other lt.Sequence
---@param length integer
function Sequence:share(other, length)
  self:reset(other.layout)
  for i, group in ipairs(self.layout.groups) do
    local own, theirs = self.blocks[i], other.blocks[i]
    own.last = blocks_for(positions_in(self, group, length))
    own.first = math.min(theirs.first, own.last + 1)
    for number = own.first, own.last do
      own[number], theirs[number].holders = theirs[number], theirs[number].holders + 1
    end
  end
  self.length = length
end

--- A copy that shares its blocks.
---@return lt.Sequence
function Sequence:fork()
  local twin = sequences.new(self.layout, self.ids, self.source)
  twin:share(self, self.length)
  return twin
end

local function digest(self, number)
  self.digests[number] = self.digests[number] or table.concat(self.ids, " ", (number - 1) * BLOCK + 1, number * BLOCK)
  return self.digests[number]
end

--- How many ids it has in common with another at their start, up to `most`.
---@param other lt.Sequence
---@param most integer
---@return integer
function Sequence:common_length(other, most)
  local count, own, theirs = 0, self.ids, other.ids
  most = math.min(most, #own, #theirs)
  for number = 1, math.floor(most / BLOCK) do
    if digest(self, number) ~= digest(other, number) then break end
    count = count + BLOCK
  end
  while count < most and own[count + 1] == theirs[count + 1] do
    count = count + 1
  end
  return count
end

--- A new block with room for `positions`: `count` positions of `block` after its `first`, and then all of `rest`.
---@param group lt.StateGroup
---@param block lt.Tensor
---@param part { first: integer, count: integer, positions: integer }
---@param rest? lt.Tensor
---@return lt.Tensor
function sequences.splice(group, block, part, rest)
  return (ops.splice_block(block, rest, tables.merge(part, { format = group.format, layers = group.layers })))
end

--- Makes a tensor a group's last block, in place of the block of that number or after all others.
---@param blocks lt.BlockTable
---@param number integer
---@param tensor lt.Tensor
function sequences.put(blocks, number, tensor)
  if blocks[number] then release(blocks, number) end
  blocks[number], blocks.last = { tensor = tensor, holders = 1 }, number
end

--- Lets go of all of a group's blocks, and has it go on with that number.
---@param blocks lt.BlockTable
---@param number integer
function sequences.begin_at(blocks, number)
  release_after(blocks, 0)
  blocks.first, blocks.last = number, number - 1
end

local function reserve_in(group, blocks, filled, needed)
  while blocks.first < sequences.first_needed(group, filled - REWIND) do
    release(blocks, blocks.first)
    blocks.first = blocks.first + 1
  end
  local open = filled % BLOCK > 0 and needed > filled and blocks_for(filled)
  if open and blocks[open].holders > 1 then
    local part = { first = 0, count = filled % BLOCK, positions = BLOCK }
    sequences.put(blocks, open, sequences.splice(group, blocks[open].tensor, part))
  end
  for number = blocks.last + 1, blocks_for(needed) do
    sequences.put(blocks, number, layouts.zeros(layouts.block_shape(group, BLOCK), "uint8", group.placement))
  end
end

--- Makes the blocks ready to take `count` more tokens. Whoever has the model read them then adds that to `length`.
---@param count integer
function Sequence:reserve(count)
  forget_after(self, self.length) -- A step that failed may have left blocks.
  for i, group in ipairs(self.layout.groups) do
    local filled, needed = positions_in(self, group, self.length), positions_in(self, group, self.length + count)
    reserve_in(group, self.blocks[i], filled, needed)
  end
end

--- Calls `visit` with each block that it holds, and the block's bytes.
---@param visit fun(block: lt.Block, bytes: integer)
function Sequence:each_block(visit)
  for _, blocks in ipairs(self.blocks) do
    for number = blocks.first, blocks.last do
      visit(blocks[number], shapes.count(blocks[number].tensor._shape) --[[@as integer]])
    end
  end
end

return sequences
