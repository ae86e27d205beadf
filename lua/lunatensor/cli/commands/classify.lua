--- `lunatensor classify`.

local arguments = require("lunatensor.cli.arguments")
local streams = require("lunatensor.cli.streams")
local tables = require("lunatensor.util.tables")

local classify = { summary = "Print the label and score of each text.", configure = arguments.add_model_and_texts }

function classify.run(given)
  local model = arguments.load(given)
  streams.answer_each(given, model, function(texts)
    return model:classify(texts, { max_length = given.max_length })
  end, function(text, best)
    streams.report(
      given,
      tables.merge(best, { text = text }),
      ("%s\t%.4f"):format(streams.field(best.label), best.score)
    )
  end)
end

return classify
