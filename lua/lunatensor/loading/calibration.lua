--- Quantizing a model for the inputs that sample texts give its layers.
---
--- The texts go through the model once, as one batch. Each linear layer is quantized at the moment when its input
--- arrives, and then runs. So it is fitted to what the quantized layers before it really give, only one layer's
--- statistics exist at a time, and nothing here knows how the model is built.

local check = require("lunatensor.util.check")
local error_feedback = require("lunatensor.tensor.error_feedback")
local errors = require("lunatensor.util.errors")
local expect = require("lunatensor.models.expect")
local memory = require("lunatensor.tensor.memory")
local models = require("lunatensor.models.model")
local nn = require("lunatensor.nn")

local calibration = {}

-- More tokens lessen the loss only a little, and time and memory grow with them.
local WINDOW, MOST_TOKENS = 512, 8192

--- The kind of the option, for `check`.
calibration.TEXTS = check.either(check.string, check.list_of(check.string))

--- Whether texts are all that the model needs as input.
---@param model lt.Model
---@return boolean
function calibration.reads_text(model)
  return next(models.source_inputs(model)) == nil
end

--- The ids of windows of one length, spread evenly over the texts.
---@param model lt.Model
---@param texts string|string[]
---@return integer[][]
function calibration.windows(model, texts)
  if not calibration.reads_text(model) then
    errors.raise("calibration: needs a model that reads text, which %s does not", model.config.model_type)
  end
  expect.tokenizer("calibration", model)
  local text = type(texts) == "table" and table.concat(texts, "\n\n") or texts --[[@as string]]
  if not text:find("%S") then errors.raise("calibration: there is no text") end
  local windows = model.tensorizer:windows(text, { max_length = math.min(WINDOW, expect.positions(model)), stride = 0 })
  local length, rows = #windows[1].input_ids, {}
  if #windows[#windows].input_ids < length then table.remove(windows) end
  local count = math.min(#windows, math.floor(MOST_TOKENS / length))
  for i = 1, count do
    rows[i] = windows[math.floor((i - 1) * #windows / count) + 1].input_ids
  end
  return rows
end

--- The model's inputs for those windows. A decoder reads what its encoder does.
---@param model lt.Model
---@param windows integer[][]
---@return table
function calibration.batch(model, windows)
  local ids = memory.tensor(windows, "int64")
  return { input_ids = ids, decoder_input_ids = models.is_encoder_decoder(model) and ids or nil }
end

--- Calls `quantize` for each of the layers that the batch reaches, just before that layer first runs.
---@param model lt.Model
---@param batch table
---@param layers lt.Linear[]
---@param quantize fun(layer: lt.Linear, factor: lt.Tensor?)
function calibration.run(model, batch, layers, quantize)
  local input, factor
  local function forward(layer, x)
    if x ~= input then -- Sibling layers, such as attention's three, share their input.
      input, factor = x, error_feedback.factor(x)
    end
    layer.forward = nil
    quantize(layer, factor)
    return nn.Linear.forward(layer, x)
  end
  local function set_forward(value)
    for _, layer in ipairs(layers) do
      layer.forward = value
    end
  end
  set_forward(forward)
  errors.finally(model.run_backbone, function()
    set_forward(nil)
  end, model:eval(), batch)
end

return calibration
