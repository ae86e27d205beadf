--- Numbers as files store them, by NumPy's names for their types: a kind and a count of bytes, such as "f8".

local errors = require("lunatensor.util.errors")
local ops = require("lunatensor.tensor.ops")
local scope = require("lunatensor.tensor.scope")

require("lunatensor.tensor")

local numbers = {}

--- The dtype that each is loaded as. Only "f8" is rounded.
---@type table<string, lt.Dtype>
numbers.DTYPES = {
  f2 = "float16",
  f4 = "float32",
  f8 = "float32",
  i1 = "int32",
  i2 = "int32",
  i4 = "int32",
  i8 = "int64",
  u1 = "uint8",
  u2 = "int32",
  u4 = "int64",
  u8 = "int64",
  b1 = "bool",
}

--- A new tensor with the numbers that some bytes hold. The bytes are closed.
---@param bytes lt.Tensor a uint8 vector
---@param stored_as string a key of DTYPES
---@param shape integer[]
---@param big_endian? boolean
---@return lt.Tensor
function numbers.convert(bytes, stored_as, shape, big_endian)
  local kind, size = stored_as:gsub("^b", "u"):match("(%a)(%d)")
  local attributes =
    { kind = kind, size = tonumber(size), big_endian = big_endian, shape = shape, dtype = numbers.DTYPES[stored_as] }
  return errors.finally(scope.outside, function()
    scope.outside(bytes.close, bytes)
  end, ops.convert, bytes, attributes)
end

return numbers
