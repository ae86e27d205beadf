---@meta
--- The functions of src/bind/pointer.c.

---@class lt.core
local core = {}

---@param value any
---@return boolean
function core.is_light_userdata(value) end

---@param pointer lightuserdata|number
---@param bytes integer
---@return lt.Native
function core.wrap_pointer(pointer, bytes) end

---@param native lt.Native
---@return boolean
function core.is_last_reference(native) end
