-- What needs no runtime. spec/onnx runs the exported files.
local files = require("lunatensor.util.files")
local lt = require("lunatensor")
local raises = require("spec.support.tensors").assert_raises
local scratch = require("spec.support.scratch")

describe("export_onnx", function()
  it("writes the weights, the names and the dynamic axes, in a job too", function()
    local layer, path = lt.nn.Linear(3, 2), scratch.path()
    local graph = lt.trace(function(given)
      return { scores = layer(given.features) }
    end, { features = lt.input({ "rows", 3 }) })
    local job = lt.job(function()
      graph:export_onnx(path)
    end)
    repeat
    until job:step(0)
    for _, part in ipairs({ layer.weight:to_bytes(), "features", "scores", "rows", "MatMul" }) do
      assert.truthy(files.read(path):find(part, 1, true))
    end
  end)

  it("names a node that it cannot express, and leaves an earlier file as it was", function()
    local path, count = scratch.file("model.onnx", "earlier"), lt.zeros({})
    local function refuses(f, ...)
      raises(function()
        lt.trace(f, lt.input({ 2, 2, 2 })):export_onnx(path)
      end, "onnx_spec.lua", ...)
      assert.equal("earlier", files.read(path))
    end
    refuses(lt.nn.Sequential(lt.nn.Dropout(0.5)), "(dropout in 0, traced at", "trace a module in eval mode")
    refuses(function(x)
      return x:argmax({ 1, 2 })
    end, "the node argmax_", "has no form in ONNX")
    refuses(function(x)
      return x * count:add_(1)
    end, "the node parameter_", "is written to")
  end)
end)
