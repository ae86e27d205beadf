---@meta lunatensor.terminal
--- The command's own C module.

local terminal = {}

function terminal.catch_interrupts() end

function terminal.catch_termination() end

---@return boolean
function terminal.is_terminating() end

---@return boolean
function terminal.await_input() end

---@return boolean
function terminal.is_interactive() end

return terminal
