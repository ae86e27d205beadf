--- Runs an op on sharded inputs: it moves them to where the op's rule wants them, and applies the op to each rank's
--- pieces. This happens below the tape, so collectives need no gradients.

local apply = require("lunatensor.tensor.apply")
local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local core = require("lunatensor.util.core")
local errors = require("lunatensor.util.errors")
local ops = require("lunatensor.tensor.ops")
local placement = require("lunatensor.tensor.sharding.placement")
local scope = require("lunatensor.tensor.scope")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

--- Labels the axes of each input and output, as an einsum does; false marks an axis that cannot be split. When an
--- input is sharded along a label, the other inputs with that label are split alike (in proportion, if their sizes
--- differ, as query and key heads do), and those without it are used whole. An output with the label is sharded
--- along it, and one without it is a partial sum.
---@class lt.ShardRule
---@field inputs table<integer, (string|integer|false)[]>
---@field outputs (string|integer|false)[][]
--- One rank's attributes, given its ranges of the label, on the first input that has the label.
---@field localize? fun(attributes: table, label: string|integer, ranges: lt.Range[]): table

local sharding = {}

local BELOW_THE_TAPE = { tapes = {}, raw = true }
local STAMPS = 4294967296

--- A sharded tensor made of these pieces.
---@param pieces lt.Tensor[]
---@param where lt.Placement
---@param shape lt.Shape
---@param stamp? integer
---@return lt.Tensor
function sharding.wrap(pieces, where, shape, stamp)
  local dtype, trace = pieces[1]._dtype, scope.current().trace
  return class.new({
    _shape = shape,
    _dtype = dtype,
    _placement = where,
    _pieces = pieces,
    _trace = trace,
    _stamp = stamp,
  })
end

--- Marks a parameter with a checksum of its name. An op's sharded results inherit the stamps of its sharded inputs, and
--- a collective sends the stamp along. So processes that read different tensors raise, rather than join their halves.
---@param x lt.Tensor
---@param name string
function sharding.stamp(x, name)
  x._stamp = core.crc32c(name)
end

local function inherited_stamp(inputs)
  local stamp
  for _, x in ipairs(inputs) do
    if x and x._stamp and x._placement and not x._reduced then stamp = ((stamp or 0) * 31 + x._stamp) % STAMPS end
  end
  return stamp
end

--- Whether reading all of `x` needs other processes.
---@param x lt.Tensor
---@return boolean
function sharding.spans_processes(x)
  return x._placement ~= nil and x._placement.group.transport ~= nil
end

local function collect(x, op, attributes)
  local alone = scope.current().alone
  if alone and sharding.spans_processes(x) then
    errors.raise("%s: a tensor that is sharded over processes cannot be used by one of them alone", alone)
  end
  return scope.with(BELOW_THE_TAPE, apply, op, attributes, tables.slice(x._pieces, 1))[1]
end

--- The whole of `x` as a plain tensor, which is `x` itself if it is one. Don't write to it.
---@param x lt.Tensor
---@return lt.Tensor
function sharding.replicate(x)
  local where = x._placement
  if not where then return x end
  if where.partial then
    x._reduced = x._reduced or collect(x, ops.all_reduce, { placement = where, stamp = x._stamp })
    return x._reduced
  end
  local whole = x._gathered
    or collect(x, ops.all_gather, { placement = where, size = x._shape[where.axis], stamp = x._stamp })
  if x._trace then x._gathered = whole end
  return whole
end

--- `x` with another placement: sharded along an axis, or replicated if `where` is nil.
---@param x lt.Tensor
---@param where lt.Placement?
---@return lt.Tensor
function sharding.place(x, where)
  if placement.same(x._placement, where) then return x end
  local whole = sharding.replicate(x)
  if not where then return whole end
  local pieces = tables.map(where.group.ranks, function(rank)
    return scope.with(BELOW_THE_TAPE, ops.split, whole, { axis = where.axis, ranges = where.ranges[rank + 1] })
  end)
  return sharding.wrap(pieces, where, x._shape)
end

--- Applies an op on each of this process's ranks, and returns the pieces of each output.
---@param op lt.Op
---@param group lt.Group
---@param inputs (lt.Tensor|false)[]
---@param attributes_for fun(rank: integer): table
---@param summed? boolean the outputs are partial sums, so only rank 0 gets the op's `once` inputs
---@return lt.Tensor[][]
function sharding.on_ranks(op, group, inputs, attributes_for, summed)
  local pieces = {}
  for slot, rank in ipairs(group.ranks) do
    local operands = tables.map(inputs, function(x, i)
      if x and x._pieces then return x._pieces[slot] end
      return not (summed and rank > 0 and op.once and op.once[i]) and x
    end)
    for i, output in ipairs(apply(op, attributes_for(rank), operands)) do
      pieces[i] = pieces[i] or {}
      pieces[i][slot] = output
    end
  end
  return pieces
end

local function is_partial(x)
  return x and x._placement and x._placement.partial
end

--- A sum of partial tensors, or of one and a replicated tensor, which rank 0 adds.
local function add_partials(op, attributes, inputs, result)
  local where = (is_partial(inputs[1]) and inputs[1] or inputs[2])._placement
  for _, x in ipairs(inputs) do
    local fits = placement.same(x._placement, where) and shapes.same(x._shape, result._shape)
    if x._dtype ~= result._dtype or (x._placement and not fits) then return nil end
  end
  local a, b = inputs[1], inputs[2]
  local pieces = tables.map(where.group.ranks, function(rank, slot)
    local left, right = a._pieces and a._pieces[slot], b._pieces and b._pieces[slot]
    if rank > 0 and not (left and right) then return left or right end
    return op(left or a, right or b, attributes)
  end)
  return { sharding.wrap(pieces, where, result._shape) }
end

local function keep_partial(op, attributes, inputs, results)
  local sharded = {}
  for i, x in ipairs(inputs) do
    if x and x._placement then sharded[#sharded + 1] = i end
  end
  local position = sharded[1]
  if results[1]._dtype ~= "float32" then return nil end
  if op.additive and (is_partial(inputs[1]) or is_partial(inputs[2])) then
    return add_partials(op, attributes, inputs, results[1])
  end
  if not (#sharded == 1 and is_partial(inputs[position]) and op.linear and op.linear[position]) then return nil end
  local where = inputs[position]._placement
  local pieces = sharding.on_ranks(op, where.group, inputs, function()
    return attributes
  end, true)
  return tables.map(results, function(result, i)
    return sharding.wrap(pieces[i], where, result._shape)
  end)
end

--- How a tensor with these axis labels must be sharded to match the input `lead`: nil (replicated) if it lacks the
--- label, and false if no split matches.
local function follow(lead, label, labels, shape)
  local axis = labels and tables.find(labels, label)
  if not axis then return nil end
  local from, to = lead._shape[lead._placement.axis], shape[axis]
  if type(to) ~= "number" then return false end
  local function scaled(ranges)
    return placement.scaled(ranges, from, to)
  end
  return placement.moved(lead._placement, axis, from ~= to and scaled or nil) or false
end

local function split_along(lead, label, rule, op, attributes, inputs, results)
  local group, wanted, given, summed, first = lead._placement.group, {}, {}, false, nil
  for i, x in ipairs(inputs) do
    wanted[i] = x and follow(lead, label, rule.inputs[i], x._shape)
    if x and wanted[i] == false then return nil end
    first = first or wanted[i]
  end
  for i, result in ipairs(results) do
    given[i] = follow(lead, label, rule.outputs[i], result._shape)
    if given[i] == false then return nil end
    summed = summed or not given[i]
  end
  local placed = tables.map(inputs, function(x, i)
    return x and sharding.place(x, wanted[i])
  end)
  local pieces = sharding.on_ranks(op, group, placed, function(rank)
    return rule.localize and rule.localize(attributes, label, first.ranges[rank + 1]) or attributes
  end, summed)
  return tables.map(results, function(result, i)
    return sharding.wrap(pieces[i], given[i] or placement.partial(group), result._shape)
  end)
end

--- Picks the input whose sharding the others must match. Later inputs are tried first, since ops take their weights
--- last, and moving activations is cheaper than moving weights.
local function follow_rule(op, attributes, inputs, results)
  local rule = op.shard and op.shard(attributes, compat.unpack(inputs))
  for i = rule and #inputs or 0, 1, -1 do
    ---@cast rule -nil
    local lead = inputs[i]
    local axis = lead and lead._placement and lead._placement.axis
    local label = axis and rule.inputs[i] and rule.inputs[i][axis]
    local outputs = label and split_along(lead, label, rule, op, attributes, inputs, results)
    if outputs then return outputs end
  end
end

local function witness(op, inputs)
  local lead = inputs[1]
  if not (op.witnessed and sharding.spans_processes(lead)) then return end
  inputs[op.witnessed] = ops.witness(sharding.replicate(inputs[op.witnessed]), { placement = lead._placement })
end

local function distribute(op, attributes, inputs, results)
  inputs = tables.map(inputs, function(x)
    return x and x._reduced or x
  end)
  witness(op, inputs)
  local function whole(x)
    return x and sharding.replicate(x)
  end
  return (op.distribute and op.distribute(attributes, inputs, results))
    or keep_partial(op, attributes, inputs, results)
    or follow_rule(op, attributes, inputs, results)
    or apply(op, attributes, tables.map(inputs, whole))
end

---@param op lt.Op
---@param attributes table
---@param inputs (lt.Tensor|false)[]
---@param results lt.Layout[]
---@return lt.Tensor[]
function sharding.run(op, attributes, inputs, results)
  local stamp = inherited_stamp(inputs)
  local outputs = scope.with(BELOW_THE_TAPE, distribute, op, attributes, inputs, results)
  for _, output in ipairs(outputs) do
    if output._pieces then output._stamp = stamp end
  end
  if outputs[1]._pieces then outputs[1]._strides = results[1]._strides end
  return outputs
end

return sharding
