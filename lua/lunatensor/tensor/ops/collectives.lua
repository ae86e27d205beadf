--- The ops that move a tensor between placements. Their inputs are the pieces of this process's ranks: on threads
--- all of them, which are copied and added here; under MPI one, which a C op exchanges with the other processes.
--- Their attribute `stamp` is the tensor's (see `sharding.stamp`), on which the processes must agree.

local ops = require("lunatensor.tensor.ops")
local placement = require("lunatensor.tensor.sharding.placement")
local rules = require("lunatensor.tensor.ops.rules")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

--- Calls `visit` with each range's part of the whole tensor, and its part of the piece.
local function pair_up(machine, whole, piece, axis, ranges, visit)
  local done = 0
  for _, range in ipairs(ranges) do
    visit(machine:narrow(whole, axis, range.offset, range.count), machine:narrow(piece, axis, done, range.count))
    done = done + range.count
  end
end

local function group_integers(group)
  return { group.transport.first, group.transport.stride, group.size }
end

--- Runs a collective C op over the group. Its result has the shape and dtype of its input.
local function run_in_place(machine, name, group, x, stamp)
  local y = machine:allocate(x._shape, x._dtype)
  machine:run(
    name,
    { inputs = { x }, outputs = { y }, integers = group_integers(group), reals = { stamp }, overwrites = { { y, x } } }
  )
  return y
end

-- Replicated to sharded: one rank's piece. No traffic.
ops.define({
  name = "split",
  shape = function(a, x)
    return shapes.replace(x._shape, a.axis, placement.count(a.ranges)), x._dtype
  end,
  lower = function(machine, a, inputs, results)
    local piece = machine:allocate(results[1]._shape, results[1]._dtype)
    pair_up(machine, inputs[1], piece, a.axis, a.ranges, function(from, to)
      machine:copy(from, to)
    end)
    return piece
  end,
  private = true,
})

local function gather_from_processes(machine, where, piece, whole, stamp)
  local integers = tables.extend(group_integers(where.group), { where.axis - 1 })
  for _, range in ipairs(placement.owners(where)) do
    tables.extend(integers, { range.rank, range.count })
  end
  machine:run(
    "all_gather",
    { inputs = { machine:dense(piece) }, outputs = { whole }, integers = integers, reals = { stamp } }
  )
  return whole
end

-- Sharded to replicated.
ops.define({
  name = "all_gather",
  shape = function(a, piece)
    return shapes.replace(piece._shape, a.placement.axis, a.size), piece._dtype
  end,
  lower = function(machine, a, pieces, results)
    local whole, where = machine:allocate(results[1]._shape, results[1]._dtype), a.placement
    if where.group.transport then return gather_from_processes(machine, where, pieces[1], whole, a.stamp) end
    for i, piece in ipairs(pieces) do
      pair_up(machine, whole, piece, where.axis, where.ranges[i], function(to, from)
        machine:copy(from, to)
      end)
    end
    return whole
  end,
  private = true,
  collective = true,
})

--- Every process's piece, for the dtypes that C doesn't sum.
local function all_pieces(machine, group, piece, stamp)
  local count = shapes.count(piece._shape)
  local all = machine:allocate({ group.size, count }, piece._dtype)
  gather_from_processes(machine, placement.even(group, 1, group.size), piece, all, stamp)
  local pieces = {}
  for rank = 0, group.size - 1 do
    pieces[rank + 1] = machine:view(all, piece._shape, nil, rank * count)
  end
  return pieces
end

-- Partial to replicated: the sum, in rank order.
ops.define({
  name = "all_reduce",
  shape = rules.same_shape,
  lower = function(machine, a, pieces)
    local group, own = a.placement.group, pieces[1]
    if group.transport and own._dtype == "float32" then
      return run_in_place(machine, "all_reduce", group, machine:dense(own), a.stamp)
    end
    if group.transport then pieces = all_pieces(machine, group, own, a.stamp) end
    local sum = #pieces == 1 and machine:call(ops.copy, {}, own) or pieces[1]
    for i = 2, #pieces do
      sum = machine:call(ops.add, {}, sum, pieces[i])
    end
    return sum
  end,
  shard = rules.elementwise, -- Replicas sum a sharded tensor piece by piece.
  private = true,
  collective = true,
})

-- Passes on integers, such as token ids, that must be equal on all processes. If not, the next collective raises.
ops.define({
  name = "witness",
  shape = function(_, x)
    return x._shape, "int64"
  end,
  lower = function(machine, a, inputs)
    return run_in_place(machine, "witness", a.placement.group, machine:dense(inputs[1], "int64"))
  end,
  private = true,
})
