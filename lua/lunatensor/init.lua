--- lunatensor's public names. Each folder is loaded when one of its names is first used.

-- name = { module, field }; without a field, the module itself.
local PUBLIC = {
  dataset = { "io.dataset", "new" },
  job = { "util.jobs", "new" },
}

return setmetatable({}, {
  __index = function(lt, name)
    local entry = PUBLIC[name]
    if not entry then return nil end
    local module = require("lunatensor." .. entry[1])
    lt[name] = entry[2] and module[entry[2]] or module
    return lt[name]
  end,
})
