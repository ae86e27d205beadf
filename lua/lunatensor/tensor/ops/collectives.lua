--- The ops that move a tensor between placements. Their inputs are the pieces of this process's ranks.

local ops = require("lunatensor.tensor.ops")
local placement = require("lunatensor.tensor.placement")
local shapes = require("lunatensor.tensor.shapes")

--- Calls `visit` with each range's part of the whole tensor, and its part of the piece.
local function pair_up(machine, whole, piece, axis, ranges, visit)
  local done = 0
  for _, range in ipairs(ranges) do
    visit(machine:narrow(whole, axis, range.offset, range.count), machine:narrow(piece, axis, done, range.count))
    done = done + range.count
  end
end

-- Replicated to sharded: one rank's piece. No traffic.
ops.define({
  name = "split",
  shape = function(a, x) return shapes.replace(x._shape, a.axis, placement.count(a.ranges)), x._dtype end,
  lower = function(machine, a, inputs, results)
    local piece = machine:allocate(results[1]._shape, results[1]._dtype)
    pair_up(machine, inputs[1], piece, a.axis, a.ranges, function(from, to) machine:copy(from, to) end)
    return piece
  end,
  private = true,
})

-- Sharded to replicated.
ops.define({
  name = "all_gather",
  shape = function(a, piece) return shapes.replace(piece._shape, a.placement.axis, a.size), piece._dtype end,
  lower = function(machine, a, pieces, results)
    local whole, where = machine:allocate(results[1]._shape, results[1]._dtype), a.placement
    for i, piece in ipairs(pieces) do
      pair_up(machine, whole, piece, where.axis, where.ranges[i], function(to, from) machine:copy(from, to) end)
    end
    return whole
  end,
  private = true,
  collective = true,
})

-- Partial to replicated: the sum, in rank order.
ops.define({
  name = "all_reduce",
  shape = function(_, piece) return piece._shape, piece._dtype end,
  lower = function(machine, _, pieces)
    local sum = #pieces == 1 and machine:call(ops.copy, {}, pieces[1]) or pieces[1]
    for i = 2, #pieces do
      sum = machine:call(ops.add, {}, sum, pieces[i])
    end
    return sum
  end,
  private = true,
  collective = true,
})
