local lt = require("lunatensor")
local process = require("spec.support.process")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tiny = require("spec.support.tiny")
local training_labels = require("lunatensor.cli.training_labels")

local function train(path, folder, ...)
  local words =
    { process.BUILD .. "/bin/lunatensor", "train", tiny.folder("encoder"), path, "-o", folder, "--max-steps", "1", ... }
  return process.start(table.concat(tables.map(words, process.quote), " "))()
end

describe("the labels of a file", function()
  it("are classes, in the order of their size if they are integers, unless they have fractions", function()
    for _, case in ipairs({
      { { 10, -1, 2 }, { "-1", "2", "10" }, "10" },
      { { true, false }, { "false", "true" }, "true" },
      { { "b", "a" }, { "a", "b" }, "b" },
      { { { 3 }, { 3, 17 } }, { "3", "17" }, { "3" } },
      { { { 0, 1 }, { 1, 1 } }, { 0, 1 }, { 0, 1 } },
      { { "0.5", "4" }, { "score" }, 0.5 },
      { { "1", "5" }, { "score" }, 1, "scores" },
      { { 0.5, 4 }, { "4", "0.5" }, "0.5", "classes" },
    }) do
      local rows = lt.dataset(tables.map(case[1], function(label)
        return { label = label }
      end))
      local labels, convert = training_labels.choose(rows, "label", case[4])
      assert.same({ case[2], case[3] }, { labels, convert(rows)[1].label })
    end
  end)
end)

describe("lunatensor train", function()
  it("has the flags that its errors ask for", function()
    local path, folder = scratch.file("rows.data", '"good day;greeting\nget out;threat\n'), scratch.path()
    local flags = {}
    for _, asked in ipairs({ { "--format", "csv" }, { "--no-quotes" }, { "--no-header" } }) do
      local output = train(path, folder, table.unpack(flags))
      assert.matches(asked[1], output, 1, true)
      tables.extend(flags, asked)
      if asked[1] == "--format" then tables.extend(flags, { "--delimiter", ";" }) end
    end
    assert.matches("steps: 1", (train(path, folder, table.unpack(flags))))
    assert.same({ "greeting", "threat" }, lt.load(folder).labels)
    assert.matches("--overwrite-output-dir", train(path, folder, table.unpack(flags)), 1, true)
  end)

  it("trains an adapter for tagging on a CoNLL file, whose folder opens with its labels", function()
    local folder = scratch.path()
    assert.matches("steps: 1", (train(scratch.file("a.conll", "Mira B-PER\nleft O\n"), folder, "--lora", "2")))
    local model = lt.load(folder)
    assert.same({ "token_classification", { "B-PER", "O" } }, { model.head, model.labels })
  end)
end)
