-- A small chat model with two layers, whose replies depend on all that it has read, and adapters for it.

local lt = require("lunatensor")
local tables = require("lunatensor.util.tables")
local tasks = require("spec.support.tasks")

local speakers = {}

speakers.LORE = ("The old wizard opened the north gate, and the guard let the fox in. "):rep(4)

local tokenizer

--- The same weights at each call.
function speakers.model(config, options)
  tokenizer = tokenizer or tasks.load("qwen2").tokenizer
  lt.seed(1)
  local sizes = { hidden_size = 32, intermediate_size = 32, num_attention_heads = 4, num_key_value_heads = 2 }
  local words = tasks.TINY.qwen2.files["config.json"].vocab_size
  local rest = { model_type = "llama", num_hidden_layers = 2, vocab_size = words, initializer_range = 0.3 }
  return lt.new(tables.merge(sizes, rest, config), tables.merge({ tokenizer = tokenizer }, options))
end

--- Adds an idle adapter that changes the replies. Its weights follow from its name.
function speakers.add_voice(model, name, options)
  lt.seed(name:byte())
  model:add_adapter(name, tables.merge({ rank = 2, activate = false }, options))
  for path, weight in tables.sorted_pairs(model:parameters()) do
    if path:find("named." .. name .. ".lora_B", 1, true) then weight:copy_(lt.randn(weight:shape())) end
  end
  return model
end

--- A reply without its usage, which tells how it came about.
function speakers.said(reply)
  return { reply.text, reply.ids, reply.finish_reason, reply.logprobs }
end

--- Native memory, without garbage and the spare arena.
function speakers.memory()
  collectgarbage()
  collectgarbage()
  require("lunatensor.util.core").trim()
  return lt.memory().used
end

return speakers
