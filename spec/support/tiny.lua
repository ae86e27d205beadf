--- Tiny models with random weights and real tokenizers, for specs that need a whole job but no particular numbers.

local files = require("lunatensor.util.files")
local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")

local tiny = {}

local SIZES = { hidden_size = 32, intermediate_size = 64, num_attention_heads = 2, num_hidden_layers = 1 }
local KINDS = {
  chat = { tokenizer = "qwen2", model_type = "llama", positions = 1024 },
  encoder = { tokenizer = "bert", model_type = "bert" },
  classifier = { tokenizer = "bert", model_type = "bert", head = "sequence_classification", labels = { "no", "yes" } },
}

local folders = {}

--- A folder that `lt.load` opens. Callers share it, and so leave it as it is.
---@param name "chat"|"encoder"|"classifier"
---@return string
function tiny.folder(name)
  if not folders[name] then
    local kind = KINDS[name]
    local tokenizer = lt.tokenizer("./spec/fixtures/tokenizers/" .. kind.tokenizer)
    local config = { model_type = kind.model_type, vocab_size = tokenizer.vocab_size }
    config.max_position_embeddings = kind.positions or 256
    config.initializer_range, folders[name] = 0.2, scratch.path()
    lt.seed(1)
    lt.new(tables.merge(SIZES, config), { tokenizer = tokenizer, head = kind.head, labels = kind.labels })
      :save(folders[name])
  end
  return folders[name]
end

--- The contents of that folder's files, by name.
---@param name "chat"|"encoder"|"classifier"
---@return table<string, string>
function tiny.buffers(name)
  local buffers = {}
  for _, file in ipairs(files.list_tree(tiny.folder(name))) do
    buffers[file] = files.read(files.join(tiny.folder(name), file))
  end
  return buffers
end

return tiny
