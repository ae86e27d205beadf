--- `model:save`: a folder that `lt.load` opens, and transformers too unless it is packed.

local adapters = require("lunatensor.nn.adapters")
local changes = require("lunatensor.tensor.changes")
local check = require("lunatensor.util.check")
local configs = require("lunatensor.models.config")
local folders = require("lunatensor.io.folder")
local json = require("lunatensor.util.json")
local models = require("lunatensor.models.model")
local packed = require("lunatensor.loading.formats.packed")
local parameters = require("lunatensor.nn.parameters")
local peft = require("lunatensor.nn.adapters.peft")
local safetensors = require("lunatensor.io.safetensors")
local tables = require("lunatensor.util.tables")
local task_files = require("lunatensor.loading.task_files")
local tokenizers = require("lunatensor.text.tokenizer")

local save = {}

--- A tied weight goes under its first name only, and adapters have files of their own.
local function tensors_of(model)
  local tensors = {}
  for _, entry in ipairs(parameters.list(model)) do
    local name = entry.names[1]
    if not ("." .. name):find("%.adapters?%.") then tensors[name] = entry.tensor end
  end
  return tensors
end

--- The dtype that loses nothing. Vectors don't count: they are float32 only because loading widens them.
local function common_dtype(tensors)
  local common
  for _, x in pairs(tensors) do
    if x:rank() > 1 then common = (common or x:dtype()) == x:dtype() and x:dtype() or "float32" end
  end
  return common
end

local function config_text(model, architecture, dtype, is_packed)
  local fields = configs.to_table(model.config)
  fields.quantization_config = is_packed and packed.config(model.precision) or nil
  fields.architectures, fields.dtype, fields.torch_dtype = { architecture }, dtype, dtype
  return json.document(fields)
end

local function stale_files(folder, all)
  return function(name)
    if name == peft.CONFIG or name == peft.WEIGHTS then return true end
    return safetensors.is_checkpoint_file(name) or tokenizers.is_stale(name, folder, all) or task_files.owns_file(name)
  end
end

--- Writes a model's files with those of an adapter, whichever is active.
---@param model lt.Model
---@param folder string
---@param adapter lt.Adapter|false
---@param is_packed? boolean
function save.write(model, folder, adapter, is_packed)
  local assembly, tensors = models.assembly("save", model), tensors_of(model)
  local all = tables.merge(task_files.files(model), model.tensorizer:files())
  all["config.json"] = config_text(model, assembly.architecture, common_dtype(tensors), is_packed)
  all["model.safetensors"] = is_packed and packed.contents(tensors) or { tensors = tensors }
  local of_adapter = adapter and peft.files(model, adapter)
  changes.settle() -- From here to the moment whose weights are saved nothing pauses, so no merge comes between.
  all = tables.merge(all, adapter and not adapter.merged and of_adapter or nil)
  folders.write("save", folder, all, stale_files(folder, all))
end

---@class lt.SaveOptions
---@field packed? boolean store the weights as they are held, which is small and quick to load; only lunatensor reads that

--- Writes all of the model's files, its active adapter's too, or raises and leaves the folder as it was.
---@param model lt.Model
---@param folder string
---@param options? lt.SaveOptions
function save.save(model, folder, options)
  models.assembly("save", model)
  check.argument("save", "the folder", folder, check.path)
  -- Other trailing values, such as the count after a `gsub`, are ignored.
  options = check.options("save", type(options) == "table" and options or nil, { packed = check.boolean })
  save.write(model, folder, adapters.pin("save", model), options.packed)
end

return save
