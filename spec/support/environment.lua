--- Environment variables as the library sees them, since Lua cannot set the real ones.

local core = require("lunatensor.util.core")

local environment = {}

local real = core.environment

--- From now on these are the only variables. Later changes to the table count.
---@param variables table<string, string>
function environment.replace(variables)
  core.environment = function(name)
    return variables[name] or (name == "TMPDIR" and real(name) or nil)
  end
end

function environment.restore()
  core.environment = real
end

return environment
