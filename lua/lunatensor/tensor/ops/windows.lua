--- The ops that slide a window over images [batch, channels, height, width]. Their attributes are pairs, for the
--- height and the width: `kernel`, `stride`, `dilation`, and the padding `before` and `after` the image.

local compat = require("lunatensor.util.compat")
local dims = require("lunatensor.tensor.sizes.dims")
local operands = require("lunatensor.tensor.ops.operands")
local ops = require("lunatensor.tensor.ops")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

---@class lt.Window
---@field kernel integer[]
---@field stride integer[]
---@field dilation integer[]
---@field before integer[]
---@field after integer[]

--- The number of the window's positions along the height (1) or the width (2).
local function count_windows(a, image_shape, i)
  local room = image_shape[2 + i] + a.before[i] + a.after[i] - (a.kernel[i] - 1) * a.dilation[i] - 1
  return (a.stride[i] == 1 and room or dims.floor_div(room, a.stride[i])) + 1
end

local function expect_images(name, x)
  operands.expect_floats(name, "the input", x, { "batch", "channels", "height", "width" })
  return x._shape
end

local function patches_shape(a, shape)
  local width = shape[2] * a.kernel[1] * a.kernel[2]
  return shapes.validate("patches", { width, shape[1], count_windows(a, shape, 1), count_windows(a, shape, 2) })
end

local function lowering(name)
  return function(machine, a, inputs, results)
    local outputs, integers = operands.allocate(machine, results), {}
    for i = 1, 2 do
      tables.extend(integers, { a.kernel[i], a.stride[i], a.before[i], a.dilation[i] })
    end
    machine:run(name, { inputs = { machine:dense(inputs[1], "float32") }, outputs = outputs, integers = integers })
    return compat.unpack(outputs)
  end
end

local IMAGES, PATCHES = { "batch", "channels" }, { "channels", "batch" }

-- Each window's elements as one column (im2col): [channels * kernel size, batch, windows down, windows across].
ops.define({
  name = "patches",
  shape = function(a, x)
    return patches_shape(a, expect_images("patches", x)), "float32"
  end,
  lower = lowering("patches"),
  gradient = function(call, grad)
    return ops.patches_backward(grad, tables.merge(call.attributes, { image = tables.slice(call.inputs[1]._shape, 3) }))
  end,
  shard = function()
    return { inputs = { IMAGES }, outputs = { PATCHES } }
  end,
  linear = { true },
})

-- The columns added back into images (col2im). The further attribute `image` is their height and width.
ops.define({
  name = "patches_backward",
  shape = function(a, grad)
    local channels = dims.floor_div(expect_images("patches_backward", grad)[1], a.kernel[1] * a.kernel[2])
    local shape = { grad._shape[2], channels, a.image[1], a.image[2] }
    operands.expect_shape("patches_backward", "the gradient", grad, patches_shape(a, shape))
    return shape, "float32"
  end,
  lower = lowering("patches_backward"),
  gradient = function(call, grad)
    local window = tables.merge(call.attributes)
    window.image = nil
    return ops.patches(grad, window)
  end,
  shard = function()
    return { inputs = { PATCHES }, outputs = { IMAGES } }
  end,
  linear = { true },
})

-- Each window's largest element, and its index in the flattened channel.
ops.define({
  name = "max_pool",
  shape = function(a, x)
    local image = expect_images("max_pool", x)
    local shape = { image[1], image[2], count_windows(a, image, 1), count_windows(a, image, 2) }
    return shapes.validate("max_pool", shape), "float32", shape, "int64"
  end,
  lower = lowering("max_pool"),
  gradient = function(call, grad)
    local shape = call.inputs[1]._shape
    local spread =
      ops.gather_backward(grad:flatten(3), call.outputs[2]:flatten(3), { axis = 3, size = shapes.count(shape, 3) })
    return ops.view(spread, { shape = shape })
  end,
  shard = function()
    return { inputs = { IMAGES }, outputs = { IMAGES, IMAGES } }
  end,
})
