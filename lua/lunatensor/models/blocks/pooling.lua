--- The ways to take one vector for each text from a backbone's outputs.

local create = require("lunatensor.tensor.ops.create")
local errors = require("lunatensor.util.errors")
local inputs = require("lunatensor.models.inputs")

---@alias lt.Pooling fun(outputs: table, given: table, config: lt.Config): lt.Tensor

local pooling = {}

local function flat_rows(hidden, places)
  return hidden:reshape({ hidden:axis(1) * hidden:axis(2), hidden:axis(3) }):index_select(1, places)
end

--- The vector of each text's first token. In packed rows those are at `cls_positions`.
---@param hidden lt.Tensor [batch, length, width]
---@param given table
---@return lt.Tensor
function pooling.first_tokens(hidden, given)
  local places = inputs.tensor(given, "cls_positions", { "texts" }, "integers")
  return places and flat_rows(hidden, places) or hidden:select(2, 1)
end

--- In each row, the vector of the last position at which `wanted` is true.
---@param hidden lt.Tensor
---@param wanted lt.Tensor bool [batch, length]
---@return lt.Tensor
function pooling.last_where(hidden, wanted)
  local length = hidden:axis(2)
  local last = (create.arange(length) * wanted:to("int64")):max(2)
  return flat_rows(hidden, create.arange(hidden:axis(1)) * length + last)
end

local function one_text_a_row(given)
  if given.segments then errors.raise("model: this head cannot tell the texts of packed rows apart") end
end

---@type lt.Pooling
function pooling.first(outputs, given)
  return pooling.first_tokens(outputs.last_hidden_state, given)
end

--- A head that uses this has a backbone with a pooler.
---@type lt.Pooling
function pooling.pooler(outputs)
  return outputs.pooler_output
end

--- The last token that is neither masked nor the padding token.
---@type lt.Pooling
function pooling.last(outputs, given, config)
  one_text_a_row(given)
  local hidden = outputs.last_hidden_state
  local real = given.input_ids and config.pad_token_id and given.input_ids:ne(config.pad_token_id)
  local mask = given.attention_mask
  local visible = mask and mask:slice(2, mask:axis(2) - hidden:axis(2) + 1):ne(0)
  local wanted = real and visible and real:logical_and(visible) or real or visible
  return wanted and pooling.last_where(hidden, wanted) or hidden:select(2, hidden:axis(2))
end

--- The mean of the tokens that are not masked.
---@type lt.Pooling
function pooling.mean(outputs, given)
  one_text_a_row(given)
  local hidden = outputs.last_hidden_state
  if not given.attention_mask then return hidden:mean(2) end
  local weights = given.attention_mask:ne(0):to("float32"):unsqueeze(3)
  return (hidden * weights):sum(2) / weights:sum(2)
end

--- The last end token, at which an encoder-decoder's decoder has read the whole text.
---@type lt.Pooling
function pooling.last_end_token(outputs, given, config)
  if not given.input_ids then
    errors.raise("model: %s classifies at a text's end token, so it needs input_ids", config.model_type)
  end
  return pooling.last_where(outputs.last_hidden_state, given.input_ids:eq(config.eos_token_id))
end

--- What the config's `summary_type` says. Like transformers', it counts padding as tokens.
---@type lt.Pooling
function pooling.summary(outputs, given, config)
  if config.summary_type == "first" then return pooling.first(outputs, given, config) end
  one_text_a_row(given)
  local hidden = outputs.last_hidden_state
  return config.summary_type == "mean" and hidden:mean(2) or hidden:select(2, hidden:axis(2))
end

return pooling
