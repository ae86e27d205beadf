--- `lunatensor classify`.

local arguments = require("lunatensor.cli.arguments")
local streams = require("lunatensor.cli.streams")
local tables = require("lunatensor.util.tables")

local classify = { summary = "Print the label and score of each text.", configure = arguments.add_model_and_texts }

function classify.run(given)
  local model = arguments.load(given)
  streams.each_batch(given.text, function(texts)
    for i, best in ipairs(model:classify(texts, { max_length = given.max_length })) do
      streams.report(given, tables.merge(best, { text = texts[i] }), ("%s\t%.4f"):format(best.label, best.score))
    end
  end)
end

return classify
