--- `lunatensor embed`.

local arguments = require("lunatensor.cli.arguments")
local check = require("lunatensor.util.check")
local streams = require("lunatensor.cli.streams")
local tables = require("lunatensor.util.tables")

local embed = { summary = "Print a vector for each text." }

function embed.configure(parser)
  arguments.add_model(parser)
  parser:argument("text", "By default, each line of standard input."):args("*")
  arguments.add_number(parser, "--max-length", check.positive_integer, "Cut texts at that many tokens.")
  arguments.add_json(parser)
end

--- Nine digits give any float32 back.
local function digits(number) return ("%.9g"):format(number) end

function embed.run(given)
  local model = arguments.load(given)
  streams.each_batch(given.text, function(texts)
    for i, vector in ipairs(model:embed(texts, { max_length = given.max_length }):totable()) do
      local words = tables.map(vector, digits)
      local numbers = tables.map(words, function(word, position) return tonumber(word) or vector[position] end)
      streams.report(given, { text = texts[i], embedding = numbers }, table.concat(words, " "))
    end
  end)
end

return embed
