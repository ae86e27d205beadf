--- Element types.

local check = require("lunatensor.util.check")

---@alias lt.Dtype "float32"|"float16"|"bfloat16"|"int64"|"int32"|"uint8"|"bool"

local dtypes = {}

--- The argument kind of a dtype's name, for util/check.lua.
dtypes.kind = check.one_of({ "float32", "float16", "bfloat16", "int64", "int32", "uint8", "bool" })

---@type table<lt.Dtype, integer>
dtypes.bytes = { float32 = 4, float16 = 2, bfloat16 = 2, int64 = 8, int32 = 4, uint8 = 1, bool = 1 }

---@type table<lt.Dtype, boolean>
dtypes.is_float = { float32 = true, float16 = true, bfloat16 = true }

return dtypes
