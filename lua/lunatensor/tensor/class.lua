--- What a tensor is. Its methods are added by the files that define the ops.

local errors = require("lunatensor.util.errors")
local scope = require("lunatensor.tensor.scope")
local tables = require("lunatensor.util.tables")

--- A tensor's metadata: the only part that shape rules and lowerings may read.
---@class lt.Layout
---@field _shape lt.Shape
---@field _dtype lt.Dtype
---@field _strides? lt.Dim[] nil if it is dense, as every tensor is but a view
---@field _packing? lt.Packing set if its memory is a packed layout

--- Its elements are in one of three places: `_native` memory, the `_value` of a trace, or `_pieces` on ranks.
---@class lt.Tensor: lt.Layout
---@field _native? lt.Native
---@field _trace? lt.Trace
---@field _value? lt.Value
---@field _placement? lt.Placement
---@field _pieces? lt.Tensor[] one for each of this process's ranks
---@field _stamp? integer tells processes which sharded tensor this is: see `sharding.stamp`
---@field _reduced? lt.Tensor the sum of partial pieces, once it is known
---@field _gathered? lt.Tensor under a trace, the whole of a sharded tensor, once it is known
---@field _base? lt.Tensor for a view: the tensor, not itself a view, that owns the elements
---@field _chain? lt.ViewStep[] for a view: the way from `_base` to it
---@field _version? integer a view whose version is not its base's must be derived again
---@field _writes? integer how often it or a view of it has been written
---@field _captured? boolean some graph refers to it
---@field _constant? boolean nothing ever writes to it, so passes may fold it
---@field _scratch? boolean nobody reads it after a run that stopped, so a program may keep intermediates in it
---@field _closed? boolean
---@field [integer|table|lt.Size|lt.Tensor] any
---@operator add(lt.Tensor|lt.Size|number): lt.Tensor
---@operator sub(lt.Tensor|lt.Size|number): lt.Tensor
---@operator mul(lt.Tensor|lt.Size|number): lt.Tensor
---@operator div(lt.Tensor|lt.Size|number): lt.Tensor
---@operator mod(lt.Tensor|lt.Size|number): lt.Tensor
---@operator pow(lt.Tensor|lt.Size|number): lt.Tensor
---@operator unm: lt.Tensor
local Tensor = { __name = "tensor" }
Tensor.__index = Tensor -- indexing.lua extends this to keys that are not names.

local class = { Tensor = Tensor }

---@param fields table
---@return lt.Tensor
function class.new(fields)
  return setmetatable(fields, Tensor)
end

--- Whether a value is a tensor.
---@param value any
---@return boolean
function class.is(value)
  return getmetatable(value) == Tensor
end

--- The argument kind of a tensor, for util/check.lua.
---@type lt.Kind
class.kind = {
  expected = "a tensor",
  accept = function(value)
    return getmetatable(value) == Tensor and value or nil
  end,
}

--- Returns the value if it is a tensor, and raises if not.
---@param caller string
---@param value any
---@return lt.Tensor
function class.expect(caller, value)
  if getmetatable(value) ~= Tensor then
    errors.raise("%s: expected a tensor, not %s", caller, errors.describe(value))
  end
  return value
end

--- Invalidates the views of `x`, and the programs that captured it, after its memory has been replaced.
---@param x lt.Tensor
function class.outdate(x)
  x._version = (x._version or 0) + 1
  if x._captured then scope.count_change() end
end

--- What this process holds of a tensor: its pieces, or itself if it is not sharded.
---@param x lt.Tensor
---@return lt.Tensor[]
function class.parts(x)
  return x._pieces or { x }
end

--- The pieces of a sharded tensor, one for each of this process's ranks; nil for any other.
---@param x lt.Tensor
---@return lt.Tensor[]?
function class.pieces(x)
  return x._pieces
end

--- The C tensor that holds its elements; nil if it is sharded, traced, or not loaded yet.
---@param x lt.Tensor
---@return lt.Native?
function class.native(x)
  return x._native
end

--- The tensor that owns a view's elements; nil if it is no view.
---@param x lt.Tensor
---@return lt.Tensor?
function class.base(x)
  return x._base
end

--- The field that `class.base` reads. A guard watches it, to notice when a view is given memory of its own.
class.BASE_KEY = "_base"

--- How often its elements have been written, through it or through any view of them.
---@param x lt.Tensor
---@return integer
function class.write_count(x)
  return (x._base or x)._writes or 0
end

--- A number that grows whenever the tensor is written or gets other memory.
---@param x lt.Tensor
---@return integer
function class.revision(x)
  return (x._version or 0) + class.write_count(x)
end

--- Promises that nothing will write to it, so that passes may fold it into other constants.
---@param x lt.Tensor
function class.mark_constant(x)
  x._constant = true
end

---@param x lt.Tensor
---@return boolean
function class.is_constant(x)
  return x._constant == true
end

--- Promises that it is written anew after a run that stopped half way, before anything reads it.
---@param x lt.Tensor
---@return lt.Tensor x
function class.mark_scratch(x)
  for _, piece in ipairs(x._pieces or { x }) do
    piece._scratch = true
  end
  return x
end

---@param x lt.Tensor
---@return boolean
function class.is_scratch(x)
  return x._scratch == true
end

--- A stand-in with a tensor's shape, dtype, packing and placement, which holds none of its memory.
---@param x lt.Tensor
---@return lt.Tensor
function class.outline(x)
  local pieces = x._pieces and tables.map(x._pieces, class.outline)
  return { _shape = x._shape, _dtype = x._dtype, _packing = x._packing, _placement = x._placement, _pieces = pieces }
end

local CONTENTS = { "_shape", "_dtype", "_strides", "_packing", "_native", "_placement", "_pieces", "_reduced" }

--- Counts how often any tensor has been sharded, gathered or split anew.
class.placement_changes = 0

---@param x lt.Tensor
---@param source lt.Tensor
function class.take_contents(x, source)
  if x._placement ~= source._placement then class.placement_changes = class.placement_changes + 1 end
  for _, field in ipairs(CONTENTS) do
    x[field] = source[field]
  end
end

--- Gives `x` the memory of `source`, a new dense tensor that nothing else uses. This is how a parameter is packed,
--- promoted or sharded while modules, graphs and optimizers keep their references to it.
---@param x lt.Tensor
---@param source lt.Tensor
function class.rebind(x, source)
  class.take_contents(x, source)
  x._base, x._chain = nil, nil
  class.outdate(x)
end

return class
