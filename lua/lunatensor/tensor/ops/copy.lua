--- The ops that fill new memory with a constant or with other tensors' elements, and writing in place.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local machines = require("lunatensor.tensor.machine")
local ops = require("lunatensor.tensor.ops")
local rules = require("lunatensor.tensor.ops.rules")
local shapes = require("lunatensor.tensor.sizes.shapes")
local sharding = require("lunatensor.tensor.sharding")
local tables = require("lunatensor.util.tables")
local views = require("lunatensor.tensor.views")

---@class lt.Tensor
local Tensor = class.Tensor

local function fill(machine, result, value)
  local y = machine:allocate(result._shape, result._dtype)
  if type(value) ~= "number" and dtypes.is_float[y._dtype] then -- A symbolic size reaches C as an integer.
    return machine:copy(machine:broadcast(fill(machine, { _shape = {}, _dtype = "int64" }, value), y._shape), y)
  end
  local real = type(value) == "number" and value or 0
  local integer = type(value) ~= "number" and value or check.to_integer(value) or 0
  machine:run("full", { outputs = { y }, integers = { integer }, reals = { real } })
  return y
end

-- `value` is a number or a dim; for an integer dtype or bool, one that the dtype holds.
ops.define({
  name = "full",
  shape = function(a)
    return a.shape, a.dtype
  end,
  lower = function(machine, a, _, results)
    return fill(machine, results[1], a.value)
  end,
  gradient = false,
})

local function like_placement(x)
  return x._placement and x._placement.axis and x._placement or nil
end

-- Float32 zeros, sharded as the input is.
ops.define({
  name = "zeros_like",
  shape = function(_, x)
    return x._shape, "float32"
  end,
  lower = function(machine, _, _, results)
    return fill(machine, results[1], 0)
  end,
  gradient = false,
  distribute = function(_, inputs)
    if not like_placement(inputs[1]) then
      return { ops.full({ shape = inputs[1]._shape, value = 0, dtype = "float32" }) }
    end
  end,
  shard = rules.elementwise,
  unread = { true },
})

local function lower_copy(machine, _, inputs, results)
  local x, dtype = inputs[1], results[1]._dtype
  return machine.shares_values and machine:dense(x, dtype) or machine:copy(x, machine:allocate(x._shape, dtype))
end

local function pass_on(_, grad)
  return grad
end

ops.define({
  name = "copy",
  shape = function(a, x)
    return x._shape, a.dtype or x._dtype
  end,
  lower = lower_copy,
  gradient = pass_on,
  shard = rules.elementwise,
  linear = { true },
})

ops.define({
  name = "detach",
  shape = rules.same_shape,
  lower = lower_copy,
  gradient = false,
  shard = rules.elementwise,
  linear = { true },
})

-- checked(x, condition, { message }): a copy of x. It raises when it runs, unless the condition is true throughout.
ops.define({
  name = "checked",
  shape = rules.same_shape,
  lower = function(machine, a, inputs, results)
    machine:run(
      "check",
      { inputs = { machine:dense(inputs[2], "bool") }, outputs = {}, integers = { a.message:byte(1, -1) } }
    )
    return lower_copy(machine, a, inputs, results)
  end,
  gradient = pass_on,
})

-- A copy of the first input, sharded as the second is.
ops.define({
  name = "copy_like",
  shape = rules.same_shape,
  lower = lower_copy,
  gradient = pass_on,
  distribute = function(_, inputs)
    return { ops.copy(sharding.place(inputs[1], like_placement(inputs[2]))) }
  end,
  unread = { [2] = true },
})

local function region_shape(base, chain)
  local region = { _shape = base._shape, _dtype = base._dtype }
  for _, step in ipairs(chain) do
    local op = ops[step.op]
    if not (op and op.strides) or step.op == "expand" then
      errors.raise("update: cannot write through '%s'", step.op)
    end
    local shape = op.shape(step.attributes, region)
    local strides = views.strides(op, step.attributes, region, shape)
    region = { _shape = shape, _dtype = base._dtype, _strides = strides }
  end
  return region._shape
end

local function lower_update(machine, a, inputs)
  local base, value = inputs[1], inputs[2]
  if #a.chain == 0 then return lower_copy(machine, a, { value }, { base }) end
  local updated = machine:copy(base, machine:allocate(base._shape, base._dtype))
  local region = updated
  for _, step in ipairs(a.chain) do
    local op = ops[step.op]
    local shape = machine.results(op, step.attributes, { region })[1]._shape
    local strides, offset = op.strides(step.attributes, region, shape)
    region = machine:view(region, shape, assert(strides, "the region of an update is not a view"), offset)
  end
  machine:copy(value, region)
  return updated
end

--- Each rank updates its own piece, if the region is still a view of that.
local function distribute_update(a, inputs)
  local base, where = inputs[1], like_placement(inputs[1])
  if not where then return nil end
  base = ops.copy(base)
  local region = base
  for _, step in ipairs(a.chain) do
    local op = ops[step.op]
    local mapped = op.distribute(step.attributes, { region }, machines.results(op, step.attributes, { region }))
    if not mapped then return nil end
    region = mapped[1]
  end
  local value = sharding.place(inputs[2], region._placement)
  local pieces = tables.map(base._pieces, function(piece, slot)
    return ops.update(piece, value._pieces[slot], { chain = region._pieces[slot]._chain or {} })
  end)
  return { sharding.wrap(pieces, where, base._shape) }
end

-- The first input, with the second in place of the region that a chain of views picks out.
ops.define({
  name = "update",
  shape = function(a, base, value)
    local shape = region_shape(base, a.chain)
    if not shapes.require_same(shape, value._shape) then
      errors.raise("update: cannot write %s into %s", shapes.text(value._shape), shapes.text(shape))
    end
    return base._shape, base._dtype
  end,
  lower = lower_update,
  gradient = function(call, grad)
    local a, value = call.attributes, call.inputs[2]
    if #a.chain == 0 then return nil, grad end
    grad = grad._strides and ops.copy(grad) or grad
    local region = views.derive(grad, a.chain)
    return call.needs[1] and ops.update(grad, ops.zeros_like(value), a), region
  end,
  distribute = distribute_update,
})

--- A new dense tensor with the same elements.
---@return lt.Tensor
function Tensor:clone()
  return ops.copy(class.expect("clone", self))
end

--- A new tensor with the same elements, through which no gradient flows.
---@return lt.Tensor
function Tensor:detach()
  return ops.detach(class.expect("detach", self))
end

--- A new tensor of that dtype, even if this one has it already.
---@param dtype lt.Dtype
---@return lt.Tensor
function Tensor:to(dtype)
  return ops.copy(class.expect("to", self), { dtype = check.argument("to", "the dtype", dtype, dtypes.kind) })
end

--- Writes another tensor's elements into this one, broadcast and cast as needed.
---@param source lt.Tensor
---@return lt.Tensor self
function Tensor:copy_(source)
  views.write("copy_", class.expect("copy_", self), class.expect("copy_", source))
  return self
end
