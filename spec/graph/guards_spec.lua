local lt = require("lunatensor")
local scope = require("lunatensor.tensor.scope")
local tensors = require("spec.support.tensors")

local close, raises = tensors.assert_close, tensors.assert_raises

describe("the guards", function()
  it("find that a graph's argument is an alias, inside another trace too", function()
    local state = lt.ones({ 2 })
    local held = lt.trace(function(x)
      state:add_(1)
      return x * 1
    end, lt.input({ 1 }))
    raises(lt.compile(function() return held(state:slice(1, 1, 1)) end), "shares its elements")
    local passed = lt.trace(function(x, y) return x:add_(1) + y end, lt.input({ 2 }), lt.input({ 2 }))
    raises(lt.compile(function() return passed(state:view({ 2 }), state) end), "shares its elements")
  end)

  it("keep a dynamic size within the dtype that it is stored in", function()
    local fill = lt.compile(function(n) return lt.full({}, n, "uint8") end)
    local count = lt.compile(function(n) return lt.arange(n, "uint8") end)
    close({ fill(lt.size(255)), count(lt.size(0)), count(lt.size(256)):max() }, { 255, {}, 255 })
    raises(function() fill(lt.size(300)) end, "uint8 can hold, not 300")
    raises(function() count(lt.size(257)) end, "uint8 can hold, not 256")
  end)
end)
