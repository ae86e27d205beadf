--- The dense cache of `model:new_cache`, for those who call a model themselves or save its graph; generation has the
--- paged one. A cache is plain data, so it is an argument of a graph, and one graph serves every batch size, capacity
--- and length.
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

local attention = require("lunatensor.tensor.ops.attention").attention
local check = require("lunatensor.util.check")
local dims = require("lunatensor.tensor.sizes.dims")
local errors = require("lunatensor.util.errors")
local layouts = require("lunatensor.nn.state.layout")
local memory = require("lunatensor.tensor.memory")
local placement = require("lunatensor.tensor.sharding.placement")
local shapes = require("lunatensor.tensor.sizes.shapes")
local size = require("lunatensor.tensor.sizes.size")
local stray_options = require("lunatensor.util.stray_options")
local tables = require("lunatensor.util.tables")

-- The axes of each of its tensors, after the layer and the choice of key or value.
local ROWS, HEADS, POSITIONS = 3, 4, 5

---@class lt.Cache
---@field entries lt.Tensor [layers, 2, batch, key heads, capacity, width]
---@field past lt.Size how many positions are filled
---@field cross? lt.Tensor [layers, 2, batch, key heads, source length, width]: what the decoder sees of the encoder
---@field [string] any
---@field recent? lt.Tensor [layers, 1, batch, heads, capacity, width]: the inputs of convolutions
local Cache = { __name = "cache" }
Cache.__index = Cache

local cache = {}

local FIELD_OF = { attention = "entries", source = "cross", recent = "recent" }
local GROWING = { "entries", "recent" }

--- The kind, for `check`.
cache.kind = check.kind("a cache from model:new_cache", function(value)
  return getmetatable(value) == Cache
end)

--- The shape of each of a cache's tensors, by field. The sizes may be the names that a trace gives them.
---@param layout lt.StateLayout
---@param rows integer|string
---@param capacity integer|string
---@param source_length? integer|string
---@return table<string, (integer|string)[]>
function cache.shapes(layout, rows, capacity, source_length)
  local found = {}
  for _, group in ipairs(layout.groups) do
    local field, positions = FIELD_OF[group.kind], group.kind == "source" and source_length or capacity
    local shape = { layout.layers, group.format.has_keys and 2 or 1, rows, group.heads, positions, group.width }
    if found[field] and table.concat(found[field], " ") ~= table.concat(shape, " ") then
      errors.raise("new_cache: this model's layers differ in their heads, so only generation can cache them")
    end
    found[field] = shape
  end
  return found
end

---@param layout lt.StateLayout
---@param rows integer
---@param capacity integer
---@param source_length? integer
---@return lt.Cache
function cache.new(layout, rows, capacity, source_length)
  local self = { past = size.new(0) }
  local by_field = cache.shapes(layout, rows, capacity, source_length)
  for _, group in ipairs(layout.groups) do
    local field, where = FIELD_OF[group.kind], group.placement and placement.moved(group.placement, HEADS)
    self[field] = self[field] or layouts.zeros(by_field[field], "float32", where)
  end
  return setmetatable(self, Cache)
end

--- A cache of other things than tensors: the inputs of a trace.
---@param parts table by the names of its fields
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
  capacity = math.max(capacity, math.floor(self:capacity() * 1.5))
  local grown = {}
  for _, field in ipairs(GROWING) do
    local old = self[field] --[[@as lt.Tensor?]]
    grown[field] = old and layouts.zeros(shapes.replace(old._shape, POSITIONS, capacity), "float32", old._placement)
    if old then filled(self, grown[field]):copy_(filled(self, old)) end
  end
  for field, x in pairs(grown) do
    self[field]:close()
    self[field] = x
  end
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
  local selected = { past = self.past } ---@type table
  for _, field in tables.sorted_pairs(FIELD_OF) do
    local x = self[field] --[[@as lt.Tensor?]]
    rawset(selected, field, x and x:index_select(ROWS, index))
  end
  return setmetatable(selected, Cache)
end

--- For a model: raises unless the new tokens fit, and tells the context where they stand.
---@param context lt.Context
function Cache:enter(context)
  local rows, count = context.batch, context.length
  context.past, context.keys = self.past, self.past + count
  local shape, needed = self.entries._shape, (self.past + count)._dim
  if not dims.require_equal(rows._dim, shape[ROWS]) then
    errors.raise("model: the cache has %s rows, but the batch has %s", dims.text(shape[ROWS]), dims.text(rows._dim))
  end
  if not dims.require_at_most(needed, shape[POSITIONS]) then
    local message = "model: the cache has room for %s positions, not %s: call its reserve first"
    errors.raise(message, dims.text(shape[POSITIONS]), dims.text(needed))
  end
end

local function keys_and_values(entries, layer)
  local pair = entries:select(1, layer)
  return pair:select(1, 1), pair:select(1, 2)
end

--- Writes the new keys and values, each [batch, key heads, count, width], and returns all.
local function extend(self, layer, keys, values)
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

--- The source's keys and values. If they are given, it remembers them.
local function source(self, layer, keys, values)
  local length = self:source_length()._dim
  local kept_keys, kept_values = keys_and_values(self.cross, layer)
  if not (keys and values) then return kept_keys, kept_values end
  if not dims.require_equal(keys._shape[3], length) then
    errors.raise("model: the cache is for a source of %s tokens, not %s", dims.text(length), dims.text(keys._shape[3]))
  end
  return kept_keys:copy_(keys), kept_values:copy_(values)
end

--- For an attention layer: stores the new keys and values, and attends to all. The shapes are `lt.attention`'s.
---@param kind lt.StateKind
---@param layer integer
---@param q lt.Tensor
---@param k? lt.Tensor nil for a source that is stored already
---@param v? lt.Tensor
---@param options lt.AttentionOptions
---@return lt.Tensor
function Cache:attend(kind, layer, q, k, v, options)
  local keys, values = (kind == "source" and source or extend)(self, layer, k, v)
  return attention(q, keys, values, options)
end

--- For a convolution: stores its new inputs [batch, count, width], and returns all.
---@param layer integer
---@param x lt.Tensor
---@return lt.Tensor
function Cache:extend_recent(layer, x)
  local all, last = self.recent:select(1, layer):select(1, 1):transpose(2, 3), self.past + x:axis(2)
  all:slice(2, self.past + 1, last):copy_(x:reshape({ x:axis(1), x:axis(2), all:axis(3), all:axis(4) }))
  return all:slice(2, 1, last):reshape({ x:axis(1), last, x:axis(3) })
end

--- Lets go of its memory now.
function Cache:close()
  check.self("close", self, Cache)
  for _, field in pairs(FIELD_OF) do
    local x = self[field] --[[@as lt.Tensor?]]
    if x then x:close() end
  end
end

Cache.__close = Cache.close

function Cache:__tostring()
  return ("cache of %d rows, with %d of %d positions filled"):format(self:rows(), self:length(), self:capacity())
end

stray_options.guard_all(Cache)

return cache
