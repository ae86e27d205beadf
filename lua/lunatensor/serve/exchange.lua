--- A request and its response, which a transport reads as it comes.

local check = require("lunatensor.util.check")
local jobs = require("lunatensor.util.jobs")
local requests = require("lunatensor.serve.requests")
local stray_options = require("lunatensor.util.stray_options")

---@class lt.Exchange
---@field status? integer HTTP's; nil until the response begins
---@field headers? table<string, string> the response's, from then on. Only a stream has no `Content-Length`
---@field package pieces string[]
---@field package over? boolean
---@field package job? lt.Job
local Exchange = { __name = "exchange" }
Exchange.__index = Exchange

--- The bytes of the response's body that have come since the last read, or "".
---@return string
function Exchange:read()
  check.self("read", self, Exchange)
  local bytes = table.concat(self.pieces)
  if bytes ~= "" then self.pieces = {} end
  return bytes
end

--- Whether the next read gives the last bytes.
---@return boolean
function Exchange:done()
  check.self("done", self, Exchange)
  return self.over or false
end

--- Gives up the work, as when the client has left.
function Exchange:cancel()
  check.self("cancel", self, Exchange)
  self.over = true
  if self.job then self.job:cancel() end
end

Exchange.__close = Exchange.cancel

function Exchange:__tostring()
  return ("exchange (%s)"):format(self.over and "done" or "unfinished")
end

local exchanges = {}

---@return lt.Exchange
function exchanges.new()
  return setmetatable({ pieces = {} }, Exchange)
end

--- Gives the whole response.
---@param exchange lt.Exchange
---@param status integer
---@param body string JSON
function exchanges.respond(exchange, status, body)
  exchange.status, exchange.pieces, exchange.over = status, { body }, true
  exchange.headers = { ["Content-Type"] = "application/json", ["Content-Length"] = ("%d"):format(#body) }
end

--- Adds a server-sent event. The status waits for the first, so that a prompt that is refused still gets its own.
---@param exchange lt.Exchange
---@param data string
function exchanges.send_event(exchange, data)
  exchange.status = 200
  exchange.headers = exchange.headers or { ["Content-Type"] = "text/event-stream", ["Cache-Control"] = "no-cache" }
  table.insert(exchange.pieces, "data: " .. data .. "\n\n")
end

--- Ends it with an error. In a stream that has begun, that is an event.
---@param exchange lt.Exchange
---@param failure lt.Failure
function exchanges.fail(exchange, failure)
  local body = requests.error_body(failure)
  if exchange.status then return exchanges.send_event(exchange, body) end
  exchanges.respond(exchange, failure.status, body)
  for name, value in pairs(failure.headers or {}) do
    exchange.headers[name] = value
  end
end

--- Makes a job of the work that answers it. Nothing runs before the first `step`.
---@param exchange lt.Exchange
---@param work fun()
function exchanges.begin(exchange, work)
  exchange.job = jobs.new(function()
    local ok, problem = pcall(work)
    if not (ok or exchange.over) then exchanges.fail(exchange, requests.failure_of(problem)) end
    exchange.over = true
  end)
end

---@param exchange lt.Exchange
---@param seconds number
function exchanges.step(exchange, seconds)
  exchange.job:step(seconds)
end

stray_options.guard_all(Exchange)

return exchanges
