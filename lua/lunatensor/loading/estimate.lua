--- `lt.estimate`: the memory that a model will take, from its config alone.

local check = require("lunatensor.util.check")
local core = require("lunatensor.util.core")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local heads = require("lunatensor.models.heads")
local keys = require("lunatensor.loading.keys")
local load = require("lunatensor.loading.load")
local pack = require("lunatensor.tensor.ops.pack")
local packing = require("lunatensor.tensor.packing")
local parameters = require("lunatensor.nn.parameters")
local progress = require("lunatensor.util.progress")
local shapes = require("lunatensor.tensor.sizes.shapes")
local tables = require("lunatensor.util.tables")
local weights = require("lunatensor.loading.weights")

local FLOAT, TOKENS_AT_ONCE, USUAL_LENGTH = 4, 512, 2048
-- Allowances, which spec/hub/estimate_spec.lua holds against real models.
local BYTES_A_WORD, BYTES_A_THREAD, LOGIT_ROWS = 160, 18 * 2 ^ 20, 8

--- All but `parameters` and `max_length` are bytes.
---@class lt.Estimate
---@field parameters integer how many numbers the weights hold
---@field weights integer the weights in native memory
---@field mapped integer weights that stay in their file, which the system reads as they are used; no part of the total
---@field cache integer the keys and values of one generation or chat; 0 if the model does not generate
---@field working integer an allowance for the tokenizer, activations, and loading
---@field total integer weights, cache and working: a memory limit under which the model loads and runs
---@field max_length integer the tokens that it is for
local Estimate = { __name = "estimate" }

function Estimate:__tostring()
  local lines = tables.map({ "weights", "cache", "working", "total", "mapped" }, function(name)
    return name .. ": " .. progress.bytes(rawget(self, name))
  end)
  return ("%d parameters, %d tokens\n%s"):format(self.parameters, self.max_length, table.concat(lines, "\n"))
end

---@class lt.EstimateOptions: lt.LoadOptions
---@field max_length? integer tokens of a prompt and its reply; by default the model's positions, up to 2048
local OPTIONS = tables.merge(load.OPTIONS, { max_length = check.positive_integer })

--- The layouts of the weights that the files give packed, by any name that the model may have for them.
local function stored_layouts(opened)
  if not opened.files.precision then
    return function() end
  end
  local reader = opened.files.open_weights(opened.options.precision)
  local find = keys.finder(reader, opened.family)
  reader:close()
  return function(name)
    return find(name) and reader.entries[find(name)].layout
  end
end

--- Adds up the weights. Returns the most elements in any one, and the longest side of a layer that is not the head.
local function count_weights(estimate, model, dtype, opened)
  local largest, widest, layout_of = 0, 0, stored_layouts(opened)
  for _, entry in ipairs(parameters.list(model)) do
    local shape, layout = entry.tensor:shape(), layout_of(entry.names[1])
    local count = shapes.count(shape) --[[@as integer]]
    local precision, options, layer = weights.packing(model, entry, opened.options)
    local bytes, in_file = count * dtypes.bytes[#shape == 1 and "float32" or dtype], #shape > 1
    if layout then
      bytes, in_file = shapes.count(pack.byte_shape(shape, layout)), opened.files.in_place
    elseif precision and options then
      bytes, in_file = packing.bytes({ _shape = shape, _dtype = dtype }, precision, options), false
    end
    if layer and not tables.find(shape, model.config.vocab_size) then widest = math.max(widest, shape[1], shape[2]) end
    estimate.parameters = estimate.parameters + (entry.is_parameter and count or 0)
    estimate[in_file and "mapped" or "weights"] = estimate[in_file and "mapped" or "weights"] + bytes
    largest = math.max(largest, count)
  end
  return largest, widest
end

local function cache_bytes(model, length)
  local config = model.config
  if model.head ~= "causal_lm" and model.head ~= "seq2seq_lm" then return 0 end
  local layers = (config.num_decoder_layers or config.num_hidden_layers) * (config.is_encoder_decoder and 2 or 1)
  return layers * 2 * config.num_key_value_heads * length * config.head_dim * FLOAT
end

local function activation_bytes(model, length, widest)
  local config = model.config
  local tokens = config.is_causal and TOKENS_AT_ONCE or math.max(length, TOKENS_AT_ONCE)
  local logit_rows = model.head == "masked_lm" and tokens or heads[model.head].over_vocabulary and LOGIT_ROWS or 0
  local scores = config.num_attention_heads * length -- Families with a position bias hold it whole.
  return (tokens * (8 * config.hidden_size + 2 * widest + scores) + logit_rows * config.vocab_size) * FLOAT
end

--- Weights in a Lua string cannot stay there, so each is copied, and then packed.
local function is_copied(name)
  for file, contents in pairs(type(name) == "table" and name or {}) do
    if (file:find("%.safetensors$") or file:find("%.gguf$")) and type(contents) == "string" then return true end
  end
  return false
end

--- The memory that `lt.load` with these arguments will take, and then a generation or a batch of texts. It reads only
--- the model's config, and trusts the dtype that is named there; of a packed or GGUF file, it reads the header too.
---@param name string|table<string, string|lt.Tensor> as for `lt.load`
---@param options? lt.EstimateOptions
---@return lt.Estimate
return function(name, options)
  options = check.options("estimate", options, OPTIONS)
  if options.calibration then errors.raise("estimate: cannot tell how much calibration takes") end
  local opened = load.open(name, options)
  local config = opened.config
  local model = load.outline(opened.source, opened.family, config, function(weight)
    return weight
  end, opened.options)
  local named = config.dtype or config.torch_dtype
  local dtype = dtypes.is_float[named] and named or "float32"
  local length = options.max_length or math.min(config.max_position_embeddings or USUAL_LENGTH, USUAL_LENGTH)
  local estimate = { parameters = 0, weights = 0, mapped = 0, cache = cache_bytes(model, length), max_length = length }
  local largest, widest = count_weights(estimate, model, dtype, opened)

  -- A cache that grows is there twice for a moment, and may grow half as much again as it had to.
  local growing = config.is_encoder_decoder and estimate.cache / 2 or estimate.cache
  local transient = activation_bytes(model, length, widest) + 1.5 * growing + BYTES_A_THREAD * core.threads()
  if is_copied(name) or type(name) == "string" and not opened.options.mmap then
    estimate.weights, estimate.mapped = estimate.weights + estimate.mapped, 0
  end
  if is_copied(name) then transient = math.max(transient, largest * dtypes.bytes[dtype]) end
  estimate.working = math.floor(transient + BYTES_A_WORD * config.vocab_size)
  estimate.total = estimate.weights + estimate.cache + estimate.working
  return setmetatable(estimate, Estimate)
end
