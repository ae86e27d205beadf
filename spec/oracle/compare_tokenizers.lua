-- The Lua half of compare_tokenizers.py: reads its cases, one a line, and counts the differences.
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local results = require("spec.support.tokenizer_results")

local tensorizer = lt.tensorizer(arg[1])
local count, differences = 0, { ids = 0, decoded = 0, skipped = 0, offsets = 0 }
for line in io.lines() do
  local case = json.decode(line)
  count = count + 1
  for aspect, ours in pairs(results(tensorizer, case.text)) do
    if ours ~= case[aspect] then
      differences[aspect] = differences[aspect] + 1
      if differences[aspect] <= 2 and #case.text < 200 then
        print(("  %s of %s\n    ours   %q\n    theirs %q"):format(aspect, json.encode(case.text), ours, case[aspect]))
      end
    end
  end
end
print(("%d texts, differences: %s"):format(count, json.encode(differences, { spaces = true })))
os.exit(differences.ids + differences.decoded + differences.skipped == 0)
