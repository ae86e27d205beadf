-- Our side of samples.py: hot samples under each schema, as lines of JSON. Two in three have a tight budget.
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local support = require("spec.support.grammars")

local model, each = lt.load(arg[1], { precision = "int8" }), tonumber(arg[2])

for number, name in ipairs(json.keys(support.SCHEMAS)) do
  local schema, turns, budgets = support.SCHEMAS[name], {}, {}
  local needed = support.cursor(model.tokenizer, "schema", schema):tokens_needed()
  for i = 1, each do
    budgets[i] = needed + ({ 0, 1 + i % 5, 24 })[i % 3 + 1]
    local options = { schema = schema, temperature = 1.5, seed = 1000 * number + i, max_new_tokens = budgets[i] }
    turns[i] = model:start("JSON:\n", options)
  end
  repeat
  until model:advance(1)
  for i, turn in ipairs(turns) do
    local reply = turn:result()
    assert(reply.value ~= nil and #reply.ids <= budgets[i], reply.text)
    print(json.encode({ name = name, text = reply.text }))
  end
end
