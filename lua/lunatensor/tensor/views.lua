--- Views and writes.
---
--- A view remembers its base and the chain of view ops that leads from there. In plain eager code it shares the
--- base's memory, and a write goes straight there. Under a trace or a tape, writes are functionalized: each makes a new
--- value of the whole base, which the scope's overlay holds, and later reads of the base or its views derive from it.

local class = require("lunatensor.tensor.class")
local dims = require("lunatensor.tensor.sizes.dims")
local eager = require("lunatensor.tensor.eager")
local errors = require("lunatensor.util.errors")
local ops = require("lunatensor.tensor.ops")
local scope = require("lunatensor.tensor.scope")
local shapes = require("lunatensor.tensor.sizes.shapes")
local sharding = require("lunatensor.tensor.sharding")
local tables = require("lunatensor.util.tables")

---@alias lt.ViewStep { op: string, attributes: table }

---@class lt.Overlay
---@field bases lt.Tensor[] in the order of their first writes
---@field values table<lt.Tensor, lt.Tensor> by base
---@field derived table<lt.Tensor, { from: lt.Tensor, value: lt.Tensor }> by view

local views = {}

---@return lt.Overlay
function views.new_overlay()
  return { bases = {}, values = {}, derived = {} }
end

---@param x lt.Tensor
---@param chain lt.ViewStep[]
---@return lt.Tensor
function views.derive(x, chain)
  for _, step in ipairs(chain) do
    x = ops[step.op](x, step.attributes)
  end
  return x
end

--- Resolves `x` in this scope: a trace captures it, and a stale view is derived again. Pending writes are not applied.
---@param current lt.Scope
---@param x lt.Tensor
---@return lt.Tensor
function views.handle(current, x)
  local base = x._base
  if x._closed or (base and base._closed) then errors.raise("the tensor is closed") end
  if x._trace ~= current.trace then
    if x._trace then errors.raise("a traced tensor is used outside its trace") end
    return current.trace:capture(x)
  end
  if base and x._version ~= base._version then
    class.take_contents(x, scope.outside(views.derive, base, x._chain))
    x._version = base._version
  end
  return x
end

--- Like `handle`, with the overlay's pending writes applied: the tensor to read the current value of `x` from.
---@param current lt.Scope
---@param x lt.Tensor
---@return lt.Tensor
function views.read(current, x)
  x = views.handle(current, x)
  local overlay = current.overlay
  local written = overlay and not current.raw and overlay.values[x._base or x]
  if not (overlay and written) then return x end
  if not x._base then return written end
  local derived = overlay.derived[x]
  if not (derived and derived.from == written) then
    derived = { from = written, value = views.derive(written, x._chain) }
    overlay.derived[x] = derived
  end
  return derived.value
end

--- The strides of a view op's result, as `_strides` keeps them. Raises if it cannot share the elements of `x`.
---@param op lt.Op
---@param attributes table
---@param x lt.Tensor
---@param shape lt.Shape
---@return lt.Dim[]?
function views.strides(op, attributes, x, shape)
  local strides = op.strides(attributes, x, shape)
  if not strides then -- Whether a view exists can depend on which dynamic sizes are 1, so specialize them.
    shape = tables.map(shape, dims.pin)
    local pinned = { _shape = tables.map(x._shape, dims.pin), _strides = tables.map(x._strides, dims.pin) }
    strides = op.strides(attributes, pinned, shape)
  end
  if not strides then
    local message = "view: the elements of this %s are not spaced so that they can be seen as %s: use reshape"
    errors.raise(message, shapes.text(x._shape), shapes.text(shape))
  end
  return shapes.unless_dense(shape, strides)
end

--- Records a new view's base, and the chain of view ops that leads from there.
---@param view lt.Tensor
---@param x lt.Tensor
---@param op lt.Op
---@param attributes table
function views.adopt(view, x, op, attributes)
  view._base = x._base or x
  view._chain = tables.extend(tables.slice(x._chain or {}, 1), { { op = op.name, attributes = attributes } })
  view._version = view._base._version
end

--- Makes a view of a temporary, which nothing else uses, a tensor in its own right. Otherwise closing it would free
--- nothing, and a graph would hold and differentiate the temporary in its place.
---@param view lt.Tensor
---@return lt.Tensor view
function views.take_over(view)
  local temporary = view._base
  if not temporary or view._pieces or view._strides then return view end
  view._base, view._chain, view._version = nil, nil, nil
  temporary:close()
  return view
end

--- Whether two eager tensors may have elements in common.
---@param a lt.Tensor
---@param b lt.Tensor
---@return boolean
function views.may_overlap(a, b)
  local base, other_base = a._base or a, b._base or b
  if base._pieces or other_base._pieces or base._packing or other_base._packing then return base == other_base end
  local first, past = a._native:span()
  local other_first, other_past = b._native:span()
  return first < other_past and other_first < past and first < past and other_first < other_past
end

---@param caller string
---@param target lt.Tensor
function views.check_writable(caller, target)
  for _, step in ipairs(target._chain or {}) do
    if step.op == "expand" then errors.raise("%s: cannot write through an expanded view; clone it first", caller) end
  end
end

--- Call it after writing to a tensor's memory.
---@param x lt.Tensor
function views.note_write(x)
  local base = x._base or x
  base._writes = (base._writes or 0) + 1
  if base._pieces then base._version = (base._version or 0) + 1 end -- Its views may be gathered copies.
end

--- Puts a new value of the whole of `base`, which nothing else uses, into its memory.
local function store(base, value)
  if base._packing or (base._placement and base._placement.partial) then
    class.rebind(base, sharding.replicate(value))
  elseif base._pieces then
    for i, piece in ipairs(sharding.place(value, base._placement)._pieces) do
      store(base._pieces[i], piece)
    end
  else
    eager:copy(sharding.replicate(value), base)
  end
  views.note_write(base)
end

--- Applies to memory the writes that an eager tape deferred until after its backward pass.
---@param overlay lt.Overlay
function views.commit(overlay)
  for _, base in ipairs(overlay.bases) do
    if not base._closed then store(base, overlay.values[base]) end
  end
end

--- Writes `value`, which broadcasts to the shape of `target` and is cast to its dtype.
---@param caller string
---@param target lt.Tensor
---@param value lt.Tensor
function views.write(caller, target, value)
  local current = scope.current()
  target = views.handle(current, target)
  local base, chain, overlay = target._base or target, target._chain or {}, current.overlay
  views.check_writable(caller, target)
  if not shapes.same(value._shape, target._shape) then
    local wide = shapes.broadcast(caller, target._shape, value._shape)
    if not shapes.require_same(wide, target._shape) then
      errors.raise("%s: cannot write %s into %s", caller, shapes.text(value._shape), shapes.text(target._shape))
    end
    value = ops.expand(value, { shape = target._shape })
  end
  if overlay then
    for _, tape in ipairs(current.tapes) do
      tape:before_write(base)
    end
    local updated = ops.update(base, value, { chain = chain })
    if not overlay.values[base] then table.insert(overlay.bases, base) end
    overlay.values[base] = updated
  elseif base._pieces or base._packing then
    store(base, ops.update(base, value, { chain = chain }))
  else
    value = sharding.replicate(views.read(current, value))
    eager:copy((value._packing or views.may_overlap(target, value)) and ops.copy(value) or value, target)
    views.note_write(base)
  end
end

return views
