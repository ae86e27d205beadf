--- A tensor that stands for a list of tensors, and keeps their memory alive. It is one argument of a graph however
--- long the list is, so the number of blocks in a KV cache, or of adapters in a batch, never calls for a new trace.

local class = require("lunatensor.tensor.class")
local core = require("lunatensor.util.core")
local sharding = require("lunatensor.tensor.sharding")
local tables = require("lunatensor.util.tables")

local list = {}

local function of_natives(size, natives)
  return class.new({ _shape = { size }, _dtype = "uint8", _native = core.new_list(size, natives) })
end

--- uint8 [size]. The items are dense. If they are sharded, all alike and along a first axis of that size, so is the
--- list, and each of its pieces stands for one rank's pieces.
---@param items lt.Tensor[]
---@param size integer
---@return lt.Tensor
function list.new(items, size)
  local where = items[1] and items[1]._placement
  if not where then return of_natives(size, tables.map(items, class.native)) end
  local pieces = tables.map(items[1]._pieces, function(first, slot)
    return of_natives(
      first._shape[1],
      tables.map(items, function(item)
        return item._pieces[slot]._native
      end)
    )
  end)
  return sharding.wrap(pieces, where, { size })
end

return list
