--- The feed-forward block: up, an activation, and down. With a gate, the activation is the gate's and scales `up`.

local activations = require("lunatensor.models.blocks.activations")
local nn = require("lunatensor.nn")

---@class lt.MlpOptions
---@field names { gate?: string, up: string, down: string }
---@field bias? boolean true by default
---@field transposed? boolean
---@field inner_dropout? number after the activation

---@class lt.Mlp: lt.Module
local MLP = nn.module("MLP")

---@param config lt.Config
---@param options lt.MlpOptions
function MLP:init(config, options)
  local names, width, inner = options.names, config.hidden_size, config.intermediate_size
  local storage = { bias = options.bias, transposed = options.transposed }
  self.names, self.activation = names, activations.by_name[config.hidden_act]
  if names.gate then self[names.gate] = nn.Linear(width, inner, storage) end
  self[names.up] = nn.Linear(width, inner, storage)
  self[names.down] = nn.Linear(inner, width, storage)
  self.dropout = options.inner_dropout and nn.Dropout(options.inner_dropout)
end

---@param x lt.Tensor
---@return lt.Tensor
function MLP:forward(x)
  local names = self.names
  local inner = self.activation(self[names.gate or names.up](x))
  if names.gate then inner = inner * self[names.up](x) end
  return self[names.down](self.dropout and self.dropout(inner) or inner)
end

return MLP
