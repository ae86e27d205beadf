--- Convolution and pooling layers, over [batch, channels, length] or [batch, channels, height, width].

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local convolution = require("lunatensor.tensor.functions.convolution")
local errors = require("lunatensor.util.errors")
local initializers = require("lunatensor.nn.initializers")
local module = require("lunatensor.nn.module")
local parameters = require("lunatensor.nn.parameters")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

local function kernel_of(name, rank, kernel_size)
  return check.argument(name, "the kernel size", kernel_size, convolution.per_axis(rank, check.positive_integer))
end

--- "3x3, stride 2x2": the kernel, and the options that were given.
local function describe_window(self)
  local parts = { table.concat(self.kernel_size, "x") }
  for name, value in tables.sorted_pairs(self.options) do
    if value ~= 1 then
      parts[#parts + 1] = name .. " " .. (type(value) == "table" and table.concat(value, "x") or value)
    end
  end
  return table.concat(parts, ", ")
end

---@class lt.ConvLayerOptions: lt.ConvOptions
---@field bias? boolean true by default

local function init_convolution(self, name, rank, in_channels, out_channels, kernel_size, given)
  local schema = tables.merge(convolution.options(rank), { bias = check.default(check.boolean, true) })
  local options = check.options(name, given, schema)
  self.in_channels = check.argument(name, "the input channels", in_channels, check.positive_integer)
  self.out_channels = check.argument(name, "the output channels", out_channels, check.positive_integer)
  self.kernel_size = kernel_of(name, rank, kernel_size)
  if in_channels % options.groups ~= 0 or out_channels % options.groups ~= 0 then
    errors.raise("%s: %d and %d channels don't make %d equal groups", name, in_channels, out_channels, options.groups)
  end
  local shape = tables.extend({ self.out_channels, math.floor(in_channels / options.groups) }, self.kernel_size)
  local uniform = initializers.for_fan_in(shapes.count(shape, 2) --[[@as integer]])
  self.weight = parameters.new(shape, "weight", uniform)
  self.bias = options.bias and parameters.new({ self.out_channels }, "bias", uniform) or nil
  options.bias = nil
  self.options = options
end

local function describe_convolution(self)
  return ("%d, %d, %s%s"):format(
    self.in_channels,
    self.out_channels,
    describe_window(self),
    self.bias and "" or ", no bias"
  )
end

--- A convolution along [batch, channels, length].
---@class lt.Conv1d: lt.Module
---@field weight lt.Tensor [out_channels, in_channels / groups, kernel_size]
---@field bias? lt.Tensor [out_channels]
local Conv1d = module.class("Conv1d")

---@param in_channels integer
---@param out_channels integer
---@param kernel_size integer
---@param options? lt.ConvLayerOptions
function Conv1d:init(in_channels, out_channels, kernel_size, options)
  init_convolution(self, "Conv1d", 1, in_channels, out_channels, kernel_size, options)
end

function Conv1d:forward(x)
  return class.expect("Conv1d", x):conv1d(self.weight, self.bias, self.options)
end

Conv1d.describe = describe_convolution

--- A convolution over [batch, channels, height, width].
---@class lt.Conv2d: lt.Module
---@field weight lt.Tensor [out_channels, in_channels / groups, kernel height, kernel width]
---@field bias? lt.Tensor [out_channels]
local Conv2d = module.class("Conv2d")

---@param in_channels integer
---@param out_channels integer
---@param kernel_size integer|integer[] one size, or a height and a width
---@param options? lt.ConvLayerOptions
function Conv2d:init(in_channels, out_channels, kernel_size, options)
  init_convolution(self, "Conv2d", 2, in_channels, out_channels, kernel_size, options)
end

function Conv2d:forward(x)
  return class.expect("Conv2d", x):conv2d(self.weight, self.bias, self.options)
end

Conv2d.describe = describe_convolution

--- A class of layers that call a pooling method of their input.
local function pooling(name, method, rank)
  local Class = module.class(name)
  ---@param kernel_size integer|integer[] the window's size
  ---@param options? lt.PoolOptions
  function Class:init(kernel_size, options)
    self.kernel_size = kernel_of(name, rank, kernel_size)
    self.options = check.options(name, options, convolution.pool_options(rank))
  end
  function Class:forward(x)
    return class.expect(name, x)[method](x, self.kernel_size, self.options)
  end
  Class.describe = describe_window
  return Class
end

--- The largest element of each window along [batch, channels, length].
---@class lt.MaxPool1d: lt.Module
local MaxPool1d = pooling("MaxPool1d", "max_pool1d", 1)

--- The largest element of each window over [batch, channels, height, width].
---@class lt.MaxPool2d: lt.Module
local MaxPool2d = pooling("MaxPool2d", "max_pool2d", 2)

--- The mean of each window along [batch, channels, length].
---@class lt.AvgPool1d: lt.Module
local AvgPool1d = pooling("AvgPool1d", "avg_pool1d", 1)

--- The mean of each window over [batch, channels, height, width].
---@class lt.AvgPool2d: lt.Module
local AvgPool2d = pooling("AvgPool2d", "avg_pool2d", 2)

return {
  AvgPool1d = AvgPool1d,
  AvgPool2d = AvgPool2d,
  Conv1d = Conv1d,
  Conv2d = Conv2d,
  MaxPool1d = MaxPool1d,
  MaxPool2d = MaxPool2d,
}
