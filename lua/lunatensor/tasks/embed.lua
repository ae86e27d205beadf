--- `model:embed`: a vector for each text, pooled and normalised as sentence-transformers does for the checkpoint.

local batches = require("lunatensor.tasks.batches")
local check = require("lunatensor.util.check")
local create = require("lunatensor.tensor.ops.create")
local embed_inputs = require("lunatensor.tasks.embed_inputs")
local embedders = require("lunatensor.tasks.embedder")
local errors = require("lunatensor.util.errors")
local expect = require("lunatensor.models.expect")
local join = require("lunatensor.tensor.ops.join")
local memory = require("lunatensor.tensor.memory")
local tables = require("lunatensor.util.tables")

local function weighted_sum(hidden, spans, weight_of)
  local places = create.arange(spans.longest) + 1
  local weights = places:le(spans.lengths:unsqueeze(2)):to("float32") * (weight_of and weight_of(places) or 1)
  return weights:unsqueeze(2):matmul(batches.by_row(hidden, spans)):squeeze(2), weights:sum(2, { keepdim = true })
end

local function mean(sum, weight)
  return sum / weight
end

local POOLINGS = {
  cls = function(hidden, spans)
    return batches.at(hidden, spans.starts)
  end,
  max = function(hidden, spans)
    return batches.by_row(hidden, spans):max(2)
  end,
  mean = function(hidden, spans)
    return mean(weighted_sum(hidden, spans))
  end,
  mean_sqrt_len_tokens = function(hidden, spans)
    local sum, count = weighted_sum(hidden, spans)
    return sum / count:sqrt()
  end,
  weightedmean = function(hidden, spans, skipped)
    return mean(weighted_sum(hidden, spans, function(places)
      return places + skipped
    end))
  end,
  lasttoken = function(hidden, spans)
    return batches.at(hidden, spans.starts + spans.lengths - 1)
  end,
}

local MODE = check.one_of(tables.sorted_keys(POOLINGS))

---@class lt.EmbedOptions: lt.BatchOptions
---@field pooling? "mean"|"cls"|"max"|"mean_sqrt_len_tokens"|"weightedmean"|"lasttoken"
---@field normalize? boolean
---@field prompt? string goes before each text
---@field prompt_name? string one of the checkpoint's prompts
---@field truncate_dim? integer keep only that many of a vector's first values, as Matryoshka embedders allow

local OPTIONS = tables.merge(batches.OPTIONS, {
  pooling = MODE,
  normalize = check.boolean,
  prompt = check.string,
  prompt_name = check.string,
  truncate_dim = check.positive_integer,
})

local function normalized(vectors)
  return vectors / (vectors * vectors):sum(2, { keepdim = true }):sqrt():clamp(1e-12)
end

local function dense(layer, x)
  local y = x:linear(layer.weight, layer.bias)
  if layer.activation then y = y[layer.activation](y) end
  return layer.residual and y + (layer.residual == true and x or x:linear(layer.residual)) or y
end

local function forward(model, inputs, spans, steps)
  local hidden, skipped = model:run_backbone(inputs).last_hidden_state, steps.skipped
  if skipped > 0 then
    spans = tables.merge(spans, { starts = spans.starts + skipped, lengths = spans.lengths - skipped })
  end
  local parts = tables.map(steps.modes, function(mode)
    return POOLINGS[mode](hidden, spans, skipped)
  end)
  local vectors = #parts == 1 and parts[1] or join.cat(parts, 2)
  for _, layer in ipairs(steps.layers) do
    vectors = dense(layer, vectors)
  end
  if steps.normalize_whole then vectors = normalized(vectors) end
  if steps.width < vectors:size(2) then vectors = vectors:slice(2, 1, steps.width):clone() end
  return steps.normalize_kept and normalized(vectors) or vectors
end

--- As in sentence-transformers, the checkpoint's own normalisation comes before the truncation, and the caller's after.
local function steps_of(model, checkpoint, options)
  local modes = check.argument("embed", "the checkpoint's pooling", checkpoint.modes, check.list_of(MODE))
  local steps = { modes = options.pooling and { options.pooling } or modes, layers = checkpoint.layers }
  local last = steps.layers[#steps.layers]
  local width = last and last.weight:size(1) or #steps.modes * model.config.hidden_size
  steps.width = math.min(width, options.truncate_dim or checkpoint.truncate_dim or width)
  steps.normalize_whole, steps.normalize_kept = options.normalize == nil and checkpoint.normalize, options.normalize
  return steps
end

local function prompt_of(checkpoint, options)
  if options.prompt and options.prompt_name then errors.raise("embed: give 'prompt' or 'prompt_name', not both") end
  local name = not options.prompt and (options.prompt_name or checkpoint.prompt_name)
  local prompt = options.prompt or not name and "" or checkpoint.prompts[name]
  if not prompt then
    errors.raise(
      "embed: the checkpoint has no prompt '%s'%s",
      name,
      check.suggest(name, tables.sorted_keys(checkpoint.prompts))
    )
  end
  return prompt
end

--- The parts' rows, which have those numbers, in the order of their numbers.
local function in_order(parts, numbers)
  if #numbers == 1 then return parts[1] end
  local places = {}
  for place, number in ipairs(numbers) do
    places[number] = place - 1
  end
  local joined, first = create.zeros({ #numbers, parts[1]:size(2) }), 1
  for _, part in ipairs(parts) do
    joined:slice(1, first, first + part:size(1) - 1):copy_(part)
    first = first + part:size(1)
    part:close()
  end
  return joined:index_select(1, memory.tensor(places, "int64"))
end

--- A float32 tensor [texts, width], or [width] for a single text.
---@param model lt.Model
---@param input lt.Row|lt.Row[]
---@param options? lt.EmbedOptions
---@return lt.Tensor
return function(model, input, options)
  expect.model("embed", model)
  options = check.options("embed", options, OPTIONS)
  local checkpoint, rows, is_single = embedders.of(model), expect.items("embed", input, expect.ROW)
  local steps, parts, order = steps_of(model, checkpoint, options), {}, {}
  if #rows == 0 then return create.zeros({ 0, steps.width }) end
  rows, steps.skipped =
    embed_inputs.numberize(model, checkpoint, rows, prompt_of(checkpoint, options), options.max_length)
  local plan = { forward = forward, argument = steps, batch_size = options.batch_size }
  batches.run("embed", model, rows, plan, function(numbers, part)
    parts[#parts + 1] = part
    tables.extend(order, numbers)
  end)
  return is_single and parts[1]:squeeze(1) or in_order(parts, order)
end
