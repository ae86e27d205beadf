--- `lunatensor classify`.

local arguments = require("lunatensor.cli.arguments")
local check = require("lunatensor.util.check")
local streams = require("lunatensor.cli.streams")
local tables = require("lunatensor.util.tables")

local classify = { summary = "Print the label and score of each text." }

function classify.configure(parser)
  arguments.add_model(parser)
  parser:argument("text", "By default, each line of standard input."):args("*")
  arguments.add_number(parser, "--max-length", check.positive_integer, "Cut texts at that many tokens.")
  arguments.add_json(parser)
end

function classify.run(given)
  local model = arguments.load(given)
  streams.each_batch(given.text, function(texts)
    for i, best in ipairs(model:classify(texts, { max_length = given.max_length })) do
      streams.report(given, tables.merge(best, { text = texts[i] }), ("%s\t%.4f"):format(best.label, best.score))
    end
  end)
end

return classify
