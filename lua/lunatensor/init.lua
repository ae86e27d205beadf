--- lunatensor's public names. Each folder is loaded when one of its names is first used.

require("lunatensor.util.core") -- A module that was built for another Lua fails here, and not at its first use.

-- name = { module, field }; without a field, the module itself.
local PUBLIC = {
  compile = { "graph.compile", "new" },
  configure = { "util.environment", "configure" },
  info = { "util.runtime", "info" },
  input = { "graph.record", "input" },
  load_graph = { "graph.load" },
  memory = { "util.runtime", "memory" },
  passes = { "graph.passes" },
  plot = { "plot" },
  profile = { "tensor.profile" },
  set_memory_limit = { "util.runtime", "set_memory_limit" },
  set_threads = { "util.runtime", "set_threads" },
  trace = { "graph", "trace" },
  dataset = { "data.dataset", "new" },
  zeros = { "tensor.ops.create", "zeros" },
  ones = { "tensor.ops.create", "ones" },
  full = { "tensor.ops.create", "full" },
  arange = { "tensor.ops.create", "arange" },
  eye = { "tensor.ops.create", "eye" },
  linspace = { "tensor.ops.create", "linspace" },
  zeros_like = { "tensor.ops.create", "zeros_like" },
  ones_like = { "tensor.ops.create", "ones_like" },
  full_like = { "tensor.ops.create", "full_like" },
  rand_like = { "tensor.functions.sampling", "rand_like" },
  randn_like = { "tensor.functions.sampling", "randn_like" },
  randint = { "tensor.functions.sampling", "randint" },
  randperm = { "tensor.functions.sampling", "randperm" },
  seed = { "tensor.ops.random", "seed" },
  rand = { "tensor.ops.random", "rand" },
  randn = { "tensor.ops.random", "randn" },
  cat = { "tensor.ops.join", "cat" },
  stack = { "tensor.ops.join", "stack" },
  where = { "tensor.ops.arithmetic", "where" },
  attention = { "tensor.ops.attention", "attention" },
  cross_entropy = { "tensor.functions.losses", "cross_entropy" },
  nll_loss = { "tensor.functions.losses", "nll_loss" },
  mse_loss = { "tensor.functions.losses", "mse_loss" },
  l1_loss = { "tensor.functions.losses", "l1_loss" },
  huber_loss = { "tensor.functions.losses", "huber_loss" },
  kl_div = { "tensor.functions.losses", "kl_div" },
  binary_cross_entropy = { "tensor.functions.losses", "binary_cross_entropy" },
  binary_cross_entropy_with_logits = { "tensor.functions.losses", "binary_cross_entropy_with_logits" },
  einsum = { "tensor.functions.einsum" },
  from_bytes = { "tensor.memory", "from_bytes" },
  from_pointer = { "tensor.exchange", "from_pointer" },
  is_tensor = { "tensor.class", "is" },
  size = { "tensor.sizes.size", "new" },
  state = { "parallel.state", "public" },
  tensor = { "tensor.memory", "tensor" },
  tensorizer = { "text.tensorizer", "load" },
  tokenizer = { "text.tokenizer", "load" },
  custom_gradient = { "tensor.autograd.custom_gradient", "new" },
  no_grad = { "tensor.autograd.gradients", "no_grad" },
  vjp = { "tensor.autograd.gradients", "vjp" },
  value_and_grad = { "tensor.autograd.gradients", "value_and_grad" },
  load = { "loading.load", "load" },
  estimate = { "loading.estimate" },
  register_family = { "models.registration", "register_family" },
  blocks = { "models.registration", "blocks" },
  new = { "loading.load", "new" },
  nn = { "nn" },
  optim = { "train.optim", "public" },
  sweep = { "train.sweep" },
  trainer = { "train.trainer" },
  job = { "util.jobs", "new" },
  json = { "util.public_json" },
  openai = { "serve", "new" },
  linalg = { "tensor.functions.linalg" },
  npy = { "io.npy" },
  safetensors = { "io.safetensors", "public" },
}

local function find(lt, name)
  local entry = PUBLIC[name]
  if not entry then return nil end
  require("lunatensor.tensor")
  local stray_options = require("lunatensor.util.stray_options")
  local module = require("lunatensor." .. entry[1])
  local value = entry[2] and module[entry[2]] or module
  if type(value) == "table" and not getmetatable(value) then stray_options.guard_all(value) end
  lt[name] = stray_options.guard(name, value)
  return lt[name]
end

local function each(lt)
  for name in pairs(PUBLIC) do
    local _ = lt[name]
  end
  return next, lt
end

--- _meta/lunatensor.lua gives editors the fields.
---@class lunatensor
local lt = setmetatable({}, { __index = find, __pairs = each, names = PUBLIC })

return lt
