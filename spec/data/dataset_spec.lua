local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local shuffle = require("lunatensor.util.shuffle")
local tables = require("lunatensor.util.tables")

local ROWS = {
  { text = "Hello, friend!", label = "greet" },
  { text = "Où est le café… ?", label = "ask" },
  { text = "Good day", label = "greet" },
}
local BODY = '"Hello, friend!",greet\nOù est le café… ?,ask\nGood day,greet\n'
local CSV = "text,label\n" .. BODY
local TSV = "text\tlabel\nHello, friend!\tgreet\nOù est le café… ?\task\nGood day\tgreet\n"
local OBJECTS = {
  '{"text": "Hello, friend!", "label": "greet"}',
  '{"text": "Où est le café… ?", "label": "ask"}',
  '{"Text": "Good day", " LABEL ": " greet "}',
}
local BY_NAME, BY_NUMBER = { columns = { text = "text", label = "label" } }, { columns = { text = 1, label = 2 } }

local function read(name, bytes, options)
  return tables.slice(lt.dataset(scratch.file(name, bytes), options), 1)
end

local function refuses(message, ...)
  local arguments = table.pack(...)
  assert.error_matches(function()
    read(table.unpack(arguments, 1, arguments.n))
  end, message, 1, true)
end

local function field(rows, name)
  return tables.map(rows, function(row)
    return row[name]
  end)
end

--- UTF-16 or UTF-32, for text without surrogates.
local function widen(text, unit)
  return (text:gsub(utf8.charpattern, function(character)
    return unit:pack(utf8.codepoint(character))
  end))
end

describe("a delimited file", function()
  for form, bytes in pairs({
    ["nothing odd"] = CSV,
    ["a byte-order mark"] = "\u{FEFF}" .. CSV,
    ["UTF-16"] = widen("\u{FEFF}" .. CSV:gsub("\n", "\r\n"), "<I2"),
    ["big-endian UTF-16"] = widen("\u{FEFF}" .. CSV, ">I2"),
    ["UTF-16 and no mark"] = widen(CSV, "<I2"),
    ["UTF-32"] = widen("\u{FEFF}" .. CSV, "<I4"),
    ["Windows-1252"] = CSV:gsub("ù", "\xF9"):gsub("é", "\xE9"):gsub("…", "\x85"),
    ["carriage returns"] = CSV:gsub("\n", "\r"),
    ["doubled carriage returns"] = CSV:gsub("\n", "\r\r\n"),
    ["no last line end"] = CSV:sub(1, -2),
    ["Ctrl-Z"] = CSV .. "\26",
    ["tabs"] = TSV,
    ["semicolons"] = TSV:gsub("\t", ";"),
    ["a declared delimiter"] = "sep=|\n" .. TSV:gsub("\t", "|"),
    ["every cell quoted"] = TSV:gsub("[^\t\n]+", '"%0"'):gsub("\t", ","),
    ["a title"] = "Intents\n\n" .. CSV,
    ["a padded title"] = "Intents,\n,\n" .. CSV,
    ["a title with a comma"] = "Intents, second draft\n" .. CSV,
    ["empty rows"] = "\n" .. CSV:gsub("\n", "\n,\n \n"),
    ["empty columns on the right"] = CSV:gsub("\n", ",,\n"),
    ["names in another case, with spaces"] = " Text , LABEL\u{A0}\n" .. BODY,
    ["spaces after its commas"] = CSV:gsub(",(%l)", ", %1"),
    ["its header repeated"] = CSV:gsub("Good", "\u{FEFF}text,label\nGood"),
  }) do
    it("gives the clean rows with " .. form, function()
      assert.same(ROWS, read("rows.csv", bytes))
      assert.same(ROWS, read("rows.csv", bytes, BY_NAME))
      assert.same(ROWS, read("rows.csv", bytes, BY_NUMBER))
    end)
  end

  it("needs no header", function()
    assert.same(ROWS, read("rows.csv", BODY))
    assert.same(ROWS, read("rows.csv", BODY, BY_NUMBER))
    assert.same({ { text = "a", pair = "b", label = "1" } }, read("rows.tsv", "a\tb\t1"))
    assert.same({ { text = "text", label = "label" } }, read("rows.csv", "text,label", { header = false }))
    refuses("say what the columns are", "rows.tsv", "spam\tYou have won a prize!\nspam\tClick here.")
  end)

  it("leaves out empty columns, and the index that pandas writes", function()
    assert.same(ROWS, read("rows.csv", (CSV:gsub("[^\n]+", ",%0"))))
    assert.same({ { text = "a", label = "b" } }, read("rows.csv", ",text,label\n0,a,b"))
    refuses("column 1 is empty", "rows.csv", CSV:gsub("[^\n]+", ",%0"), BY_NUMBER)
    refuses("column 'text' is empty", "rows.csv", "text,label\n,a", BY_NAME)
  end)

  it("finds columns by name in any script and order", function()
    local options = { columns = { text = "énoncé", label = "Метка" } }
    assert.same({ { text = "a", label = "b" } }, read("rows.csv", "МЕТКА;id;ÉNONCÉ\nb;1;a", options))
    refuses("line 1: no column 'lable' among 'text', 'label' (did you mean 'label'?)", "rows.csv", CSV, {
      columns = { label = "lable" },
    })
    refuses("two columns are named 'text'", "rows.csv", "text,text,label\na,b,c", BY_NAME)
    refuses("column 2 has the name of another", "rows.csv", "text,Text\na,b")
  end)

  it("asks when a header or a delimiter is in doubt", function()
    refuses("line 1: cannot tell whether this is a header", "rows.csv", "hi,greet\nbye,leave")
    refuses("line 1: cannot tell whether this is a header", "rows.csv", "hi,a\nbye,b\nciao,b", BY_NUMBER)
    assert.equal(1, #read("rows.csv", "hi,greet\nbye,leave", { header = true }))
    refuses("both ',' and ';' could be the delimiter", "rows.csv", "a, b;c\nd, e;c")
    assert.same({ "a, b", "d, e" }, field(read("rows.csv", "a, b;c\nd, e;c", { delimiter = ";" }), "text"))
  end)

  it("keeps quoted line breaks, doubled quotes and the spaces of a text", function()
    local expected = { { text = 'say\n\n"hi"', label = "a" }, { text = " b ", label = "c" } }
    assert.same(expected, read("rows.csv", 'text,label\r\n"say\r\n\r\n""hi""",a\r\n b , c '))
    assert.same(expected, read("rows.tsv", 'text\tlabel\n"say\n\n""hi"""\ta\n b \tc'))
    assert.same({ '"Hi" he said', 'a 6" nail' }, field(read("rows.csv", '"Hi" he said,0\na 6" nail,1'), "text"))
  end)

  it("never lets a TSV's stray quotes join rows", function()
    local texts = { '"it opens', "nothing", 'it closes"', '"whole"', '"part" of it', '"' }
    assert.same(texts, field(read("rows.tsv", table.concat(texts, "\t0\n") .. "\t1"), "text"))
    local swapped = read("rows.tsv", "0\t" .. table.concat(texts, "\n1\t"), { columns = { text = 2 } })
    assert.same(texts, field(swapped, "text"))
    assert.same({ '"a"' }, field(read("rows.tsv", '"a"\t1', { quotes = false }), "text"))
  end)

  it("names the line of a row that does not fit", function()
    refuses("line 4: 3 cells, but the header has 2: put quotes", "rows.csv", 'text,label\n"a\nb",c\nd,e,f')
    refuses("line 5: 1 cell, but the header has 2", "rows.csv", CSV .. "cut sho")
    refuses("line 1: 1 cell, but most rows have 2", "rows.csv", "Title\n" .. BODY)
    refuses("line 5: a quote is never closed", "rows.csv", CSV .. 'a,"cut sho')
    refuses("line 2: a quoted cell is not closed", "rows.csv", 'text,label\n"a,b\n' .. BODY)
    refuses("line 5: the label is empty", "rows.csv", CSV .. "Total,")
    refuses("line 1: this looks like a row, but the header is on line 2", "rows.csv", "Hi,greet\n" .. CSV, BY_NAME)
    refuses("line 1: more than 16384 cells", "rows.csv", (","):rep(20000))
  end)

  it("reads numbers with either decimal mark, and keeps labels and codes as text", function()
    local expected = { { id = "007", count = 3, label = "1", score = 2.5 }, { id = "8", label = "0", score = -1234.5 } }
    assert.same(expected, read("rows.csv", "id,count,label,score\n007,3,1,2.5\n8,,0,-1.2345e3"))
    assert.same(expected, read("rows.csv", "id;count;label;score\n007;3;1;2,5\n8;;0;-1.234,5"))
    assert.equal("integer", math.type(read("rows.csv", "text,n\na,3")[1].n))
    assert.same({ 2.5, 0.25 }, field(read("rows.csv", "one;2,5\ntwo;0,25", { numbers = { "label" } }), "label"))
    refuses("option 'numbers' names 'size'", "rows.csv", CSV, { numbers = { "size" } })
  end)

  it("refuses a number that could be read two ways", function()
    refuses("line 2: '1,234' in the column for 'score' could be read two ways", "rows.tsv", "text\tscore\na\t1,234")
    assert.equal(1.234, read("rows.tsv", "text\tscore\na\t1,234", { decimal = "," })[1].score)
    assert.equal(1234, read("rows.tsv", "text\tscore\na\t1,234", { decimal = "." })[1].score)
    assert.equal(1.234, read("rows.tsv", "text\tscore\na\t1,234\nb\t2,5")[1].score)
    refuses("line 3: '2.5' in the column for 'score' has another decimal mark", "rows.csv", "text;score\na;1,5\nb;2.5")
    refuses("line 2: 'n/a' in the column for 'score' is not a number", "rows.csv", "text,score\na,n/a")
  end)

  it("gives back whatever cells were written", function()
    local draw, pieces = shuffle.generator(1), { "a", "é", " ", '"', ",", ";", "\n", "|", "1" }
    for _ = 1, 200 do
      local delimiter, rows = ({ ",", ";", "\t" })[draw(3)], {}
      local lines = { "text" .. delimiter .. "label" }
      for i = 1, draw(8) do
        local cell = table.concat(tables.map(shuffle.permutation(draw(6)), function()
          return pieces[draw(#pieces)]
        end))
        rows[i] = { text = cell, label = "x" }
        lines[i + 1] = (cell:find('["\n' .. delimiter .. "]") and '"' .. cell:gsub('"', '""') .. '"' or cell)
          .. (delimiter .. "x")
      end
      assert.same(rows, read("rows.csv", table.concat(lines, "\r\n"), BY_NAME))
    end
  end)
end)

describe("a JSON file", function()
  it("may hold a list, a wrapped list or a row a line, under either name", function()
    local list, lines = "[\n" .. table.concat(OBJECTS, ",\n") .. "\n]", table.concat(OBJECTS, "\r\n\r\n")
    for _, name in ipairs({ "rows.json", "rows.jsonl" }) do
      assert.same(ROWS, read(name, list))
      assert.same(ROWS, read(name, "\u{FEFF}" .. lines, BY_NAME))
    end
    assert.same(ROWS, read("rows.json", '{"version": 1, "data": ' .. list .. "}"))
    refuses("but holds several: test, train", "rows.json", '{"train": ' .. list .. ', "test": ' .. list .. "}")
  end)

  it("keeps types and nesting", function()
    local rows = read("rows.jsonl", '{"messages": [{"role": "user"}], "label": 1, "score": "2,5"}\n"plain"')
    assert.same({ { messages = { { role = "user" } }, label = 1, score = 2.5 }, { text = "plain" } }, rows)
    assert.same({ { text = "a", label = 0 } }, read("rows.json", '[["a", 0]]', BY_NUMBER))
  end)

  it("says where a row is wrong", function()
    refuses("line 3: not valid JSON", "rows.jsonl", OBJECTS[1] .. '\n\n{"text": ')
    refuses("line 1: not valid JSON", "rows.jsonl", '{"text": "a", "text": "b"}')
    refuses("line 2: no column 'label' among 'text'", "rows.jsonl", OBJECTS[1] .. '\n{"text": "a"}', BY_NAME)
    refuses("line 1: no column 'b'", "rows.jsonl", OBJECTS[1], { columns = { pair = "b" } })
    refuses("row 2: a row must have fields, or be a string, not 7", "rows.json", '["a", 7]')
    refuses("row 1: the row is a list", "rows.json", '[["a", 0]]')
  end)
end)

describe("a data file", function()
  it("of plain text has a row for each line that is not blank", function()
    assert.same({ { text = 'a, "b' }, { text = "c\td" } }, read("rows.txt", 'a, "b\r\n \r\nc\td'))
  end)

  it("is read by its name's ending, or by the options", function()
    assert.same(ROWS, read("ROWS.CSV", CSV))
    assert.same(ROWS, read("rows.txt", TSV, BY_NAME))
    assert.same(ROWS, read("rows", CSV, { format = "csv" }))
    refuses("give the option 'format'", "rows.dat", CSV)
    refuses("option 'header' does not apply to the format json", "rows.json", "[]", { header = true })
    refuses("did you mean 'columns'", "rows.csv", CSV, { column = {} })
    refuses("without a header, the column for 'label'", "rows.csv", CSV, tables.merge(BY_NAME, { header = false }))
  end)

  it("keeps characters and line ends whole across the pieces in which it is converted", function()
    for padding = 1, 7 do
      local rows = read("rows.csv", ("x"):rep(padding) .. '\r\n"' .. ("🦙a\r\n"):rep(3000) .. '"', { header = true })
      assert.equal(("🦙a\n"):rep(3000), select(2, next(rows[1])))
    end
  end)

  it("is refused if its encoding is in doubt", function()
    refuses("line 5: not valid UTF-8", "rows.csv", CSV .. "caf\xE9,a")
    refuses("line 2: not valid UTF-8", "rows.txt", "да\n\xD0")
    refuses("line 1: not valid UTF-16LE", "rows.txt", "\xFF\xFEa\0b")
    refuses("line 2: a zero byte", "rows.txt", "abc\n\0")
    refuses("unknown encoding 'runes'", "rows.txt", "a", { encoding = "runes" })
    assert.equal("да", read("rows.txt", "\xE4\xE0", { encoding = "Windows-1251" })[1].text)
    assert.equal("«été\u{A0}»", read("rows.txt", "\xAB\xE9t\xE9\xA0\xBB")[1].text)
  end)

  it("is refused if it is empty, or something else", function()
    for _, name in ipairs({ "rows.csv", "rows.tsv", "rows.json", "rows.jsonl", "rows.txt" }) do
      refuses("has no rows", name, "\n")
    end
    refuses("has no rows", "rows.csv", "text,label\n")
    refuses("a spreadsheet or a zip archive", "rows.csv", "PK\3\4\0")
  end)

  it("is read a little at a time in a job", function()
    local path, steps = scratch.file("rows.csv", CSV .. BODY:rep(100)), 1
    local job = lt.job(function()
      return lt.dataset(path)
    end)
    while not job:step(0) do
      steps = steps + 1
    end
    assert.equal(303, #job:result())
    assert.is_true(steps > 303)
  end)
end)

describe("a data set", function()
  local function labelled(labels)
    return lt.dataset(tables.map(labels, function(label)
      return { label = label }
    end))
  end

  it("wraps a list without changing it", function()
    local rows = lt.dataset(ROWS)
    assert.is_true(tables.is_list(rows))
    assert.equal(ROWS[2], rows[2])
    assert.is_nil(getmetatable(ROWS))
    assert.same({ text = "a" }, lt.dataset({ "a" })[1])
    assert.same({ text = "ask" }, lt.dataset(ROWS, { columns = { text = "label" } })[2])
    assert.error_matches(function()
      lt.dataset({ text = "a" })
    end, "must be a path or a list")
  end)

  it("prints its size, its fields and any title that it passed", function()
    assert.equal("dataset of 3 rows (label, text)", tostring(lt.dataset(ROWS)))
    assert.matches("title and the header on line 2$", tostring(lt.dataset(scratch.file("rows.csv", "Title\n" .. CSV))))
  end)

  it("lists its labels in order", function()
    assert.same({ "Z", "a", "é" }, labelled({ "é", "a", "Z", "a" }):labels())
    assert.same({ 0, 2, 10 }, labelled({ 10, 0, 2.0 }):labels())
    assert.same({ "B", "O" }, lt.dataset({ { words = { "a", "b" }, labels = { "O", "B" } } }):labels())
    assert.error_matches(function()
      labelled({ "a", 1 }):labels()
    end, "row 2 mixes names with ids")
    assert.error_matches(function()
      labelled({ 0.5 }):labels()
    end, "a name or an integer, not 0.5")
    assert.error_matches(function()
      lt.dataset({ "a" }):labels()
    end, "row 1 has no label, only text")
  end)

  it("splits into two that hold each row once, by the seed alone", function()
    local rows = labelled(shuffle.permutation(50))
    local train, eval = rows:split(0.9, { seed = 1 })
    assert.same({ 45, 5 }, { #train, #eval })
    assert.same(rows:labels(), lt.dataset(tables.extend(tables.slice(train, 1), eval)):labels())
    assert.same(train, (rows:split(0.9, { seed = 1 })))
    assert.not_same(train, (rows:split(0.9)))
  end)

  it("leaves a side empty only if asked to", function()
    assert.equal(2, #lt.dataset(ROWS):split(0.99))
    assert.equal(1, #lt.dataset(ROWS):split(0.01))
    assert.equal(3, #lt.dataset(ROWS):split(1))
    assert.error_matches(function()
      lt.dataset({ "a" }):split(0.5)
    end, "2 rows or more")
    assert.error_matches(function()
      lt.dataset(ROWS):split(90)
    end, "from 0 to 1")
  end)
end)

describe("the example intents", function()
  it("are distinct, and spread evenly over 8 labels", function()
    local rows = lt.dataset("examples/intents.csv", { columns = { text = "utterance", label = "intent" } })
    local seen, counts = {}, {}
    for _, row in ipairs(rows) do
      assert.is_nil(seen[row.text:lower()])
      seen[row.text:lower()], counts[row.label] = true, (counts[row.label] or 0) + 1
    end
    assert.same(
      { 50, 50, 50, 50, 50, 50, 50, 50 },
      tables.map(rows:labels(), function(name)
        return counts[name]
      end)
    )
  end)
end)
