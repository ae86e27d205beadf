--- The layers that normalize [batch, channels, ...] by channel: over the batch, or over groups of channels.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local create = require("lunatensor.tensor.ops.create")
local dims = require("lunatensor.tensor.sizes.dims")
local errors = require("lunatensor.util.errors")
local module = require("lunatensor.nn.module")
local operands = require("lunatensor.tensor.ops.operands")
local ops = require("lunatensor.tensor.ops")
local parameters = require("lunatensor.nn.parameters")
local promotion = require("lunatensor.tensor.promotion")
local scope = require("lunatensor.tensor.scope")
local shapes = require("lunatensor.tensor.sizes.shapes")
local size = require("lunatensor.tensor.sizes.size")
local tables = require("lunatensor.util.tables")

local ON = check.default(check.boolean, true)

---@class lt.GroupNormOptions
---@field eps? number is added to the variance; 1e-5 by default
---@field affine? boolean it learns a `weight` and a `bias` for each channel; true by default

local OPTIONS = { eps = check.default(check.non_negative, 1e-5), affine = ON }

local function init_affine(self, channels, options)
  self.eps = options.eps
  self.weight = options.affine and parameters.new({ channels }, "gain", create.ones) or nil
  self.bias = options.affine and parameters.new({ channels }, "bias", create.zeros) or nil
end

--- The input in float32, as [batch, channels, all other positions].
local function by_channel(name, x, channels, form, fits)
  operands.expect_floats(name, "the input", class.expect(name, x))
  if not (fits(#x._shape) and dims.require_equal(x._shape[2], channels)) then
    errors.raise("%s: expected [batch, %d%s, not %s", name, channels, form, shapes.text(x._shape))
  end
  local shape = { x._shape[1], channels, shapes.count(x._shape, 3) }
  x = promotion.cast(x, "float32")
  return x._strides and x:reshape(shape) or x:view(shape)
end

--- Scales and shifts each channel of [batch, channels, positions]. Either may be nil.
local function affine(x, scale, shift)
  if scale then x = x * scale:unsqueeze(2) end
  return shift and x + shift:unsqueeze(2) or x
end

---@class lt.BatchNormOptions: lt.GroupNormOptions
---@field momentum? number each batch's share of the running statistics; 0.1 by default
---@field track_running_stats? boolean false always uses the batch's statistics, and keeps none

local BATCH_OPTIONS = tables.merge(OPTIONS, { momentum = check.default(check.fraction, 0.1), track_running_stats = ON })

local function update_statistics(self, mean, variance, count)
  local unbiased = variance:detach() * count / (count - 1)
  self.running_mean:copy_(self.running_mean * (1 - self.momentum) + mean:detach() * self.momentum)
  self.running_var:copy_(self.running_var * (1 - self.momentum) + unbiased * self.momentum)
  self.num_batches_tracked:add_(1)
end

--- The deviations from the batch's means, and its variances.
local function batch_statistics(self, name, x)
  local count = x._shape[1] * x._shape[3]
  if dims.equal(count, 0) then return x, create.ones({ self.num_features }) end
  if dims.equal(count, 1) then
    errors.raise("%s: training needs more than one value for each channel: use a larger batch, or eval()", name)
  end
  local mean = x:mean({ 1, 3 })
  local deviations = x - mean:unsqueeze(2)
  local variance = (deviations * deviations):mean({ 1, 3 })
  if self.running_mean then update_statistics(self, mean, variance, size.wrap(count)) end
  return deviations, variance
end

local function batch_norm(name, form, fits)
  local Class = module.class(name)
  ---@param num_features integer the number of channels
  ---@param options? lt.BatchNormOptions
  function Class:init(num_features, options)
    options = check.options(name, options, BATCH_OPTIONS)
    self.num_features = check.argument(name, "the number of channels", num_features, check.positive_integer)
    self.momentum = options.momentum
    init_affine(self, self.num_features, options)
    if not options.track_running_stats then return end
    self.running_mean = parameters.buffer(scope.outside(create.zeros, { self.num_features }))
    self.running_var = parameters.buffer(scope.outside(create.ones, { self.num_features }))
    self.num_batches_tracked = parameters.buffer(scope.outside(create.zeros, {}, "int64"))
  end
  function Class:forward(input)
    local x = by_channel(name, input, self.num_features, form, fits)
    local deviations, variance
    if self.running_mean and not self.training then
      deviations, variance = x - self.running_mean:unsqueeze(2), self.running_var
    else
      deviations, variance = batch_statistics(self, name, x)
    end
    local scale = (variance + self.eps):rsqrt()
    return affine(deviations, self.weight and scale * self.weight or scale, self.bias):view(input._shape)
  end
  function Class:describe()
    return tostring(self.num_features)
  end
  return Class
end

--- Batch normalization of [batch, channels] or [batch, channels, length]. In training it uses the batch's statistics,
--- and updates the buffers `running_mean` and `running_var`, which eval mode uses.
---@class lt.BatchNorm1d: lt.Module
local BatchNorm1d = batch_norm("BatchNorm1d", "], with or without a length", function(rank)
  return rank == 2 or rank == 3
end)

--- Batch normalization of [batch, channels, height, width], like `BatchNorm1d`.
---@class lt.BatchNorm2d: lt.Module
local BatchNorm2d = batch_norm("BatchNorm2d", ", height, width]", function(rank)
  return rank == 4
end)

--- Normalizes each sample of [batch, channels, ...] over each group of channels.
---@class lt.GroupNorm: lt.Module
local GroupNorm = module.class("GroupNorm")

---@param num_groups integer
---@param num_channels integer a multiple of the groups
---@param options? lt.GroupNormOptions
function GroupNorm:init(num_groups, num_channels, options)
  self.num_groups = check.argument("GroupNorm", "the number of groups", num_groups, check.positive_integer)
  self.num_channels = check.argument("GroupNorm", "the number of channels", num_channels, check.positive_integer)
  if num_channels % num_groups ~= 0 then
    errors.raise("GroupNorm: %d channels don't make %d equal groups", num_channels, num_groups)
  end
  init_affine(self, self.num_channels, check.options("GroupNorm", options, OPTIONS))
end

function GroupNorm:forward(input)
  local x = by_channel("GroupNorm", input, self.num_channels, ", ...]", function(rank)
    return rank >= 2
  end)
  local width = x:axis(3) * math.floor(self.num_channels / self.num_groups)
  local y = ops.layer_norm(x:view({ x:axis(1), self.num_groups, width }), { epsilon = self.eps }):view(x._shape)
  return affine(y, self.weight, self.bias):view(input._shape)
end

function GroupNorm:describe()
  return self.num_groups .. ", " .. self.num_channels
end

return { BatchNorm1d = BatchNorm1d, BatchNorm2d = BatchNorm2d, GroupNorm = GroupNorm }
