--- Gradient checkpointing: just before the backward pass enters a block, the block's calls are traced a second time,
--- and the
--- gradient rules read those values. The first ones are then dead after the forward. Random ops reuse their keys.
--- A block is an item of a list of modules, such as `encoder.layer.3`.

local apply = require("lunatensor.tensor.apply")
local ops = require("lunatensor.tensor.ops")
local scope = require("lunatensor.tensor.scope")
local tables = require("lunatensor.util.tables")

local function block_of(call)
  local value = call and call.outputs[1]._value
  return value and ("." .. (value.node.module or "") .. "."):match("^.-%.%d+%.")
end

local function is_parameter(x)
  return (x._base or x)._value.node.tensor ~= nil
end

--- Records the forward of the tape's last block once more, and sets each call's `again` to its repeat. Does nothing if
--- that was done.
---@param calls lt.Call[]
return function(calls)
  local block, first, twins = block_of(calls[#calls]), #calls, {}
  if not block or calls[#calls].again then return end
  while block_of(calls[first - 1]) == block do
    first = first - 1
  end
  local function twin(x) -- Without the detach, `merge_duplicates` would undo the recomputation.
    if x and not twins[x] then twins[x] = is_parameter(x) and x or ops.detach(x) end
    return x and twins[x]
  end
  for i = first, #calls do
    local call = calls[i]
    scope.current().trace.origin = call.outputs[1]._value.node
    local inputs = tables.map(call.inputs, twin)
    call.again = tables.merge(call, { inputs = inputs, outputs = apply(call.op, call.attributes, inputs) })
    for position, output in ipairs(call.outputs) do
      twins[output] = call.again.outputs[position]
    end
  end
end
