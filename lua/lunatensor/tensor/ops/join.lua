--- Joining tensors along an axis.

local apply = require("lunatensor.tensor.apply")
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local ops = require("lunatensor.tensor.ops")
local promotion = require("lunatensor.tensor.promotion")
local rules = require("lunatensor.tensor.ops.rules")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

local join = {}

local PARTS = check.list_of(class.kind)

--- Calls `visit` with each part, and where it lies along the axis. Returns the list of its results.
local function each_part(parts, axis, visit)
  local offset = 0
  return tables.map(parts, function(part, i)
    offset = offset + part._shape[axis]
    return visit(i, offset - part._shape[axis], part._shape[axis])
  end)
end

ops.define({
  name = "cat",
  shape = function(a, ...)
    local parts, length = { ... }, 0
    local first = parts[1]._shape
    for _, part in ipairs(parts) do
      local shape = part._shape
      if #shape ~= #first or not shapes.require_same(shapes.replace(first, a.axis), shapes.replace(shape, a.axis)) then
        local message = "cat: cannot join %s and %s: only their sizes along axis %d may differ"
        errors.raise(message, shapes.text(first), shapes.text(shape), a.axis)
      end
      length = length + shape[a.axis]
    end
    return shapes.replace(first, a.axis, length), promotion.common(parts)
  end,
  lower = function(machine, a, parts, results)
    local y = machine:allocate(results[1]._shape, results[1]._dtype)
    each_part(parts, a.axis, function(i, offset, count)
      return machine:copy(parts[i], machine:narrow(y, a.axis, offset, count))
    end)
    return y
  end,
  gradient = function(call, grad)
    local axis = call.attributes.axis
    return compat.unpack(each_part(call.inputs, axis, function(i, offset, count)
      return call.needs[i] and ops.slice(grad, { axis = axis, offset = offset, count = count })
    end))
  end,
  shard = function(a, ...)
    local labels = rules.labels(#(...)._shape, a.axis)
    return { inputs = tables.map({ ... }, function()
      return labels
    end), outputs = { labels } }
  end,
})

local function parts_of(caller, tensors)
  local parts = check.argument(caller, "the tensors", tensors, PARTS)
  if #parts == 0 then errors.raise("%s: the list of tensors is empty", caller) end
  return parts
end

--- The tensors end to end along one of their axes.
---@param tensors lt.Tensor[]
---@param axis? integer the first by default
---@return lt.Tensor
function join.cat(tensors, axis)
  local parts = parts_of("cat", tensors)
  return apply(ops.cat, { axis = shapes.axis("cat", axis == nil and 1 or axis, #parts[1]._shape) }, parts)[1]
end

--- Tensors of one shape, along a new axis.
---@param tensors lt.Tensor[]
---@param axis? integer its place in the result; the first by default
---@return lt.Tensor
function join.stack(tensors, axis)
  local parts = parts_of("stack", tensors)
  local shape = parts[1]._shape
  axis = shapes.axis("stack", axis == nil and 1 or axis, #shape + 1)
  for i, part in ipairs(parts) do
    if not shapes.require_same(shape, part._shape) then
      errors.raise("stack: the shapes %s and %s differ", shapes.text(shape), shapes.text(part._shape))
    end
    parts[i] = part:unsqueeze(axis)
  end
  return apply(ops.cat, { axis = axis }, parts)[1]
end

return join
