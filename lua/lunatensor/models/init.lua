--- The model families, by `model_type`. Each is one file in families/.

require("lunatensor.tensor")

local errors = require("lunatensor.util.errors")
local tables = require("lunatensor.util.tables")

---@class lt.Family
---@field name string how its classes in transformers begin
---@field prefix string|false the field that holds the backbone, in a model with a head
---@field config lt.ConfigSchema
---@field Backbone table a module class, made with a config and `{ pooler, encoder_only }`
---@field words string the path of the backbone's word embedding
---@field heads table<string, lt.HeadRecipe>
---@field shard_rules fun(config: lt.Config): lt.PlanRule[]
---@field causal_switch? string the config field that makes an encoder attend only backwards
---@field decoder_weight? string of an encoder-decoder: a checkpoint without this weight holds the encoder alone
---@field state? fun(config: lt.Config, layer: integer): lt.LayerState[] what a decoder's layer remembers; see state.lua
---@field accepts_segments? boolean several texts may be packed in a row
---@field deviation? fun(config: lt.Config, name: string, shape: integer[]): number of a fresh weight

local models = {}

models.TYPES = {
  "albert",
  "bert",
  "bloom",
  "distilbert",
  "electra",
  "gpt2",
  "gpt_neo",
  "gptj",
  "llama",
  "megatron-bert",
  "mistral",
  "mobilebert",
  "mpnet",
  "qwen2",
  "qwen3",
  "roberta",
  "t5",
  "xlm",
  "xlm-roberta",
  "xlnet",
}

---@param model_type any
---@param label string names the config in messages
---@return lt.Family
function models.family(model_type, label)
  if not tables.find(models.TYPES, model_type) then
    local problem = model_type == nil and "there is no model_type"
      or "the model_type " .. errors.describe(model_type) .. " is not supported"
    errors.raise("%s: %s (these are: %s)", label, problem, table.concat(models.TYPES, ", "))
  end
  return (require("lunatensor.models.families." .. model_type:gsub("%-", "_")))
end

return models
