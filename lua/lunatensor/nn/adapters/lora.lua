--- LoRA (Hu et al., 2021): the modules that a layer holds in its field `adapter`. Their fields have PEFT's names.
---
--- An adapter has one *part* for each layer that it changes. A part is called with the layer's input, its plain result
--- and the layer. Its `merged(layer)` gives the tensors with which the layer alone would compute the same.

local create = require("lunatensor.tensor.ops.create")
local layers = require("lunatensor.nn.layers")
local module = require("lunatensor.nn.module")
local ops = require("lunatensor.tensor.ops")
local parameters = require("lunatensor.nn.parameters")
local random = require("lunatensor.tensor.ops.random")
local scope = require("lunatensor.tensor.scope")
local sharding = require("lunatensor.tensor.sharding")

---@alias lt.AdapterPart lt.LowRank|lt.LowRankEmbedding|lt.Replacement

--- The settings of one low-rank part.
---@class lt.LowRankSettings: lt.AdapterOptions
---@field lora_bias? boolean the second matrix has a bias
---@field use_dora? boolean

local function zeros(shape)
  return parameters.new(shape, "bias", create.zeros)
end

local function scale_of(settings)
  return settings.alpha / (settings.use_rslora and math.sqrt(settings.rank) or settings.rank)
end

--- Takes the place of a layer's weight, its bias or both: those of a new classifier, say, which is trained whole.
---@class lt.Replacement: lt.Module
---@field weight? lt.Tensor
---@field bias? lt.Tensor
local Replacement = module.class("Replacement")

---@param layer lt.Module
---@param replaced? { weight?: boolean, bias?: boolean } by default both
function Replacement:init(layer, replaced)
  for _, name in ipairs({ "weight", "bias" }) do
    local own = (not replaced or replaced[name]) and layer[name]
    if own then
      self[name] = parameters.new(own._shape, name, function()
        return sharding.replicate(own):to("float32")
      end)
    end
  end
end

function Replacement:forward(x, _, layer)
  return layer:compute(x, self.weight or layer.weight, self.bias or layer.bias)
end

function Replacement:merged()
  return { weight = self.weight and self.weight:clone(), bias = self.bias and self.bias:clone() }
end

--- The weight or bias under a low-rank part. PEFT stores one beside it, as `base_layer`, if it is not the model's own.
local function underlying(part, layer, name)
  return part.base_layer and part.base_layer[name] or layer[name]
end

--- Adds a product of two thin matrices to a linear layer. It starts at zero.
---@class lt.LowRank: lt.Module
---@field base_layer? lt.Replacement
---@field lora_magnitude_vector? lt.Tensor DoRA's length for each output's weights (Liu et al., 2024)
local LowRank = module.class("LowRank")

---@param layer lt.Linear
---@param settings lt.LowRankSettings
function LowRank:init(layer, settings)
  local outputs = layer.out_features
  self.dropout = layers.Dropout(settings.dropout)
  self.lora_A = layers.Linear(layer.in_features, settings.rank, { bias = false })
  self.lora_B = { weight = zeros({ outputs, settings.rank }), bias = settings.lora_bias and zeros({ outputs }) or nil }
  self.lora_magnitude_vector = settings.use_dora and zeros({ outputs }) or nil
  self.scale = scale_of(settings)
end

--- DoRA's factor for each output: its magnitude over the length of its row of W + sBA, through which no gradient goes.
--- The square is expanded, so that BA is never formed.
local function dora_factors(self, layer, weight)
  local a, b = self.lora_A.weight * self.scale, self.lora_B.weight
  local cross = layer:compute(a, weight):transpose(1, 2) * 2 + b:matmul(a:linear(a))
  local squares = (weight:to("float32") ^ 2):sum(layer.transposed and 1 or 2) + (b * cross):sum(2)
  return self.lora_magnitude_vector / squares:sqrt():detach()
end

function LowRank:forward(x, y, layer)
  if self.base_layer then y = self.base_layer(x, y, layer) end
  local dropped = self.dropout(x)
  local change = (self.lora_A(dropped) * self.scale):linear(self.lora_B.weight)
  if self.lora_B.bias then change = change + self.lora_B.bias * self.scale end
  if not self.lora_magnitude_vector then return y + change end
  local weight, bias = underlying(self, layer, "weight"), underlying(self, layer, "bias")
  local factors = dora_factors(self, layer, weight)
  local product = self.dropout:active_rate() > 0 and layer:compute(dropped, weight) or bias and y - bias or y
  return y + (factors - 1) * product + factors * change
end

function LowRank:merged(layer)
  local weight, bias = underlying(self, layer, "weight"), underlying(self, layer, "bias")
  local change = self.lora_B.weight:matmul(self.lora_A.weight) * self.scale
  local merged = { weight = weight:to("float32") + (layer.transposed and change:transpose(1, 2) or change) }
  if self.lora_magnitude_vector then
    merged.weight = merged.weight * dora_factors(self, layer, weight):unsqueeze(layer.transposed and 1 or 2)
  end
  if self.lora_B.bias then
    merged.bias = self.lora_B.bias * self.scale + (bias or 0)
  elseif bias ~= layer.bias then
    merged.bias = bias:clone()
  end
  return merged
end

--- The same for an embedding, whose first matrix is looked up. As in PEFT, that is the one that starts at zero.
---@class lt.LowRankEmbedding: lt.Module
---@field base_layer? lt.Replacement
local LowRankEmbedding = module.class("LowRankEmbedding")

---@param layer lt.Embedding
---@param settings lt.LowRankSettings
function LowRankEmbedding:init(layer, settings)
  self.lora_embedding_A = zeros({ settings.rank, layer.weight._shape[1] })
  self.lora_embedding_B = parameters.new({ layer.weight:size(2), settings.rank }, "weight", random.randn)
  self.scale = scale_of(settings)
end

function LowRankEmbedding:forward(ids, y, layer)
  if self.base_layer then y = self.base_layer(ids, y, layer) end
  local rows = layer:compute(ids, self.lora_embedding_A:transpose(1, 2))
  return y + ops.linear(rows * self.scale, self.lora_embedding_B, nil, {})
end

function LowRankEmbedding:merged(layer)
  local change = self.lora_embedding_A:transpose(1, 2):linear(self.lora_embedding_B) * self.scale
  return { weight = underlying(self, layer, "weight"):to("float32") + change }
end

--- A layer's result under an adapter, from its input and its plain result.
---@param adapter lt.Adapter|false
---@param x lt.Tensor
---@param y lt.Tensor
---@param layer lt.Module
---@return lt.Tensor
local function apply(adapter, x, y, layer)
  local part = adapter and adapter.part_of[layer]
  if
    not part or scope.depend(adapter --[[@as table]], "merged")
  then
    return y
  end
  return part(x, y, layer)
end

--- Runs the active adapter's part for its layer. It stays when its last adapter is removed, for work that pinned one.
---@class lt.AdapterSwitch: lt.Module
---@field registry lt.AdapterRegistry
---@field named table<string, lt.AdapterPart> makes the parts' tensors parameters of the model
local Switch = module.class("Adapters")

---@param registry lt.AdapterRegistry
function Switch:init(registry)
  self.registry, self.named = registry, {}
end

function Switch:forward(x, y, layer)
  return apply(scope.depend(self.registry, "active_adapter"), x, y, layer)
end

--- Adapters are small, so every rank holds them whole, whatever the plan of their layer.
function Switch:shard_rules()
  return {}
end

--- The class of low-rank part that fits a layer, if any.
---@param layer lt.Module
---@return table?
local function low_rank_for(layer)
  local Class = getmetatable(layer)
  return Class == layers.Linear and LowRank or Class == layers.Embedding and LowRankEmbedding or nil
end

return { LowRank = LowRank, Replacement = Replacement, Switch = Switch, apply = apply, low_rank_for = low_rank_for }
