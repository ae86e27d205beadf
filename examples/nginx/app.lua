-- Embeddings and streamed replies in nginx's workers. No call keeps a worker from its other connections for longer
-- than a slice.

local lt = require("lunatensor")

local SLICE, TICK = 0.004, 0.001
local MOST_REPLIES, MOST_TOKENS, MAX_LENGTH = 8, 128, 1024

local app = {}

local speaker, embedder

--- Runs in the master, which still has the environment. Its workers keep these settings.
function app.load()
  lt.configure({ offline = true })
  lt.set_threads(tonumber(os.getenv("NGINX_THREADS")) or 1) -- Workers times threads should not pass the cores.
  speaker = lt.load(os.getenv("NGINX_SPEAKER"), { precision = "int8" })
  embedder = lt.load(os.getenv("NGINX_EMBEDDER"), { precision = "int8" })
  embedder.tensorizer = embedder.tensorizer:with({ split_special_tokens = true }) -- "[SEP]" in a request is only text.
end

--- Runs in each worker.
function app.start_worker()
  require("openai").open(speaker, embedder)
end

local function set_type(media_type)
  ngx.header["Content-Type"], ngx.header["X-Content-Type-Options"] = media_type .. "; charset=utf-8", "nosniff"
end

local function respond(status, value)
  ngx.status = status
  set_type("application/json")
  ngx.say(lt.json.encode(value))
  ngx.exit(ngx.HTTP_OK)
end

local function read_request()
  if ngx.req.get_method() ~= "POST" then
    ngx.header["Allow"] = "POST"
    respond(405, { error = "use POST" })
  end
  ngx.req.read_body()
  local parsed, fields = pcall(lt.json.decode, ngx.req.get_body_data() or "")
  if parsed and type(fields) == "table" and type(fields.text) == "string" then return fields end
  respond(400, { error = 'the body must be JSON in UTF-8, such as {"text": "a fine film"}' })
end

--- POST {"text": "..."} gives {"embedding": [...]}.
function app.embed()
  local text = read_request().text
  local job = lt.job(function()
    return embedder:embed(text, { normalize = true }):totable()
  end)
  while not job:step(SLICE) do
    ngx.sleep(TICK)
  end
  respond(200, { embedding = job:result() })
end

local replies, advancing = 0, false

--- One timer advances all of this worker's replies together, for as long as there are any.
local function advance_replies()
  local succeeded, problem = pcall(function()
    while not speaker:advance(SLICE) do
      ngx.sleep(TICK)
    end
  end)
  advancing = false
  assert(succeeded, problem)
end

local function send_event(value)
  return ngx.print("data: ", lt.json.encode(value), "\n\n") and ngx.flush(true)
end

local function stream(turn)
  set_type("text/event-stream")
  repeat
    advancing = advancing or assert(ngx.timer.at(0, advance_replies))
    ngx.sleep(SLICE)
    local done, piece = turn:done(), turn:read()
    if piece ~= "" and not send_event({ text = piece }) then return end -- The client has gone.
  until done
  local succeeded, reply = pcall(turn.result, turn)
  if not succeeded then ngx.log(ngx.ERR, reply) end
  send_event(succeeded and { finish_reason = reply.finish_reason } or { error = "the reply failed" })
end

--- POST {"text": "..."} gives server-sent events: {"text": piece}, and at last {"finish_reason": ...}.
function app.chat()
  local text = read_request().text
  if replies >= MOST_REPLIES then respond(503, { error = "too many replies are under way" }) end
  local chat = speaker:chat({ max_length = math.min(MAX_LENGTH, speaker.config.max_position_embeddings) })
  local turn = chat:start(text, { max_new_tokens = MOST_TOKENS })
  replies = replies + 1
  local succeeded, problem = pcall(stream, turn)
  replies = replies - 1
  turn:cancel()
  chat:close()
  assert(succeeded, problem)
end

return app
