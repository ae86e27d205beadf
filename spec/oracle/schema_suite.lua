-- Holds the matcher to the JSON Schema Test Suite: lua5.4 spec/oracle/schema_suite.lua FOLDER [--list]
-- The folder has the suite's files for draft 2020-12. It fails if an invalid instance is accepted.
local files = require("lunatensor.util.files")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local support = require("spec.support.grammars")

local tokenizer = lt.tokenizer("spec/fixtures/tokenizers/gpt2")
local counts = { passed = 0, refused = 0, ["valid but not written so"] = 0, ["invalid but accepted"] = 0 }

local function verdict(schema, case)
  local text = json.encode(json.field(case, "data"), { spaces = true })
  local ok, accepted = pcall(support.matches, tokenizer, "schema", json.encode(schema), text)
  if not ok and not accepted:find("test: the schema") then error(accepted, 0) end
  if not ok and not accepted:find("allows no text") then return "refused", accepted end
  if (ok and accepted) == case.valid then return "passed" end
  return case.valid and "valid but not written so" or "invalid but accepted", text
end

for _, name in ipairs(files.list(arg[1])) do
  local groups = name:find("%.json$") and json.read(files.join(arg[1], name), { ordered = true, keep_null = true })
  for _, group in ipairs(groups or {}) do
    for _, case in ipairs(group.tests) do
      local outcome, detail = verdict(group.schema, case)
      counts[outcome] = counts[outcome] + 1
      if detail and (arg[2] or outcome == "invalid but accepted") then
        print(outcome, name, group.description, detail)
      end
    end
  end
end
print(json.encode(counts, { indent = 2 }))
os.exit(counts["invalid but accepted"] == 0 and 0 or 1)
