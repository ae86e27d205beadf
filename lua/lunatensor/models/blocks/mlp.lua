--- The feed-forward block: up, an activation, and down. With a gate, the activation is the gate's and scales `up`.

local activations = require("lunatensor.models.blocks.activations")
local nn = require("lunatensor.nn")

---@class lt.MlpOptions
---@field names { gate?: string, up?: string, fused?: string, down: string } `fused` is the gate, and then `up`
---@field bias? boolean true by default
---@field transposed? boolean
---@field inner? integer its width, if not the config's `intermediate_size`
---@field inner_dropout? number after the activation

---@class lt.Mlp: lt.Module
local MLP = nn.module("MLP")

---@param config lt.Config
---@param options lt.MlpOptions
function MLP:init(config, options)
  local names, width, inner = options.names, config.hidden_size, options.inner or config.intermediate_size
  local storage = { bias = options.bias, transposed = options.transposed }
  self.names, self.activation = names, activations.by_name[config.hidden_act]
  if names.gate then self[names.gate] = nn.Linear(width, inner, storage) end
  self[names.fused or names.up] = nn.Linear(width, names.fused and 2 * inner or inner, storage)
  self[names.down] = nn.Linear(inner, width, storage)
  self.dropout = options.inner_dropout and nn.Dropout(options.inner_dropout)
end

local function expand(self, x)
  local names = self.names
  if names.fused then
    local both = self[names.fused](x)
    local half = both:axis(3):floor_div(2)
    return self.activation(both:slice(3, 1, half)) * both:slice(3, half + 1)
  end
  local inner = self.activation(self[names.gate or names.up](x))
  return names.gate and inner * self[names.up](x) or inner
end

---@param x lt.Tensor
---@return lt.Tensor
function MLP:forward(x)
  local inner = expand(self, x)
  return self[self.names.down](self.dropout and self.dropout(inner) or inner)
end

return MLP
