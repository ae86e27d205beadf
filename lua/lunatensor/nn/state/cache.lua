--- The keys and values that a decoder has computed so far. A cache is plain data, so it is an argument of a graph,
--- and one graph serves every batch size, capacity and length.
---
---     local cache = model:new_cache(batch_size, capacity)
---     cache:reserve(cache:length() + count)
---     local logits = model({
---       input_ids = ids,           -- [batch, count]: the new tokens only
---       attention_mask = mask,     -- optional, [batch, cache:length() + count]: the old and the new
---       position_ids = positions,  -- optional, [batch, count]; by default they go on from cache:length()
---       cache = cache,
---       logits_to_keep = 1,        -- optional, an integer or lt.size(n): logits for the last n positions only
---     }).logits
---     cache:advance(count)
---
--- Forward writes the new keys and values after the first `length()`, and changes no Lua field. So a call that is not
--- followed by `advance` leaves the cache as it was.
---
--- An encoder-decoder takes `model:new_cache(batch_size, capacity, source_length)`, and its decoder's tokens as
--- `decoder_input_ids`; `attention_mask` is then the source's. A call with `input_ids` runs the encoder and fills the
--- cache's `cross`; later calls leave `input_ids` out, and read it.

local check = require("lunatensor.util.check")
local dims = require("lunatensor.tensor.sizes.dims")
local errors = require("lunatensor.util.errors")
local memory = require("lunatensor.tensor.memory")
local ops = require("lunatensor.tensor.ops")
local placement = require("lunatensor.tensor.sharding.placement")
local shapes = require("lunatensor.tensor.sizes.shapes")
local sharding = require("lunatensor.tensor.sharding")
local size = require("lunatensor.tensor.sizes.size")
local tables = require("lunatensor.util.tables")

-- The axes of `entries` and `cross`, after the layer and the choice of key or value.
local ROWS, HEADS, POSITIONS = 3, 4, 5

---@class lt.Cache
---@field entries lt.Tensor [layers, 2, batch, key heads, capacity, width]
---@field past lt.Size how many positions are filled
---@field cross? lt.Tensor [layers, 2, batch, key heads, source length, width]: what the decoder sees of the encoder
local Cache = { __name = "cache" }
Cache.__index = Cache

local cache = {}

--- The kind, for `check`.
cache.kind = check.kind("a cache from model:new_cache", function(value)
  return getmetatable(value) == Cache
end)

--- Zeros, of which each rank makes only its own heads.
local function zeros(shape, where)
  local function full(part)
    return ops.full({ shape = part, value = 0, dtype = "float32" })
  end
  if not where then return full(shape) end
  local function piece(rank)
    return full(shapes.replace(shape, HEADS, placement.count(where.ranges[rank + 1])))
  end
  return sharding.wrap(tables.map(where.group.ranks, piece), where, shape)
end

---@class lt.CacheSizes
---@field layers integer
---@field rows integer
---@field heads integer
---@field capacity integer
---@field width integer
---@field source_length? integer

---@param sizes lt.CacheSizes
---@param group? lt.Group the ranks that share the heads
---@return lt.Cache
function cache.new(sizes, group)
  local where = group and placement.even(group, HEADS, sizes.heads)
  local function part(positions)
    return zeros({ sizes.layers, 2, sizes.rows, sizes.heads, positions, sizes.width }, where)
  end
  local cross = sizes.source_length and part(sizes.source_length)
  return setmetatable({ entries = part(sizes.capacity), past = size.new(0), cross = cross }, Cache)
end

--- A cache of other things than tensors: the inputs of a trace.
---@param parts { entries: any, past: any, cross: any }
---@return lt.Cache
function cache.of(parts)
  return setmetatable(parts, Cache)
end

---@return integer
function Cache:length()
  return self.past:value()
end

---@return integer
function Cache:capacity()
  return self.entries:size(POSITIONS)
end

---@return integer
function Cache:rows()
  return self.entries:size(ROWS)
end

local function set_length(caller, self, length, most)
  if length > most then errors.raise("%s: the cache has %d positions, not %d", caller, most, length) end
  self.past = size.new(length)
end

--- Counts the positions that the last call wrote as filled.
---@param count integer
function Cache:advance(count)
  check.self("advance", self, Cache)
  count = check.argument("advance", "the count", count, check.count)
  set_length("advance", self, self:length() + count, self:capacity())
end

--- Forgets all but the first `length` positions.
---@param length integer
function Cache:truncate(length)
  check.self("truncate", self, Cache)
  set_length("truncate", self, check.argument("truncate", "the length", length, check.count), self:length())
end

local function filled(self, entries)
  return entries:slice(POSITIONS, 1, self.past)
end

--- Makes room for that many positions in all. It grows by half at least, so that growing by steps takes linear time.
---@param capacity integer
function Cache:reserve(capacity)
  check.self("reserve", self, Cache)
  capacity = check.argument("reserve", "the capacity", capacity, check.count)
  if capacity <= self:capacity() then return end
  local old = self.entries
  capacity = math.max(capacity, math.floor(self:capacity() * 1.5))
  local grown = zeros(shapes.replace(old._shape, POSITIONS, capacity), old._placement)
  filled(self, grown):copy_(filled(self, old))
  self.entries = grown
  old:close()
end

local function row_index(caller, self, rows)
  local function from_zero(row)
    if row > self:rows() then errors.raise("%s: the cache has %d rows, and so no row %d", caller, self:rows(), row) end
    return row - 1
  end
  rows = check.argument(caller, "the rows", rows, check.list_of(check.positive_integer))
  return memory.tensor(tables.map(rows, from_zero), "int64")
end

--- A new cache whose row i is this one's row `rows[i]`, counted from 1. Rows may be repeated or left out.
---@param rows integer[]
---@return lt.Cache
function Cache:select_rows(rows)
  check.self("select_rows", self, Cache)
  local index = row_index("select_rows", self, rows)
  local function selected(x)
    return x:index_select(ROWS, index)
  end
  local cross = self.cross and selected(self.cross)
  return setmetatable({ entries = selected(self.entries), past = self.past, cross = cross }, Cache)
end

--- For a model: raises unless that many rows of that many new tokens fit.
---@param rows lt.Size
---@param count lt.Size
function Cache:expect_room(rows, count)
  local shape, needed = self.entries._shape, (self.past + count)._dim
  if not dims.require_equal(rows._dim, shape[ROWS]) then
    errors.raise("model: the cache has %s rows, but the batch has %s", dims.text(shape[ROWS]), dims.text(rows._dim))
  end
  if not dims.require_at_most(needed, shape[POSITIONS]) then
    local message = "model: the cache has room for %s positions, not %s: call its reserve first"
    errors.raise(message, dims.text(shape[POSITIONS]), dims.text(needed))
  end
end

--- As `select_rows`, in place, for as many rows as it has. They must all have the same source, which is left alone.
---@param rows integer[]
function Cache:reorder(rows)
  check.self("reorder", self, Cache)
  local part = filled(self, self.entries)
  local reordered = part:index_select(ROWS, row_index("reorder", self, rows))
  part:copy_(reordered)
  reordered:close()
end

local function keys_and_values(entries, layer)
  local pair = entries:select(1, layer)
  return pair:select(1, 1), pair:select(1, 2)
end

--- For an attention layer: writes the new keys and values, each [batch, key heads, count, width], and returns all.
---@param layer integer
---@param keys lt.Tensor
---@param values lt.Tensor
---@return lt.Tensor keys, lt.Tensor values
function Cache:extend(layer, keys, values)
  local all_keys, all_values = keys_and_values(self.entries, layer)
  local first, last = self.past + 1, self.past + keys:axis(3)
  all_keys:slice(3, first, last):copy_(keys)
  all_values:slice(3, first, last):copy_(values)
  return all_keys:slice(3, 1, last), all_values:slice(3, 1, last)
end

--- How many of the encoder's positions it has room for.
---@return lt.Size
function Cache:source_length()
  if not self.cross then errors.raise("model: this cache was not made for an encoder-decoder") end
  return self.cross:axis(POSITIONS)
end

--- For a cross-attention layer: the source's keys and values. If they are given, it remembers them.
---@param layer integer
---@param keys? lt.Tensor
---@param values? lt.Tensor
---@return lt.Tensor keys, lt.Tensor values
function Cache:source(layer, keys, values)
  local length = self:source_length()._dim
  local kept_keys, kept_values = keys_and_values(self.cross, layer)
  if not (keys and values) then return kept_keys, kept_values end
  if not dims.require_equal(keys._shape[3], length) then
    errors.raise("model: the cache is for a source of %s tokens, not %s", dims.text(length), dims.text(keys._shape[3]))
  end
  return kept_keys:copy_(keys), kept_values:copy_(values)
end

--- Lets go of its memory now.
function Cache:close()
  check.self("close", self, Cache)
  self.entries:close()
  if self.cross then self.cross:close() end
end

Cache.__close = Cache.close

function Cache:__tostring()
  return ("cache of %d rows, with %d of %d positions filled"):format(self:rows(), self:length(), self:capacity())
end

return cache
