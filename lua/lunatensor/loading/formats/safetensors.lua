--- A model as transformers saves it.

local errors = require("lunatensor.util.errors")
local safetensors = require("lunatensor.io.safetensors")

local format = {}

---@param origin lt.Source
---@return lt.ModelFiles
function format.open(origin)
  if origin.name:lower():find("gguf") and not origin:has("config.json") then
    errors.raise("%s has no config.json: to load one of its GGUF files, name it with the option gguf_file", origin.name)
  end
  local function open_weights()
    return safetensors.open_checkpoint(origin)
  end
  return { source = origin, immutable = origin:is_immutable("model.safetensors"), open_weights = open_weights }
end

return format
