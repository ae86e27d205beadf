--- Packing a weight in place, for products that are faster or smaller; and undoing that, for training.
--- A packed tensor works wherever a plain one does: `linear` and `embedding` read it as it is, and other ops unpack it.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor")
local dtypes = require("lunatensor.tensor.dtypes")
local memory = require("lunatensor.tensor.memory")
local ops = require("lunatensor.tensor.ops")
local pack = require("lunatensor.tensor.ops.pack")
local placement = require("lunatensor.tensor.sharding.placement")
local scope = require("lunatensor.tensor.scope")
local shapes = require("lunatensor.tensor.sizes.shapes")
local sharding = require("lunatensor.tensor.sharding")
local tables = require("lunatensor.util.tables")

local packing = {}

---@alias lt.Precision "float32"|"bfloat16"|"int8"|"int4"

--- The kind of a precision, for `check`.
packing.PRECISION = check.one_of({ "float32", "bfloat16", "int8", "int4" })

--- Every packed layout is cut as it is on multiples of this, along either axis.
packing.BLOCK = pack.BLOCK_COLUMNS

--- The format that each precision packs to. float32 keeps a weight's own dtype.
local FORMAT_OF = { bfloat16 = "bfloat16_dot", int8 = "int8", int4 = "int4_uneven" }

--- The packed weight whose memory these bytes are. They must have `pack.byte_shape`, and be aligned to 4.
---@param bytes lt.Tensor
---@param shape lt.Shape
---@param layout { format: lt.Format, transposed: boolean }
---@return lt.Tensor
function packing.from_bytes(bytes, shape, layout)
  local packed = { format = layout.format, transposed = layout.transposed, bytes = shapes.count(bytes._shape) }
  local dtype = pack.FORMATS[layout.format].dtype
  return class.new({ _shape = shape, _dtype = dtype, _native = bytes._native, _packing = packed })
end

--- What `transform(piece, slot)` makes of each piece of a tensor, or of the whole if it has none.
local function map_pieces(x, shape, where, transform)
  return x._pieces and sharding.wrap(tables.map(x._pieces, transform), where, shape) or transform(x)
end

local function packed_copy(x, layout, factor)
  return map_pieces(x, x._shape, x._placement, function(piece)
    local packed = packing.from_bytes(ops.pack(piece, factor, layout), piece._shape, layout)
    memory.release_pages(piece)
    return packed
  end)
end

--- How a weight, or each piece of it, is packed; nil if it is plain.
---@param weight lt.Tensor
---@return lt.Packing?
function packing.of(weight)
  return (weight._pieces and weight._pieces[1] or weight)._packing
end

--- What is known of the format of a weight; nil if it is plain.
---@param weight lt.Tensor
---@return lt.FormatInfo?
function packing.format(weight)
  local layout = packing.of(weight)
  return layout and pack.FORMATS[layout.format]
end

---@class lt.PackOptions
---@field transposed? boolean `linear` will take it with that attribute: it is [inputs, outputs]
---@field sensitive? boolean int4 would hurt the model most here, so it takes int8 instead
---@field factor? lt.Tensor for int4, what `error_feedback.factor` made of the layer's inputs

local function format_for(dtype, precision, options)
  if precision == "int4" and options.sensitive then precision = "int8" end
  return { format = FORMAT_OF[precision] or dtype, transposed = options.transposed or false }
end

--- The bytes that `pack` would make of a weight.
---@param weight lt.Layout
---@param precision lt.Precision
---@param options lt.PackOptions
---@return integer
function packing.bytes(weight, precision, options)
  return shapes.count(pack.byte_shape(weight._shape, format_for(weight._dtype, precision, options))) --[[@as integer]]
end

--- The bytes of a tensor's elements in this process, packed as they are.
---@param x lt.Tensor
---@return lt.Dim
function packing.bytes_held(x)
  local bytes = 0 ---@type lt.Dim
  for _, part in ipairs(class.parts(x)) do
    bytes = bytes + (part._packing and part._packing.bytes or shapes.count(part._shape) * dtypes.bytes[part._dtype])
  end
  return bytes
end

--- Packs a matrix of floats in place, and lets go of the memory or file pages that it had.
---@param weight lt.Tensor plain or sharded
---@param precision lt.Precision float32 keeps its values and width
---@param options? lt.PackOptions
function packing.pack(weight, precision, options)
  local layout = format_for(weight._dtype, precision, options or {})
  local present = packing.of(weight)
  if present and present.format == layout.format and present.transposed == layout.transposed then return end
  class.rebind(weight, scope.outside(packed_copy, weight, layout, options and options.factor))
end

--- Makes a parameter plain float32 in memory of its own, as training needs. Does nothing to one that is.
---@param weight lt.Tensor
function packing.promote(weight)
  if weight._dtype == "float32" and not packing.of(weight) and not weight._base then return end
  local promoted = scope.outside(ops.copy, weight, { dtype = "float32" })
  memory.release_pages(weight)
  class.rebind(weight, promoted)
end

--- The axis of the bytes that an axis of the matrix runs along, and the positions that one step of it covers.
local function byte_axis(layout, axis)
  if (axis == 1) ~= layout.transposed then return 1, pack.PANEL_ROWS end
  return 2, pack.BLOCK_COLUMNS
end

--- Ranges whose borders are multiples of this are cut from a packed weight as they are. Others are packed anew, which
--- rounds a quantized weight a second time, to int8.
---@param weight lt.Tensor
---@param axis integer
---@return integer
function packing.unit(weight, axis)
  local layout = packing.of(weight)
  return layout and select(2, byte_axis(layout, axis)) or 1
end

--- The placement of the bytes that goes with a placement of the matrix: nil for none, false if a border is in a block.
local function byte_placement(where, shape, layout)
  if not where then return nil end
  local axis, unit = byte_axis(layout, where.axis)
  return placement.moved(where, axis, function(ranges)
    local blocks = {}
    for _, range in ipairs(ranges) do
      local past = range.offset + range.count
      if range.offset % unit ~= 0 or (past % unit ~= 0 and past ~= shape[where.axis]) then return nil end
      placement.append(blocks, math.floor(range.offset / unit), math.ceil(range.count / unit))
    end
    return blocks
  end) or false
end

--- The memory of a packed weight that is not sharded, as a uint8 tensor.
---@param weight lt.Tensor
---@return lt.Tensor
function packing.as_bytes(weight)
  local sizes = pack.byte_shape(weight._shape, weight._packing)
  return class.new({ _shape = sizes, _dtype = "uint8", _native = weight._native:view("uint8", sizes, nil, 0) })
end

--- Makes what `as_bytes` gave the packed weight again, in place. Returns false if it doesn't fit the shape.
---@param bytes lt.Tensor
---@param shape integer[]
---@param layout { format: lt.Format, transposed: boolean }
---@return boolean
function packing.adopt(bytes, shape, layout)
  if bytes._dtype ~= "uint8" or #shape ~= 2 or not shapes.same(bytes._shape, pack.byte_shape(shape, layout)) then
    return false
  end
  local aligned = scope.outside(ops.copy, bytes)
  memory.release_pages(bytes)
  class.rebind(bytes, packing.from_bytes(aligned, shape, layout))
  return true
end

local function move(weight, where, layout)
  local shape = weight._shape
  local from, to = byte_placement(weight._placement, shape, layout), byte_placement(where, shape, layout)
  if from == false or to == false then
    -- Rounding to 4 bits again would double the loss.
    local format = pack.FORMATS[layout.format].quantized and "int8" or layout.format
    return packed_copy(sharding.place(weight, where), { format = format, transposed = layout.transposed })
  end
  ---@cast to lt.Placement?
  local bytes = map_pieces(weight, pack.byte_shape(shape, layout), from, packing.as_bytes)
  return map_pieces(sharding.place(bytes, to), shape, where, function(piece, slot)
    local count = where and placement.count(where.ranges[where.group.ranks[slot] + 1])
    return packing.from_bytes(piece, where and shapes.replace(shape, where.axis, count) or shape, layout)
  end)
end

--- A packed weight's bytes and their layout, for a file. They are sharded as it is, unless a border is inside a block.
---@param weight lt.Tensor
---@return lt.Tensor, lt.Packing
function packing.stored_bytes(weight)
  local layout = assert(packing.of(weight))
  local where = byte_placement(weight._placement, weight._shape, layout)
  if where == false then return packing.stored_bytes(packing.place(weight, nil)) end
  return map_pieces(weight, pack.byte_shape(weight._shape, layout), where, packing.as_bytes), layout
end

--- Like `sharding.place`, but a packed weight stays packed.
---@param weight lt.Tensor
---@param where lt.Placement?
---@return lt.Tensor
function packing.place(weight, where)
  local layout = packing.of(weight)
  if not layout or placement.same(weight._placement, where) then return scope.outside(sharding.place, weight, where) end
  return scope.outside(move, weight, where, layout)
end

return packing
