---@meta
--- The functions of lunatensor.core that convert text.

---@class lt.core
local core = {}

---@class lt.Converter
local Converter = {}

--- The next few kilobytes of `bytes`, as UTF-8.
---@param bytes string
---@param offset integer how many bytes were read before
---@return string text
---@return integer offset
---@return boolean invalid whether it stopped at bytes that the encoding does not allow
function Converter:convert(bytes, offset) end

function Converter:close() end

---@param encoding string a name that iconv knows
---@return lt.Converter?
function core.converter(encoding) end

---@param text string
---@return string
function core.lowercase(text) end

---@param text string
---@return string
function core.uppercase(text) end

---@param a string
---@param b string
---@return boolean
function core.bytewise(a, b) end

--- The CRC-32C of the bytes that gave `before`, followed by these.
---@param bytes string|lt.Native
---@param before? integer
---@param offset? integer
---@param count? integer by default the rest
---@return integer
function core.crc32c(bytes, before, offset, count) end
