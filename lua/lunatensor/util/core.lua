--- The C module. The library gets it from here, so that errors can tell the library's lines from the user's.

---@type lt.core
local core = require("lunatensor.core")
core.mark_library("util/core.lua")
return core
