local tables = require("lunatensor.util.tables")
local tasks = require("spec.support.tasks")

for name, described in tables.sorted_pairs(tasks.TINY) do
  describe("the small " .. name, function()
    local model
    lazy_setup(function()
      model = tasks.load(name)
    end)

    for _, case in ipairs(described.cases) do
      it("gives the oracle's " .. case.title, function()
        tasks.check(model, case, 1e-4)
      end)
    end

    it("gives the same on two ranks, in training mode, which it keeps", function()
      model:shard(2):train()
      for _, case in ipairs(described.cases) do
        tasks.check(model, case, 1e-4)
      end
      for _, module in pairs(model:modules()) do
        assert.is_true(module.training)
      end
    end)
  end)
end
