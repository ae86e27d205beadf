local axis = require("lunatensor.plot.axis")
local files = require("lunatensor.util.files")
local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local shuffle = require("lunatensor.util.shuffle")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")
local training = require("spec.support.training")

local function ticks(range, parts)
  return table.concat(
    tables.map(axis.new(range, parts or 6).ticks, function(tick)
      return tick.text
    end),
    " "
  )
end

local function count(text, pattern)
  return select(2, text:gsub(pattern, ""))
end

describe("an axis", function()
  it("has round ticks, written with the digits that tell them apart", function()
    assert.equal("0.0 0.2 0.4 0.6 0.8 1.0", (ticks({ least = 0.03, most = 0.97, padded = true }):gsub("^0 ", "0.0 ")))
    assert.equal("-5 0 5 10 15", ticks({ least = -7, most = 18 }))
    assert.equal("1 2 3", ticks({ least = 1, most = 3, whole = true }))
    assert.equal("1000.1 1000.2 1000.3", ticks({ least = 1000.1, most = 1000.3 }, 2))
    assert.equal("0 2e-5 4e-5", ticks({ least = 0, most = 5e-5 }, 3))
    assert.equal("1e-5 0.0001 0.001 0.01 0.1", ticks({ least = 1e-5, most = 0.1, log = true }))
    assert.equal("1 2 5 10 20", ticks({ least = 1, most = 30, log = true }))
  end)

  it("has a few distinct ticks within any range", function()
    local draw = shuffle.generator(1)
    for _ = 1, 500 do
      local log, scale = draw(3) == 1, 10 ^ (draw(60) - 30)
      local least = (draw(2000) - (log and 0 or 1000)) * scale
      local found =
        axis.new({ least = least, most = least + (draw(100) - 1) * scale * 10 ^ (draw(12) - 6), log = log }, 6)
      local seen = {}
      assert.is_true(#found.ticks >= 1 and #found.ticks <= 11)
      for _, tick in ipairs(found.ticks) do
        assert.is_true(math.abs(found.place(tick.value) - 0.5) < 0.5001 and not seen[tick.text], tick.text)
        seen[tick.text] = true
      end
    end
  end)
end)

describe("a plot", function()
  it("draws a line through its points, and leaves a gap for one that is not finite", function()
    local svg = lt.plot({ a = { x = { 0, 5, 10 }, y = { 0, 3, 6 } }, b = lt.tensor({ 1, 1, 0 / 0, 2, 2 }) }):svg()
    assert.matches('<polyline points="23 316 303 166 583 16"', svg, 1, true)
    assert.equal(3, count(svg, "<polyline"))
  end)

  it("counts every value in a histogram, of a tensor of any shape", function()
    local found = lt.plot(lt.tensor({ { 1, 2 }, { 2, 5 } }), { kind = "histogram", bins = 2 }).figure.series[1]
    assert.same({ x = { 1, 3, 5 }, y = { 3, 1 } }, found)
  end)

  it("shades a heat map in a terminal", function()
    local options = { kind = "heatmap", row_labels = { "the", "king" }, column_labels = { "the", "king" } }
    local expected =
      " the │██████      │\nking │░░░░░░▒▒▒▒▒▒│\n       the   king\n      0 [ ·░▒▓█] 1"
    assert.equal(expected, tostring(lt.plot(lt.tensor({ { 1, 0 }, { 0.4, 0.6 } }), options)))
  end)

  it("keeps labels as text", function()
    local label = "</text>&%s\n\27[2J\255é"
    for _, plot in ipairs({
      lt.plot({ [label] = { 1, 2 } }, { title = label, x_label = label, y_label = label }),
      lt.plot({ { 1 } }, { kind = "heatmap", title = label, row_labels = { label }, column_labels = { label } }),
    }) do
      assert.matches("&lt;/text&gt;&amp;%s\\n\\x1b[2J\\xffé", plot:svg(), 1, true)
      assert.equal(count(plot:svg(), "<text"), count(plot:svg(), "</text>"))
      assert.is_true(utf8.len(plot:svg() .. tostring(plot)) > 0 and not (plot:svg() .. tostring(plot)):find("\27"))
    end
  end)

  it("can be drawn of nothing, of one value and of equal ones", function()
    for _, kind in ipairs({ "line", "points", "histogram", "heatmap" }) do
      for _, values in ipairs({ {}, { 0 }, { 7, 7 }, { 0 / 0 }, { 1e-310, 2e-310 }, { -1e299, 1e299 } }) do
        local plot = lt.plot(kind == "heatmap" and { values[1] and values or { 0 } } or values, { kind = kind })
        local text = plot:svg() .. tostring(plot)
        assert.is_nil(text:find("nan") or text:find("inf"), text)
      end
    end
  end)

  it("shows a run's losses, or other values of its log", function()
    local progress = training.net_trainer({ eval = training.points(5), eval_steps = 4, logging_steps = 2 }):train()
    local path = scratch.folder({}) .. "/accuracy.svg"
    progress:plot({ "eval_accuracy" }):save(path)
    assert.matches("a: loss\n *b: eval_loss$", tostring(progress:plot()))
    assert.matches(">eval_accuracy</text>", files.read(path))
  end)

  it("refuses what it cannot draw", function()
    for cause, arguments in pairs({
      ["holds 'a', which is no number"] = { { 1, "a" } },
      ["must have one axis, not 2"] = { lt.ones({ 2, 2 }) },
      ["has 2 values for 1 of x"] = { { 1, 2 }, { x = { 1 } } },
      ["log_y needs values above 0"] = { { 1, 0 }, { log_y = true } },
      ["'bins' does not go with kind = 'line'"] = { { 1 }, { bins = 2 } },
      ["row 2 has 1 values"] = { { { 1, 2 }, { 1 } }, { kind = "heatmap" } },
    }) do
      tensors.assert_raises(function()
        lt.plot(arguments[1], arguments[2])
      end, cause)
    end
    tensors.assert_raises(function()
      lt.plot({ 1 }):save("loss.png")
    end, "must end in .svg")
  end)
end)
