-- Our cases for the rows of families.py.
local lt = require("lunatensor")

local cases = {}

function cases.transcribe(given)
  local model = lt.load(given.model, { precision = "int8" })
  return function()
    return model:transcribe(given.sound, { language = "en" }).text
  end
end

-- CTranslate2 also stops once as many beams have ended as it keeps.
function cases.beams(given)
  local model = lt.load(given.model, { precision = "int8" })
  return function()
    return model:generate(given.text, { num_beams = given.beams, early_stopping = true, max_new_tokens = 256 }).text
  end
end

-- The vocabulary is small, so that the head, which both models have, hides nothing.
function cases.decode(given)
  given.config.vocab_size = 1024
  local model = lt.new(given.config, { precision = "int8" })
  return function()
    return model:generate({ input_ids = { 1 } }, { max_new_tokens = given.count }).ids
  end
end

return cases
