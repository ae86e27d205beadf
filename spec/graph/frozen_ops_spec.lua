local every_op = require("spec.support.every_op")
local files = require("lunatensor.util.files")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local ops = require("lunatensor.tensor.ops")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")

local folders = tables.map(files.list(every_op.SAMPLES), function(name)
  return files.join(every_op.SAMPLES, name)
end)

describe("the frozen samples of saved graphs", function()
  for _, folder in ipairs(folders) do
    it("give what eager code gave when " .. folder .. " was saved", function()
      local expected, inputs = lt.safetensors.load(files.join(folder, every_op.VALUES)), {}
      for _, name in ipairs({ "x", "y", "weight", "ids" }) do
        inputs[name], expected[name] = expected[name], nil
      end
      local results = lt.load_graph(folder)(inputs)
      tensors.assert_close(results, expected)
      for name, result in pairs(results) do
        assert.equal(expected[name]:dtype(), result:dtype(), name)
      end
    end)
  end

  it("hold every public op, and each attribute that a trace gives it", function()
    local wanted = {}
    for _, node in ipairs(every_op.trace().nodes) do
      for attribute in pairs(node.attributes) do
        wanted[node.op .. "." .. attribute] = true
      end
    end
    for name, op in pairs(ops.records()) do
      wanted[name] = not op.private or nil
    end
    for _, folder in ipairs(folders) do
      for _, node in ipairs(json.read(files.join(folder, "graph.json")).nodes) do
        wanted[node.op] = nil
        for attribute in pairs(node.attributes.fields or {}) do
          wanted[node.op .. "." .. attribute] = nil
        end
      end
    end
    assert.same({}, tables.sorted_keys(wanted), "missing: see spec/support/every_op.lua")
  end)
end)
