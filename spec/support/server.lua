--- An HTTP server on loopback, in the spec's own process. It serves between the steps of the client's job.

local lt = require("lunatensor")
local socket = require("socket")

local server = {}
server.__index = server

--- `handle(request)` is given `{ method, path, headers }` and returns `{ status, headers, body }`. With `cut`, only
--- that many bytes of the body go out; with `hang`, the connection then stays open; `silent` sends nothing.
---@param handle fun(request: table): table
function server.start(handle)
  local listener = assert(socket.bind("127.0.0.1", 0))
  listener:settimeout(0)
  local url = "http://127.0.0.1:" .. select(2, listener:getsockname())
  return setmetatable({ listener = listener, url = url, handle = handle, requests = {}, connections = {} }, server)
end

local function parse(text)
  local request = { headers = {} }
  request.method, request.path = text:match("^(%u+) (%S+)")
  for name, value in text:gmatch("\n([^:\r]+): ([^\r]*)") do
    request.headers[name:lower()] = value
  end
  return request
end

local function format(request, reply)
  local body, lines = reply.body or "", { ("HTTP/1.1 %d Status"):format(reply.status), "Connection: close" }
  for name, value in pairs(reply.headers or {}) do
    lines[#lines + 1] = name .. ": " .. value
  end
  lines[#lines + 1] = "Content-Length: " .. #body
  return table.concat(lines, "\r\n") .. "\r\n\r\n" .. (request.method == "HEAD" and "" or body:sub(1, reply.cut))
end

-- Tells whether the connection is done with.
function server:advance(peer, state)
  local _, problem, received = peer:receive(4096)
  state.input = state.input .. (received or "")
  if not state.reply and state.input:find("\r\n\r\n") then
    local request = parse(state.input)
    self.requests[#self.requests + 1] = request
    state.reply, state.sent = self.handle(request), 0
    state.output = state.reply.silent and "" or format(request, state.reply)
  end
  if not state.reply or problem ~= "timeout" then return problem ~= "timeout" end
  local last, _, partial = peer:send(state.output, state.sent + 1)
  state.sent = last or partial
  return state.sent >= #state.output and not state.reply.hang
end

--- Does whatever can be done without waiting.
function server:serve()
  for peer in
    function()
      return self.listener:accept()
    end
  do
    peer:settimeout(0)
    self.connections[peer] = { input = "" }
  end
  for peer, state in pairs(self.connections) do
    if self:advance(peer, state) then
      peer:close()
      self.connections[peer] = nil
    end
  end
end

function server:close()
  self.listener:close()
  for peer in pairs(self.connections) do
    peer:close()
  end
end

--- Serves until `finished()`, which should take a moment.
function server.serve_until(servers, finished)
  local deadline = socket.gettime() + 60
  while not finished() do
    assert(socket.gettime() < deadline, "the client never finished")
    for _, each in ipairs(servers) do
      each:serve()
    end
  end
end

--- The results of `work`, run as a job.
function server.run(servers, work)
  local job = lt.job(work)
  server.serve_until(servers, function()
    return job:step(0.002)
  end)
  return job:result()
end

return server
