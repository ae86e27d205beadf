--- `predict_with_generate`: an example's prediction is the text that the model writes for its prompt.

local IGNORED = require("lunatensor.tensor.ignored_label")
local adapters = require("lunatensor.nn.adapters")
local errors = require("lunatensor.util.errors")
local expect = require("lunatensor.models.expect")
local tables = require("lunatensor.util.tables")

local generated = {}

--- Raises now, rather than after the first epoch, if the model cannot generate with those options.
---@param options lt.TrainerSettings
function generated.check(options)
  local model = options.model --[[@as lt.Model]]
  expect.model("trainer: predict_with_generate", model, "causal_lm", "seq2seq_lm")
  if not model.tokenizer then errors.raise("trainer: predict_with_generate needs a model with a tokenizer") end
  require("lunatensor.generation.options").resolve("trainer: generation_config", model, options.generation_config)
end

--- A causal model's prompt is all that comes before the last stretch of tokens that it learns.
local function prompt_and_target(data, position)
  local tokens = data.store:sequences(position)[1]
  if data.head == "seq2seq_lm" then return tokens.input_ids, data.store.fields.labels[position] end
  local labels, last = tokens.labels or {}, #tokens.input_ids
  while last > 0 and labels[last] == IGNORED do
    last = last - 1
  end
  if last == 0 then return tokens.input_ids, {} end
  local before = last
  while before > 0 and labels[before] ~= IGNORED do
    before = before - 1
  end
  if before == 0 then
    local message = "trainer: predict_with_generate needs a prompt and a target, but all of row %d is learnt"
    errors.raise(message, data.store.rows[position])
  end
  return tables.slice(tokens.input_ids, 1, before), tables.slice(tokens.input_ids, before + 1, last)
end

local function text_of(tokenizer, ids)
  local kept = {}
  for _, id in ipairs(ids) do
    kept[#kept + 1] = id ~= IGNORED and id or nil
  end
  return tokenizer:decode(kept, { skip_special_tokens = true })
end

local function trimmed(text)
  return (text:match("[^ \t\r\n].*") or ""):match("^.*[^ \t\r\n]") or ""
end

--- The generated and the wanted text of each of those examples, without the white space around them.
---@param options lt.TrainerSettings
---@param pins lt.Pins
---@param data lt.Examples
---@param positions integer[]
---@return { position: integer, prediction: string, label: string }[]
function generated.rows(options, pins, data, positions)
  local model, prompts, rows = options.model, {}, {}
  for i, position in ipairs(positions) do
    local prompt, target = prompt_and_target(data, position)
    prompts[i], rows[i] =
      { input_ids = prompt }, { position = position, label = trimmed(text_of(model.tokenizer, target)) }
  end
  local adapter = pins[adapters.registry(model) or false]
  local name, how = adapter and adapter.name or false, tables.merge(options.generation_config)
  if how.adapter == nil and name ~= adapters.active(model) then how.adapter = name end
  for i, reply in ipairs(model:generate(prompts, how)) do
    rows[i].prediction = trimmed(reply.text)
  end
  return rows
end

--- The share of texts that came out as they were wanted.
---@param predictions string[]
---@param labels string[]
---@return { exact_match: number }
function generated.score(predictions, labels)
  local right = 0
  for i, label in ipairs(labels) do
    if predictions[i] == label then right = right + 1 end
  end
  return { exact_match = right / #labels }
end

return generated
