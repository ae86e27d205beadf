---@meta
--- The functions of lunatensor.core that concern the runtime. Other files here add to the class.

---@class lt.core
local core = {}

---@param path string
function core.mark_library(path) end

---@return string?
function core.where() end

---@return number seconds
function core.clock() end
