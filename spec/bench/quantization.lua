-- What quantizing costs a causal model on WikiText-2, over 16 windows of 512 tokens that are spread through it.
-- Usage: lua5.4 spec/bench/quantization.lua DATA_FOLDER MODEL [FILE.gguf...]
-- The folder holds wikitext-2/test.txt, and tinyshakespeare/input.txt for calibration. Each GGUF file is of the same
-- model, and is measured by its weights alone, in float32.
local calibration = require("lunatensor.loading.calibration")
local divergence = require("lunatensor.loading.divergence")
local files = require("lunatensor.util.files")
local lt = require("lunatensor")

local folder, name = arg[1], assert(arg[2], "usage: quantization.lua DATA_FOLDER MODEL [FILE.gguf...]")
local text, original = files.read(files.join(folder, "wikitext-2/test.txt")), lt.load(name)
local windows = calibration.windows(original, text)

local function perplexity(model)
  local loss = 0
  for _, window in ipairs(windows) do
    loss = loss + math.log(model:perplexity({ input_ids = window })) / #windows
  end
  return math.exp(loss)
end

local exact = perplexity(original)
print(("float32: perplexity %.3f"):format(exact))

local function report(label, model)
  local rise, lost = 100 * (perplexity(model) / exact - 1), divergence.measure(original, model, text).value
  print(("%s: perplexity %+.1f%%, KL divergence %.4f"):format(label, rise, lost))
  model:close()
end

local sample = files.read(files.join(folder, "tinyshakespeare/input.txt"))
report("int8", lt.load(name, { precision = "int8" }))
report("int4", lt.load(name, { precision = "int4" }))
report("int4, calibrated", lt.load(name, { precision = "int4", calibration = sample }))
for i = 3, #arg do
  report(arg[i], lt.load(arg[i], { precision = "float32" }))
end
