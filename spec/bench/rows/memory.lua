-- Our case for the rows of memory.py.
local core = require("lunatensor.util.core")
local lt = require("lunatensor")
local packing = require("lunatensor.tensor.packing")
local parameters = require("lunatensor.nn.parameters")

local cases = {}

local function weight_bytes(model)
  local bytes = 0
  for _, entry in ipairs(parameters.list(model)) do
    bytes = bytes + packing.bytes_held(entry.tensor)
  end
  return bytes
end

--- Gives the bytes of the weights as they are held, and the most that one call takes besides.
function cases.use(given)
  local model = lt.load(given.model, { head = given.encoder and "base" or nil, precision = given.precision })
  return function()
    collectgarbage()
    core.reclaim()
    core.reset_peak()
    local before = lt.memory().used
    if given.encoder then
      lt.compile(function(ids)
        return model({ input_ids = ids }).last_hidden_state
      end)(lt.tensor({ given.ids }, "int64"))
    else
      model:generate({ input_ids = given.ids }, { max_new_tokens = 2, temperature = 0 })
    end
    return { weights = weight_bytes(model), working = lt.memory().peak - before }
  end
end

return cases
