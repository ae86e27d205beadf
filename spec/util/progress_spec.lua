local process = require("spec.support.process")
local progress = require("lunatensor.util.progress")

describe("a progress bar", function()
  it("tells the amount, the rate and the time left", function()
    local download = progress.bar("weights", 90.9e6, { unit = "bytes" })
    assert.equal("weights  [#####...............] 25.0 MB/90.9 MB  2.5 MB/s  0:26 left", download:line(25e6, 10))
    local resumed = progress.bar("train", 4000, { first = 100 })
    local expected = "train  [#...................] 200/4000  loss 0.5  1.0 steps/s  1:03:20 left"
    assert.equal(expected, resumed:line(200, 100, "loss 0.5"))
  end)

  it("does without a total or a rate", function()
    assert.equal("rows  7  3.5 steps/s", progress.bar("rows"):line(7, 2))
    assert.equal("rows  0", progress.bar("rows", 0):line(0, 0))
  end)

  it("scales bytes", function()
    assert.same({ "999 B", "1.0 kB", "1.0 MB" }, { progress.bytes(999), progress.bytes(1000), progress.bytes(999999) })
  end)

  it("prints nothing unless standard error is a terminal", function()
    local output = process.run([[
      local bar = require("lunatensor.util.progress").bar("quiet", 2)
      require("lunatensor.util.files").wait(0.11)
      bar:update(1)
      bar:close()]])
    assert.equal("", output)
  end)
end)
