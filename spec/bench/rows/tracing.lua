-- Our cases for the rows of tracing.py.
local lt = require("lunatensor")

local cases = {}

local function trace(model)
  return lt.trace(model, { "input_ids", "attention_mask" })
end

--- A summary needs the program, so it takes the graph through every stage.
function cases.compile(given)
  local model = lt.load(given.model, { head = "base" })
  return function()
    return trace(model):summary({ batch = 2, length = 16 }).instructions
  end
end

function cases.arena(given)
  local graph = trace(lt.load(given.model, { head = "base" }))
  return function()
    local worst = 0
    for _, size in ipairs(given.sizes) do
      local summary = graph:summary({ batch = size[1], length = size[2] })
      worst = math.max(worst, summary.arena_bytes / summary.live_bytes)
    end
    return worst
  end
end

local function ramp(shape)
  return (lt.arange(shape[1] * (shape[2] or 1)) * 0.37):sin():reshape(shape) * 0.1
end

function cases.mlp(given)
  local layers = {}
  for i = 2, #given.widths do
    local inputs, outputs = given.widths[i - 1], given.widths[i]
    layers[i - 1] =
      lt.nn.Linear(inputs, outputs):load_parameters({ weight = ramp({ outputs, inputs }), bias = ramp({ outputs }) })
  end
  local x = ramp({ 1, given.widths[1] })
  local mlp = lt.compile(function(y)
    for i, layer in ipairs(layers) do
      y = i < #layers and layer(y):gelu() or layer(y)
    end
    return y
  end)
  return function()
    return mlp(x)
  end, function(y)
    return y:totable()
  end
end

return cases
