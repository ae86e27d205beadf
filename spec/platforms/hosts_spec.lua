-- LÖVE, nginx and Neovim, each with the module of `make dist`. `make test-hosts` builds it, and sets the variables.
local files = require("lunatensor.util.files")
local http = require("socket.http")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local process = require("spec.support.process")
local scratch = require("spec.support.scratch")
local socket = require("socket")
local tiny = require("spec.support.tiny")

local LIBRARY = (os.getenv("DIST") or "build/dist") .. "/luajit-linux-x86_64"

local function shell(format, ...)
  local output, succeeded = process.start(format:format(...))()
  assert(succeeded, output)
  return output
end

describe("#hosts", function()
  it("the module needs only the C library, and has its licences beside it", function()
    for name in shell("objdump -p %s/lunatensor.so", LIBRARY):gmatch("NEEDED%s+(%S+)") do
      assert(name:find("^lib[cm]%.so") or name:find("^ld%-linux"), name)
    end
    assert.matches("lunatensor.*PCRE2.*utf8proc.*YAJL.*BLIS", files.read(LIBRARY .. "/LICENSES.txt"))
  end)

  it("LÖVE plays the village from a .love file, and restores its save game", function()
    local archive = scratch.path("village.love")
    shell("examples/love/pack %s %s %s", archive, LIBRARY, tiny.folder("chat"))
    local output =
      shell("env LUA_PATH= LUA_CPATH= XDG_DATA_HOME=%s timeout 300 love %s --headless", scratch.folder(), archive)
    local first, restored =
      output:match("Brann %(5 messages%): (.-)\nMirel .*Brann %(7 messages%).*Brann %(5 messages%): (.*)\n$")
    assert.equal(assert(first, output), restored)
    assert.matches("Osric.*Tilda.*Wren.*Aldous", output)
    assert.is_true(tonumber(output:match("\n(%d+) gold left")) <= 45)
  end)

  it("Neovim runs a job on a timer", function()
    local text = scratch.file("text.txt", "the cat sat\nrain is coming\nopen the gate\nfour\n")
    local words = {
      ("--cmd \"let nearest_model = '%s'\" -S examples/neovim/nearest.lua"):format(tiny.folder("encoder")),
      "-c 'autocmd User NearestDone echo \"line\" line(\".\") | quit' -c 'Nearest open the gate'",
    }
    local form = "env LUA_PATH= LUA_CPATH='%s/?.so' timeout 120 nvim --clean --headless -n %s %s </dev/null"
    assert.matches("^line 3", shell(form, LIBRARY, table.concat(words, " "), text))
  end)
end)

describe("#hosts nginx", function()
  local port, server, pid

  local function ask(path, body)
    local text, status = http.request(("http://127.0.0.1:%d/%s"):format(port, path), body)
    return status, text
  end

  local function start_chat(text)
    local client, body = assert(socket.connect("127.0.0.1", port)), json.encode({ text = text })
    client:settimeout(120)
    assert(client:send(("POST /chat HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s"):format(#body, body)))
    return client
  end

  local function read_reply(client)
    local pieces, last = {}, nil
    for data in assert(client:receive("*a")):gmatch("\ndata: ([^\n]*)") do
      last = json.decode(data)
      pieces[#pieces + 1] = last.text
    end
    client:close()
    return table.concat(pieces), last.finish_reason
  end

  lazy_setup(function()
    local listener = assert(socket.bind("127.0.0.1", 0))
    port = tonumber((select(2, listener:getsockname())))
    listener:close()
    local form = "echo $$; exec env LUA_PATH= LUA_CPATH= examples/nginx/serve %s/nginx %s %d %s %s"
    server =
      assert(io.popen(form:format(os.getenv("VENDOR"), LIBRARY, port, tiny.folder("chat"), tiny.folder("encoder"))))
    pid = server:read("*l")
    for _ = 1, 600 do
      if ask("health") == 200 then return end
      files.wait(0.1)
    end
    error("nginx does not answer")
  end)

  lazy_teardown(function()
    os.execute("kill " .. pid)
    server:close()
  end)

  it("gives the embedding that Lua 5.4 gives", function()
    local text = "größer [SEP] </script>"
    local model = lt.load(tiny.folder("encoder"), { precision = "int8" })
    model.tensorizer = model.tensorizer:with({ split_special_tokens = true })
    local status, body = ask("embed", json.encode({ text = text }))
    assert.same({ 200, model:embed(text, { normalize = true }):totable() }, { status, json.decode(body).embedding })
  end)

  it("streams several replies at once, each as it would be alone, and outlives a client that leaves", function()
    local model, texts, clients = lt.load(tiny.folder("chat"), { precision = "int8" }), { "Hello", "Go", "Why?" }, {}
    local leaver = start_chat("Bye")
    for i, text in ipairs(texts) do
      clients[i] = start_chat(text)
    end
    leaver:close()
    assert.equal(200, (ask("health")))
    for i, text in ipairs(texts) do
      local expected = model:chat():say(text, { max_new_tokens = 128 })
      assert.same({ expected.text, expected.finish_reason }, { read_reply(clients[i]) })
    end
  end)

  it("speaks OpenAI's protocol", function()
    local request = { model = "speaker", messages = { { role = "user", content = "Hello" } }, max_tokens = 8 }
    local expected = lt.load(tiny.folder("chat"), { precision = "int8" }):chat():say("Hello", { max_new_tokens = 8 })
    local status, body = ask("v1/chat/completions", json.encode(request))
    assert.same({ 200, expected.text }, { status, json.decode(body).choices[1].message.content })
    request.stream, request.regex = true, "yes|no"
    assert.matches('"content":"[yn].*data: %[DONE%]', select(2, ask("v1/chat/completions", json.encode(request))))
    assert.same({ 200, 400 }, { ask("v1/embeddings", '{"input": "a"}'), (ask("v1/completions", "{")) })
  end)

  it("refuses bad requests", function()
    assert.same({ 405, 404 }, { ask("chat"), (ask("nothing")) })
    for _, body in ipairs({ "", "{", "[]", "null", '{"text": 1}', '{"text": "\255"}' }) do
      assert.same({ 400, 400 }, { ask("chat", body), (ask("embed", body)) }, body)
    end
  end)
end)
