--- Starting values for parameters: `lt.nn.init`, whose functions write in place and return the tensor.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local errors = require("lunatensor.util.errors")
local linalg = require("lunatensor.tensor.functions.linalg")
local operands = require("lunatensor.tensor.ops.operands")
local ops = require("lunatensor.tensor.ops")
local random = require("lunatensor.tensor.ops.random")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")

local init = {}

local initializers = { public = init }

--- The function that draws a new layer's weights and biases as PyTorch does: uniform within 1 / sqrt(fan_in).
---@param fan_in integer
---@return fun(shape: integer[]): lt.Tensor
function initializers.for_fan_in(fan_in)
  local bound = 1 / math.sqrt(fan_in)
  return function(shape)
    return ops.uniform(random.key(), { shape = shape, dtype = "float32", low = -bound, high = bound })
  end
end

--- Fills a tensor with one value.
---@param x lt.Tensor
---@param value number
---@return lt.Tensor x
function init.constant_(x, value)
  return class.expect("constant_", x):fill_(value)
end

--- Fills a tensor with zeros.
---@param x lt.Tensor
---@return lt.Tensor x
function init.zeros_(x)
  return class.expect("zeros_", x):fill_(0)
end

--- Fills a tensor with ones.
---@param x lt.Tensor
---@return lt.Tensor x
function init.ones_(x)
  return class.expect("ones_", x):fill_(1)
end

--- Fills a tensor with uniform random numbers.
---@param x lt.Tensor
---@param low? number 0 by default
---@param high? number 1 by default
---@return lt.Tensor x
function init.uniform_(x, low, high)
  return class.expect("uniform_", x):uniform_(low, high)
end

--- Fills a tensor with normal random numbers.
---@param x lt.Tensor
---@param mean? number 0 by default
---@param std? number the standard deviation; 1 by default
---@return lt.Tensor x
function init.normal_(x, mean, std)
  return class.expect("normal_", x):normal_(mean, std)
end

local GAINS = { linear = 1, conv1d = 1, conv2d = 1, sigmoid = 1, tanh = 5 / 3, relu = math.sqrt(2), selu = 0.75 }
local NONLINEARITY = check.one_of(tables.extend(tables.sorted_keys(GAINS), { "leaky_relu" }))

--- The factor for a weight's deviation that keeps a signal's scale through an activation.
---@param nonlinearity "linear"|"conv1d"|"conv2d"|"sigmoid"|"tanh"|"relu"|"leaky_relu"|"selu"
---@param slope? number of leaky_relu below 0; 0.01 by default
---@return number
function init.calculate_gain(nonlinearity, slope)
  check.argument("calculate_gain", "the nonlinearity", nonlinearity, NONLINEARITY)
  slope = check.argument("calculate_gain", "the slope", slope, check.default(check.number, 0.01))
  return GAINS[nonlinearity] or math.sqrt(2 / (1 + slope * slope))
end

--- How many inputs each output of a weight [outputs, inputs, kernel...] has, and the reverse. Neither is less than 1.
local function fans(caller, x)
  operands.expect_floats(caller, "the weight", class.expect(caller, x))
  local shape = x:shape()
  if #shape < 2 then errors.raise("%s: the weight needs at least two axes, not %s", caller, shapes.text(shape)) end
  local kernel = shapes.count(shape, 3) --[[@as integer]]
  return math.max(shape[2] * kernel, 1), math.max(shape[1] * kernel, 1)
end

local function uniform_with_deviation(x, deviation)
  return x:uniform_(-math.sqrt(3) * deviation, math.sqrt(3) * deviation)
end

---@class lt.GainOptions
---@field gain? number multiplies the values; 1 by default

local GAIN_OPTIONS = { gain = check.default(check.non_negative, 1) }

local function xavier_deviation(caller, x, options)
  local fan_in, fan_out = fans(caller, x)
  return check.options(caller, options, GAIN_OPTIONS).gain * math.sqrt(2 / (fan_in + fan_out))
end

--- Glorot's uniform values, with the variance 2 / (fan_in + fan_out).
---@param x lt.Tensor
---@param options? lt.GainOptions
---@return lt.Tensor x
function init.xavier_uniform_(x, options)
  return uniform_with_deviation(x, xavier_deviation("xavier_uniform_", x, options))
end

--- Glorot's normal values, with the variance 2 / (fan_in + fan_out).
---@param x lt.Tensor
---@param options? lt.GainOptions
---@return lt.Tensor x
function init.xavier_normal_(x, options)
  local deviation = xavier_deviation("xavier_normal_", x, options)
  return x:normal_(0, deviation)
end

---@class lt.KaimingOptions
---@field mode? "fan_in"|"fan_out" keeps the scale of the forward pass (the default), or of the backward pass
---@field nonlinearity? string as for `calculate_gain`; "leaky_relu" by default
---@field a? number the slope of leaky_relu below 0; 0 by default

local KAIMING_OPTIONS = {
  mode = check.default(check.one_of({ "fan_in", "fan_out" }), "fan_in"),
  nonlinearity = check.default(NONLINEARITY, "leaky_relu"),
  a = check.default(check.number, 0),
}

local function kaiming_deviation(caller, x, given)
  local fan_in, fan_out = fans(caller, x)
  local options = check.options(caller, given, KAIMING_OPTIONS)
  return init.calculate_gain(options.nonlinearity, options.a)
    / math.sqrt(options.mode == "fan_in" and fan_in or fan_out)
end

--- He's uniform values, with the variance 2 / fan_in by default.
---@param x lt.Tensor
---@param options? lt.KaimingOptions
---@return lt.Tensor x
function init.kaiming_uniform_(x, options)
  return uniform_with_deviation(x, kaiming_deviation("kaiming_uniform_", x, options))
end

--- He's normal values, with the variance 2 / fan_in by default.
---@param x lt.Tensor
---@param options? lt.KaimingOptions
---@return lt.Tensor x
function init.kaiming_normal_(x, options)
  local deviation = kaiming_deviation("kaiming_normal_", x, options)
  return x:normal_(0, deviation)
end

--- A random matrix with orthonormal rows or columns, whichever are fewer; later axes count as columns. It needs
--- `lt.linalg`.
---@param x lt.Tensor
---@param options? lt.GainOptions
---@return lt.Tensor x
function init.orthogonal_(x, options)
  fans("orthogonal_", x)
  local gain, shape = check.options("orthogonal_", options, GAIN_OPTIONS).gain, x:shape()
  local rows, columns = shape[1], shapes.count(shape, 2) --[[@as integer]]
  local q, r = linalg.qr(random.randn({ math.max(rows, columns), math.min(rows, columns) }))
  q = q * r:diag():sign() * gain -- LAPACK's choice of signs would bias the distribution.
  return x:copy_((rows < columns and q:transpose(1, 2) or q):reshape(shape))
end

return initializers
