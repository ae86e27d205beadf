-- Our cases for the rows of layers.py, which has the same networks and data.
local lt = require("lunatensor")

local nn = lt.nn

local cases = {}

local Cnn = nn.module("Cnn")

function Cnn:init()
  self.first, self.second = nn.Conv2d(1, 16, 3, { padding = 1 }), nn.Conv2d(16, 32, 3, { padding = 1 })
  self.head = nn.Linear(32 * 7 * 7, 10)
end

function Cnn:forward(x)
  return self.head(self.second(self.first(x):relu():max_pool2d(2)):relu():max_pool2d(2):flatten(2))
end

local Tagger = nn.module("Tagger")

function Tagger:init()
  self.lstm, self.head = nn.LSTM(64, 128), nn.Linear(128, 10)
end

function Tagger:forward(x)
  return self.head((self.lstm(x)))
end

local function waves(shape, scale)
  local count = lt.arange(lt.zeros(shape):numel())
  return ((count * count % 1009):sin() * scale):reshape(shape)
end

--- The first run takes three steps and gives the last one's loss, by which the two sides are compared.
function cases.step(given)
  local model = ({ cnn = Cnn, lstm = Tagger })[given.network]()
  for _, parameter in model:named_parameters() do
    parameter:copy_(waves(parameter:shape(), 0.1))
  end
  local x, labels = waves(given.shape, 1), (lt.arange(lt.zeros(given.labels):numel()) % 10):reshape(given.labels)
  local optimizer = lt.optim.adamw(model, { learning_rate = 1e-3, weight_decay = 0 })
  local loss_and_grads = lt.value_and_grad(function(network, input, wanted)
    return lt.cross_entropy(network(input), wanted)
  end)
  local step = lt.compile(function(input, wanted)
    local loss, grads = loss_and_grads(model, input, wanted)
    optimizer:step(grads)
    return loss
  end)
  step(x, labels)
  step(x, labels)
  return function()
    return step(x, labels):item()
  end
end

--- Each run is `count` eager additions.
function cases.add(given)
  local a, b = waves(given.shape, 1), waves(given.shape, 2)
  return function()
    local sum
    for _ = 1, given.count do
      sum = a + b
    end
    return sum
  end, function(sum)
    return sum:flatten():slice(1, 1, 4):totable()
  end
end

return cases
