--- The ops that turn a matrix into a packed layout and back, and how a weight reaches C.
--- src/kernels/weights.h defines the layouts.

local errors = require("lunatensor.util.errors")
local ops = require("lunatensor.tensor.ops")
local rules = require("lunatensor.tensor.ops.rules")
local shapes = require("lunatensor.tensor.sizes.shapes")

---@alias lt.Format "float32"|"float16"|"bfloat16"|"bfloat16_dot"|"int8"|"int4"

---@class lt.Packing
---@field format lt.Format
---@field transposed boolean the layout holds the transpose of the tensor
---@field bytes integer

local pack = {}

pack.PANEL_ROWS, pack.BLOCK_COLUMNS = 16, 32

--- C's number for a weight that isn't packed.
pack.PLAIN = -1

---@type table<lt.Format, { code: integer, block_bytes: integer }>
pack.FORMATS = {
  float32 = { code = 0, block_bytes = 2048 },
  float16 = { code = 1, block_bytes = 1024 },
  bfloat16 = { code = 2, block_bytes = 1024 },
  bfloat16_dot = { code = 3, block_bytes = 1024 },
  int8 = { code = 4, block_bytes = 544 },
  int4 = { code = 5, block_bytes = 288 },
}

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
  return weight._packing and pack.FORMATS[weight._packing.format].code or pack.PLAIN
end

--- A view of a plain matrix, with its axes swapped if `swap`.
---@param machine lt.Machine
---@param x lt.Layout
---@param swap? boolean
---@return lt.Layout
function pack.turned(machine, x, swap)
  return swap and machine:call(ops.transpose, { first = 1, second = 2 }, x) or x
end

ops.define({
  name = "pack",
  shape = function(a, x)
    if #x._shape ~= 2 then errors.raise("pack: expected a matrix, not %s", shapes.text(x._shape)) end
    return pack.byte_shape(x._shape, a), "uint8"
  end,
  lower = function(machine, a, inputs, results)
    local bytes, plain = machine:allocate(results[1]._shape, "uint8"), pack.turned(machine, inputs[1], a.transposed)
    machine:run("pack", { inputs = { plain }, outputs = { bytes }, integers = { pack.FORMATS[a.format].code } })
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

return pack
