-- Real checkpoints against what spec/oracle/tasks.py recorded from transformers.

local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local tables = require("lunatensor.util.tables")
local tasks = require("spec.support.tasks")

local NOT_SERVED = { "the Hub has no such repository", "it is gated", "the server answered 40[34]" }

-- The model; or nil and the reason, if the Hub refuses it. Any other failure is raised.
local function load(name)
  local loaded, result = pcall(lt.load, name)
  if loaded then return result end
  for _, pattern in ipairs(NOT_SERVED) do
    if tostring(result):find(pattern) then return nil, result end
  end
  error(result, 0)
end

local served = 0

for name, described in tables.sorted_pairs(json.read("spec/fixtures/tasks/hub.json")) do
  describe(name .. " #hub", function()
    local model, refusal
    lazy_setup(function()
      model, refusal = load(name)
      served = served + (model and 1 or 0)
    end)
    lazy_teardown(function()
      return model and model:close()
    end)

    for _, case in ipairs(described.cases) do
      it("gives transformers' " .. case.title, function()
        if not model then return pending("skipped, as the Hub does not serve it: " .. refusal) end
        tasks.check(model, case, 2e-4)
      end)
    end
  end)
end

describe("the real checkpoints #hub", function()
  it("were not all skipped", function()
    assert(served > 0, "the Hub served none of them, so nothing was compared with transformers")
  end)
end)
