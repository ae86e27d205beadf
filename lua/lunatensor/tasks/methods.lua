--- The methods that a loaded model has beside its own. Each is loaded when it is first called.

local Model = require("lunatensor.models.model").Model

-- name = { module, field }; the field is a function that takes the model first.
local METHODS = {
  save = { "tasks.save", "save" },
}

for name, entry in pairs(METHODS) do
  Model[name] = function(...) return require("lunatensor." .. entry[1])[entry[2]](...) end
end
