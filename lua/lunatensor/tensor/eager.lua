--- The machine that runs each C op at once, on tensors with native memory.

local Machine = require("lunatensor.tensor.machine")
local class = require("lunatensor.tensor.class")
local core = require("lunatensor.util.core")
local dtypes = require("lunatensor.tensor.dtypes")
local execute = require("lunatensor.tensor.execute")
local recipes = require("lunatensor.tensor.recipes")
local shapes = require("lunatensor.tensor.sizes.shapes")

--- What a lowering did: its C ops, and for each view that starts where another tensor does, that tensor.
---@alias lt.LoweringLog { runs: { name: string, instruction: lt.Instruction }[], viewed: table<any, lt.Tensor> }

---@class lt.EagerMachine: lt.Machine
---@field made? table<lt.Native, true> during `apply`
---@field log? lt.LoweringLog during an `apply` that may leave a recipe
local eager = setmetatable({ shares_values = false }, Machine)
eager.__index = eager

local NONE = {}

local function noted(machine, native)
  if machine.made then machine.made[native] = true end
  return native
end

--- Lowers and runs an op, and frees its temporaries at once; if it fails, its outputs too. A temporary view that was
--- left to the collector would keep an input's memory alive after the user has closed that input.
---@param op lt.Op
---@param attributes table
---@param inputs (lt.Tensor|false)[]
---@param results lt.Layout[]
---@param slot? table where to leave the lowering's recipe
---@return lt.Tensor[]
function eager.apply(op, attributes, inputs, results, slot)
  local made, log = {}, slot and slot.recipe == nil and { runs = {}, viewed = {} } or nil
  local ok, outputs =
    pcall(eager.lower, setmetatable({ made = made, log = log }, eager), op, attributes, inputs, results)
  for _, output in ipairs(ok and outputs or NONE) do
    made[output._native] = nil
  end
  for native in pairs(made) do
    native:close()
  end
  if not ok then error(outputs, 0) end
  if slot and log then slot.recipe = recipes.of(inputs, outputs, log) end
  return outputs
end

local function recipe_natives(operands, inputs, output, views)
  local list = { nil, nil } -- With room, since growing a table is a large part of a small op.
  for i = 1, #operands do
    local operand = operands[i]
    local x = operand and (inputs[operand.source] or output)
    list[i] = x and x._native
    if x and operand.shape then
      list[i] = x._native:view(x._dtype, operand.shape, operand.strides, 0)
      views[#views + 1] = list[i]
    end
  end
  return list
end

local function run_recipe(recipe, inputs, output, views)
  local read = recipe_natives(recipe.inputs, inputs, output, views)
  local written = recipe_natives(recipe.outputs, inputs, output, views)
  execute(core.start_op(recipe.name, read, written, recipe.integers, recipe.reals), recipe.labels)
end

--- Does again what `apply` did for inputs of the same layouts.
---@param recipe lt.Recipe
---@param inputs lt.Tensor[]
---@return lt.Tensor[]
function eager.follow(recipe, inputs)
  local shape, dtype, views = recipe.result._shape, recipe.result._dtype, recipe.takes_views and {} or NONE
  local output = class.new({ _shape = shape, _dtype = dtype, _native = core.new_tensor(dtype, shape) })
  local ok, problem = pcall(run_recipe, recipe, inputs, output, views)
  for i = 1, #views do
    views[i]:close()
  end
  if ok then return { output } end
  output._native:close()
  error(problem, 0)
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
  local view = class.new({ _shape = shape, _dtype = x._dtype, _strides = strides, _native = noted(self, native) })
  if self.log and (offset or 0) == 0 then self.log.viewed[view] = self.log.viewed[x] or x end
  return view
end

local function natives(operands)
  local list = {}
  for i = 1, #operands do
    list[i] = operands[i] and operands[i]._native
  end
  return list
end

function eager:run(name, instruction)
  if self.log then table.insert(self.log.runs, { name = name, instruction = instruction }) end
  local inputs, outputs = natives(instruction.inputs or NONE), natives(instruction.outputs)
  local run = core.start_op(name, inputs, outputs, instruction.integers or NONE, instruction.reals or NONE)
  execute(run, { { op = name } })
end

return eager
