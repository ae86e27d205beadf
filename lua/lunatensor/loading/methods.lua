--- The methods that a loaded model has beside its own. Each is loaded when it is first called.

local Model = require("lunatensor.models.model").Model
local stray_options = require("lunatensor.util.stray_options")

-- name = { module, field }; without a field, the module itself. It is a function that takes the model first.
local METHODS = {
  advance = { "generation", "advance" },
  answer = { "tasks.answer" },
  chat = { "generation.chat" },
  classify = { "tasks.classify", "classify" },
  embed = { "tasks.embed" },
  fill_mask = { "tasks.fill_mask" },
  generate = { "generation", "generate" },
  perplexity = { "tasks.perplexity" },
  rerank = { "tasks.classify", "rerank" },
  resize_token_embeddings = { "loading.resize" },
  start = { "generation", "start" },
  stream = { "generation", "stream" },
  tag = { "tasks.tag" },
  transcribe = { "tasks.speech", "transcribe" },
  save = { "loading.save", "save" },
}

for name, entry in pairs(METHODS) do
  local guarded
  Model[name] = function(...)
    local module = require("lunatensor." .. entry[1])
    guarded = guarded or stray_options.guard(name, entry[2] and module[entry[2]] or module)
    return guarded(...)
  end
end

return METHODS
