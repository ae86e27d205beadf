--- `x[key]` and `x[key] = value`.
---
--- A key is one index, or a list with an index for each leading axis. Positions and ranges give views. Tensors of ids
--- and masks give copies: the axes that they index are merged into one, along which a single op picks or scatters.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local create = require("lunatensor.tensor.ops.create")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local memory = require("lunatensor.tensor.memory")
local operands = require("lunatensor.tensor.ops.operands")
local ops = require("lunatensor.tensor.ops")
local rules = require("lunatensor.tensor.ops.rules")
local shapes = require("lunatensor.tensor.sizes.shapes")
local size = require("lunatensor.tensor.sizes.size")
local tables = require("lunatensor.util.tables")
local view_ops = require("lunatensor.tensor.ops.views")
local views = require("lunatensor.tensor.views")

---@class lt.Tensor
local Tensor = class.Tensor

local CALLER = "index"

--- A tensor in a key, and the first axis that it indexes in the view that the rest of the key gives.
---@alias lt.Selector { tensor: lt.Tensor, axis: integer }

local function is_mask(index)
  return class.is(index) and index._dtype == "bool"
end

local function is_plain_list(value)
  return tables.is_list(value) and not getmetatable(value)
end

local function check_selector(index, x, axis)
  if dtypes.is_float[index._dtype] then
    errors.raise("index: a tensor must hold integer ids or be a bool mask, not %s", operands.text(index))
  end
  if
    is_mask(index) and not shapes.require_same(index._shape, tables.slice(x._shape, axis, axis + #index._shape - 1))
  then
    errors.raise(
      "index: the mask %s doesn't fit %s from axis %d",
      shapes.text(index._shape),
      shapes.text(x._shape),
      axis
    )
  end
end

local function apply_range(x, axis, range)
  if #range == 0 then return x end
  if #range > 3 then
    errors.raise("index: a range is { first, last } or { first, last, step }, not %d numbers", #range)
  end
  return view_ops.slice(CALLER, x, axis, range[1], range[2] or range[1], range[3])
end

--- The view that a key's positions and ranges give, and its tensors. The axes are taken from the last, so that messages
--- name them as the user counts them.
---@return lt.Tensor, lt.Selector[]
local function narrow(x, key)
  local indices, axes, rank = is_plain_list(key) and key or { key == nil and "nil" or key }, { 1 }, #x._shape
  for i, index in ipairs(indices) do
    axes[i + 1] = axes[i] + (is_mask(index) and #index._shape or 1)
  end
  if axes[#axes] - 1 > rank then errors.raise("index: %s has only %d axes to index", shapes.text(x._shape), rank) end
  local view, selectors = x, {}
  for i = #indices, 1, -1 do
    local index, axis = indices[i], axes[i]
    if class.is(index) then
      check_selector(index, x, axis)
      table.insert(selectors, 1, { tensor = index, axis = axis })
    elseif is_plain_list(index) then
      view = apply_range(view, axis, index)
    elseif size.to_dim(index) then
      view = view_ops.select(CALLER, view, axis, index)
      for _, selector in ipairs(selectors) do
        selector.axis = selector.axis - 1
      end
    else
      local given = key == nil and "nil" or errors.describe(index)
      errors.raise("index: expected a position, a range { first, last }, ids or a mask, not %s", given)
    end
  end
  return view, selectors
end

--- A selector's axes, and its ids along them as if they were merged.
local function flat_ids(view, selector)
  local index, axis = selector.tensor, selector.axis
  if not is_mask(index) then
    -- Looking the ids up refuses those out of range, which merging them with another axis's would hide.
    return { axis }, create.positions(view._shape[axis]):index_select(1, index:flatten()):view(index._shape)
  end
  memory.refuse_trace("indexing by a mask")
  return tables.slice(rules.labels(#view._shape), axis, axis + #index._shape - 1), index:flatten():nonzero():squeeze(2)
end

--- How the selectors pick from a view. As in NumPy, their ids broadcast, and their shape takes the place of the indexed
--- axes if those are neighbours, and otherwise comes first.
---@return { moved: lt.Tensor, merged: lt.Tensor, axis: integer, ids: lt.Tensor, shape: lt.Shape }
local function selection(view, selectors)
  local first = selectors[1]
  local indexed, ids, count = { first.axis }, first.tensor, view._shape[first.axis]
  if #selectors > 1 or is_mask(first.tensor) then
    indexed, count = {}, 1
    for i, selector in ipairs(selectors) do
      local axes, own = flat_ids(view, selector)
      local length = shapes.count(view._shape, selector.axis, selector.axis + #axes - 1)
      if i > 1 then shapes.broadcast(CALLER, ids._shape, own._shape) end
      indexed, ids, count = tables.extend(indexed, axes), i > 1 and ids * size.wrap(length) + own or own, count * length
    end
  end
  local neighbours = #indexed == 0 or indexed[#indexed] - indexed[1] == #indexed - 1
  local axis, order, others = neighbours and first.axis or 1, {}, {}
  for other, length in ipairs(view._shape) do
    if not tables.find(indexed, other) then
      order[#order + 1], others[#others + 1] = other, length
    end
  end
  local function inserted(list, items)
    return tables.extend(tables.extend(tables.slice(list, 1, axis - 1), items), tables.slice(list, axis))
  end
  local moved = neighbours and view or view:permute(inserted(order, indexed))
  local merged = #indexed == 1 and moved or moved:reshape(inserted(others, { count }))
  ---@cast ids lt.Tensor
  return { moved = moved, merged = merged, axis = axis, ids = ids:flatten(), shape = inserted(others, ids._shape) }
end

local function read(x, key)
  local view, selectors = narrow(x, key)
  if #selectors == 0 then return view == x and ops.view(x, { shape = x._shape }) or view end
  local picked = selection(view, selectors)
  return views.take_over(ops.view(picked.merged:index_select(picked.axis, picked.ids), { shape = picked.shape }))
end

local function write(x, key, value)
  local view, selectors = narrow(x, key)
  if type(value) ~= "number" and type(value) ~= "boolean" and not size.is(value) then
    check.argument(CALLER, "the value, if it is no number,", value, class.kind)
  end
  value = create.operand(CALLER, value, x._dtype)
  if #selectors == 0 then return views.write(CALLER, view, value) end
  local mask, axes_after = selectors[1].tensor, #view._shape - selectors[1].axis + 1 - #selectors[1].tensor._shape
  if #selectors == 1 and is_mask(mask) and #value._shape <= axes_after then -- Every picked place gets the same value.
    for _ = 1, axes_after do
      mask = mask:unsqueeze(-1)
    end
    return views.write(CALLER, view, ops.where(mask, value:to(x._dtype), view))
  end
  local picked = selection(view, selectors)
  if not shapes.require_same(shapes.broadcast(CALLER, picked.shape, value._shape), picked.shape) then
    errors.raise("index: cannot write %s into %s", shapes.text(value._shape), shapes.text(picked.shape))
  end
  local ids, shape = picked.ids, shapes.replace(picked.merged._shape, picked.axis, picked.ids._shape[1])
  for _ = picked.axis + 1, #shape do
    ids = ids:unsqueeze(-1)
  end
  local written =
    ops.scatter(picked.merged, ids:expand(shape), value:expand(picked.shape):reshape(shape), { axis = picked.axis })
  views.write(CALLER, picked.moved, written:view(picked.moved._shape))
end

--- The names that have been asked of tensors. Every op reads optional fields that are nil, and finding their names here
--- is quicker than calling `type`.
local names = {}

rawset(Tensor, "__index", function(x, key)
  if names[key] then return Tensor[key] end
  if type(key) ~= "string" then return read(x, key) end
  names[key] = true
  return Tensor[key]
end)

function Tensor:__newindex(key, value)
  if type(key) ~= "string" then return write(self, key, value) end
  rawset(self, key, value)
end
