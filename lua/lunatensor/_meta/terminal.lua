---@meta lunatensor.terminal
--- The command's own C module.

local terminal = {}

function terminal.catch_interrupts() end

---@return boolean
function terminal.await_input() end

---@return boolean
function terminal.is_interactive() end

return terminal
