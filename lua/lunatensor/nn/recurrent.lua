--- Recurrent layers. Their parameters have PyTorch's names, such as `weight_hh_l0_reverse`.

local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local create = require("lunatensor.tensor.ops.create")
local dims = require("lunatensor.tensor.sizes.dims")
local errors = require("lunatensor.util.errors")
local initializers = require("lunatensor.nn.initializers")
local join = require("lunatensor.tensor.ops.join")
local module = require("lunatensor.nn.module")
local operands = require("lunatensor.tensor.ops.operands")
local ops = require("lunatensor.tensor.ops")
local parameters = require("lunatensor.nn.parameters")
local tables = require("lunatensor.util.tables")

---@class lt.RecurrentOptions
---@field num_layers? integer how many are stacked; 1 by default
---@field bias? boolean true by default
---@field batch_first? boolean inputs and outputs are [batch, steps, features], not [steps, batch, features]
---@field dropout? number the rate between stacked layers, while training; 0 by default
---@field bidirectional? boolean a second set of weights reads backwards, and the outputs of both are joined

local OPTIONS = {
  num_layers = check.default(check.positive_integer, 1),
  bias = check.default(check.boolean, true),
  batch_first = check.boolean,
  dropout = check.default(check.fraction, 0),
  bidirectional = check.boolean,
}

--- What sets the two kinds apart. `run` takes one direction of one layer through all steps. It gives each kind of
--- state as [steps + 1, batch, units], with the initial one first.
local LSTM_CELL = { name = "LSTM", gates = 4, states = { "the hidden state", "the cell state" } }
local GRU_CELL = { name = "GRU", gates = 3, states = { "the hidden state" } }

function LSTM_CELL.run(x, weights, initial)
  local products = x:linear(weights.input, weights.input_bias and weights.input_bias + weights.hidden_bias)
  local hidden, _, cells = ops.lstm(products, weights.hidden, initial[1], initial[2])
  return { hidden, cells }
end

function GRU_CELL.run(x, weights, initial)
  local bias = weights.hidden_bias or create.zeros({ weights.hidden._shape[1] })
  return { (ops.gru(x:linear(weights.input, weights.input_bias), weights.hidden, initial[1], bias)) }
end

local function suffix(layer, direction)
  return "_l" .. layer - 1 .. (direction == 2 and "_reverse" or "")
end

local function init(self, cell, input_size, hidden_size, given)
  local options = check.options(cell.name, given, OPTIONS)
  self.input_size = check.argument(cell.name, "the input size", input_size, check.positive_integer)
  self.hidden_size = check.argument(cell.name, "the hidden size", hidden_size, check.positive_integer)
  self.num_layers, self.batch_first, self.dropout = options.num_layers, options.batch_first or nil, options.dropout
  self.directions = options.bidirectional and 2 or 1
  local rows, uniform = cell.gates * self.hidden_size, initializers.for_fan_in(self.hidden_size)
  for layer = 1, self.num_layers do
    local width = layer == 1 and self.input_size or self.directions * self.hidden_size
    for direction = 1, self.directions do
      local ending = suffix(layer, direction)
      self["weight_ih" .. ending] = parameters.new({ rows, width }, "weight", uniform)
      self["weight_hh" .. ending] = parameters.new({ rows, self.hidden_size }, "weight", uniform)
      self["bias_ih" .. ending] = options.bias and parameters.new({ rows }, "bias", uniform) or nil
      self["bias_hh" .. ending] = options.bias and parameters.new({ rows }, "bias", uniform) or nil
    end
  end
end

local function weights_of(self, ending)
  return {
    input = self["weight_ih" .. ending],
    hidden = self["weight_hh" .. ending],
    input_bias = self["bias_ih" .. ending],
    hidden_bias = self["bias_hh" .. ending],
  }
end

--- The outputs, and each kind of final state, from [steps, batch, features] and each kind of initial state.
local function run_layers(self, cell, x, initial)
  local finals = tables.map(initial, function()
    return {}
  end)
  for layer = 1, self.num_layers do
    if layer > 1 and self.dropout > 0 and self.training then x = x:dropout(self.dropout) end
    local outputs = {}
    for direction = 1, self.directions do
      local position = (layer - 1) * self.directions + direction
      local starts = tables.map(initial, function(state)
        return state:select(1, position)
      end)
      local states = cell.run(direction == 2 and x:flip(1) or x, weights_of(self, suffix(layer, direction)), starts)
      for kind, state in ipairs(states) do
        finals[kind][position] = state:select(1, -1)
      end
      outputs[direction] = direction == 2 and states[1]:slice(1, 2):flip(1) or states[1]:slice(1, 2)
    end
    x = self.directions == 2 and join.cat(outputs, 3) or outputs[1]
  end
  return x, tables.map(finals, function(states)
    return join.stack(states)
  end)
end

local function forward(self, cell, x, given)
  local batched = #class.expect(cell.name, x)._shape ~= 2
  local axes = self.batch_first and { "batch", "steps", "features" } or { "steps", "batch", "features" }
  operands.expect_floats(cell.name, "the input", x, batched and axes or { "steps", "features" })
  if not dims.require_equal(x._shape[#x._shape], self.input_size) then
    errors.raise("%s: takes %d features, not %s", cell.name, self.input_size, operands.text(x))
  end
  local function swapped(sequences)
    return self.batch_first and sequences:transpose(1, 2) or sequences
  end
  x = batched and swapped(x) or x:unsqueeze(2)
  local shape = { self.num_layers * self.directions, x._shape[2], self.hidden_size }
  local initial = tables.map(cell.states, function(role, kind)
    if not given then return create.zeros(shape) end
    operands.expect_shape(cell.name, role, given[kind], batched and shape or { shape[1], shape[3] })
    return batched and given[kind] or given[kind]:unsqueeze(2)
  end)
  local outputs, finals = run_layers(self, cell, x, initial)
  if batched then return swapped(outputs):clone(), finals end
  return outputs:squeeze(2):clone(), tables.map(finals, function(state)
    return state:squeeze(2)
  end)
end

local function describe(self)
  local layers = self.num_layers > 1 and ", " .. self.num_layers .. " layers" or ""
  return self.input_size .. ", " .. self.hidden_size .. layers .. (self.directions == 2 and ", bidirectional" or "")
end

local PAIR = check.kind("a list { hidden, cell } of two tensors", function(state)
  return check.list_of(class.kind).accept(state) and #state == 2
end)

--- A long short-term memory. `lstm(x, { hidden, cell })` gives the hidden states of all steps, and the last
--- `{ hidden, cell }`. Each of those is [layers * directions, batch, hidden_size], and starts as zeros by default.
---@class lt.LSTM: lt.Module
local LSTM = module.class("LSTM")

---@param input_size integer
---@param hidden_size integer
---@param options? lt.RecurrentOptions
function LSTM:init(input_size, hidden_size, options)
  init(self, LSTM_CELL, input_size, hidden_size, options)
end

function LSTM:forward(x, state)
  return forward(self, LSTM_CELL, x, state ~= nil and check.argument("LSTM", "the state", state, PAIR))
end

LSTM.describe = describe

--- A gated recurrent unit. `gru(x, hidden)` gives the hidden states of all steps, and the last `hidden`. That is
--- [layers * directions, batch, hidden_size], and starts as zeros by default.
---@class lt.GRU: lt.Module
local GRU = module.class("GRU")

---@param input_size integer
---@param hidden_size integer
---@param options? lt.RecurrentOptions
function GRU:init(input_size, hidden_size, options)
  init(self, GRU_CELL, input_size, hidden_size, options)
end

function GRU:forward(x, hidden)
  local outputs, finals =
    forward(self, GRU_CELL, x, hidden ~= nil and { check.argument("GRU", "the state", hidden, class.kind) })
  return outputs, finals[1]
end

GRU.describe = describe

return { GRU = GRU, LSTM = LSTM }
