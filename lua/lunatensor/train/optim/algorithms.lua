--- The update rules, as PyTorch has them.

local check = require("lunatensor.util.check")
local ops = require("lunatensor.tensor.ops")

--- What one update shares among all parameters. Each is a 0-d tensor.
---@class lt.UpdateScalars
---@field rate lt.Tensor
---@field step lt.Tensor from 1
---@field scale lt.Tensor multiplies the gradients

---@class lt.Algorithm
---@field options table<string, lt.Kind>
---@field slots fun(options: table): string[] the tensors that it keeps for each parameter, which start at zero
---@field update fun(options: table, x: lt.Tensor, grad: lt.Tensor, slots: table, scalars: lt.UpdateScalars) in place

local BETA = check.kind("a number from 0 to below 1", function(value)
  return check.fraction.accept(value) and value < 1
end)

---@type table<string, lt.Algorithm>
local algorithms = {}

algorithms.adamw = {
  options = {
    beta1 = check.default(BETA, 0.9),
    beta2 = check.default(BETA, 0.999),
    epsilon = check.default(check.positive, 1e-8),
  },
  slots = function()
    return { "mean", "square" }
  end,
  update = function(options, x, grad, slots, scalars)
    local attributes =
      { beta1 = options.beta1, beta2 = options.beta2, epsilon = options.epsilon, weight_decay = options.weight_decay }
    local stepped, mean, square =
      ops.adamw(x, grad, slots.mean, slots.square, scalars.rate, scalars.step, scalars.scale, attributes)
    x:copy_(stepped)
    slots.mean:copy_(mean)
    slots.square:copy_(square)
  end,
}

algorithms.sgd = {
  options = { momentum = check.default(BETA, 0), nesterov = check.default(check.boolean, false) },
  slots = function(options)
    return { options.momentum > 0 and "velocity" or nil }
  end,
  update = function(options, x, grad, slots, scalars)
    local direction = grad * scalars.scale
    if options.weight_decay > 0 then direction = direction + x * options.weight_decay end
    if slots.velocity then
      slots.velocity:copy_(slots.velocity * options.momentum + direction)
      direction = options.nesterov and direction + slots.velocity * options.momentum or slots.velocity
    end
    x:sub_(direction * scalars.rate)
  end,
}

return algorithms
