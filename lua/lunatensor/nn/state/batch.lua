--- The paged cache as a model sees it in one call. The new tokens of several sequences lie end to end in a batch of
--- one row, and each attends to its own sequence's blocks. It stands where a cache from `new_cache` would, and like
--- that it is plain data, so one graph serves any mix of sequences.

local dims = require("lunatensor.tensor.sizes.dims")
local errors = require("lunatensor.util.errors")
local list = require("lunatensor.tensor.list")
local memory = require("lunatensor.tensor.memory")
local ops = require("lunatensor.tensor.ops")
local size = require("lunatensor.tensor.sizes.size")
local tables = require("lunatensor.util.tables")

--- One group's operands. src/ops/paged.c tells what places are.
---@class lt.GroupOperands
---@field blocks lt.Tensor
---@field places lt.Tensor of the tokens
---@field longest lt.Size the most positions that a token has
---@field source_places? lt.Tensor of the encoder's output, in the call that runs the encoder

---@class lt.PagedBatch
---@field layout lt.StateLayout
---@field positions lt.Tensor [1, tokens]: each token's in its own sequence, from 0
---@field longest lt.Size
---@field groups lt.GroupOperands[]
local Batch = { __name = "paged cache" }
Batch.__index = Batch

local batches = {}

---@param value any
---@return boolean
function batches.is(value)
  return getmetatable(value) == Batch
end

--- The next `count` tokens of a sequence, which has reserved room for them.
---@class lt.BatchEntry
---@field sequence lt.Sequence
---@field count integer

local function add_places(places, first_block, first, last, fixed)
  for position = first, last do
    places[#places + 1] = first_block
    places[#places + 1] = fixed or position
  end
  return places
end

local function group_operands(group, index, entries)
  local items, places, source_places, longest = {}, {}, nil, 0
  for _, entry in ipairs(entries) do
    local sequence, blocks = entry.sequence, entry.sequence.blocks[index]
    local first_block = #items - (blocks.first - 1)
    for number = blocks.first, blocks.last do
      items[#items + 1] = blocks[number].tensor
    end
    local source_length = group.kind == "source" and sequence.source.length or nil
    add_places(places, first_block, sequence.length + 1, sequence.length + entry.count, source_length)
    if source_length and sequence.length == 0 then source_places = add_places({}, first_block, 1, source_length) end
    longest = math.max(longest, source_length or sequence.length + entry.count)
  end
  return {
    blocks = list.new(items, group.heads),
    places = memory.tensor(places, "int32"),
    longest = size.new(longest),
    source_places = source_places and memory.tensor(source_places, "int32"),
  }
end

--- A sequence whose source is unread must be the only one.
---@param entries lt.BatchEntry[]
---@return lt.PagedBatch
function batches.new(entries)
  local layout, positions, longest = entries[1].sequence.layout, {}, 0
  for _, entry in ipairs(entries) do
    for position = entry.sequence.length, entry.sequence.length + entry.count - 1 do
      positions[#positions + 1] = position
    end
    longest = math.max(longest, entry.sequence.length + entry.count)
  end
  local self = { layout = layout, positions = memory.tensor({ positions }, "int64"), longest = size.new(longest) }
  self.groups = tables.map(layout.groups, function(group, index)
    return group_operands(group, index, entries)
  end)
  return setmetatable(self, Batch)
end

--- For a model: tells the context where the new tokens stand.
---@param context lt.Context
function Batch:enter(context)
  if not dims.require_equal(self.positions._shape[2], context.length._dim) then
    errors.raise("model: a decoder must have one position for each of its tokens")
  end
  context.positions, context.keys = self.positions:view({ 1, context.length }), self.longest
end

local function positions_first(x)
  return x and x:transpose(2, 3)
end

--- For an attention layer: stores the new keys and values, and attends to all. The shapes are `lt.attention`'s.
---@param kind lt.StateKind
---@param layer integer
---@param q lt.Tensor
---@param k? lt.Tensor nil for a source that is stored already
---@param v? lt.Tensor
---@param options lt.AttentionOptions
---@return lt.Tensor
function Batch:attend(kind, layer, q, k, v, options)
  local index, slot = self.layout:locate(kind, layer)
  local own = self.groups[index]
  if options.mask then errors.raise("model: a layer that generates cannot mask its keys") end
  local attributes = {
    format = self.layout.groups[index].format,
    layer = slot,
    window = options.window,
    longest = own.longest._dim,
    scale = options.scale or q:size(4) ^ -0.5,
  }
  local new_places = k and (own.source_places or own.places)
  local q_rows, k_rows, v_rows = positions_first(q), positions_first(k), positions_first(v)
  local heads =
    ops.paged_attention(q_rows, own.places, k_rows, v_rows, new_places, options.bias, own.blocks, attributes)
  return heads:transpose(2, 3)
end

--- For a convolution: stores x [batch, length, width], and gives the last `count` rows at each token, its own last.
---@param layer integer
---@param x lt.Tensor
---@param count integer
---@return lt.Tensor[]
function Batch:recall(layer, x, count)
  local index, slot = self.layout:locate("recent", layer)
  local group, own, tokens = self.layout.groups[index], self.groups[index], x:axis(2)
  local by_head = x:reshape({ 1, tokens, group.heads, group.width })
  local rows = ops.recent_rows(by_head, own.places, own.blocks, { format = group.format, layer = slot, count = count })
  local recalled = {}
  for i = 1, count do
    recalled[i] = rows:slice(1, i, i):view({ 1, tokens, group.heads * group.width })
  end
  return recalled
end

--- Lets go of the blocks now.
function Batch:close()
  self.positions:close()
  for _, own in ipairs(self.groups) do
    own.blocks:close()
    own.places:close()
  end
end

return batches
