local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")

local function texts(rows)
  return table.concat(tables.map(rows, function(row)
    return row.text
  end))
end

describe("a data set", function()
  local rows = lt.dataset({ "a", "b", "c", "d", "e" })

  it("maps and filters into new ones, and stays as it was", function()
    local doubled = rows:map(function(row, position)
      row.text = row.text:rep(position % 2 + 1)
    end)
    local long = doubled:filter(function(row)
      return #row.text > 1
    end)
    assert.same({ "aabccdee", "aaccee", "abcde" }, { texts(doubled), texts(long), texts(rows) })
    tensors.assert_raises(function()
      rows:map(function()
        return 3
      end)
    end, "row 1")
  end)

  it("shuffles by a seed", function()
    local shuffled = rows:shuffle({ seed = 1 })
    assert.equal(texts(shuffled), texts(rows:shuffle({ seed = 1 })))
    assert.not_equal(texts(shuffled), texts(rows:shuffle({ seed = 2 })))
    table.sort(shuffled, function(a, b)
      return a.text < b.text
    end)
    assert.equal("abcde", texts(shuffled))
  end)

  it("gives batches, with or without a short last one", function()
    for drop_last, expected in pairs({ [false] = { "ab", "cd", "e" }, [true] = { "ab", "cd" } }) do
      local found = {}
      for batch in rows:batches(2, { drop_last = drop_last }) do
        found[#found + 1] = texts(batch)
      end
      assert.same(expected, found)
    end
  end)

  it("has the classes false and true for boolean labels", function()
    assert.same({ "false", "true" }, lt.dataset({ { label = true }, { label = false } }):labels())
  end)
end)

describe("a data file", function()
  it("in CoNLL's format gives a row for each sentence", function()
    local path =
      scratch.file("a.conll", "-DOCSTART- -X- O\n\nMira NNP B-PER\nleft VBD O\n \n\nNew York\tNNP\tB-LOC\r\n")
    local expected =
      { { words = { "Mira", "left" }, labels = { "B-PER", "O" } }, { words = { "New York" }, labels = { "B-LOC" } } }
    assert.same(expected, tables.slice(lt.dataset(path), 1))
    assert.same({ "NNP", "VBD" }, lt.dataset(path, { columns = { words = 1, labels = 2 } }):labels())
    tensors.assert_raises(function()
      lt.dataset(scratch.file("b.conll", "Mira O\nleft\n"))
    end, "line 2", "1 cell")
  end)

  it("may have cells under unnamed columns that were not asked for", function()
    local path = scratch.file("a.csv", "v1,v2,,\nham,See you,,\nspam,A prize, box 12,\n")
    assert.same({ text = "A prize", label = "spam" }, lt.dataset(path, { columns = { text = "v2", label = "v1" } })[2])
  end)

  it("in Parquet's format says how to convert it, whatever its name", function()
    for _, name in ipairs({ "a.parquet", "a.csv" }) do
      tensors.assert_raises(function()
        lt.dataset(scratch.file(name, "PAR1\21\4\21"))
      end, "a Parquet file", "read_parquet")
    end
  end)
end)
