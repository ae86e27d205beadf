--- The table of ops. An op's whole meaning in Lua is one record, given to `ops.define`.
---
--- `ops.NAME(x, y, ..., attributes)` applies one. The attribute table is optional; nil or false stands for an input
--- that is left out. Attributes are plain data (numbers, strings, booleans, dims and tables of them), because graphs
--- are saved. A public method checks and converts its arguments, and then calls an op: axes are positive by then.
---
--- Sizes may be symbolic wherever a rule runs. Compute with `+`, `-` and `*`; `==` means "provably equal"; ask other
--- questions through dims.lua and shapes.lua, and never pin a size that varies with the batch.

---@class lt.Op
---@field name string
---
--- Checks the inputs, and returns a shape and a dtype for each output. Its errors are the ones that users read.
---@field shape fun(attributes: table, ...: lt.Layout|false): lt.Shape, lt.Dtype, ...
---
--- Runs C ops on a machine (machine.lua), which is the same code for an eager call and for a program. `results` are
--- the layouts that `shape` gave. Returns the outputs, which must be dense.
---@field lower? fun(machine: lt.Machine, attributes: table, inputs: (lt.Layout|false)[], results: lt.Layout[]): ...
---
--- Given a gradient for each output (nil for one that has none), returns one for each input that needs it, written
--- with ops. The tape sums over broadcast axes. Without a rule the op cannot be differentiated; `false` says that no
--- gradient flows through it.
---@field gradient? false|fun(call: lt.Call, ...: lt.Tensor?): ...
---
--- Says along which axes the work can be split (sharding.lua). Without a rule, sharded inputs are gathered first.
---@field shard? fun(attributes: table, ...: lt.Layout|false): lt.ShardRule?
--- A custom distribution, for what axis labels cannot express: returns the list of outputs, or nil to go on to `shard`.
---@field distribute? fun(attributes: table, inputs: (lt.Tensor|false)[], results: lt.Layout[]): lt.Tensor[]?
---@field linear? table<integer, true> inputs in each of which it is linear, so that a partial sum can stay partial
---@field additive? boolean it is the sum of its two inputs, so that partial sums can be added piece by piece
---@field once? table<integer, true> optional inputs that are added to the result: one rank of a partial sum gets them
---@field witnessed? integer an input of ids that is checked to be equal on all processes that share input 1
---
---@field packed? table<integer, true> inputs that `lower` takes in a packed layout; others are unpacked for it
---@field unread? table<integer, true> inputs of which only the shape and placement matter
---@field flops? fun(attributes: table, ...: lt.Layout|false): lt.Dim for summaries
---@field ["private"]? boolean made by passes: never saved, and never differentiated
---@field shown_as? string for a private op: the public one whose result it gives, as which `model:rewrite` shows it
---@field collective? boolean passes must not reorder or drop it
---
--- A view has this in place of `lower`. It returns the result's strides and offset, or nil if there are none.
---@field strides? fun(attributes: table, x: lt.Layout, shape: lt.Shape): lt.Dim[]?, lt.Dim?
---@overload fun(...: any): lt.Tensor, ...

--- One application of an op, as a gradient rule sees it.
---@class lt.Call
---@field op lt.Op
---@field attributes table
---@field inputs (lt.Tensor|false)[]
---@field outputs lt.Tensor[]
---@field needs boolean[] by input: whether its gradient is wanted
---@field again? lt.Call the same call on recomputed values

local apply = require("lunatensor.tensor.apply")
local compat = require("lunatensor.util.compat")

local NO_ATTRIBUTES = {}

local Op = { __name = "op" }

function Op:__call(...)
  local inputs, count, attributes = { ... }, select("#", ...), NO_ATTRIBUTES
  if type(inputs[count]) == "table" and not getmetatable(inputs[count]) then
    attributes, inputs[count], count = inputs[count], nil, count - 1
  end
  while count > 0 and not inputs[count] do
    inputs[count], count = nil, count - 1
  end
  for i = 1, count do
    inputs[i] = inputs[i] or false
  end
  return compat.unpack(apply(self, attributes, inputs))
end

---@type table<string, lt.Op>
local records = {}

---@class lt.Ops
---@field [string] lt.Op
local ops = setmetatable({}, { __index = records })

---@param record table an `lt.Op`
---@return lt.Op
function ops.define(record)
  assert(not ops[record.name], "an op is defined twice")
  records[record.name] = setmetatable(record, Op)
  return record
end

--- The records by name.
---@return table<string, lt.Op>
function ops.records()
  return records
end

return ops
