--- LoRA (Hu et al., 2021): the modules that a linear layer holds in its field `adapter`.

local create = require("lunatensor.tensor.ops.create")
local layers = require("lunatensor.nn.layers")
local module = require("lunatensor.nn.module")
local ops = require("lunatensor.tensor.ops")
local scope = require("lunatensor.tensor.scope")
local sharding = require("lunatensor.tensor.sharding")

--- Adds a product of two thin matrices to a layer. It starts at zero. The fields have PEFT's names.
---@class lt.LowRank: lt.Module
local LowRank = module.class("LowRank")

---@param layer lt.Linear
---@param config lt.AdapterOptions
function LowRank:init(layer, config)
  self.dropout = layers.Dropout(config.dropout)
  self.lora_A = layers.Linear(layer.in_features, config.rank, { bias = false })
  self.lora_B = { weight = create.zeros({ layer.out_features, config.rank }) }
  self.scale = config.alpha / (config.use_rslora and math.sqrt(config.rank) or config.rank)
end

function LowRank:forward(x, y)
  return y + (self.lora_A(self.dropout(x)) * self.scale):linear(self.lora_B.weight)
end

--- Makes it a part of the layer's own weight, which must be plain float32.
---@param layer lt.Linear
function LowRank:merge_into(layer)
  local change = self.lora_B.weight:matmul(self.lora_A.weight) * self.scale
  layer.weight:add_(layer.transposed and change:transpose(1, 2) or change)
end

--- Takes the place of a layer that is trained whole, such as a new classifier.
---@class lt.Replacement: lt.Module
local Replacement = module.class("Replacement")

---@param layer lt.Linear
function Replacement:init(layer)
  self.weight = sharding.replicate(layer.weight):to("float32")
  self.bias = layer.bias and sharding.replicate(layer.bias):to("float32")
  self.transposed = layer.transposed
end

function Replacement:forward(x)
  return ops.linear(x, self.weight, self.bias, { transposed = self.transposed or nil })
end

---@param layer lt.Linear
function Replacement:merge_into(layer)
  layer.weight:copy_(self.weight)
  if self.bias then layer.bias:copy_(self.bias) end
end

--- All of one layer's adapters, of which it runs the active one.
---@class lt.AdapterSwitch: lt.Module
---@field named table<string, lt.LowRank|lt.Replacement>
local Switch = module.class("Adapters")

---@param registry lt.AdapterRegistry
function Switch:init(registry)
  self.registry, self.named = registry, {}
end

function Switch:forward(x, y)
  local name = scope.depend(self.registry, "active_adapter")
  local adapter = name and scope.depend(self.registry, "adapters")[name] and self.named[name]
  return adapter and adapter(x, y) or y
end

--- Adapters are small, so every rank holds them whole, whatever the plan of their layer.
function Switch:shard_rules()
  return {}
end

return { LowRank = LowRank, Replacement = Replacement, Switch = Switch }
