--- `lt.estimate`: the memory that a model will take, from its config alone.

local check = require("lunatensor.util.check")
local core = require("lunatensor.util.core")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local heads = require("lunatensor.models.heads")
local keys = require("lunatensor.loading.keys")
local load = require("lunatensor.loading.load")
local models = require("lunatensor.models.model")
local pack = require("lunatensor.tensor.ops.pack")
local packing = require("lunatensor.tensor.packing")
local paged = require("lunatensor.tensor.ops.paged")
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
---@field cache integer the keys and values of a generation, or of all the chats; 0 if the model does not generate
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
---@field chats? integer how many chats or replies of that length there are at once; 1 by default
---@field shared_length? integer how many tokens at their start are the same in all of them; 0 by default
local OPTIONS = tables.merge(load.OPTIONS, {
  max_length = check.positive_integer,
  chats = check.default(check.positive_integer, 1),
  shared_length = check.default(check.count, 0),
})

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
      bytes = shapes.count(pack.byte_shape(shape, layout)) --[[@as integer]]
      in_file = opened.files.in_place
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

--- The bytes of the keys and values; and of what is there only at times, or is unused in the last blocks.
local function cache_bytes(model, length, options)
  local generates = (model.head == "causal_lm" or model.head == "seq2seq_lm") and models.decodes(model)
  if not generates then return 0, 0 end
  local layout, chats = models.state_layout("estimate", model), options.chats
  local shared = layout.forgets and 0 or math.min(options.shared_length, length)
  -- A chat that drops its oldest turns has both its old and its new history until the turn is over.
  local spare = layout:bytes(length - shared) + 2 * chats * layout:bytes(paged.BLOCK) + (options.prefix_cache or 0)
  if layout.forgets then spare = spare + chats * layout:bytes(length, TOKENS_AT_ONCE) end
  return layout:bytes(shared) + chats * layout:bytes(length - shared), spare
end

local function activation_bytes(model, length, widest, chats)
  local config = model.config
  local tokens = config.is_causal and TOKENS_AT_ONCE or math.max(length, TOKENS_AT_ONCE)
  local logit_rows = model.head == "masked_lm" and tokens
    or heads[model.head].over_vocabulary and LOGIT_ROWS + chats
    or 0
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
  load.configure(model, opened.options)
  local cache, spare_cache = cache_bytes(model, length, options)
  local estimate = { parameters = 0, weights = 0, mapped = 0, cache = cache, max_length = length }
  local largest, widest = count_weights(estimate, model, dtype, opened)
  local transient = activation_bytes(model, length, widest, options.chats)
    + spare_cache
    + BYTES_A_THREAD * core.threads()
  if is_copied(name) or type(name) == "string" and not opened.options.mmap then
    estimate.weights, estimate.mapped = estimate.weights + estimate.mapped, 0
  end
  if is_copied(name) then transient = math.max(transient, largest * dtypes.bytes[dtype]) end
  estimate.working = math.floor(transient + BYTES_A_WORD * config.vocab_size)
  estimate.total = estimate.weights + estimate.cache + estimate.working
  return setmetatable(estimate, Estimate)
end
