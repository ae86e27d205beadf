-- Ships a saved graph. The side that loads it needs neither the module's code nor its weights apart.
-- Usage: ship_graph.lua FOLDER

local lt = require("lunatensor")

local folder = arg[1] or "build/steering"

local Steering = lt.nn.module("Steering")

function Steering:init()
  self.hidden, self.turn = lt.nn.Linear(8, 32), lt.nn.Linear(32, 1)
end

function Steering:forward(sensors)
  return self.turn(self.hidden(sensors):gelu()):tanh()
end

local steering = Steering()
lt.trace(steering, lt.input({ "cars", 8 })):save(folder)

local shipped, sensors = lt.load_graph(folder), lt.rand({ 3, 8 })
print(shipped)
print("module:", steering(sensors):view({ -1 }))
print("graph: ", shipped(sensors):view({ -1 }))
