--- Checks gradients against central differences.

local lt = require("lunatensor")
local tables = require("lunatensor.util.tables")

local gradients = {}

--- Differences in float32 are good to about this, relative to the larger of 1 and the gradient.
local STEP, TOLERANCE = 2 ^ -8, 3e-3

local function flat(x)
  return x:reshape({ -1 }):totable()
end

--- A fixed weight for each element, so that a gradient that lands in the wrong place shows.
local function weights_for(y, number)
  return (lt.arange(#flat(y)) * 1.7 + number):cos():reshape(y:shape())
end

local function float_results(...)
  local results = {}
  for _, y in ipairs({ ... }) do
    if y:dtype() == "float32" then results[#results + 1] = y end
  end
  return results
end

--- A function of the inputs that gives one number, which depends on every float32 result of `f`.
---@param f fun(inputs: table): lt.Tensor, ...
---@param inputs table<any, lt.Tensor>
---@return fun(inputs: table): lt.Tensor
function gradients.loss(f, inputs)
  local weights = tables.map(float_results(f(inputs)), weights_for)
  return function(given)
    local loss = lt.zeros({})
    for i, y in ipairs(float_results(f(given))) do
      loss = loss + (y * weights[i]):sum()
    end
    return loss
  end
end

--- The loss's slope along one element. Results are subtracted before they are summed, which keeps more digits.
local function difference(f, inputs, name, position, step)
  local function moved(by)
    local values = flat(inputs[name])
    values[position] = values[position] + by
    return float_results(f(tables.merge(inputs, { [name] = lt.tensor(values):reshape(inputs[name]:shape()) })))
  end
  local above, below, slope = moved(step), moved(-step), 0
  for i, y in ipairs(above) do
    slope = slope + ((y - below[i]) * weights_for(y, i)):sum():item() / (2 * step)
  end
  return slope
end

--- Raises unless the gradient of `f`'s float32 results, for each float32 input, is what moving that input shows.
--- `f` must give the same results each time: if it draws random numbers, let it call `lt.seed` first.
---@param f fun(inputs: table): lt.Tensor, ...
---@param inputs table<any, lt.Tensor> a list or a map
---@param options? { step: number?, tolerance: number?, most: integer? } `most` elements of each input are tried
function gradients.check(f, inputs, options)
  options = tables.merge({ step = STEP, tolerance = TOLERANCE, most = 24 }, options)
  local _, grads = lt.value_and_grad(gradients.loss(f, inputs))(inputs)
  for name, grad in tables.sorted_pairs(grads) do
    assert(table.concat(grad:shape(), " ") == table.concat(inputs[name]:shape(), " "), "a gradient has the wrong shape")
    local values = inputs[name]:dtype() == "float32" and flat(grad) or {}
    for trial = 1, math.min(#values, options.most) do
      local position = math.ceil(trial * #values / math.min(#values, options.most))
      local slope, given = difference(f, inputs, name, position, options.step), values[position]
      local close = math.abs(given - slope) <= options.tolerance * math.max(1, math.abs(slope))
      assert(
        close,
        ("element %d of input %s has the gradient %g, but the slope is %g"):format(position, name, given, slope)
      )
    end
  end
end

return gradients
