local files = require("lunatensor.util.files")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local process = require("spec.support.process")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tiny = require("spec.support.tiny")

local COMMAND = files.real_path(process.BUILD .. "/bin/lunatensor")

-- Runs it in another folder, offline, with nothing on Lua's paths. Gives its output, its status and its complaints.
local function run(words, input)
  local folder = scratch.folder({ input = input or "" })
  local form = "cd %s && env -u LUA_PATH -u LUA_CPATH HF_HUB_OFFLINE=1 %s %s <input 2>errors"
  local command = form:format(folder, COMMAND, table.concat(tables.map(words, process.quote), " "))
  local output, status = process.start(command .. "; printf ' %d' $?")():match("^(.*) (%d+)$")
  return output, tonumber(status), files.read(files.join(folder, "errors"))
end

local function output_of(words, input)
  local output, status, complaints = run(words, input)
  assert.same({ 0, "" }, { status, complaints })
  return output
end

local function json_lines(words, input)
  local values = {}
  for line in output_of(tables.extend(words, { "--json" }), input):gmatch("[^\n]+") do
    values[#values + 1] = json.decode(line)
  end
  return values
end

describe("the command", function()
  it("has help for itself and for each subcommand", function()
    local help = output_of({ "--help" })
    for name in ("repl generate chat embed classify train trace download info"):gmatch("%S+") do
      assert.matches("\n   " .. name .. " ", help)
      assert.matches("^Usage: lunatensor " .. name, output_of({ name, "--help" }))
    end
    assert.equal("lunatensor " .. lt.info().version .. "\n", output_of({ "--version" }))
  end)

  it("gives one line and status 2 for bad usage, and status 1 for a failure", function()
    for _, case in ipairs({
      { 2, "unknown command 'genrate' Did you mean 'generate'", "genrate" },
      { 2, "missing argument 'model'", "embed" },
      { 2, "expected a positive integer, not '1.5'", "generate", ".", "-n", "1.5" },
      { 1, "there is no folder './absent'", "classify", "./absent", "text" },
      { 1, "classify: needs a model with the head", "classify", tiny.folder("chat"), "text" },
    }) do
      local output, status, complaints = run(tables.slice(case, 3))
      assert.same({ "", case[1] }, { output, status })
      assert.matches("^lunatensor: " .. case[2] .. "[^\n]*\n$", complaints)
    end
  end)

  it("fails if its output cannot be written", function()
    local output, succeeded = process.start(("(%s info >/dev/full)"):format(COMMAND))()
    assert.is_false(succeeded)
    assert.matches("cannot write to standard output", output)
  end)

  it("generates what the library does, from an argument or from standard input", function()
    local model = lt.load(tiny.folder("chat"))
    local reply = model:generate("two\nlines", { max_new_tokens = 5 })
    assert.equal(reply.text .. "\n", output_of({ "generate", tiny.folder("chat"), "two\nlines", "-n", "5" }))
    assert.same(tables.merge(reply), json_lines({ "generate", tiny.folder("chat"), "-n", "5" }, "two\nlines\n")[1])
    local beams = json_lines({ "generate", tiny.folder("chat"), "a", "-n", "3", "--num-beams", "2" })[1]
    assert.same(model:generate("a", { max_new_tokens = 3, num_beams = 2 }).ids, beams.ids)
    assert.matches("^[xy]\n$", output_of({ "generate", tiny.folder("chat"), "a", "--choice", "x", "--choice", "y" }))
  end)

  it("reads piped text as it reads a data file, and keeps a blank line's place", function()
    local function embed(input)
      return output_of({ "embed", tiny.folder("chat") }, input)
    end
    local expected, wide = embed("café\nshut\n"), ("caf\233\r\nshut"):gsub(".", "%0\0")
    for _, input in ipairs({ "\239\187\191café\rshut\r", "caf\233\r\nshut\r\n", "\255\254" .. wide }) do
      assert.equal(expected, embed(input))
    end
    assert.equal(expected:gsub("\n", "\n\n", 1), embed("café\n\nshut\n"))
  end)

  it("prints a label as one harmless field, and no verdict or JSON for a NaN", function()
    local model, folder = lt.load(tiny.folder("classifier"), { labels = { "a\27[2J\n\tb\194\155" } }), scratch.path()
    model:save(folder)
    assert.matches("^a\\u001b%[2J\\n\\tb\\u009b\t[%d.]+\n$", output_of({ "classify", folder, "a" }))
    assert.equal(model.labels[1], json_lines({ "classify", folder, "a" })[1].label)
    model.classifier.bias:fill_(0 / 0)
    model:save(folder)
    assert.same({ "", 1 }, tables.slice({ run({ "classify", folder, "a", "--json" }) }, 1, 2))
  end)

  it("samples alike for one seed", function()
    local function sample(seed)
      return output_of({ "generate", tiny.folder("chat"), "a", "-n", "9", "-t", "1", "--seed", seed })
    end
    local first = sample("1")
    assert.equal(first, sample("1"))
    assert.not_equal(first, sample("2"))
  end)

  it("chats a line a turn", function()
    local chat = lt.load(tiny.folder("chat")):chat({ system = "Be brief." })
    local replies = json_lines({ "chat", tiny.folder("chat"), "--system", "Be brief.", "-n", "4" }, "one\r\n\ntwo")
    assert.equal(2, #replies)
    assert.same(chat:say("one", { max_new_tokens = 4 }).ids, replies[1].ids)
    assert.same(chat:say("two", { max_new_tokens = 4 }).ids, replies[2].ids)
  end)

  it("embeds and classifies each line, an empty one too", function()
    local texts = { "a sword", "", "a blade" }
    local vectors = json_lines({ "embed", tiny.folder("encoder") }, "a sword\n\na blade\n")
    assert.same(
      texts,
      tables.map(vectors, function(line)
        return line.text
      end)
    )
    assert.same(lt.load(tiny.folder("encoder")):embed(texts):totable()[3], lt.tensor(vectors[3].embedding):totable())
    local best = lt.load(tiny.folder("classifier")):classify("a sword")
    assert.equal(
      ("%s\t%.4f\n"):format(best.label, best.score),
      output_of({ "classify", tiny.folder("classifier"), "a sword" })
    )
  end)

  it("trains a classifier from a CSV file, and saves it", function()
    local data, folder =
      scratch.file("rows.csv", "said,kind\n" .. ("good day,greeting\nget out,threat\n"):rep(8)), scratch.path()
    local words =
      { "train", tiny.folder("encoder"), data, "-o", folder, "--column", "text=said", "--column", "label=2" }
    local result =
      json_lines(tables.extend(words, { "--eval-fraction", "0.25", "--epochs", "15", "--learning-rate", "0.01" }))[1]
    assert.same({ 1, 30 }, { result.accuracy, result.steps })
    assert.equal("threat", lt.load(folder):classify("get out").label)
  end)

  it("trains an adapter, and generates with it", function()
    local data, folder = scratch.file("lines.txt", "one two three\n"), scratch.path()
    assert.matches(
      "steps: 3",
      output_of({ "train", tiny.folder("chat"), data, "-o", folder, "--lora", "2", "--learning-rate", "0.2" })
    )
    local model, options = lt.load(tiny.folder("chat")), { max_new_tokens = 8 }
    local plain, adapted = model:generate("one", options), model:load_adapter("new", folder):generate("one", options)
    assert.not_same(plain.ids, adapted.ids)
    assert.same(
      adapted.ids,
      json_lines({ "generate", tiny.folder("chat"), "one", "-n", "8", "--adapter", folder })[1].ids
    )
  end)

  it("puts a classifier's adapter, with its head and labels, on a base that has moved", function()
    local base, moved, folder = scratch.folder(tiny.buffers("encoder")), scratch.path(), scratch.path()
    local data = scratch.file("rows.csv", "text,label\ngood day,greeting\nget out,threat\na sword,trade\n")
    local trained = json_lines({ "train", base, data, "-o", folder, "--lora", "2", "--learning-rate", "0.05" })[1]
    assert.equal(json.decode(files.read(folder .. "/run/log.jsonl")).loss, trained.train_loss)
    local before = output_of({ "classify", folder, "get out", "--json" })
    assert(os.rename(base, moved))
    assert.matches("is an adapter for '.*', which is not there", (select(3, run({ "classify", folder, "get out" }))))
    assert.equal(before, output_of({ "classify", moved, "get out", "--json", "--adapter", folder }))
  end)

  it("takes --adapter in place of the one that a folder was saved with", function()
    local model, saved, other = lt.load(tiny.folder("chat")), scratch.path(), scratch.path()
    model:add_adapter("first"):save(saved)
    for _, weight in model:add_adapter("second"):trainable_parameters() do
      weight:normal_(0, 0.5)
    end
    model:save_adapter("second", other)
    local ids = model:generate("one", { max_new_tokens = 8 }).ids
    assert.not_same(ids, json_lines({ "generate", saved, "one", "-n", "8" })[1].ids)
    assert.same(ids, json_lines({ "generate", saved, "one", "-n", "8", "--adapter", other })[1].ids)
  end)

  it("reads a schema or a grammar in the encodings of a data file", function()
    local utf16 = "\255\254" .. ('{"const": "caf\233"}\r\n'):gsub(".", "%0\0")
    assert.equal(
      '"café"\n',
      output_of({ "generate", tiny.folder("chat"), "one", "--schema", scratch.file("a.json", utf16) })
    )
    local grammar = scratch.file("a.gbnf", 'root ::= "caf\233"\r\n')
    assert.equal("café\n", output_of({ "generate", tiny.folder("chat"), "one", "--grammar", grammar }))
  end)

  it("traces to text, JSON, Graphviz and a folder", function()
    local folder = scratch.path()
    local nodes = json_lines({ "trace", tiny.folder("encoder"), "-o", folder })
    assert.equal(#lt.load_graph(folder).nodes, #nodes)
    local ops = tables.map(nodes, function(node)
      return node.op
    end)
    assert.same({ "batch", "length", 64 }, nodes[tables.find(ops, "gelu")].shape)
    assert.matches("^digraph", output_of({ "trace", tiny.folder("encoder"), "--dot" }))
    assert.matches("attention", output_of({ "trace", tiny.folder("chat"), "--optimize", "--input", "input_ids" }))
  end)

  it("tells where a model is, what it needs, and what the library runs on", function()
    assert.equal(tiny.folder("chat") .. "\n", output_of({ "download", tiny.folder("chat") }))
    assert.equal(lt.estimate(tiny.folder("chat")).weights, json_lines({ "info", tiny.folder("chat") })[1].weights)
    assert.equal(lt.info().isa, json_lines({ "info" })[1].isa)
  end)

  it("stops a long call at Ctrl-C, in a job too, each time", function()
    local code = [[
      function interrupted(work)
        local me = io.open("/proc/self/stat"):read("n")
        io.popen("sleep 0.1; kill -INT " .. me)
        return select(2, pcall(work))
      end
      wide = lt.ones({ 1, 1 }):expand({ 2 ^ 23, 2 ^ 23 })
      interrupted(function() wide:sum(2) end)
      interrupted(function() lt.job(function() wide:sum(2) end):step(math.huge) end)
      lt.ones({ 2 }):sum():item() + 0.5
    ]]
    assert.equal('"interrupted"\n"interrupted"\n2.5\n', output_of({ "repl" }, code))
  end)
end)

describe("the REPL", function()
  it("has lt, prints values, keeps locals, and waits for the end of a statement", function()
    local input = 'local x = lt.ones({ 2 })\nfor _ = 1, 2 do\n  x = x * 1.5\nend\nx:totable(), "a\\n", nil\n1 +\n2\n'
    assert.equal('{ 2.25, 2.25 }\t"a\\n"\tnil\n3\n', output_of({ "repl" }, input))
  end)

  it("stops a piped script at its first error", function()
    assert.same({ "1\n", 1, "lunatensor: no\n" }, { run({ "repl" }, '1\nerror("no")\n2\n') })
    assert.equal(1, select(2, run({ "repl" }, "if true then")))
  end)
end)
