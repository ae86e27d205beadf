--- A service on a port, through the optional module lunatensor.httpd.

local core = require("lunatensor.util.core")
local errors = require("lunatensor.util.errors")
local serve = require("lunatensor.serve")

-- Under the usual limit of 1,024 open files, and above the default queue.
local CONNECTIONS = 768

-- A client that neither sends nor reads for this many seconds is dropped. Waiting for the model doesn't count.
local SILENCE = 60

-- The model works for so many seconds between looks at the sockets: each adds up to that to a token's delay, and costs
-- some tens of microseconds. An idle server wakes as often as the second.
local WORK_SLICE, IDLE_WAIT = 0.01, 0.1

-- Once all replies are written, a server that is stopping waits this many seconds for clients to take them.
local LAST_READS = 5

---@class lt.HttpServer
---@field port integer
---@field private native lt.NativeHttpServer
---@field private service lt.Service
---@field private open table<integer, { exchange?: lt.Exchange, begun?: boolean }> until the client has it all
local Server = {}
Server.__index = Server

--- Starts to listen. Port 0 is any free one.
---@param host string
---@param port integer
---@return lt.HttpServer
function Server.listen(host, port)
  local found, httpd = pcall(require, "lunatensor.httpd")
  if not found then errors.raise("serve: lunatensor was built without libmicrohttpd: install it, and build again") end
  local native, result = httpd.listen(host, ("%d"):format(port), serve.MAX_BODY, CONNECTIONS, SILENCE)
  if not native then errors.raise("serve: cannot listen on %s, port %d: %s", host, port, result) end
  return setmetatable({ native = native, port = tonumber(result), open = {} }, Server)
end

---@private
function Server:take(event, stopping)
  local id, open = event.id, self.open[event.id]
  event.id = nil
  if open then
    self.open[id] = nil
    if open.exchange then open.exchange:cancel() end
  elseif stopping then
    self.open[id] =
      { exchange = serve.refusal({ status = 503, code = "stopping", message = "the server is stopping" }) }
  else
    self.open[id] = { exchange = event.body and self.service:request(event) or serve.refusal(serve.TOO_LARGE) }
  end
end

---@private
function Server:pass_on(id, open)
  local exchange = open.exchange
  if not (exchange and exchange.status) then return end
  if not open.begun then
    local length = tonumber(exchange.headers["Content-Length"])
    open.begun, exchange.headers["Content-Length"] = true, nil
    self.native:respond(id, exchange.status, exchange.headers, length)
  end
  local done, bytes = exchange:done(), exchange:read()
  if done or bytes ~= "" then self.native:send(id, bytes, done) end
  if done then open.exchange = nil end
end

--- Answers requests until `should_stop()`. It then takes no more, finishes those that it has, and closes.
---@param service lt.Service
---@param should_stop fun(): boolean
function Server:run(service, should_stop)
  self.service = service
  local idle, stopping, last_work = true, false, 0
  repeat
    if not stopping and should_stop() then
      stopping, last_work = true, core.clock()
      self.native:stop_listening()
    end
    for _, event in ipairs(self.native:poll(idle and IDLE_WAIT or 0)) do
      self:take(event, stopping)
    end
    idle = service:advance(WORK_SLICE)
    for id, open in pairs(self.open) do
      self:pass_on(id, open)
    end
    if not idle then last_work = core.clock() end
  until stopping and idle and (next(self.open) == nil or core.clock() > last_work + LAST_READS)
  self.native:close()
end

return Server
