-- Our side of masks.py: random walks through each schema, as lines of JSON, each followed by its masks.
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local support = require("spec.support.grammars")

local WALKS, STEPS = tonumber(arg[2]), 40
local tokenizer = lt.tokenizer(arg[1])

for seed, name in ipairs(json.keys(support.SCHEMAS)) do
  local roll = support.dice(seed)
  for _ = 1, WALKS do
    local cursor, masks, ends = support.cursor(tokenizer, "schema", support.SCHEMAS[name]), {}, {}
    local ids = support.walk(cursor, STEPS, roll, function()
      masks[#masks + 1], ends[#ends + 1] = cursor:mask(), cursor.may_end
    end)
    io.write(json.encode({ name = name, ids = ids, ends = ends, bytes = #masks[1] }), "\n", table.concat(masks))
  end
end
