--- The kinds of file that a model comes in. Each gives a config, a tokenizer's files, and tensors under transformers'
--- names; all that follows is shared. A new kind is a module with `open`, and a row in FORMATS.

local check = require("lunatensor.util.check")
local errors = require("lunatensor.util.errors")
local files = require("lunatensor.util.files")
local sources = require("lunatensor.io.source")
local tables = require("lunatensor.util.tables")

local formats = {}

---@class lt.WeightEntry
---@field shape integer[]
---@field dtype? string
---@field layout? { format: lt.Format, transposed: boolean } if the tensor will come packed

--- Knows the stored tensors, and touches one's data only when asked for it. One that comes packed is kept as it is.
---@class lt.WeightReader
---@field label string
---@field names string[] sorted
---@field entries table<string, lt.WeightEntry>
---@field tensor fun(self: lt.WeightReader, name: string): lt.Tensor
---@field close fun(self: lt.WeightReader)

---@class lt.ModelFiles
---@field source lt.Source config.json, and the files of the tokenizer and the tasks
---@field precision? lt.Precision that of its weights, if they come packed
---@field in_place? boolean those packed weights can be used where they lie
---@field immutable boolean nothing ever writes to the weights' file
---@field open_weights fun(precision?: lt.Precision): lt.WeightReader by default, as they are stored

---@class lt.FileOptions: lt.SourceOptions
---@field gguf_file? string the GGUF file to load, of those in the repository, folder or table
formats.OPTIONS = tables.merge(sources.OPTIONS, { gguf_file = check.path })

local function is_packed(origin)
  local settings = (origin:json("config.json") or {}).quantization_config
  return type(settings) == "table" and settings.quant_method == "lunatensor"
end

-- The first that claims a source opens it. A module is loaded when it is first needed.
local FORMATS = {
  {
    module = "gguf",
    claims = function(_, options)
      return options.gguf_file
    end,
  },
  { module = "packed", claims = is_packed },
  { module = "safetensors" },
}

--- The source that a name stands for. A GGUF file's name gives its folder or repository, and the options that
--- are returned name the file.
---@param name string|table
---@param options lt.FileOptions among others
---@return lt.Source
---@return lt.FileOptions
function formats.locate(name, options)
  local for_source = {}
  for option in pairs(sources.OPTIONS) do
    for_source[option] = options[option]
  end
  local is_path = type(name) == "string" and name:lower():find("%.gguf$") and not files.is_folder(name)
  if options.gguf_file or not is_path then return sources.open(name, for_source), options end
  ---@cast name string
  local folder, file = name:match("^([^/.][^/]*/[^/]+)/(.+)$") -- On the Hub, unless it starts with a folder here.
  if not folder or files.is_folder(name:match("^[^/]+")) then
    if not files.is_file(name) then errors.raise("there is no file '%s'", name) end
    folder, file = files.split(name)
  end
  return sources.open(folder, for_source), tables.merge(options, { gguf_file = file })
end

---@param origin lt.Source
---@param options lt.FileOptions
---@return lt.ModelFiles
function formats.open(origin, options)
  local chosen
  for _, format in ipairs(FORMATS) do
    chosen = chosen or (not format.claims or format.claims(origin, options)) and format.module
  end
  return require("lunatensor.loading.formats." .. chosen).open(origin, options)
end

return formats
