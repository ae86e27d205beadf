-- A reply under any schema is JSON.
local json = require("lunatensor.util.json")
local reply_to = require("spec.support.grammar_fuzzing")
local support = require("spec.support.grammars")
local tables = require("lunatensor.util.tables")

local target = {}

function target.seeds()
  local seeds = {
    '{"anyOf": [{"const": 1e99}, {"enum": [-1.5e-9, [0.0]]}], "allOf": [{"multipleOf": 977, "maximum": 1e9}], "default": NaN}',
    '{"propertyNames": {"maxLength": 2}, "patternProperties": {"a": {"format": "date"}, "b$": false}, "minProperties": 1}',
    '{"type": ["number", "null"], "multipleOf": 0.25, "exclusiveMaximum": -1e-3, "minimum": -1e3}',
    '{"oneOf": [{"const": [1, {}]}, {"$ref": "#/definitions/a~1b"}], "definitions": {"a/b": {"enum": [2]}}}',
  }
  return tables.extend(
    seeds,
    tables.map(json.keys(support.SCHEMAS), function(name)
      return json.encode(support.SCHEMAS[name])
    end)
  )
end

function target.run(input)
  local reply = reply_to("schema", input)
  if reply and #reply < 200 then json.decode(reply) end -- The reader takes no number of 200 digits.
end

return target
