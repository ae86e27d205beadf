--- Which head a model gets, and which of that head's weights come from the checkpoint.

local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local errors = require("lunatensor.util.errors")
local heads = require("lunatensor.models.heads")
local models = require("lunatensor.models.model")
local parameters = require("lunatensor.nn.parameters")
local tables = require("lunatensor.util.tables")

local head_choice = {}

--- The options, for `check`.
head_choice.OPTIONS = {
  head = check.one_of(tables.sorted_keys(heads)),
  labels = check.either(check.list_of(check.string), check.list_of(check.count)),
}

local function is_language_head(head)
  return heads[head].over_vocabulary
end

--- The head of the class that the config names, if it is a class that is known.
---@param family lt.Family
---@param config lt.Config
---@return string?
function head_choice.named(family, config)
  local class = config.architectures and config.architectures[1] or ""
  local looks_back = family.causal_switch and config[family.causal_switch]
  local found
  for head, recipe in tables.sorted_pairs(family.heads) do
    local suffix = recipe.class or heads[head].class
    if head ~= "base" and class:sub(-#suffix) == suffix and not (found and looks_back) then found = head end
  end
  local bare = class:lower():match("^" .. family.name:lower() .. "(.*)model$")
  return found or (bare == "" or bare == "encoder" or bare == "text") and "base" or nil
end

--- For a checkpoint that names no known class: the family's language head if its weights are there.
---@param family lt.Family
---@param config lt.Config
---@param find fun(name: string): string?
---@return string
function head_choice.stored(family, config, find)
  local head = family.heads.masked_lm and "masked_lm" or family.heads.seq2seq_lm and "seq2seq_lm" or "causal_lm"
  local model = parameters.deferred(models.new, family, config, head, {})
  for _, entry in ipairs(parameters.list(model)) do
    local found = false
    for _, name in ipairs(entry.names) do
      found = found or find(name) ~= nil
    end
    if not found then return "base" end
  end
  return head
end

local function label_names(caller, labels)
  local seen = {}
  if #labels == 0 then errors.raise("%s: there must be at least one label", caller) end
  return tables.map(labels, function(label, i)
    if type(label) == "number" and label ~= i - 1 then
      errors.raise("%s: labels that are ids must count from 0 without a gap, but label %d is %d", caller, i, label)
    end
    if seen[label] then errors.raise("%s: the label %s is there twice", caller, errors.describe(label)) end
    seen[label] = true
    return tostring(label)
  end)
end

local function relabel(caller, config, head, labels)
  if head ~= "sequence_classification" and head ~= "token_classification" then
    errors.raise("%s: labels are for the heads sequence_classification and token_classification, not %s", caller, head)
  end
  local names, old = label_names(caller, labels), configs.labels(config)
  local same = #names == #old and table.concat(names, "\0") == table.concat(old, "\0")
  configs.set_labels(config, names)
  return not same
end

--- Fits the config to the head, and returns whether the labels are other than they were.
---@param caller string
---@param family lt.Family
---@param config lt.Config
---@param head string
---@param options { head?: string, labels?: (string|integer)[] }
---@return boolean
function head_choice.apply(caller, family, config, head, options)
  if not models.recipe(family, head) then
    local offered = table.concat(tables.sorted_keys(tables.merge(family.heads, { base = true })), ", ")
    errors.raise("%s: %s has no %s head (it has: %s)", caller, config.model_type, head, offered)
  end
  local switch = head == "causal_lm" and family.causal_switch
  if switch and not config[switch] then
    if not options.head then
      errors.raise(
        '%s: a causal LM would see later tokens, since %s is false: head = "causal_lm" sets it',
        caller,
        switch
      )
    end
    config[switch] = true
  end
  if head == "question_answering" and config.num_labels ~= 2 then configs.set_labels(config, { "start", "end" }) end
  return options.labels ~= nil and relabel(caller, config, head, options.labels)
end

--- Whether a weight is in layers that several heads begin with: a pooler, or ModernBERT's `head`.
local function is_common_to_heads(name)
  return name:find("pooler%.") or name:find("^head%.")
end

--- Only a head that was asked for starts fresh. It keeps what the checkpoint has for the same purpose: layers common
--- to heads, those that predict words, and those of its own head but for the last, when only the labels are new.
---@param model lt.Model
---@param own string? the head that the checkpoint names
---@param relabelled boolean
---@return lt.HeadPolicy
function head_choice.policy(model, own, relabelled)
  local last_layer = models.assembly("load", model).last_layer
  return function(name)
    if relabelled and name:match("^(.*)%.") == last_layer then return "fresh" end
    if model.head == own then return "required" end
    return (not own or is_language_head(model.head) or is_common_to_heads(name)) and "optional" or "fresh"
  end
end

return head_choice
