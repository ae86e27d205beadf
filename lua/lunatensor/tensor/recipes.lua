--- What eager ops were lowered to, remembered by their inputs' dtypes and shapes. On small tensors the shape rule and
--- the lowering take most of an op's time, and both depend on nothing else if the op has no attributes.

local Tensor = require("lunatensor.tensor.class").Tensor

--- An operand of the C op: the op's input `source` (0 is its output), seen with `shape` and `strides` if it has them.
---@alias lt.RecipeOperand { source: integer, shape: integer[]?, strides: integer[]? }

--- A lowering that allocates the op's one output and runs one C op.
---@class lt.Recipe
---@field result lt.Layout
---@field name string
---@field inputs (lt.RecipeOperand|false)[]
---@field outputs lt.RecipeOperand[]
---@field integers integer[]
---@field reals number[]
---@field takes_views boolean some operand has a shape
---@field labels lt.Label[]

local recipes = {}

--- The tree is dropped when it has this many nodes, so that ever new shapes cost bounded memory.
local MOST_NODES = 4096

local NONE = {}

--- A trie: the op, and then each input's dtype and sizes.
local root, nodes = {}, 0

local function grow(node, key)
  node[key], nodes = {}, nodes + 1
  return node[key]
end

--- The table whose field `recipe` belongs to this call; nil unless all inputs are open tensors with plain memory of
--- their own, or dense views of that which are up to date.
---@param op lt.Op
---@param attributes table
---@param inputs (lt.Tensor|false)[]
---@return { recipe: lt.Recipe? }?
function recipes.slot(op, attributes, inputs)
  if op.strides or next(attributes) ~= nil then return nil end
  if nodes > MOST_NODES then
    root, nodes = {}, 0
  end
  local node = root[op] or grow(root, op)
  for i = 1, #inputs do
    local x = inputs[i] --[[@as lt.Tensor]]
    if getmetatable(x) ~= Tensor or not x._native or x._strides or x._packing or x._closed then return nil end
    local shape, base = x._shape, x._base
    if base and x._version ~= base._version then return nil end
    node = node[x._dtype] or grow(node, x._dtype)
    for axis = 1, #shape do
      node = node[shape[axis]] or grow(node, shape[axis])
    end
  end
  return node
end

--- The recipe of a lowering, if it is that simple.
---@param inputs lt.Tensor[]
---@param outputs lt.Tensor[]
---@param log lt.LoweringLog
---@return lt.Recipe?
function recipes.of(inputs, outputs, log)
  if #outputs ~= 1 or #log.runs ~= 1 or log.viewed[outputs[1]] then return nil end
  local sources, simple = { [outputs[1]] = 0 }, true
  for i, x in ipairs(inputs) do
    if sources[x] then return nil end -- There is no telling which of the two an operand stands for.
    sources[x] = i
  end
  local function described(operands)
    local list = {}
    for i = 1, #operands do
      local x = operands[i]
      local viewed = log.viewed[x]
      list[i] = x and { source = sources[viewed or x], shape = viewed and x._shape, strides = viewed and x._strides }
      simple = simple and (not x or list[i].source ~= nil)
    end
    return list
  end
  local name, instruction = log.runs[1].name, log.runs[1].instruction
  local recipe = {
    result = { _shape = outputs[1]._shape, _dtype = outputs[1]._dtype },
    name = name,
    inputs = described(instruction.inputs or NONE),
    outputs = described(instruction.outputs),
    integers = instruction.integers or NONE,
    reals = instruction.reals or NONE,
    takes_views = next(log.viewed) ~= nil,
    labels = { { op = name } },
  }
  return simple and recipe or nil
end

return recipes
