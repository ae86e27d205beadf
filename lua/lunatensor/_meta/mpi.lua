---@meta
--- The optional module lunatensor.mpi, and how the core takes its transport.

---@class lt.core
local core = {}

---@param transport lightuserdata
function core.set_transport(transport) end

---@class lt.MpiWorld
---@field rank integer
---@field size integer
---@field neighbours integer the processes on this machine, this one included
---@field processors integer that the machine has, whether or not this process may use them
---@field transport lightuserdata
---@field traffic fun(): integer, integer the rounds so far, and the bytes that this process has sent

---@class lt.mpi
local mpi = {}

---@param patience number seconds to wait for the other processes
---@return lt.MpiWorld?
---@return string? message
function mpi.join(patience) end
