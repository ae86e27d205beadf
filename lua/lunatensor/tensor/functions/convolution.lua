--- Convolution and pooling. A convolution is one matrix product with the input's patches (im2col), and a signal is an image that
--- is one row high.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local dims = require("lunatensor.tensor.sizes.dims")
local errors = require("lunatensor.util.errors")
local operands = require("lunatensor.tensor.ops.operands")
local ops = require("lunatensor.tensor.ops")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")
local views = require("lunatensor.tensor.views")

---@class lt.Tensor
local Tensor = class.Tensor

local convolution = {}

local AXES = { { "length" }, { "height", "width" } }

--- The kind of a setting that is one integer, or one for each of `rank` axes. It gives the list.
---@param rank integer
---@param kind lt.Kind
---@return lt.Kind
function convolution.per_axis(rank, kind)
  return {
    expected = kind.expected .. " below 2^31" .. (rank > 1 and ", or a pair of them" or ""),
    accept = function(value)
      local list = check.list_of(kind).accept(type(value) == "number" and { value, rank > 1 and value or nil } or value)
      return list and #list == rank and math.max(list[1], list[rank]) < 2 ^ 31 and list or nil
    end,
  }
end

local per_axis = convolution.per_axis

---@class lt.ConvOptions
---@field stride? integer|integer[] the step between windows; 1 by default
---@field padding? integer|integer[]|"same"|"valid" zeros on each side; "same" keeps the input's size
---@field dilation? integer|integer[] the step between a window's elements; 1 by default
---@field groups? integer splits the channels into so many separate convolutions; 1 by default

---@class lt.PoolOptions
---@field stride? integer|integer[] the step between windows; by default their size
---@field padding? integer|integer[] added on each side; at most half the window

--- The options of a pooling over one or two axes.
---@param rank integer
---@return table<string, lt.Kind>
function convolution.pool_options(rank)
  return { stride = per_axis(rank, check.positive_integer), padding = per_axis(rank, check.count) }
end

--- The options of a convolution over one or two axes.
---@param rank integer
---@return table<string, lt.Kind>
function convolution.options(rank)
  return {
    stride = per_axis(rank, check.positive_integer),
    padding = check.either(per_axis(rank, check.count), check.one_of({ "same", "valid" })),
    dilation = per_axis(rank, check.positive_integer),
    groups = check.default(check.positive_integer, 1),
  }
end

--- The attributes of the window ops, which always have two axes.
---@return lt.Window
local function window_of(caller, kernel, options)
  local function pair(list, usual)
    return type(list) == "table" and { list[#list - 1] or usual, list[#list] } or { usual, usual }
  end
  local window = { kernel = pair(kernel, 1), stride = pair(options.stride, 1), dilation = pair(options.dilation, 1) }
  window.before, window.after = pair(options.padding, 0), pair(options.padding, 0)
  for i = 1, options.padding == "same" and 2 or 0 do
    if window.stride[i] > 1 then errors.raise("%s: the padding 'same' needs a stride of 1", caller) end
    local total = (window.kernel[i] - 1) * window.dilation[i]
    window.before[i], window.after[i] = math.floor(total / 2), math.ceil(total / 2)
  end
  return window
end

--- Gives `compute` the input as [batch, channels, height, width], and takes the added axes off its result, which must be
--- a new tensor.
local function on_images(caller, x, rank, window, compute)
  local batched = #class.expect(caller, x)._shape ~= rank + 1
  operands.expect_floats(
    caller,
    "the input",
    x,
    tables.extend(batched and { "batch", "channels" } or { "channels" }, AXES[rank])
  )
  local images = batched and x or x:unsqueeze(1)
  if rank == 1 then images = images:unsqueeze(3) end
  for i = 1, 2 do
    local reach = (window.kernel[i] - 1) * window.dilation[i] + 1
    if not dims.require_at_most(reach, images._shape[2 + i] + window.before[i] + window.after[i]) then
      errors.raise("%s: a window of %d doesn't fit into %s and its padding", caller, reach, shapes.text(x._shape))
    end
  end
  local y = compute(images)
  local shape = rank == 1 and shapes.replace(y._shape, 3) or y._shape
  return views.take_over(ops.view(y, { shape = batched and shape or tables.slice(shape, 2) }))
end

--- The patches as a matrix with a column for each window, and a function that views a matrix with a row for each new
--- channel as [batch, channels, height, width].
local function columns_of(images, window)
  local patches = ops.patches(images, window)
  return ops.view(patches, { shape = { patches._shape[1], shapes.count(patches._shape, 2) } }),
    function(channels)
      return channels:view(shapes.replace(patches._shape, 1, channels._shape[1])):transpose(1, 2)
    end
end

--- Multiplies each group's filters by that group's rows of the patches. The filters take the place of `linear`'s input,
--- since its kernels are wide along the outputs, and there are far more windows than filters.
local function apply_filters(filters, columns, groups)
  if groups == 1 then return ops.linear(filters, columns, { transposed = true }) end
  local outputs, width, count = filters._shape[1], filters._shape[2], columns._shape[2]
  local parts = columns:view({ groups, width, count })
  if outputs == groups then return (parts * filters:unsqueeze(3)):sum(2) end -- Depthwise: each matrix would be one row.
  return filters:view({ groups, dims.floor_div(outputs, groups), width }):matmul(parts):view({ outputs, count })
end

local function convolve(caller, rank, x, weight, bias, given)
  local options = check.options(caller, given, convolution.options(rank))
  local weight_axes = tables.extend({ "outputs", "channels / groups" }, AXES[rank])
  operands.expect_floats(caller, "the weight", class.expect(caller, weight), weight_axes)
  local sizes, groups = weight:shape(), options.groups
  if bias ~= nil then operands.expect_shape(caller, "the bias", class.expect(caller, bias), { sizes[1] }) end
  if sizes[1] % groups ~= 0 or shapes.count(sizes) == 0 then
    errors.raise("%s: the weight %s doesn't make %d groups of filters", caller, shapes.text(sizes), groups)
  end
  local window = window_of(caller, tables.slice(sizes, 3), options)
  return on_images(caller, x, rank, window, function(images)
    if not dims.require_equal(images._shape[2], sizes[2] * groups) then
      errors.raise(
        "%s: the weight %s takes %d channels, not %s",
        caller,
        shapes.text(sizes),
        sizes[2] * groups,
        shapes.text(x._shape)
      )
    end
    local columns, as_images = columns_of(images, window)
    local filters = (weight._strides and weight:clone() or weight):view({ sizes[1], shapes.count(sizes, 2) })
    local y = as_images(apply_filters(filters, columns, groups))
    return bias and y + bias:unsqueeze(2):unsqueeze(3) or y:clone()
  end)
end

--- The convolution of [batch, channels, length] with a bank of filters, in float32. The batch axis is optional.
---@param weight lt.Tensor [outputs, channels / groups, kernel size]
---@param bias? lt.Tensor [outputs]
---@param options? lt.ConvOptions
---@return lt.Tensor
function Tensor:conv1d(weight, bias, options)
  return convolve("conv1d", 1, self, weight, bias, options)
end

--- The convolution of [batch, channels, height, width] with a bank of filters, in float32. The batch axis is optional.
---@param weight lt.Tensor [outputs, channels / groups, kernel height, kernel width]
---@param bias? lt.Tensor [outputs]
---@param options? lt.ConvOptions
---@return lt.Tensor
function Tensor:conv2d(weight, bias, options)
  return convolve("conv2d", 2, self, weight, bias, options)
end

local function pool(caller, rank, x, kernel_size, given, compute)
  local kernel = check.argument(caller, "the kernel size", kernel_size, per_axis(rank, check.positive_integer))
  local window = window_of(
    caller,
    kernel,
    tables.merge({ stride = kernel }, check.options(caller, given, convolution.pool_options(rank)))
  )
  if 2 * window.before[1] > window.kernel[1] or 2 * window.before[2] > window.kernel[2] then
    errors.raise("%s: the padding must be at most half the kernel size", caller)
  end
  return on_images(caller, x, rank, window, function(images)
    return compute(images, window)
  end)
end

local function average(images, window)
  local columns, as_images = columns_of(images, window)
  local by_channel = { images._shape[2], shapes.count(window.kernel), columns._shape[2] }
  return as_images(ops.view(columns, { shape = by_channel }):mean(2)):clone()
end

--- The largest element of each window along [batch, channels, length], in float32.
---@param kernel_size integer
---@param options? lt.PoolOptions
---@return lt.Tensor
function Tensor:max_pool1d(kernel_size, options)
  return pool("max_pool1d", 1, self, kernel_size, options, ops.max_pool)
end

--- The largest element of each window over [batch, channels, height, width], in float32.
---@param kernel_size integer|integer[]
---@param options? lt.PoolOptions
---@return lt.Tensor
function Tensor:max_pool2d(kernel_size, options)
  return pool("max_pool2d", 2, self, kernel_size, options, ops.max_pool)
end

--- The mean of each window along [batch, channels, length], in float32. Padding counts as zeros.
---@param kernel_size integer
---@param options? lt.PoolOptions
---@return lt.Tensor
function Tensor:avg_pool1d(kernel_size, options)
  return pool("avg_pool1d", 1, self, kernel_size, options, average)
end

--- The mean of each window over [batch, channels, height, width], in float32. Padding counts as zeros.
---@param kernel_size integer|integer[]
---@param options? lt.PoolOptions
---@return lt.Tensor
function Tensor:avg_pool2d(kernel_size, options)
  return pool("avg_pool2d", 2, self, kernel_size, options, average)
end

return convolution
