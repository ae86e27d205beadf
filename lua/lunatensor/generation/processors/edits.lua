--- Changing the logits of a list of ids, in C.

local memory = require("lunatensor.tensor.memory")
local ops = require("lunatensor.tensor.ops")

local CODES = { add = 0, penalize = 1, ban = 2, allow = 3, force = 4 }

-- edit_logits(logits [1, vocabulary], ids, amounts?, { edit, amount }), as src/ops/edit_logits.c describes it.
ops.define({
  name = "edit_logits",
  shape = function(_, logits)
    return logits._shape, "float32"
  end,
  lower = function(machine, a, inputs)
    local edited = machine:allocate(inputs[1]._shape, "float32")
    machine:run("edit_logits", {
      inputs = { machine:dense(inputs[1], "float32"), inputs[2], inputs[3] or false },
      outputs = { edited },
      integers = { CODES[a.edit] },
      reals = { a.amount },
    })
    return edited
  end,
  gradient = false,
  private = true,
})

--- `add` adds the amount, or each id's own. `penalize` divides a positive logit by it, and multiplies a negative one.
--- `ban` bans the ids, `allow` bans all others, and `force` also makes their own logits 0.
---@param logits lt.Tensor [1, vocabulary]
---@param edit "add"|"penalize"|"ban"|"allow"|"force"
---@param ids integer[] if it is empty, the logits are returned as they are
---@param amount? number|number[]
---@return lt.Tensor
return function(logits, edit, ids, amount)
  if #ids == 0 then return logits end
  local listed, amounts = memory.tensor(ids, "int64"), type(amount) == "table" and memory.tensor(amount)
  local edited = ops.edit_logits(logits, listed, amounts, { edit = edit, amount = not amounts and amount or 0 })
  listed:close()
  return edited
end
