-- OpenAI's protocol under /v1/. The library's service knows the protocol, and nginx is its transport.

local lt = require("lunatensor")

local SLICE, TICK = 0.004, 0.001

local openai = {}

local service, advancing

--- Runs in each worker, so that each draws ids and seeds of its own.
function openai.open(speaker, embedder)
  service = lt.openai({ model = speaker, name = "speaker", embedding = embedder, max_new_tokens = 512, parallel = 8 })
end

--- One timer works on all of this worker's requests together, for as long as there are any.
local function advance_requests()
  local succeeded, problem = pcall(function()
    while not service:advance(SLICE) do
      ngx.sleep(TICK)
    end
  end)
  advancing = false
  assert(succeeded, problem)
end

local function wait()
  advancing = advancing or assert(ngx.timer.at(0, advance_requests))
  ngx.sleep(SLICE)
end

local function pass_on(exchange)
  while not exchange.status do
    wait()
  end
  ngx.status = exchange.status
  for name, value in pairs(exchange.headers) do
    ngx.header[name] = value
  end
  while true do
    local done, bytes = exchange:done(), exchange:read()
    if (bytes ~= "" and not (ngx.print(bytes) and ngx.flush(true))) or done then return end
    wait()
  end
end

function openai.answer()
  ngx.req.read_body()
  local exchange = service:request({
    method = ngx.req.get_method(),
    path = ngx.var.uri,
    authorization = ngx.var.http_authorization,
    body = ngx.req.get_body_data(),
  })
  assert(ngx.on_abort(function()
    exchange:cancel()
    ngx.exit(499) -- nginx's status for a client that has left.
  end))
  local succeeded, problem = pcall(pass_on, exchange)
  exchange:cancel()
  assert(succeeded, problem)
end

return openai
