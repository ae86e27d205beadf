--- Protocol buffers, for ONNX files and TensorBoard's events. The work is done by an optional module.

local errors = require("lunatensor.util.errors")

local protobuf = {}

--- A message's bytes. A repeated field is a list, an enumeration a number, and a message a table of its fields by name.
---@param name "onnx.ModelProto"|"onnx.GraphProto"|"onnx.TensorProto"|"tensorboard.Event"
---@param fields table
---@return string
function protobuf.encode(name, fields)
  local built, module = pcall(require, "lunatensor.protobuf")
  if not built then
    local message =
      "writing %s needs lunatensor.protobuf, which is built where protobuf-c and ONNX's schema are installed: %s"
    errors.raise(message, name:find("^onnx") and "ONNX" or "for TensorBoard", module:match("^[^\n]*"))
  end
  return module.encode(name, fields)
end

local function varint(number)
  return number < 128 and string.char(number) or string.char(128 + number % 128) .. varint(math.floor(number / 128))
end

--- What goes before the bytes of a field that is a string or a message, for one that is too large to encode at once.
---@param number integer the field's
---@param length integer
---@return string
function protobuf.field_header(number, length)
  return varint(8 * number + 2) .. varint(length)
end

return protobuf
