--- The inputs of the cases in spec/tensor/function_cases.lua, for the spec and for the oracle.

local lt = require("lunatensor")
local tables = require("lunatensor.util.tables")

local function_cases = { all = require("spec.tensor.function_cases") }

local EDGES = { 0.5, 0 / 0, -2.5, math.huge, 0, -math.huge, 1e30, 0.5, -0.25, 7 }

--- Only inputs of the kinds `real` (the default) and `chance` get gradients.
local KINDS = {
  real = lt.randn,
  chance = function(shape)
    return lt.rand(shape) * 0.8 + 0.1
  end,
  fixed = lt.randn,
  edge = function(shape)
    local zeros = lt.zeros(shape)
    return lt.tensor(EDGES)[lt.arange(zeros:numel()) % #EDGES]:reshape(shape)
  end,
  id = function(shape)
    return lt.randint(4, shape)
  end,
  order = function(shape) -- Each row has each of its positions once.
    return lt.rand(shape):argsort()
  end,
  mask = function(shape)
    return lt.rand(shape):lt(0.5)
  end,
}

--- The values of n at which a case is tried.
function function_cases.sizes(case)
  return case.nonempty and { 3 } or { 3, 0 }
end

--- The case's inputs by name, the names of those that get gradients, and its layer if it has one.
function function_cases.inputs(case, n)
  lt.seed(#case[1])
  local layer, inputs, smooth = case.layer and case.layer(), {}, {}
  for _, x in tables.sorted_pairs(layer and layer:parameters() or {}) do
    x:add_(lt.randn_like(x) * 0.2) -- Gains of 1 and biases of 0 would hide faults.
  end
  for name, kind, sizes in case[2]:gmatch("(%w+):?(%a*)%[(.-)%]") do
    local shape = {}
    for length in sizes:gmatch("%w+") do
      shape[#shape + 1] = tonumber(length) or n
    end
    inputs[name] = KINDS[kind == "" and "real" or kind](shape)
    smooth[#smooth + 1] = (kind == "" or kind == "chance") and name or nil
  end
  return inputs, smooth, layer
end

--- Writes every case's inputs and Python to a file, for spec/oracle/functions.py.
function function_cases.write(path)
  local tensors, metadata = {}, {}
  for _, case in ipairs(function_cases.all) do
    for _, n in ipairs(function_cases.sizes(case)) do
      local key, inputs, smooth, layer = case[1] .. "/" .. n, function_cases.inputs(case, n)
      metadata[key] = table.concat({ case[3], case.module or "None", table.concat(smooth, " ") }, "\n")
      for name, x in pairs(inputs) do
        tensors[key .. "/input/" .. name] = x
      end
      for name, x in pairs(layer and layer:state_dict() or {}) do
        tensors[key .. "/state/" .. name] = x
      end
    end
  end
  lt.safetensors.save(path, tensors, { metadata = metadata })
end

return function_cases
