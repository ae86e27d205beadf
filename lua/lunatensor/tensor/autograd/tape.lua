--- The gradient tape, and the backward pass over it. Gradient rules are written with ops, so the backward runs eagerly,
--- is traced, or is sharded, just as the forward was.

local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local dims = require("lunatensor.tensor.sizes.dims")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local ops = require("lunatensor.tensor.ops")
local recompute_last_block = require("lunatensor.tensor.autograd.recompute")
local scope = require("lunatensor.tensor.scope")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")
local views = require("lunatensor.tensor.views")

---@class lt.Tape
---@field private calls lt.Call[]
---@field private recompute? boolean
---@field private tracked table<lt.Tensor, true> the sources, and all that depends on them
---@field private loose_views table<lt.Tensor, { handle: lt.Tensor, value: lt.Tensor }[]> sources that are views, by their base: see `before_write`
---@field private write_counts? table<lt.Tensor, integer> see `keep`
local Tape = {}
Tape.__index = Tape

---@param recompute? boolean under a trace, the backward computes each block's values again rather than keep them
---@return lt.Tape
function Tape.new(recompute)
  return setmetatable({ calls = {}, tracked = {}, loose_views = {}, recompute = recompute }, Tape)
end

--- Calls `body(...)` while this tape records.
---@param body function
---@param ... any
---@return any ...
function Tape:recording(body, ...)
  local current = scope.current()
  if current.trace then current.trace.uses_identity = true end
  local fields = { tapes = tables.extend(tables.slice(current.tapes, 1), { self }) }
  scope.open_tapes[self] = coroutine.running() or "main"
  return errors.finally(scope.with, function()
    scope.open_tapes[self] = nil
  end, fields, body, ...)
end

--- Makes `x` a source, and returns the value that stands for it. Call it while recording.
---@param x lt.Tensor
---@return lt.Tensor
function Tape:watch(x)
  local current = scope.current()
  local handle, value = views.handle(current, x), views.read(current, x)
  self.tracked[value] = true
  local base = handle._base
  if base then
    self.loose_views[base] = tables.extend(self.loose_views[base] or {}, { { handle = handle, value = value } })
    if value ~= handle then self:before_write(base) end
  end
  return value
end

--- After a write to a base, its views are recomputed from the base's new value, which would cut off a source that is
--- such a view. So each of those is first written into the base, through which its gradient then flows.
---@param base lt.Tensor
function Tape:before_write(base)
  local sources = self.loose_views[base] or {}
  self.loose_views[base] = nil
  for _, source in ipairs(sources) do
    views.write("value_and_grad", source.handle, source.value)
  end
end

---@param op lt.Op
---@param attributes table
---@param inputs (lt.Tensor|false)[]
---@param outputs lt.Tensor[]
function Tape:record(op, attributes, inputs, outputs)
  if op.gradient == false then return end
  local needs, depends = {}, false
  for i = 1, #inputs do
    needs[i] = self.tracked[inputs[i]] and not (op.unread and op.unread[i]) or false
    depends = depends or needs[i]
  end
  if not depends then return end
  for _, output in ipairs(outputs) do
    self.tracked[output] = dtypes.is_float[output._dtype]
  end
  table.insert(self.calls, { op = op, attributes = attributes, inputs = inputs, outputs = outputs, needs = needs })
end

--- Raises if an op in another coroutine, which the recording one has resumed, reads a tracked tensor. That op is not on
--- the tape, so its gradient would silently be lost.
---@param op lt.Op
---@param inputs (lt.Tensor|false)[]
function Tape:refuse(op, inputs)
  for i = 1, op.gradient ~= false and #inputs or 0 do
    if self.tracked[inputs[i]] then
      errors.raise("%s: no gradient can flow through another coroutine: compute outside it, or use detach", op.name)
    end
  end
end

--- Whether a value depends on a source.
---@param value lt.Tensor
---@return boolean
function Tape:tracks(value)
  return self.tracked[value] or false
end

local function each_saved(call, visit)
  for _, list in ipairs({ call.inputs, call.outputs }) do
    for _, x in ipairs(list) do
      if x then visit(x) end
    end
  end
end

--- Lets the tape outlive the writes that are being held back: it takes copies of the values that those will overwrite,
--- and notes the others, so that `copy` can tell if one is written later.
function Tape:keep()
  local current, copies = scope.current(), {}
  local function safe(x)
    if not (x and current.overlay.values[class.base(x) or x]) then return x end
    copies[x] = copies[x] or scope.with({ raw = true }, ops.copy, x)
    return copies[x]
  end
  self.write_counts = {}
  for _, call in ipairs(current.trace and {} or self.calls) do
    call.again =
      tables.merge(call, { inputs = tables.map(call.inputs, safe), outputs = tables.map(call.outputs, safe) })
    each_saved(call.again, function(x)
      self.write_counts[x] = class.write_count(x)
    end)
  end
end

--- A tape with the same calls, for one more backward pass after `keep`.
---@param caller string
---@return lt.Tape
function Tape:copy(caller)
  for x, count in next, self.write_counts do
    if class.write_count(x) ~= count then
      errors.raise("%s: a tensor was written after the forward had used it", caller)
    end
  end
  return setmetatable({ calls = tables.slice(self.calls, 1) }, Tape)
end

--- Sums a gradient over the axes along which its input was broadcast.
local function sum_to(grad, shape)
  while #grad._shape > #shape do
    grad = grad:sum(1)
  end
  for axis = 1, #shape do
    if dims.stretches(shape[axis], grad._shape[axis]) then
      grad = ops.view(grad:sum(axis), { shape = shapes.replace(grad._shape, axis, 1) })
    end
  end
  return grad
end

local function accumulate(grads, value, grad)
  grad = sum_to(grad, value._shape)
  if grad._dtype ~= "float32" then grad = ops.copy(grad, { dtype = "float32" }) end
  grads[value] = grads[value] and grads[value] + grad or grad
end

local function reverse(call, grads, kept)
  local incoming, reached = {}, false
  for i, output in ipairs(call.outputs) do
    incoming[i], reached = grads[output], reached or grads[output] ~= nil
    if not kept[output] then grads[output] = nil end
  end
  if not reached then return end
  local rule = call.op.gradient or require("lunatensor.tensor.autograd.second_order")(call.op.name)
  if not rule then return errors.raise("cannot differentiate through the op '%s'", call.op.name) end
  local trace = scope.current().trace
  if trace then trace.origin = call.outputs[1]._value.node end
  local outgoing = { rule(call.again or call, compat.unpack(incoming, 1, #call.outputs)) }
  for i, needed in ipairs(call.needs) do
    if needed and outgoing[i] then accumulate(grads, call.inputs[i], outgoing[i]) end
  end
end

--- Walks back from `outputs`, whose gradients are `seeds`, and uses the tape up. Gives each source a new float32
--- tensor, placed as the source is.
---@param outputs lt.Tensor[] values, as `views.read` gives them
---@param seeds lt.Tensor[]
---@param sources lt.Tensor[] as `watch` returned them
---@return lt.Tensor[]
function Tape:gradients(outputs, seeds, sources)
  return scope.with({ raw = true }, function()
    local grads, kept, trace = {}, {}, scope.current().trace
    local origin = trace and trace.origin
    for _, source in ipairs(sources) do
      kept[source] = true
    end
    for i, output in ipairs(outputs) do
      accumulate(grads, output, seeds[i])
    end
    while #self.calls > 0 do
      if self.recompute then recompute_last_block(self.calls) end
      reverse(table.remove(self.calls), grads, kept)
    end
    local placed = tables.map(sources, function(source)
      return grads[source] and ops.copy_like(grads[source], source) or ops.zeros_like(source)
    end)
    if trace then trace.origin = origin end
    return placed
  end)
end

return Tape
