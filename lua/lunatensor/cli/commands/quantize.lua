--- `lunatensor quantize`.

local arguments = require("lunatensor.cli.arguments")
local calibration = require("lunatensor.loading.calibration")
local check = require("lunatensor.util.check")
local divergence = require("lunatensor.loading.divergence")
local errors = require("lunatensor.util.errors")
local files = require("lunatensor.util.files")
local load = require("lunatensor.loading.load")
local progress = require("lunatensor.util.progress")
local streams = require("lunatensor.cli.streams")
local tables = require("lunatensor.util.tables")
local texts = require("lunatensor.data.readers.text")

local quantize = { summary = "Save a model with packed weights, and say what it lost." }

-- The divergence is measured on this unless --eval is given. The calibration's own text would flatter it.
local SAMPLE = [[
The ferry to the island leaves twice a day, at seven in the morning and at four in the afternoon, unless the wind is
from the north. Most of the passengers are commuters, who keep to the same seats and read the same newspapers. In summer
they are joined by walkers and by people who have come to see the seabirds, which nest on the western cliffs from April
until the end of July. The lighthouse was built in 1868, after three ships had been lost in a single winter, and it was
last manned in 1991.

"Is there anywhere to eat?" a woman asked the man who was checking the tickets.
"There's the hotel," he said, "but I wouldn't. Walk up the hill, turn left at the church, and knock at the green door."

To make the soup that is served there, soften two onions in butter, add a pound of potatoes and enough milk to cover
them, and simmer for twenty minutes. The smoked fish goes in last, because it needs only to be warmed through. Water
boils at a lower temperature when the pressure of the air falls, so the same recipe would take longer on a mountain.
]]

local MEASURES = { kl_divergence = "KL divergence", relative_error = "Relative error of the hidden states" }

function quantize.configure(parser)
  parser:argument("model", "A Hub name, a folder or a GGUF file.")
  parser:option("-o --output", "The folder to write."):argname("FOLDER"):count(1)
  parser:option("--precision", "Of the weights", "int4"):choices({ "float32", "bfloat16", "int8", "int4" })
  parser:option("--calibration", "A text like those that the model will see. It lessens int4's loss."):argname("FILE")
  parser:option("--eval", "The text to measure the loss on (default: a short built-in one)."):argname("FILE")
  parser:flag("--quantize-embeddings", "Also quantize a table of words that is only looked up.")
  arguments.add_source(parser)
  arguments.add_number(parser, "--threads", check.positive_integer, "How many (default: one a core).")
  arguments.add_json(parser)
end

local function load_with_bar(name, options)
  local bar = progress.bar("quantizing", 100, { unit = "%" })
  return errors.finally(
    load.reporting,
    function()
      bar:close()
    end,
    name,
    options,
    function(share)
      bar:update(100 * share)
    end
  )
end

local function folder_bytes(folder)
  local bytes = 0
  for _, name in ipairs(files.list_tree(folder)) do
    bytes = bytes + files.size(files.join(folder, name))
  end
  return bytes
end

local function read_text(path)
  local text = texts.read(path)
  return text:find("%S") and text or errors.raise("%s has no text", path)
end

function quantize.run(given)
  local source, sample = arguments.source(given), given.eval and read_text(given.eval) or SAMPLE
  local options = tables.merge(source, arguments.pick(given, { "precision", "quantize_embeddings" }))
  options.calibration = given.calibration and read_text(given.calibration)
  local model, lost = load_with_bar(given.model, options), nil
  -- Before saving, which may replace the original.
  if model.tokenizer and calibration.reads_text(model) or given.eval then
    local original = load.load(given.model, tables.merge(source, { precision = "float32" }))
    lost = divergence.measure(original, model, sample)
    original:close()
  end
  model:save(given.output, { packed = true })
  local report = { folder = given.output, precision = model.precision, bytes = folder_bytes(given.output) }
  local text = ("%s: %s in %s"):format(report.folder, progress.bytes(report.bytes), report.precision)
  if lost then
    report[lost.measure], report.tokens = lost.value, lost.tokens
    text = ("%s\n%s from the original: %.4f, over %d tokens"):format(
      text,
      MEASURES[lost.measure],
      lost.value,
      lost.tokens
    )
  end
  streams.report(given, report, text)
end

return quantize
