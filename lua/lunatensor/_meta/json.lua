---@meta

---@class lt.core
local core = {}

--- Reads some more of `state.text`.
---@param reader userdata? what the last step gave
---@param state table
---@return "more"|"done"|"failed" outcome
---@return any result the reader, the value or the cause
---@return integer? line
function core.json_step(reader, state) end
