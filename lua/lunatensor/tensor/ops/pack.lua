--- The ops that turn a matrix into a packed layout and back, and how a weight reaches C.
--- src/kernels/weights.h defines the layouts.

local core = require("lunatensor.util.core")
local errors = require("lunatensor.util.errors")
local ops = require("lunatensor.tensor.ops")
local rules = require("lunatensor.tensor.ops.rules")
local shapes = require("lunatensor.tensor.sizes.shapes")

---@alias lt.Format "float32"|"float16"|"bfloat16"|"bfloat16_dot"|"int8"|"int4"|"int4_uneven"|"int4_affine"

---@class lt.Packing
---@field format lt.Format
---@field transposed boolean the layout holds the transpose of the tensor
---@field bytes integer

local pack = {}

pack.PANEL_ROWS, pack.BLOCK_COLUMNS = core.weights.panel_rows, core.weights.block_columns

pack.FORMATS = core.weights.formats

--- The shape of a packed matrix's bytes: panels, blocks, and the bytes of a block.
---@param shape lt.Shape
---@param layout { format: lt.Format, transposed: boolean }
---@return integer[]
function pack.byte_shape(shape, layout)
  local rows, columns = shape[layout.transposed and 2 or 1], shape[layout.transposed and 1 or 2]
  local block_bytes = pack.FORMATS[layout.format].block_bytes
  return { math.ceil(rows / pack.PANEL_ROWS), math.ceil(columns / pack.BLOCK_COLUMNS), block_bytes }
end

--- C's number for the format of a weight.
---@param weight lt.Layout
---@return integer
function pack.code(weight)
  return weight._packing and pack.FORMATS[weight._packing.format].code or core.weights.plain
end

--- A view of a plain matrix, with its axes swapped if `swap`.
---@param machine lt.Machine
---@param x lt.Layout
---@param swap? boolean
---@return lt.Layout
function pack.turned(machine, x, swap)
  return swap and machine:call(ops.transpose, { first = 1, second = 2 }, x) or x
end

-- pack(x, factor?, { format, transposed }). With a factor (tensor/error_feedback.lua) the format must be int4_uneven.
ops.define({
  name = "pack",
  shape = function(a, x)
    if #x._shape ~= 2 then errors.raise("pack: expected a matrix, not %s", shapes.text(x._shape)) end
    return pack.byte_shape(x._shape, a), "uint8"
  end,
  lower = function(machine, a, inputs, results)
    local bytes, plain = machine:allocate(results[1]._shape, "uint8"), pack.turned(machine, inputs[1], a.transposed)
    if inputs[2] then
      machine:run("pack_with_feedback", { inputs = { plain, inputs[2] }, outputs = { bytes } })
    else
      machine:run("pack", { inputs = { plain }, outputs = { bytes }, integers = { pack.FORMATS[a.format].code } })
    end
    return bytes
  end,
  private = true,
})

ops.define({
  name = "unpack",
  shape = rules.same_shape,
  lower = function(machine, _, inputs)
    local x = inputs[1]
    local transposed = x._packing and x._packing.transposed
    local values = machine:allocate(transposed and { x._shape[2], x._shape[1] } or x._shape, "float32")
    machine:run("unpack", { inputs = { x }, outputs = { values }, integers = { pack.code(x) } })
    return machine:dense(pack.turned(machine, values, transposed), x._dtype)
  end,
  packed = { true },
  private = true,
})

-- decode_gguf(bytes [rows, bytes of a row], { type, columns, format? }): float32 values, or that format's bytes.
ops.define({
  name = "decode_gguf",
  shape = function(a, bytes)
    local shape = { bytes._shape[1], a.columns }
    if a.format then return pack.byte_shape(shape, a), "uint8" end
    return shape, "float32"
  end,
  lower = function(machine, a, inputs, results)
    local weight = machine:allocate(results[1]._shape, results[1]._dtype)
    local integers = { a.type, a.format and pack.FORMATS[a.format].code or core.weights.plain }
    machine:run("decode_gguf", { inputs = { inputs[1] }, outputs = { weight }, integers = integers })
    return weight
  end,
  private = true,
})

return pack
