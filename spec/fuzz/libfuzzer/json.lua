-- Whatever the JSON reader takes must survive being written and read again. Anything else gets a plain refusal.
local json = require("lunatensor.util.json")

-- After this much space, the reader's first step ends inside the input.
local PADDING = (" "):rep(32750)

local target = {}

function target.seeds()
  return {
    '\239\187\191{"a": [1, -2.5e3, true, false, null, {}, []], "b": {"c": "\\u00e9\\ud83d\\ude00\\n é"}}',
    '[NaN, Infinity, -Infinity, 1000000000000000019884624838656, 0.1, "", {"a": 1, "a": 2}]',
    ("["):rep(200) .. ("]"):rep(200),
  }
end

function target.run(input)
  local options = { keep_null = #input % 2 == 0, ordered = #input % 3 == 0, unique_keys = #input % 5 == 0 }
  local ok, value = pcall(json.decode, #input % 7 == 0 and PADDING .. input or input, "input", options)
  if not ok then return assert(value:find("input, line %d+: not valid JSON: "), value) end
  local written = json.encode(value)
  assert(json.encode(json.decode(written, "output", options)) == written, "the value changed")
end

return target
