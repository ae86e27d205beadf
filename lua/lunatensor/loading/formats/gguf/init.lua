--- llama.cpp's GGUF: one file with a model's settings, tokenizer and weights. The first two are turned into the files
--- that transformers would have, so that loading and saving them needs nothing further.

local architectures = require("lunatensor.loading.formats.gguf.architectures")
local binary_file = require("lunatensor.io.binary_file")
local errors = require("lunatensor.util.errors")
local header = require("lunatensor.loading.formats.gguf.header")
local json = require("lunatensor.util.json")
local sources = require("lunatensor.io.source")
local tables = require("lunatensor.util.tables")
local tokenizer = require("lunatensor.loading.formats.gguf.tokenizer")
local weights = require("lunatensor.loading.formats.gguf.weights")

local gguf = {}

local WIDEST_HEAD = 65536

local function read_slowdowns(file, tensor)
  if not tensor then return nil end
  if #tensor.shape ~= 1 or 2 * tensor.shape[1] > WIDEST_HEAD then
    errors.raise("%s: its %s is not a list of frequencies", file.label, tensor.name)
  end
  local x = weights.read(file, tensor)
  local values = x:totable()
  x:close()
  return values
end

local function encode(label, value)
  local ok, text = pcall(json.encode, value)
  return ok and text or errors.raise("%s: %s", label, errors.cause(text))
end

local function describe(file)
  local label, metadata, tensors = file.label, header.parse(file)
  local architecture = architectures.find(label, metadata)
  local stored = weights.rename(label, architecture, tensors)
  local config = architectures.config(label, metadata, tensors, read_slowdowns(file, tensors[weights.ROPE_FREQUENCIES]))
  local contents = tokenizer.files(label, metadata)
  local generation = contents["generation_config.json"] or {}
  for _, name in ipairs({ "bos_token_id", "eos_token_id" }) do
    config[name] = generation[name] or json.null
  end
  config.pad_token_id, contents["config.json"] = json.null, config
  local texts = {}
  for name, value in tables.sorted_pairs(contents) do
    texts[name] = encode(label, value)
  end
  return texts, { architecture = architecture, head_dim = config.head_dim, stored = stored }
end

---@param origin lt.Source
---@param options lt.FileOptions
---@return lt.ModelFiles
function gguf.open(origin, options)
  local name = options.gguf_file --[[@as string]]
  local file = binary_file.open_in(origin, name)
  local contents, model = errors.finally(describe, function()
    file:close()
  end, file)
  local source = sources.open(contents)
  source.name, source.revision = file.label, origin.revision -- `formats.locate` finds it again by these.
  return {
    source = source,
    precision = weights.precision(model.stored),
    immutable = origin:is_immutable(name),
    open_weights = function(precision)
      return weights.reader(binary_file.open_in(origin, name), model, precision)
    end,
  }
end

return gguf
