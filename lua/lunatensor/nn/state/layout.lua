--- What the layers of a decoder remember, and how large that is. It is the one home of the cache's geometry.

local errors = require("lunatensor.util.errors")
local ops = require("lunatensor.tensor.ops")
local paged = require("lunatensor.tensor.ops.paged")
local placement = require("lunatensor.tensor.sharding.placement")
local shapes = require("lunatensor.tensor.sizes.shapes")
local sharding = require("lunatensor.tensor.sharding")
local tables = require("lunatensor.util.tables")

--- `attention` is the keys and values of self-attention, `source` those that cross-attention makes of an encoder's
--- output, and `recent` the last inputs of a causal convolution.
---@alias lt.StateKind "attention"|"source"|"recent"

--- One thing that a layer remembers: `heads` vectors of `width` for each position.
---@class lt.LayerState
---@field kind lt.StateKind
---@field heads integer the ranks of a sharded model share them out. A `recent` state with one head is whole on each
---@field width integer
---@field window? integer a token reads only that many positions, its own included. A `recent` state must have one

--- The layers whose states are alike. A block holds all of them for a run of positions.
---@class lt.StateGroup: lt.LayerState
---@field layers integer how many
---@field format lt.SlabFormat
---@field placement? lt.Placement of its blocks

---@class lt.StateLayout
---@field layers integer
---@field precision lt.CachePrecision
---@field groups lt.StateGroup[]
---@field ranks? lt.Group those that share the model
---@field forgets boolean some group keeps only a window
---@field private slots table<lt.StateKind, { group: integer, layer: integer }[]>
local Layout = { __name = "state layout", __opaque = true }
Layout.__index = Layout

local layouts = {}

local function group_for(self, state, precision)
  for i, group in ipairs(self.groups) do
    local alike = group.heads == state.heads and group.width == state.width and group.window == state.window
    if alike and group.kind == state.kind then return i end
  end
  local has_keys = state.kind ~= "recent"
  local format = { precision = has_keys and precision or "float32", width = state.width, has_keys = has_keys }
  local where = self.ranks and (has_keys or state.heads > 1) and placement.even(self.ranks, 1, state.heads) or nil
  table.insert(self.groups, tables.merge(state, { layers = 0, format = format, placement = where }))
  self.forgets = self.forgets or state.window ~= nil
  return #self.groups
end

---@param by_layer lt.LayerState[][]
---@param precision lt.CachePrecision of keys and values
---@param ranks? lt.Group
---@return lt.StateLayout
function layouts.new(by_layer, precision, ranks)
  local slots = { attention = {}, source = {}, recent = {} }
  local self = setmetatable({ layers = #by_layer, groups = {}, ranks = ranks, forgets = false, slots = slots }, Layout)
  self.precision = precision
  for layer, states in ipairs(by_layer) do
    for _, state in ipairs(states) do
      local index = group_for(self, state, precision)
      self.groups[index].layers = self.groups[index].layers + 1
      slots[state.kind][layer] = { group = index, layer = self.groups[index].layers }
    end
  end
  return self
end

--- The number of the group that has a layer's state, and the layer's number in that group.
---@param kind lt.StateKind
---@param layer? integer
---@return integer group, integer layer
function Layout:locate(kind, layer)
  local slot = self.slots[kind][layer or false]
  if not slot then errors.raise("model: the family declares no '%s' state for layer %s", kind, tostring(layer)) end
  return slot.group, slot.layer
end

--- The first group of that kind, if any.
---@param kind lt.StateKind
---@return lt.StateGroup?
function Layout:find(kind)
  for _, group in ipairs(self.groups) do
    if group.kind == kind then return group end
  end
end

--- The shape of a block, in bytes, that has room for that many positions.
---@param group lt.StateGroup
---@param positions integer
---@return integer[]
function layouts.block_shape(group, positions)
  return { group.heads, group.layers * positions * paged.position_bytes(group.format) }
end

--- The bytes that a sequence of that many positions needs.
---@param positions integer
---@param beyond_window? integer a windowed group has that many positions more than its window
---@return integer
function Layout:bytes(positions, beyond_window)
  local bytes = 0
  for _, group in ipairs(self.groups) do
    local kept = group.window and math.min(positions, group.window + (beyond_window or 0)) or positions
    local shape = layouts.block_shape(group, kept)
    bytes = bytes + shape[1] * shape[2]
  end
  return bytes --[[@as integer]]
end

--- Zeros, of which each rank makes only its own part.
---@param shape integer[]
---@param dtype lt.Dtype
---@param where? lt.Placement
---@return lt.Tensor
function layouts.zeros(shape, dtype, where)
  local function full(part)
    return ops.full({ shape = part, value = 0, dtype = dtype })
  end
  if not where then return full(shape) end
  local function piece(rank)
    return full(shapes.replace(shape, where.axis, placement.count(where.ranges[rank + 1])))
  end
  return sharding.wrap(tables.map(where.group.ranks, piece), where, shape)
end

return layouts
