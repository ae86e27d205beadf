--- The standard layers. They start as PyTorch's do.

local adaptable = require("lunatensor.nn.adaptable")
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local compat = require("lunatensor.util.compat")
local create = require("lunatensor.tensor.ops.create")
local initializers = require("lunatensor.nn.initializers")
local module = require("lunatensor.nn.module")
local ops = require("lunatensor.tensor.ops")
local parameters = require("lunatensor.nn.parameters")
local random = require("lunatensor.tensor.ops.random")
local tables = require("lunatensor.util.tables")

local ON = check.default(check.boolean, true)

local function width(caller, name, value)
  return check.argument(caller, name, value, check.positive_integer)
end

--- A linear layer: its input times the transpose of `weight`, plus `bias`.
---@class lt.Linear: lt.Module
---@field weight lt.Tensor [out_features, in_features], or the reverse if it is `transposed`
---@field bias? lt.Tensor
---@field in_features integer
---@field out_features integer
---@field transposed? boolean
---@field sensitive? boolean its weight is never quantized below 8 bits
---@field adapter? lt.Module gives the result, from the input, the plain result and the layer
local Linear = module.class("Linear")

---@param in_features integer
---@param out_features integer
---@param options? { bias?: boolean, transposed?: boolean }
function Linear:init(in_features, out_features, options)
  options = check.options("Linear", options, { bias = ON, transposed = check.boolean })
  self.in_features = width("Linear", "the input width", in_features)
  self.out_features = width("Linear", "the output width", out_features)
  self.transposed = options.transposed
  local uniform = initializers.for_fan_in(self.in_features)
  local rows, columns = self.out_features, self.in_features
  self.weight = parameters.new(self.transposed and { columns, rows } or { rows, columns }, "weight", uniform)
  self.bias = options.bias and parameters.new({ rows }, "bias", uniform) or nil
end

Linear.forward = adaptable.forward(Linear)

function Linear:compute(x, weight, bias)
  return ops.linear(class.expect("Linear", x), weight, bias, { transposed = self.transposed or nil })
end

function Linear:describe()
  return self.in_features .. ", " .. self.out_features .. (self.bias and "" or ", no bias")
end

--- A table with a row for each id, which counts from 0.
---@class lt.Embedding: lt.Module
---@field weight lt.Tensor [count, width]
---@field padding_idx? integer an id whose row gets no gradient from look-ups
local Embedding = module.class("Embedding")

---@param count integer
---@param features integer
---@param options? { padding_idx?: integer }
function Embedding:init(count, features, options)
  local shape = { width("Embedding", "the number of rows", count), width("Embedding", "the width", features) }
  local function is_row(id)
    return check.count.accept(id) and id < count
  end
  local row = check.kind("an id from 0 to " .. shape[1] - 1, is_row)
  self.padding_idx = check.to_integer(check.options("Embedding", options, { padding_idx = row }).padding_idx)
  self.weight = parameters.new(shape, "weight", function()
    local weight = random.randn(shape)
    if self.padding_idx then weight:select(1, self.padding_idx + 1):fill_(0) end
    return weight
  end)
end

Embedding.forward = adaptable.forward(Embedding)

function Embedding:compute(ids, weight)
  return ops.embedding(weight, class.expect("Embedding", ids), { padding = self.padding_idx })
end

function Embedding:describe()
  return table.concat(self.weight._shape, ", ")
end

local function describe_norm(self)
  return tostring(self.weight._shape[1])
end

--- Normalizes the last axis to mean 0 and variance 1, and then applies a gain and a bias.
---@class lt.LayerNorm: lt.Module
---@field weight lt.Tensor
---@field bias? lt.Tensor
---@field eps number
local LayerNorm = module.class("LayerNorm")

---@param features integer
---@param options? { eps?: number, bias?: boolean }
function LayerNorm:init(features, options)
  options = check.options("LayerNorm", options, { eps = check.default(check.non_negative, 1e-5), bias = ON })
  local shape = { width("LayerNorm", "the width", features) }
  self.eps = options.eps
  self.weight = parameters.new(shape, "gain", create.ones)
  self.bias = options.bias and parameters.new(shape, "bias", create.zeros) or nil
end

LayerNorm.forward = adaptable.forward(LayerNorm)

function LayerNorm:compute(x, weight, bias)
  return ops.layer_norm(class.expect("LayerNorm", x), weight, bias, { epsilon = self.eps })
end

LayerNorm.describe = describe_norm

--- Divides the last axis by its root mean square, and then applies a gain.
---@class lt.RMSNorm: lt.Module
---@field weight lt.Tensor
---@field eps number
local RMSNorm = module.class("RMSNorm")

---@param features integer
---@param options? { eps?: number }
function RMSNorm:init(features, options)
  self.eps = check.options("RMSNorm", options, { eps = check.default(check.non_negative, 1e-6) }).eps
  self.weight = parameters.new({ width("RMSNorm", "the width", features) }, "gain", create.ones)
end

RMSNorm.forward = adaptable.forward(RMSNorm)

function RMSNorm:compute(x, weight)
  return ops.rms_norm(class.expect("RMSNorm", x), weight, { epsilon = self.eps })
end

RMSNorm.describe = describe_norm

--- While training, zeroes each element with a probability, and scales the others up to match.
---@class lt.Dropout: lt.Module
---@field rate number
local Dropout = module.class("Dropout")

---@param rate? number 0.5 by default
function Dropout:init(rate)
  self.rate = check.argument("Dropout", "the rate", rate, check.default(check.fraction, 0.5))
end

--- 0 in eval mode. The mode is read only if it matters, since a graph depends on what it reads.
---@return number
function Dropout:active_rate()
  return self.rate > 0 and self.training and self.rate or 0
end

function Dropout:forward(x)
  class.expect("Dropout", x)
  local rate = self:active_rate()
  return rate > 0 and x:dropout(rate) or x
end

function Dropout:describe()
  return (("%g"):format(self.rate):gsub(",", "."))
end

--- Modules or functions, each applied to the result of the one before. They are `self[1]`, `self[2]`, ...
---@class lt.Sequential: lt.Module
local Sequential = module.class("Sequential")

---@param ... lt.Module|function or one list of them
function Sequential:init(...)
  local steps = compat.pack(...)
  if steps.n == 1 and tables.is_list(steps[1]) and not getmetatable(steps[1]) then steps = steps[1] end
  self.length = steps.n or #steps
  for i = 1, self.length do
    self[i] = check.argument("Sequential", "step " .. i, steps[i], check.either(module.kind, check.callable))
  end
end

function Sequential:__len()
  return self.length
end

function Sequential:forward(x)
  local position = 1
  while self[position] ~= nil do -- LuaJIT's ipairs does not see a module's fields.
    x, position = self[position](x), position + 1
  end
  return x
end

return {
  Dropout = Dropout,
  Embedding = Embedding,
  LayerNorm = LayerNorm,
  Linear = Linear,
  RMSNorm = RMSNorm,
  Sequential = Sequential,
}
