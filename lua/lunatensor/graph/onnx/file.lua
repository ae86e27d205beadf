--- Writes an ONNX model one weight at a time, so that the whole file is never in memory.

local Builder = require("lunatensor.graph.onnx.builder")
local changes = require("lunatensor.tensor.changes")
local dtypes = require("lunatensor.tensor.dtypes")
local files = require("lunatensor.util.files")
local protobuf = require("lunatensor.io.protobuf")
local runtime = require("lunatensor.util.runtime")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

local file = {}

--- No protocol buffer may be larger. The weights of a model that would be go into a second file.
file.MOST_BYTES = 2 ^ 31 - 1

local IR_VERSION, OPERATOR_SET, EXTERNAL = 8, 17, 1

-- The numbers of ModelProto.graph, GraphProto.initializer and TensorProto.raw_data.
local GRAPH, INITIALIZER, RAW_DATA = 7, 5, 9

---@return integer
local function byte_count(x)
  local count = shapes.count(x._shape) --[[@as integer]]
  return count * dtypes.bytes[x._dtype]
end

local function tensor_fields(weight)
  return { name = weight.name, dims = weight.tensor._shape, data_type = Builder.TYPES[weight.tensor._dtype] }
end

--- A file is a list of pieces: bytes, or tensors that stand for theirs.
local function length_of(pieces)
  local length = 0
  for _, piece in ipairs(pieces) do
    length = length + (type(piece) == "string" and #piece or byte_count(piece))
  end
  return length
end

local function as_field(number, pieces)
  return tables.extend({ protobuf.field_header(number, length_of(pieces)) }, pieces)
end

local function model_pieces(graph, initializers)
  local header = { ir_version = IR_VERSION, opset_import = { { version = OPERATOR_SET } } }
  header.producer_name, header.producer_version = "lunatensor", runtime.VERSION
  local body = tables.extend({ protobuf.encode("onnx.GraphProto", graph) }, initializers)
  return tables.extend({ protobuf.encode("onnx.ModelProto", header) }, as_field(GRAPH, body))
end

local function inline(weights)
  local pieces = {}
  for _, weight in ipairs(weights) do
    local fields = { protobuf.encode("onnx.TensorProto", tensor_fields(weight)) }
    tables.extend(pieces, as_field(INITIALIZER, tables.extend(fields, as_field(RAW_DATA, { weight.tensor }))))
  end
  return pieces
end

--- Initializers that point into the file of that name, which holds the weights end to end.
local function external(weights, location)
  local offset = 0
  local initializers = tables.map(weights, function(weight)
    local length = byte_count(weight.tensor)
    local place = {
      { key = "location", value = location },
      { key = "offset", value = ("%d"):format(offset) },
      { key = "length", value = ("%d"):format(length) },
    }
    offset = offset + length
    return tables.merge(tensor_fields(weight), { data_location = EXTERNAL, external_data = place })
  end)
  return { protobuf.encode("onnx.GraphProto", { initializer = initializers }) }
end

---@param path string
---@param graph table a GraphProto
---@param weights { name: string, tensor: lt.Tensor }[] its further initializers
function file.write(path, graph, weights)
  local tensors = tables.map(weights, function(weight)
    return weight.tensor
  end)
  changes.reading("export_onnx", tensors, function(stand_ins, verify)
    local function write_pieces(to, pieces)
      files.write(to, function(write)
        for _, piece in ipairs(pieces) do
          write(type(piece) == "string" and piece or stand_ins[piece]:to_bytes())
        end
        verify()
      end)
    end
    local whole = model_pieces(graph, inline(weights))
    if length_of(whole) <= file.MOST_BYTES then return write_pieces(path, whole) end
    write_pieces(path .. ".data", tensors)
    write_pieces(path, model_pieces(graph, external(weights, select(2, files.split(path)) .. ".data")))
  end)
end

return file
