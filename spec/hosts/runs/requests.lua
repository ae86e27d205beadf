-- Starts the edge example on loopback, and sends it requests: lua5.4 spec/hosts/runs/requests.lua COUNT [real]
-- All must be answered rightly, and the server's memory must stay flat. Without "real", the models are tiny.

local files = require("lunatensor.util.files")
local http = require("socket.http")
local json = require("lunatensor.util.json")
local process = require("spec.support.process")
local socket = require("socket")
local tiny = require("spec.support.tiny")
local usage = require("spec.support.usage")

local count, real = tonumber(arg[1]), arg[2] == "real"
local TEXTS = { "a fine film", '</script>"\\ [SEP] %s \0 \n', "größer 日本語 🙂", "", ("long "):rep(150) }

local function free_port()
  local listener = assert(socket.bind("127.0.0.1", 0))
  local _, port = listener:getsockname()
  listener:close()
  return port
end

local port = free_port()
local models = real and "" or process.quote(tiny.folder("classifier")) .. " " .. process.quote(tiny.folder("encoder"))
local programs = process.quote(files.real_path(process.BUILD .. "/bin"))
local server =
  assert(io.popen(("echo $$; PATH=%s:$PATH exec examples/edge/serve %d %s"):format(programs, port, models)))
local pid = server:read("n")

local function ask(path, body)
  local text, status = http.request(("http://127.0.0.1:%d/%s"):format(port, path), body)
  return status, text and json.decode(text)
end

local function await_server()
  for _ = 1, 3000 do
    if ask("nothing") == 404 then return end
    assert(not files.read(("/proc/%d/status"):format(pid)):find("zombie"), "the server has ended")
    files.wait(0.1)
  end
  error("the server does not answer")
end

local answers = {}

local function send(first, last)
  for i = first, last do
    local path, text = i % 2 == 0 and "classify" or "search", TEXTS[i % #TEXTS + 1]
    local status, answer = ask(path, json.encode({ text = text }))
    assert(status == 200 and answer.text == text, ("request %d: %s"):format(i, status))
    assert(answer.label or #answer.results == 3)
    answers[path .. text] = answers[path .. text] or json.encode(answer)
    assert(answers[path .. text] == json.encode(answer), "the same request got another answer")
  end
  local resident = usage.status("VmRSS", pid)
  print(("%d requests: %d kB resident"):format(last, resident))
  return resident
end

local function try_server()
  await_server()
  assert(ask("classify") == 405)
  for _, body in ipairs({ "", "{", "[]", '{"text": 1}', '{"text": "\255"}', '{"text": "a"} b' }) do
    assert(ask("search", body) == 400, body)
  end
  local half = math.floor(count / 2)
  local early, late = send(1, half), send(half + 1, count)
  assert(late <= early * 1.05 + 2048, "the server's memory has grown")
end

local ok, problem = pcall(try_server)
os.execute("kill " .. pid)
server:close()
assert(ok, problem)
