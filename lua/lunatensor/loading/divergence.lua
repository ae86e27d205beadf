--- How far a quantized model's outputs are from the original's.

local calibration = require("lunatensor.loading.calibration")
local heads = require("lunatensor.models.heads")

local divergence = {}

--- The mean KL divergence of the last axis's distributions, in nats.
local function kl_divergence(expected, actual)
  local log_p = expected:log_softmax(-1)
  return (log_p:exp() * (log_p - actual:log_softmax(-1))):sum(-1):mean():item()
end

local function relative_error(expected, actual)
  return math.sqrt(((expected - actual) ^ 2):sum():item() / (expected ^ 2):sum():item())
end

--- Compares the two on windows of a text: by their distributions if they predict tokens, and else by their last hidden
--- states.
---@param original lt.Model
---@param quantized lt.Model
---@param text string
---@return { measure: "kl_divergence"|"relative_error", value: number, tokens: integer }
function divergence.measure(original, quantized, text)
  local windows, predicts, total = calibration.windows(original, text), heads[original.head].over_vocabulary, 0
  for _, window in ipairs(windows) do
    local function outputs(model)
      local hidden = model:run_backbone(calibration.batch(model, { window })).last_hidden_state
      return predicts and model:read_out(hidden) or hidden
    end
    total = total + (predicts and kl_divergence or relative_error)(outputs(original), outputs(quantized))
  end
  local measure = predicts and "kl_divergence" or "relative_error"
  return { measure = measure, value = total / #windows, tokens = #windows * #windows[1] }
end

return divergence
