--- Loading a folder that holds an adapter: which base it is for, with which head, and whose files count.

local configs = require("lunatensor.models.config")
local errors = require("lunatensor.util.errors")
local files = require("lunatensor.util.files")
local formats = require("lunatensor.loading.formats")
local peft = require("lunatensor.nn.adapters.peft")
local safetensors = require("lunatensor.io.safetensors")
local sources = require("lunatensor.io.source")
local tables = require("lunatensor.util.tables")
local tokenizer_files = require("lunatensor.text.tokenizer.folder")
local tokenizers = require("lunatensor.text.tokenizer")

local adapted = {}

-- The last layers of the families' classifiers.
local CLASSIFIERS = {
  "classifier.out_proj",
  "classifier",
  "classification_head.out_proj",
  "score",
  "logits_proj",
  "sequence_summary.summary",
}

--- The files of the model under an adapter. They are the folder's own if it has the weights too. Otherwise they are the
--- named base's, under any that lie beside the adapter; and a vocabulary there brings the whole of its tokenizer.
---@param origin lt.Source
---@param described lt.AdaptedModel
---@param options lt.FileOptions
---@return lt.ModelFiles
function adapted.files(origin, described, options)
  if not described.beside_another and origin:has("config.json") and safetensors.has_checkpoint(origin) then
    return formats.open(origin, options)
  end
  if not described.base then
    errors.raise("%s has no base_model_name_or_path: load the model, and call load_adapter", origin:label(peft.CONFIG))
  end
  options = tables.merge(options)
  options.revision, options.subfolder = described.revision, described.subfolder
  if described.base:find("^%a?:?[/\\]") and not files.exists(described.base) then
    errors.raise(
      "%s is an adapter for '%s', which is not there: load the model where it is now, with this as its 'adapter'",
      origin.name,
      described.base
    )
  end
  local found = formats.open(formats.locate(described.base, options))
  if described.beside_another then return found end
  local base, has_tokenizer = found.source, tokenizer_files.has_tokenizer(origin)
  found.source = sources.layered(base, function(file)
    return (origin:has(file) or has_tokenizer and tokenizers.owns_file(file)) and origin or base
  end)
  return found
end

--- PEFT stores no labels, but the classifier that it saved tells how many there are.
local function labels_of(described, config)
  if described.labels then return described.labels end
  for _, name in ipairs(CLASSIFIERS) do
    local shape = described.shapes[name .. ".weight"]
    if shape and shape[1] then
      return shape[1] ~= config.num_labels and configs.labels({ num_labels = shape[1] } --[[@as any]]) or nil
    end
  end
end

--- FEATURE_EXTRACTION is also given to models with a head that PEFT has no task for, which the keys betray.
local function head_of(described, family)
  for name in pairs(described.head == "base" and family.prefix and described.shapes or {}) do
    if name:match("^[^.]*") == family.prefix then return nil end
  end
  return described.head
end

--- The options of a load, completed with the head and labels that the adapter was trained with.
---@param described lt.AdaptedModel
---@param family lt.Family
---@param config lt.Config
---@param options lt.ModelOptions
---@return lt.ModelOptions
function adapted.options(described, family, config, options)
  local head = head_of(described, family)
  if not head or (options.head or head) ~= head then return options end
  local labels = head:find("_classification$") and labels_of(described, config) or nil
  return tables.merge({ head = head, labels = labels, problem_type = described.problem_type }, options)
end

--- Makes room for the tokens that were added before the adapter was trained: it then holds a longer table of words.
--- Returns whether it has one, so that the base's own table may be shorter than the config says.
---@param described lt.AdaptedModel
---@param family lt.Family
---@param config lt.Config
---@return boolean
function adapted.fit_vocabulary(described, family, config)
  for name, shape in pairs(described.shapes) do
    local path = name:gsub("%.base_layer%.", "."):match("^(.*)%.weight$")
    if #shape == 2 and (path == family.words or family.prefix and path == family.prefix .. "." .. family.words) then
      config.vocab_size = math.max(config.vocab_size, shape[1])
      return true
    end
  end
  return false
end

return adapted
