--- Describes a model, or a user's own module, to the code that prepares its data.

local check = require("lunatensor.util.check")
local models = require("lunatensor.models.model")
local tensorizers = require("lunatensor.text.tensorizer")

---@param model lt.Module
---@return lt.Learner
return function(model)
  local is_model = models.is(model)
  local head = is_model and model.head or "base"
  return {
    head = head,
    tensorizer = tensorizers.KIND.accept(model.tensorizer) or tensorizers.for_tokenizer(nil, {}),
    labels = (head ~= "base" or not is_model) and check.list_of(check.string).accept(model.labels) or nil,
    several_labels = is_model and model.config.problem_type == "multi_label_classification",
    vocab_size = is_model and model.config.vocab_size or nil,
  }
end
