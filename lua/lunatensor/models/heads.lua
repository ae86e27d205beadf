--- The heads, each written once for all families: what it reads from a backbone, what it gives, and its loss.

local IGNORED = require("lunatensor.tensor.ignored_label")
local check = require("lunatensor.util.check")
local class = require("lunatensor.tensor.class")
local create = require("lunatensor.tensor.ops.create")
local cross_entropy = require("lunatensor.tensor.functions.losses").cross_entropy
local dims = require("lunatensor.tensor.sizes.dims")
local dtypes = require("lunatensor.tensor.dtypes")
local errors = require("lunatensor.util.errors")
local inputs = require("lunatensor.models.inputs")
local join = require("lunatensor.tensor.ops.join")
local ops = require("lunatensor.tensor.ops")
local size = require("lunatensor.tensor.sizes.size")
local tables = require("lunatensor.util.tables")

--- A family's own part of a head.
---@class lt.HeadRecipe
---@field readout? lt.Readout
---@field pool? lt.Pooling
---@field class? string what follows the family's name in transformers' class, if not the usual
---@field prefix? string|false the field that holds the backbone, if not the family's; false puts its fields in the model
---@field last_layer? string the path of the linear layer that gives the logits, if it is inside a step
---@field bias_name? string a second name for the bias of the last layer
---@field logits_bias? string the name of a buffer [1, logits] that is added to the logits
---@field encoder_only? boolean
---@field aligned_labels? boolean a causal_lm head whose label i is for position i
---@field prepare? fun(given: table, config: lt.Config): table completes the inputs

---@class lt.Head
---@field class string
---@field logits? fun(config: lt.Config): integer
---@field over_vocabulary? boolean
---@field forward fun(model: lt.Model, given: table, recipe: lt.HeadRecipe): table
---@field count_labels fun(given: table, config: lt.Config, recipe: lt.HeadRecipe): integer

---@type table<string, lt.Head>
local heads = {}

local function class_labels(given, name, logits)
  local shape = {}
  for axis = 1, logits:rank() - 1 do
    shape[axis] = logits:axis(axis)
  end
  local labels = given[name]
  if #shape == 1 and class.is(labels) and labels:rank() == 2 then shape[2] = 1 end
  labels = inputs.tensor(given, name, shape, "integers")
  return labels and labels:rank() == logits:rank() and labels:squeeze(2) or labels
end

local function with_loss(logits, labels)
  return { logits = logits, loss = labels and cross_entropy(logits, labels) }
end

local function given_labels(given, name)
  return check.argument("count_labels", name, given[name], class.kind)
end

local function count_not_ignored(labels)
  return labels:ne(IGNORED):sum():item()
end

local function count_labels(given)
  return count_not_ignored(given_labels(given, "labels"))
end

local function number_of_labels(config)
  return config.num_labels
end

heads.base = {
  class = "Model",
  forward = function(model, given)
    return model:run_backbone(given)
  end,
  count_labels = function()
    return errors.raise("count_labels: a model without a head has no loss: load it with one")
  end,
}

--- The hidden states for which logits are wanted. As in transformers, keeping 0 keeps all, and a tensor lists them.
local function kept(hidden, given)
  if given.logits_to_keep == nil or given.logits_to_keep == 0 then return hidden end
  if given.labels then errors.raise("model: a loss needs every logit, so labels cannot go with logits_to_keep") end
  if class.is(given.logits_to_keep) then
    return hidden:index_select(2, inputs.tensor(given, "logits_to_keep", { "kept" }, "integers"))
  end
  local count = check.argument("model", "logits_to_keep", given.logits_to_keep, size.kind)
  if not (dims.require_at_most(1, count) and dims.require_at_most(count, hidden._shape[2])) then
    errors.raise("model: cannot keep %s logits of %s positions", dims.text(count), dims.text(hidden._shape[2]))
  end
  return ops.slice(hidden, { axis = 2, offset = hidden._shape[2] - count, count = count })
end

--- Each position's label is the next token's. Shifting the labels, not the logits, saves a copy of those.
local function shifted(labels)
  return join.cat({ labels:slice(2, 2):to("int64"), create.full({ labels:axis(1), 1 }, IGNORED, "int64") }, 2)
end

local function by_token(shifts)
  return function(model, given, recipe)
    local logits = model:read_out(kept(model:run_backbone(given).last_hidden_state, given))
    local labels = class_labels(given, "labels", logits)
    return with_loss(logits, labels and shifts and not recipe.aligned_labels and shifted(labels) or labels)
  end
end

local function language_model(name, forward, count)
  local function words(config)
    return config.vocab_size
  end
  return { class = name, logits = words, over_vocabulary = true, forward = forward, count_labels = count }
end

heads.masked_lm = language_model("ForMaskedLM", by_token(false), count_labels)
heads.seq2seq_lm = language_model("ForConditionalGeneration", by_token(false), count_labels)
heads.causal_lm = language_model("ForCausalLM", by_token(true), function(given, _, recipe)
  return count_not_ignored(given_labels(given, "labels"):slice(2, recipe.aligned_labels and 1 or 2))
end)

heads.token_classification = {
  class = "ForTokenClassification",
  logits = number_of_labels,
  forward = by_token(false),
  count_labels = count_labels,
}

local function problem_type(config, labels)
  if config.problem_type then return config.problem_type end
  if config.num_labels == 1 then return "regression" end
  -- A label for each class is several labels even in integers, which is all that LuaJIT makes of 1.0 and 0.0.
  local several = dtypes.is_float[labels._dtype] or (labels:rank() == 2 and labels:axis(2):eq(config.num_labels))
  return several and "multi_label_classification" or "single_label_classification"
end

local function sequence_loss(logits, given, config)
  local problem = problem_type(config, check.argument("model", "labels", given.labels, class.kind))
  if problem == "single_label_classification" then
    return with_loss(logits, class_labels(given, "labels", logits)).loss
  end
  local one_score = config.num_labels == 1 and given.labels:rank() == 1
  local shape = { logits:axis(1), not one_score and logits:axis(2) or nil }
  local targets = assert(inputs.tensor(given, "labels", shape)):to("float32")
  if one_score then targets = targets:unsqueeze(2) end
  if problem == "regression" then return ((logits - targets) ^ 2):mean() end
  return (logits:softplus() - logits * targets):mean()
end

local function pooled_logits(model, given, recipe)
  return model:read_out(recipe.pool(model:run_backbone(given), given, model.config))
end

heads.sequence_classification = {
  class = "ForSequenceClassification",
  logits = number_of_labels,
  forward = function(model, given, recipe)
    local logits = pooled_logits(model, given, recipe)
    return { logits = logits, loss = given.labels and sequence_loss(logits, given, model.config) }
  end,
  count_labels = function(given, config)
    local labels = given_labels(given, "labels")
    return problem_type(config, labels) == "single_label_classification" and count_not_ignored(labels) or labels:size(1)
  end,
}

--- The inputs with a row for each choice, and the first two sizes that they had.
local function choices_as_rows(given)
  local rows, first = tables.merge(given), given.input_ids or given.inputs_embeds
  ---@type lt.Size|string, lt.Size|string
  local batch, choices = "batch", "choices"
  for _, name in ipairs(inputs.BY_TOKEN) do
    local x = inputs.tensor(given, name, { batch, choices, "length", name == "inputs_embeds" and "width" or nil })
    if x and first then
      batch, choices = x:axis(1), x:axis(2)
      rows[name] = x:reshape({ batch * choices, x:axis(3), x:rank() == 4 and x:axis(4) or nil })
    end
  end
  return rows, { batch, choices }
end

heads.multiple_choice = {
  class = "ForMultipleChoice",
  logits = function()
    return 1
  end,
  forward = function(model, given, recipe)
    local rows, shape = choices_as_rows(given)
    local logits = pooled_logits(model, rows, recipe):view(shape)
    return with_loss(logits, class_labels(given, "labels", logits))
  end,
  count_labels = count_labels,
}

--- As in transformers, a position past the end doesn't count, and a negative one is the first.
local function span_loss(logits, given, name)
  local labels = class_labels(given, name, logits)
  if not labels then errors.raise("model: a loss needs both start_positions and end_positions") end
  return cross_entropy(logits, labels:clamp(0):masked_fill(labels:ge(logits:axis(2)), IGNORED))
end

heads.question_answering = {
  class = "ForQuestionAnswering",
  logits = function()
    return 2
  end,
  forward = function(model, given)
    local logits = model:read_out(model:run_backbone(given).last_hidden_state)
    local starts, ends = logits:select(3, 1):clone(), logits:select(3, 2):clone()
    local loss = (given.start_positions or given.end_positions)
      and (span_loss(starts, given, "start_positions") + span_loss(ends, given, "end_positions")) / 2
    return { start_logits = starts, end_logits = ends, loss = loss }
  end,
  count_labels = function(given)
    return given_labels(given, "start_positions"):lt((given.input_ids or given.inputs_embeds):size(2)):sum():item()
  end,
}

return heads
