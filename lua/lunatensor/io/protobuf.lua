--- Protocol buffers, for ONNX files and TensorBoard's events. The work is done by an optional module.

local errors = require("lunatensor.util.errors")

local protobuf = {}

--- A message's bytes. A repeated field is a list, an enumeration a number, and a message a table of its fields by name.
---@param name "onnx.ModelProto"|"onnx.GraphProto"|"tensorboard.Event"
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

return protobuf
