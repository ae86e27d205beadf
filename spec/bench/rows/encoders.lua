-- Our cases for the rows of encoders.py.
local lt = require("lunatensor")

local cases = {}

function cases.forward(given)
  local model = lt.load(given.model, { head = "base", precision = given.precision })
  local ids = lt.tensor(given.ids, "int64")
  local batch = { input_ids = ids, attention_mask = lt.ones(ids:shape(), "int64") }
  local forward = lt.compile(function(inputs)
    return model(inputs).last_hidden_state
  end)
  return function()
    return forward(batch)
  end, function(hidden)
    return hidden:select(1, -1):totable()
  end
end

function cases.embed(given)
  local model = lt.load(given.model, { precision = given.precision })
  return function()
    return model:embed(given.texts)
  end, function(vectors)
    return vectors:totable()
  end
end

return cases
