--- The files that go with a model's weights and tell the tasks how to use it.

local embedders = require("lunatensor.tasks.embedder")
local json = require("lunatensor.util.json")
local options = require("lunatensor.generation.options")
local tables = require("lunatensor.util.tables")

local task_files = {}

local GENERATION = "generation_config.json"
local PREPROCESSOR = "preprocessor_config.json"
local SENTENCE_FILES = { "modules.json", "sentence_bert_config.json", "config_sentence_transformers.json" }
local TOKEN_IDS = { "bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id" }

--- The special token ids of the config, under what the source's generation_config.json says.
---@param config lt.Config
---@param source? lt.Source
---@return table
function task_files.generation_config(config, source)
  local ids = {}
  for _, name in ipairs(TOKEN_IDS) do
    ids[name] = config[name]
  end
  return tables.merge(ids, source and source:json(GENERATION) or options.in_config(config))
end

--- sentence-transformers' files by name: those at the top, and the config and weights of each module in a folder.
---@param source lt.Source
---@return table<string, string>
function task_files.sentence_files(source)
  local modules, found = source:json("modules.json"), {}
  for _, name in ipairs(modules and SENTENCE_FILES or {}) do
    found[name] = source:read(name)
  end
  for _, module in ipairs(modules or {}) do
    local folder = type(module) == "table" and type(module.path) == "string" and module.path or ""
    if folder ~= "" and not folder:find("Normalize$") then
      found[folder .. "/config.json"] = source:read(folder .. "/config.json")
      if not folder:find("Pooling$") then
        found[folder .. "/model.safetensors"] = source:read(folder .. "/model.safetensors")
      end
    end
  end
  return found
end

--- What a model of speech has beside its weights, by name.
---@param config lt.Config
---@param source lt.Source
---@return table<string, string>
function task_files.speech_files(config, source)
  return { [PREPROCESSOR] = config.num_mel_bins and source:read(PREPROCESSOR) or nil }
end

--- The contents to save, by name. With a head a model is no longer a sentence embedder, and must not load as one;
--- without one it is no cross-encoder.
---@param model lt.Model
---@return table<string, string>
function task_files.files(model)
  local generates = model.head == "causal_lm" or model.head == "seq2seq_lm"
  local generation = generates and json.document(model.generation_config) or nil
  local files_apply = (model.head ~= "base") == embedders.is_cross_encoder(model.files)
  return tables.merge(
    files_apply and model.files or nil,
    { [GENERATION] = generation, [PREPROCESSOR] = model.files[PREPROCESSOR] }
  )
end

--- Whether a file of that name would mislead if it stayed behind from another model.
---@param name string
---@return boolean
function task_files.owns_file(name)
  return name == GENERATION or tables.find(SENTENCE_FILES, name) ~= nil
end

return task_files
