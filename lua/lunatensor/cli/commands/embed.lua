--- `lunatensor embed`.

local arguments = require("lunatensor.cli.arguments")
local streams = require("lunatensor.cli.streams")
local tables = require("lunatensor.util.tables")

local embed = { summary = "Print a vector for each text.", configure = arguments.add_model_and_texts }

--- Nine digits give any float32 back.
local function digits(number)
  return ("%.9g"):format(number)
end

function embed.run(given)
  local model = arguments.load(given)
  streams.answer_each(given, model, function(texts)
    return model:embed(texts, { max_length = given.max_length }):totable()
  end, function(text, vector)
    local words = tables.map(vector, digits)
    local numbers = tables.map(words, function(word)
      return tonumber(word)
    end)
    streams.report(given, { text = text, embedding = numbers }, table.concat(words, " "))
  end)
end

return embed
