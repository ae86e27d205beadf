--- The machine that runs each C op at once, on tensors with native memory.

local Machine = require("lunatensor.tensor.machine")
local class = require("lunatensor.tensor.class")
local core = require("lunatensor.util.core")
local dtypes = require("lunatensor.tensor.dtypes")
local execute = require("lunatensor.tensor.execute")
local shapes = require("lunatensor.tensor.sizes.shapes")

---@class lt.EagerMachine: lt.Machine
---@field made? table<lt.Native, true> during `apply`
local eager = setmetatable({ shares_values = false }, Machine)
eager.__index = eager

local NONE = {}

local function noted(machine, native)
  if machine.made then machine.made[native] = true end
  return native
end

--- Lowers an op, and frees what was made on the way, which is all of it if the op fails. Left to the collector, a view
--- of an input would keep that input's memory after it is closed.
---@param op lt.Op
---@param attributes table
---@param inputs (lt.Tensor|false)[]
---@param results lt.Layout[]
---@return lt.Tensor[]
function eager.apply(op, attributes, inputs, results)
  local made = {}
  local ok, outputs = pcall(eager.lower, setmetatable({ made = made }, eager), op, attributes, inputs, results)
  for _, output in ipairs(ok and outputs or NONE) do
    made[output._native] = nil
  end
  for native in pairs(made) do
    native:close()
  end
  if not ok then error(outputs, 0) end
  return outputs
end

---@return lt.Tensor
function eager:allocate(shape, dtype)
  return class.new({ _shape = shape, _dtype = dtype, _native = noted(self, core.new_tensor(dtype, shape)) })
end

---@param x lt.Tensor
---@return lt.Tensor
function eager:view(x, shape, strides, offset)
  local native = x._native:view(x._dtype, shape, strides, (offset or 0) * dtypes.bytes[x._dtype])
  strides = shapes.unless_dense(shape, strides)
  return class.new({ _shape = shape, _dtype = x._dtype, _strides = strides, _native = noted(self, native) })
end

local function natives(operands)
  local list = {}
  for i = 1, #operands do
    list[i] = operands[i] and operands[i]._native
  end
  return list
end

function eager:run(name, instruction)
  local inputs, outputs = natives(instruction.inputs or NONE), natives(instruction.outputs)
  local run = core.start_op(name, inputs, outputs, instruction.integers or NONE, instruction.reals or NONE)
  execute(run, { { op = name } })
end

return eager
