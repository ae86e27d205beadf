--- What `lt.trace` passes to a model for each name of an input.

local cache = require("lunatensor.nn.state.cache")
local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local input = require("lunatensor.graph.record").input
local inputs = require("lunatensor.models.inputs")
local tables = require("lunatensor.util.tables")

local function integers(...)
  return input({ ... }, "int64")
end

local function label_spec(model, length)
  local config = model.config
  if model.head == "multiple_choice" then return integers("batch") end
  if model.head ~= "sequence_classification" then return integers("batch", length) end
  local problem = config.problem_type or config.num_labels == 1 and "regression" or "single_label_classification"
  if problem == "single_label_classification" then return integers("batch") end
  return input({ "batch", config.num_labels > 1 and config.num_labels or nil })
end

local function cache_spec(layout)
  local parts = { past = input("past") }
  for field, shape in pairs(cache.shapes(layout, "batch", "capacity", "length")) do
    parts[field] = input(shape)
  end
  return cache.of(parts)
end

local function all_specs(model, cached)
  local config, specs = model.config, {}
  local rows = model.head == "multiple_choice" and { "batch", "choices", "length" } or { "batch", "length" }
  for _, name in ipairs(inputs.BY_TOKEN) do
    specs[name] = input(rows, "int64")
  end
  specs.inputs_embeds = input(tables.extend(tables.slice(rows, 1), { config.word_width or config.hidden_size }))
  if cached and not cached:find("source") then specs.attention_mask = integers("batch", "keys") end
  return tables.merge(specs, {
    cache = cached and cache_spec(cached) or false,
    cls_positions = integers("texts"),
    decoder_attention_mask = integers("batch", cached and "keys" or "target"),
    decoder_input_ids = integers("batch", "target"),
    decoder_inputs_embeds = input({ "batch", "target", config.hidden_size }),
    end_positions = integers("batch"),
    labels = label_spec(model, model.head == "seq2seq_lm" and "target" or "length"),
    logits_to_keep = input("kept"),
    perm_mask = input({ "batch", "length", "length" }),
    segments = integers("batch", "length"),
    start_positions = integers("batch"),
    target_mapping = input({ "batch", "target", "length" }),
  })
end

---@param model lt.Model
---@param names string[]
---@param cached? lt.StateLayout if the names include a cache
---@param own table<string, (integer|string)[]> the shapes of the float inputs that its family declares
---@return table
return function(model, names, cached, own)
  local specs, chosen = all_specs(model, cached), {}
  for name, shape in pairs(own) do
    specs[name] = input(shape)
  end
  if tables.find(names, "target_mapping") then specs.labels = integers("batch", "target") end
  for _, name in ipairs(names) do
    if not specs[name] then
      errors.raise("trace: a model has no input '%s'%s", name, check.suggest(name, tables.sorted_keys(specs)))
    end
    chosen[name] = specs[name]
  end
  return chosen
end
