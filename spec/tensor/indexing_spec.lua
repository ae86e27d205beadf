--- What the table of PyTorch's cases cannot say: which results share elements, and what is refused.

local lt = require("lunatensor")
local tensors = require("spec.support.tensors")

local function grid()
  return lt.arange(6):to("float32"):reshape({ 2, 3 })
end

local function ids(list)
  return lt.tensor(list, "int64")
end

describe("indexing", function()
  it("gives views for positions and ranges, and copies for ids and masks", function()
    local x = grid()
    x[1][2] = 10
    x[{ {}, { 1, 3, 2 } }]:mul_(-1)
    x[ids({ 0 })]:fill_(99)
    x[x:gt(0)]:fill_(99)
    assert.same({ { 0, 10, -2 }, { -3, 4, -5 } }, x:totable())
  end)

  it("writes through a view by ids, where the last of repeats wins", function()
    local x = grid()
    x:transpose(1, 2)[ids({ 2, 0, 2 })] = lt.tensor({ { 7 }, { 8 }, { 9 } })
    assert.same({ { 8, 1, 9 }, { 8, 4, 9 } }, x:totable())
  end)

  it("reads a value before it writes over it", function()
    local x = lt.arange(5)
    x[{ { 2, 5 } }] = x[{ { 1, 4 } }]
    x[ids({ 4, 3, 2, 1, 0 })] = x
    assert.same({ 3, 2, 1, 0, 0 }, x:totable())
  end)

  it("takes sizes, and writes to the argument of a graph that serves every length", function()
    local graph = lt.trace(function(x)
      x[x:axis(1)] = x[{ { 1, -1, 2 } }]:sum()
      x[x:lt(1)] = -1
    end, lt.input({ "n" }))
    for _, expected in ipairs({ { -1 }, { -1, 1, 2 }, { -1, 1, 2, 3, 4, 6 } }) do
      local x = lt.arange(#expected):to("float32")
      graph(x)
      assert.same(expected, x:totable())
    end
  end)

  it("leaves names as fields", function()
    local x = grid()
    assert.is_nil(x.note)
    x.note = "mine"
    assert.same({ "mine" }, { x.note, grid().note })
  end)

  for message, key in pairs({
    ["there is no position 0"] = 0,
    ["axis 1 of [2, 3] has no position 3"] = 3,
    ["axis 2 of [2, 3] has no positions 2 to 4"] = { {}, { 2, 4 } },
    ["has only 2 axes"] = { 1, 1, 1 },
    ["or a mask, not 1.5"] = 1.5,
    ["or a mask, not true"] = true,
    ["or a mask, not a table"] = { axis = 1 },
    ["not 4 numbers"] = { { 1, 1, 1, 1 } },
    ["flip reverses an axis"] = { { 2, 1, -1 } },
    ["integer ids or be a bool mask, not float32"] = lt.zeros({ 1 }),
    ["the mask [3] doesn't fit [2, 3]"] = lt.zeros({ 3 }, "bool"),
    ["index 2 is out of range"] = ids({ 2 }),
    ["index -1 is out of range"] = ids({ -1 }),
    ["index 3 is out of range"] = { ids({ 0 }), ids({ 3 }) },
    ["cannot broadcast [2] with [3]"] = { ids({ 0, 0 }), ids({ 0, 0, 0 }) },
  }) do
    it("says at the caller's line, and changes nothing: " .. message, function()
      local x = grid()
      tensors.assert_raises(function()
        print(x[key])
      end, "indexing_spec.lua:", message)
      tensors.assert_raises(function()
        x[key] = 1
      end, "indexing_spec.lua:", message)
      assert.is_true(x:equal(grid()))
    end)
  end

  it("refuses a value that doesn't fit", function()
    for _, case in ipairs({
      { "int64 can hold, not 0.5", 1, 0.5 },
      { "must be a tensor, not a table", 1, { 1, 2 } },
      { "cannot write [2, 2] into [2]", 1, lt.zeros({ 2, 2 }) },
      { "cannot write [3, 2] into [1, 2]", ids({ 0 }), lt.zeros({ 3, 2 }) },
    }) do
      tensors.assert_raises(function()
        lt.zeros({ 2, 2 }, "int64")[case[2]] = case[3]
      end, "indexing_spec.lua:", case[1])
    end
  end)
end)
