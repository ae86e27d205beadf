local files = require("lunatensor.util.files")
local lt = require("lunatensor")
local mpi = require("spec.support.mpi")
local process = require("spec.support.process")
local scratch = require("spec.support.scratch")
local socket = require("socket")
local tasks = require("spec.support.tasks")

local COMMAND = process.BUILD .. "/bin/lunatensor"
local HELLO = { { role = "user", content = "Hello" } }

describe("lunatensor serve", function()
  local model, folder

  lazy_setup(function()
    model, folder = tasks.load("qwen2"), scratch.folder({})
    model:save(folder)
  end)

  -- Gives its port, and a function that sends SIGTERM and gives another, which waits for what it prints and its status.
  local function start(launcher, words)
    local pids = scratch.file("pids", "")
    local script = ("echo $$ >>%s; exec %s serve %s --port 0 --threads 1"):format(pids, COMMAND, words or folder)
    local pipe =
      assert(io.popen(("%s sh -c %s 2>&1 </dev/null; echo status $?"):format(launcher, process.quote(script))))
    local line, ended = pipe:read("*l"), false
    local function signal(name)
      os.execute(("kill -%s %s"):format(name, (files.read(pids):gsub("\n", " "))))
    end
    finally(function()
      if not ended then signal("KILL") end
      pipe:close()
    end)
    return assert(tonumber(line:match("^Serving .* at http://127.0.0.1:(%d+)/v1$")), line),
      function()
        signal("TERM")
        return function()
          ended = true
          return pipe:read("*a")
        end
      end
  end

  local function send(port, text)
    local connection = assert(socket.connect("127.0.0.1", port))
    connection:settimeout(120)
    assert(connection:send(text))
    return connection
  end

  local function post(port, fields)
    local body = type(fields) == "table" and lt.json.encode(fields) or fields
    return send(port, ("POST /v1/chat/completions HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s"):format(#body, body))
  end

  local function response(connection)
    local status, body = assert(connection:receive("*a")):match("^HTTP/1.%d (%d+).-\r\n\r\n(.*)")
    connection:close()
    return tonumber(status), body
  end

  local function streaming(port, tokens)
    local bias = { [tostring(model.tokenizer.eos_token_id)] = -100 }
    local connection = post(port, { messages = HELLO, max_tokens = tokens, stream = true, logit_bias = bias })
    assert.matches("200 OK", connection:receive("*l"))
    return connection
  end

  local function assert_answers(port)
    local schema =
      '{"type": "object", "properties": {"z": {"type": "boolean"}, "a": {"type": "integer"}}, "required": ["z"]}'
    local format = { type = "json_schema", json_schema = { schema = lt.json.decode(schema) } }
    local request =
      { messages = HELLO, max_tokens = 20, response_format = format, temperature = 1, seed = 3, logprobs = true }
    local status, body = response(post(port, request))
    local reply = model:generate(
      { messages = HELLO },
      { max_new_tokens = 20, schema = schema, temperature = 1, seed = 3, logit_bias = {} }
    )
    assert.same({ 200, reply.text }, { status, lt.json.decode(body).choices[1].message.content })
  end

  it("outlasts clients that stall, leave or send too much, and finishes its replies after SIGTERM", function()
    local port, terminate = start("timeout 300")
    local stalled = send(port, "POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\n{")
    streaming(port, 2000):close()
    assert.equal(400, (response(post(port, ""))))
    assert.equal(413, (response(post(port, (" "):rep(2 ^ 23 + 1)))))
    assert.equal(413, (response(send(port, "POST /v1/embeddings HTTP/1.0\r\nContent-Length: 9999999999\r\n\r\n"))))
    assert_answers(port)
    local _, taken = process.start(("%s serve %s --port %d"):format(COMMAND, folder, port))()
    assert.is_false(taken)
    local running = streaming(port, 200)
    local wait = terminate()
    assert.matches('"finish_reason":"length".*data: %[DONE%]', running:receive("*a"))
    assert.equal("status 0\n", wait())
    stalled:close()
  end)

  it("calls an adapter's folder by that name, and an encoder by --name", function()
    local adapter, encoder = scratch.path(), scratch.path()
    lt.load(folder):add_adapter("voice"):save_adapter("voice", adapter)
    tasks.load("embedder"):save(encoder)
    for name, words in pairs({ [adapter] = adapter, vectors = encoder .. " --name vectors" }) do
      local port, terminate = start("timeout 300", words)
      local _, body = response(send(port, "GET /v1/models HTTP/1.0\r\n\r\n"))
      assert.equal("status 0\n", terminate()())
      assert.equal(name, lt.json.decode(body).data[1].id)
    end
  end)

  it("shards its model under mpiexec", function()
    local port, terminate = start(mpi.launcher(2))
    local left = streaming(port, 2000)
    assert_answers(port)
    left:close()
    assert.equal(400, (response(post(port, { messages = HELLO, regex = "(" }))))
    assert_answers(port)
    assert.equal("status 0\n", terminate()())
  end)
end)
