--- The ops of a paged KV cache, whose operands src/ops/paged.c describes. `blocks` is a list (tensor/list.lua), to whose
--- items the ops write: no graph sees that, and none needs to, since each layer has one op and slabs of its own.

local operands = require("lunatensor.tensor.ops.operands")
local ops = require("lunatensor.tensor.ops")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

--- How one head of one layer is stored.
---@class lt.SlabFormat
---@field precision lt.CachePrecision
---@field width integer
---@field has_keys boolean it has keys and values, and not plain rows

---@alias lt.CachePrecision "float32"|"float16"|"int8"

local paged = {}

--- The positions in a block.
paged.BLOCK = 32

--- In the order of their codes in C.
---@type lt.CachePrecision[]
paged.PRECISIONS = { "float32", "float16", "int8" }

local ELEMENT_BYTES, INT8_SCALE_BYTES = { float32 = 4, float16 = 2, int8 = 1 }, 4

--- The bytes of one position in a slab.
---@param format lt.SlabFormat
---@return integer
function paged.position_bytes(format)
  local row = format.width * ELEMENT_BYTES[format.precision] + (format.precision == "int8" and INT8_SCALE_BYTES or 0)
  return format.has_keys and 2 * row or row
end

local function format_and(format, ...)
  return { tables.find(paged.PRECISIONS, format.precision) - 1, format.width, format.has_keys and 1 or 0, ... }
end

local function lower_to(name, describe)
  return function(machine, a, inputs, results)
    local instruction = describe(a)
    instruction.inputs = tables.map(inputs, function(x)
      return x and x._dtype == "float32" and machine:dense_last(x) or x
    end)
    instruction.outputs = operands.allocate(machine, results)
    machine:run(name, instruction)
    return instruction.outputs[1]
  end
end

local BY_HEAD, HEADS_FIRST = { false, false, "heads", false }, { "heads", false }

-- paged_attention(q, places, k?, v?, their places?, bias?, blocks, { format, layer, window, longest, scale })
ops.define({
  name = "paged_attention",
  shape = function(_, q)
    return q._shape, "float32"
  end,
  lower = lower_to("paged_attention", function(a)
    return { integers = format_and(a.format, a.layer - 1, a.window or 0, a.longest), reals = { a.scale } }
  end),
  shard = function(_, ...)
    local bias = select(6, ...)
    local by_bias = bias and bias._shape[2] ~= 1 and { false, "heads", false, false } or nil
    return { inputs = { BY_HEAD, nil, BY_HEAD, BY_HEAD, nil, by_bias, { "heads" } }, outputs = { BY_HEAD } }
  end,
  gradient = false,
  private = true,
  shown_as = "attention",
})

-- recent_rows(x, places, blocks, { format, layer, count })
ops.define({
  name = "recent_rows",
  shape = function(a, x)
    return shapes.replace(x._shape, 1, a.count), "float32"
  end,
  lower = lower_to("recent_rows", function(a)
    return { integers = format_and(a.format, a.layer - 1) }
  end),
  shard = function()
    return { inputs = { BY_HEAD, nil, { "heads" } }, outputs = { BY_HEAD } }
  end,
  gradient = false,
  private = true,
})

-- splice_block(a, b?, { format, layers, first, count, positions }): the result has room for `positions`.
ops.define({
  name = "splice_block",
  shape = function(a, block)
    return { block._shape[1], a.layers * a.positions * paged.position_bytes(a.format) }, "uint8"
  end,
  lower = lower_to("splice_block", function(a)
    return { integers = format_and(a.format, a.layers, a.first, a.count) }
  end),
  shard = function()
    return { inputs = { HEADS_FIRST, HEADS_FIRST }, outputs = { HEADS_FIRST } }
  end,
  gradient = false,
  private = true,
})

return paged
