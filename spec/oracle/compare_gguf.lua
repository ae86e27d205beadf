-- Our side of compare_gguf.py.
local files = require("lunatensor.util.files")
local formats = require("lunatensor.loading.formats")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")

local request, weights, loss = json.decode(io.read("a")), {}, 0

local reader = formats.open(formats.locate(request.path, {})).open_weights("float32")
for _, name in ipairs(request.names) do
  weights[name] = reader:tensor(name):to("float32")
end
lt.safetensors.save(files.join(request.folder, "weights.safetensors"), weights)

local model = lt.load(request.path)
for _, window in ipairs(request.windows) do
  loss = loss + math.log(model:perplexity({ input_ids = window })) / #request.windows
end
print(json.encode({ ids = model.tokenizer:encode(files.read(request.text)), perplexity = math.exp(loss) }))
