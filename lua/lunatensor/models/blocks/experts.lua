--- A sparse mixture of experts (Shazeer et al., 2017): a router sends each token to a few of many gated MLPs.

local activations = require("lunatensor.models.blocks.activations")
local compat = require("lunatensor.util.compat")
local create = require("lunatensor.tensor.ops.create")
local nn = require("lunatensor.nn")
local ops = require("lunatensor.tensor.ops")
local parameters = require("lunatensor.nn.parameters")
local stack = require("lunatensor.models.blocks.stack")
local tables = require("lunatensor.util.tables")

--- A matrix that an op reads together with others. It has no forward, so it takes no adapter and no hook.
local Matrix = nn.module("Matrix")

function Matrix:init(columns, rows, packable)
  self.weight, self.packable = parameters.new({ rows, columns }, "weight", create.zeros), packable
end

local Expert = nn.module("Expert")

function Expert:init(width, inner)
  self.gate_proj, self.up_proj = Matrix(width, inner, true), Matrix(width, inner, true)
  self.down_proj = Matrix(inner, width, true)
end

---@class lt.Experts: lt.Module
local Experts = nn.module("Experts")

---@param config lt.Config with `num_experts`, `num_experts_per_tok`, `moe_intermediate_size` and `norm_topk_prob`
function Experts:init(config)
  self.chosen, self.normalizes = config.num_experts_per_tok, config.norm_topk_prob
  self.activation = activations.by_name[config.hidden_act]
  self.gate = Matrix(config.hidden_size, config.num_experts) -- Rounding it would change which experts are chosen.
  self.experts = stack.layers(config.num_experts, function()
    return Expert(config.hidden_size, config.moe_intermediate_size)
  end, config)
end

---@param x lt.Tensor [batch, length, width]
---@return lt.Tensor
function Experts:forward(x)
  local scores, choices = x:linear(self.gate.weight):softmax(-1):topk(self.chosen, -1)
  if self.normalizes then scores = scores / scores:sum(-1):unsqueeze(-1) end
  local function project(name, rows)
    local weights = tables.map(self.experts, function(expert)
      return expert[name].weight
    end)
    return ops.routed_linear(rows, choices, compat.unpack(weights))
  end
  local rows = x:unsqueeze(3)
  local inner = self.activation(project("gate_proj", rows)) * project("up_proj", rows)
  return project("down_proj", inner * scores:unsqueeze(4)):sum(3)
end

return Experts
