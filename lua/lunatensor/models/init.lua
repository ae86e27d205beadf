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
---@field source_inputs? fun(config: lt.Config): table<string, (integer|string)[]> what its encoder takes in place of tokens
---@field registered? boolean it is a user's
---@field accepts_segments? boolean several texts may be packed in a row
---@field deviation? fun(config: lt.Config, name: string, shape: integer[]): number of a fresh weight

local models = {}

models.TYPES = {
  "albert",
  "bart",
  "bert",
  "bloom",
  "distilbert",
  "electra",
  "gemma3_text",
  "gpt2",
  "gpt_neo",
  "gpt_neox",
  "gptj",
  "lfm2",
  "llama",
  "megatron-bert",
  "mistral",
  "mobilebert",
  "modernbert",
  "mpnet",
  "phi3",
  "qwen2",
  "qwen3",
  "qwen3_moe",
  "roberta",
  "smollm3",
  "t5",
  "whisper",
  "xlm",
  "xlm-roberta",
  "xlnet",
}

--- Those that `lt.register_family` has added.
---@type table<string, lt.Family>
models.registered = {}

---@param model_type any
---@param label string names the config in messages
---@return lt.Family
function models.family(model_type, label)
  if models.registered[model_type] then return models.registered[model_type] end
  if not tables.find(models.TYPES, model_type) then
    local problem = model_type == nil and "there is no model_type"
      or "the model_type " .. errors.describe(model_type) .. " is not supported"
    local known = tables.extend(tables.slice(models.TYPES, 1), tables.sorted_keys(models.registered))
    errors.raise("%s: %s (these are: %s)", label, problem, table.concat(known, ", "))
  end
  return (require("lunatensor.models.families." .. model_type:gsub("%-", "_")))
end

return models
