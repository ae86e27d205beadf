--- The C ops check their own operands. Under the sanitizers, any call that they wrongly accept shows here.

local core = require("lunatensor.util.core")
local tables = require("lunatensor.util.tables")

local DTYPES = { "float32", "float16", "bfloat16", "int64", "int32", "uint8", "bool" }
local INTEGERS = { -1, 0, 1, 2, 3, 7, 8, 63, 64, 65, 2 ^ 31, math.maxinteger, math.mininteger }
local REALS = { 0, 0.5, 1, -1, 2, 1e300, math.huge, -math.huge, 0 / 0 }
local ADD, MOD = core.elementwise_functions.add, core.elementwise_functions.mod

local function floats(...)
  return { dtype = "float32", shape = { ... } }
end
local function indices(...)
  return { dtype = "int64", shape = { ... } }
end

local x, key = floats(3, 9), indices(3)

--- A well-formed call of each op: name, inputs, outputs, integers, reals.
local CALLS = {
  { "copy", { x }, { x } },
  { "full", {}, { x }, { 1 }, { 1 } },
  { "arange", {}, { floats(9) }, { 0, 1 }, { 0, 0 } },
  { "elementwise", { x, x }, { x, x }, { 0, 1, 5, ADD, 0, 1, 0, MOD, 4, 3, 2, 4, 5 }, { 2 } },
  { "elementwise", { indices(9) }, { indices(9) }, { 1, 1, 5, MOD, 0, 1, 0, 2 } },
  { "sum", { x }, { floats(1, 9) } },
  { "max", { x }, { floats(3, 1) } },
  { "min", { x }, { floats(1, 1) } },
  { "argmax", { x }, { indices(3, 1) } },
  { "argmin", { x }, { indices(1, 9) } },
  { "cumsum", { x }, { x }, { 1 } },
  { "cumsum_backward", { x }, { x }, { 0 } },
  { "softmax", { x }, { x }, { 1 } },
  { "softmax_backward", { x, x }, { x }, { 1 } },
  { "log_softmax", { x }, { x }, { 0 } },
  { "log_softmax_backward", { x, x }, { x }, { 0 } },
  { "logsumexp", { x }, { floats(3, 1) }, { 1 } },
  { "topk", { x }, { floats(3, 2), indices(3, 2) }, { 1 } },
  { "gather", { x, indices(3, 2) }, { floats(3, 2) }, { 1 } },
  { "gather_backward", { floats(3, 2), indices(3, 2) }, { x }, { 1 } },
  { "index_select", { x, indices(2) }, { floats(2, 9) }, { 0 } },
  { "index_select_backward", { floats(2, 9), indices(2) }, { x }, { 0 } },
  { "uniform", { key }, { x }, { 1, 0, 4, 20, 5 }, { 0, 1 } },
  { "normal", { key }, { x }, {}, { 0, 1 } },
  { "dropout", { x, key }, { x }, { 0, 5, 3 }, { 0.5 } },
  { "sample", { x, floats(4), key }, { indices(3) } },
}

local function pick(list)
  return list[math.random(#list)]
end

--- In a storage that ends with its last element. Wild data is any bits; other data is zeros and ones.
local function allocate(operand, wild)
  if not operand then return false end
  local extent, strides = 1, {}
  for axis = #operand.shape, 1, -1 do
    strides[axis] = operand.strided and math.random(0, 11) or extent
    extent = extent + (operand.shape[axis] - 1) * strides[axis]
    extent = math.max(extent, 1)
  end
  local storage, values = core.new_tensor(operand.dtype, { extent }), {}
  for i = 1, extent do
    values[i] = math.random(0, 1)
  end
  storage:write(0, values)
  if wild then
    local bytes = #storage:read_bytes(0, 8 * extent)
    for offset = 0, bytes - 1 do
      storage:write_bytes(offset, string.char(pick({ 0, 127, 128, 255, math.random(0, 255) })), 0, 1)
    end
  end
  return storage:view(operand.dtype, operand.shape, strides, 0)
end

local function changed(operand, changes)
  return operand and tables.merge(operand, changes)
end

local function with_size(operand, axis, size)
  local shape = tables.merge(operand.shape)
  shape[math.min(axis, #shape + (size and 1 or 0))] = size
  return changed(operand, { shape = shape })
end

local OPERAND_CHANGES = {
  function(operand)
    return changed(operand, { dtype = pick(DTYPES) })
  end,
  function(operand)
    return changed(operand, { strided = true })
  end,
  function(operand)
    return operand and with_size(operand, math.random(3), math.random(0, 10))
  end,
  function(operand)
    return operand and with_size(operand, 9, nil)
  end,
}

local function mutate(call)
  local part = math.random(2, 5)
  local list = call[part]
  local place, roll = math.random(#list + 1), math.random(10)
  if roll == 1 then
    table.remove(list)
  elseif roll == 2 then -- every operand alike, so that the shapes may still agree
    local axis, size = math.random(2), math.random(0, 2)
    for side = 2, 3 do
      call[side] = tables.map(call[side], function(operand)
        return operand and with_size(operand, axis, size)
      end)
    end
  elseif part == 2 and roll == 3 then
    list[place] = false
  elseif part <= 3 then
    list[place] = pick(OPERAND_CHANGES)(list[place] or x)
  else
    list[place] = pick(part == 4 and INTEGERS or REALS)
  end
end

--- Whether the call ran, or else its message.
local function attempt(call, wild)
  local inputs = tables.map(call[2], function(operand)
    return allocate(operand, wild)
  end)
  local outputs = tables.map(call[3], function(operand)
    return allocate(operand, false)
  end)
  local started, run = pcall(core.start_op, call[1], inputs, outputs, call[4], call[5])
  if not started then return false, run end
  local finished, message = run:advance(math.huge, false)
  run:close()
  return finished, message
end

local function copy_of(call)
  return { call[1], tables.merge(call[2]), tables.merge(call[3]), tables.merge(call[4]), tables.merge(call[5]) }
end

describe("the general C ops", function()
  for number, call in ipairs(CALLS) do
    it(call[1] .. " runs a malformed call within its operands or refuses it", function()
      math.randomseed(number)
      assert(attempt(copy_of(call), false))
      local refused = 0
      for round = 1, 400 do
        local mutant = copy_of(call)
        for _ = 1, math.random(3) do
          mutate(mutant)
        end
        local ran, message = attempt(mutant, round % 3 == 0)
        if not ran then
          assert(type(message) == "string" and #message > 0)
          refused = refused + 1
        end
      end
      assert.is_true(refused > 100 and refused < 400)
    end)
  end
end)
