--- A model as transformers saves it.

local safetensors = require("lunatensor.io.safetensors")

local format = {}

---@param origin lt.Source
---@return lt.ModelFiles
function format.open(origin)
  local function open_weights()
    return safetensors.open_checkpoint(origin)
  end
  return { source = origin, immutable = origin:is_immutable("model.safetensors"), open_weights = open_weights }
end

return format
