-- `lunatensor quantize` and `lunatensor download`, and the files of both on a fake Hub.

local environment = require("spec.support.environment")
local fake_hub = require("spec.support.fake_hub")
local files = require("lunatensor.util.files")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local process = require("spec.support.process")
local scratch = require("spec.support.scratch")
local server = require("spec.support.server")
local tables = require("lunatensor.util.tables")
local tiny = require("spec.support.tiny")

describe("lunatensor quantize", function()
  local function run(...)
    local words = tables.map({ process.BUILD .. "/bin/lunatensor", "quantize", ... }, process.quote)
    local output, succeeded = process.start(table.concat(words, " "))()
    assert(succeeded, output)
    return output
  end

  it("writes a packed model, and reports its size and a divergence that calibration lessens", function()
    local folder = scratch.path()
    local plain = json.decode(run(tiny.folder("chat"), "-o", folder, "--eval", "LICENSE", "--json"))
    local fitted =
      json.decode(run(tiny.folder("chat"), "-o", folder, "--eval", "LICENSE", "--calibration", "LICENSE", "--json"))
    assert.is_true(0 < fitted.kl_divergence and fitted.kl_divergence < plain.kl_divergence)
    assert.is_true(fitted.bytes > files.size(folder .. "/model.safetensors"))
    assert.equal("int4", lt.load(folder).precision)
  end)

  it("names the file that has no text", function()
    for _, flag in ipairs({ "--eval", "--calibration" }) do
      assert.error_matches(function()
        run(tiny.folder("chat"), "-o", scratch.path(), flag, scratch.file("blank.txt", " \n"))
      end, "blank.txt has no text")
    end
  end)

  it("takes an encoder, and measures on a text of its own", function()
    local output = run(tiny.folder("classifier"), "-o", scratch.path(), "--precision", "int8", "--quantize-embeddings")
    assert.matches(
      " kB in int8\nRelative error of the hidden states from the original: 0%.0%d+, over %d+ tokens\n$",
      output
    )
  end)
end)

describe("a repository on the Hub", function()
  local hub, snapshot

  local function push(contents)
    hub = fake_hub.start("org/model")
    local variables = { HF_ENDPOINT = hub.front.url, HF_HOME = scratch.folder(), HF_HUB_DISABLE_PROGRESS_BARS = "1" }
    snapshot = ("%s/hub/models--org--model/snapshots/%s"):format(variables.HF_HOME, hub.push(contents))
    environment.replace(variables)
    return variables
  end

  after_each(function()
    environment.restore()
    hub.close()
  end)

  --- The names in the cache after the command, which runs in another process while this one serves.
  local function downloaded(variables, ...)
    local words, done = { "env" }, scratch.path()
    for name, value in pairs(variables) do
      words[#words + 1] = name .. "=" .. value
    end
    tables.extend(words, { process.BUILD .. "/bin/lunatensor", "download", ... })
    local finish = process.start(("(%s; touch %s)"):format(table.concat(tables.map(words, process.quote), " "), done))
    server.serve_until(hub.servers, function()
      return files.exists(done)
    end)
    assert.equal(snapshot, finish():match("([^\n]*)\n$"))
    local names = files.list_tree(snapshot)
    table.sort(names)
    return names
  end

  it("is downloaded by name or pattern, and whole if it is no model that loads", function()
    local variables =
      push({ ["config.json"] = '{"model_type":"mamba"}', ["a.gguf"] = "a", ["b/c.onnx"] = "c", d = "d" })
    assert.same({ "a.gguf" }, downloaded(variables, "org/model/a.gguf"))
    assert.same({ "a.gguf", "b/c.onnx" }, downloaded(variables, "org/model", "--include", "*.onnx"))
    assert.same({ "a.gguf", "b/c.onnx", "config.json", "d" }, downloaded(variables, "org/model"))
  end)

  it("gives a packed model, or a GGUF file by either form of its name", function()
    local contents = { ["q/m.gguf"] = files.read("spec/fixtures/gguf/qwen3.gguf") }
    for _, name in ipairs({ "config.json", "model.safetensors" }) do
      contents[name] = files.read("spec/fixtures/packed-v1/" .. name)
    end
    push(contents)
    server.run(hub.servers, function()
      assert.equal("int4", lt.load("org/model").precision)
      assert.equal("org/model/q/m.gguf", lt.load("org/model", { gguf_file = "q/m.gguf" }).name)
      assert.equal("qwen3", lt.load("org/model/q/m.gguf").config.model_type)
    end)
  end)
end)
