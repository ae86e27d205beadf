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
  streams.each_batch(given.text, function(texts)
    for i, vector in ipairs(model:embed(texts, { max_length = given.max_length }):totable()) do
      local words = tables.map(vector, digits)
      local numbers = tables.map(words, function(word, position)
        return tonumber(word) or vector[position]
      end)
      streams.report(given, { text = texts[i], embedding = numbers }, table.concat(words, " "))
    end
  end)
end

return embed
