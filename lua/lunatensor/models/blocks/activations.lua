--- Activations, by their names in configs.

local check = require("lunatensor.util.check")
local tables = require("lunatensor.util.tables")

local function method(name)
  return function(x)
    return x[name](x)
  end
end

---@type table<string, fun(x: lt.Tensor): lt.Tensor>
local BY_NAME = {
  gelu = method("gelu"),
  gelu_python = method("gelu"),
  gelu_new = method("gelu_tanh"),
  gelu_fast = method("gelu_tanh"),
  gelu_pytorch_tanh = method("gelu_tanh"),
  linear = function(x)
    return x
  end,
  quick_gelu = function(x)
    return x * (x * 1.702):sigmoid()
  end,
  relu = method("relu"),
  sigmoid = method("sigmoid"),
  silu = method("silu"),
  swish = method("silu"),
  tanh = method("tanh"),
}

local activations = { by_name = BY_NAME }

--- The kind of a config's field that names one.
---@param default? string
---@return lt.Kind
function activations.kind(default)
  return check.default(check.one_of(tables.sorted_keys(BY_NAME)), default)
end

return activations
