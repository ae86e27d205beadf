-- Our cases for the rows of decoders.py.
local lt = require("lunatensor")

local cases = {}

function cases.generate(given)
  local model = lt.load(given.model, { precision = given.precision })
  local options = { max_new_tokens = given.count, temperature = 0 }
  return function()
    return model:generate({ input_ids = given.ids }, options).ids
  end
end

function cases.loss(given)
  local model = lt.load(given.model, { precision = given.precision })
  local loss = lt.compile(function(ids)
    return model({ input_ids = ids, labels = ids }).loss
  end)
  return function()
    local sum = 0
    for _, window in ipairs(given.windows) do
      sum = sum + loss(lt.tensor({ window }, "int64")):item()
    end
    return sum / #given.windows
  end
end

return cases
