--- `lt.openai`: OpenAI's protocol, apart from any transport. Each request is answered by straight code in a job of its
--- own, and `advance` shares the time between those jobs and the model's engine.

local catalog = require("lunatensor.serve.catalog")
local check = require("lunatensor.util.check")
local compat = require("lunatensor.util.compat")
local core = require("lunatensor.util.core")
local embeddings = require("lunatensor.serve.embeddings")
local errors = require("lunatensor.util.errors")
local exchanges = require("lunatensor.serve.exchange")
local expect = require("lunatensor.models.expect")
local json = require("lunatensor.util.json")
local models = require("lunatensor.models.model")
local requests = require("lunatensor.serve.requests")
local stray_options = require("lunatensor.util.stray_options")
local tables = require("lunatensor.util.tables")

local serve = {}

--- Some 2 million tokens of text.
serve.MAX_BODY = 8 * 1024 * 1024

serve.TOO_LARGE =
  { status = 413, code = "body_too_large", message = ("the body may have %d bytes"):format(serve.MAX_BODY) }

-- Each request gets at least this many seconds of a round, which is ample for passing on a few tokens.
local LEAST_SLICE = 0.0005

local WORK = {
  ["/v1/chat/completions"] = require("lunatensor.serve.chat"),
  ["/v1/completions"] = require("lunatensor.serve.completions"),
  ["/v1/embeddings"] = embeddings.embed,
  ["/v1/rerank"] = embeddings.rerank,
}

---@class lt.ServiceOptions
---@field model? lt.Model for chats and completions. Each of its adapters is served too, under its own name; one called "default" also answers for the model
---@field name? string what clients call that model; by default its own name
---@field embedding? lt.Model for embeddings, and for reranking by their cosines
---@field reranker? lt.Model a cross-encoder, for reranking
---@field api_key? string what clients must give as a bearer token
---@field max_new_tokens? integer the longest reply, whatever a request asks for; 4096 by default
---@field parallel? integer how many requests are worked on together; 16 by default
---@field queue? integer how many more may wait; 256 by default

local OPTIONS = {
  model = check.table,
  name = check.string,
  embedding = check.table,
  reranker = check.table,
  api_key = check.kind("a string that is not empty", function(value)
    return type(value) == "string" and value ~= ""
  end),
  max_new_tokens = check.default(check.positive_integer, 4096),
  parallel = check.default(check.positive_integer, 16),
  queue = check.default(check.count, 256),
}

--- OpenAI's protocol for some loaded models, to be mounted in a web server.
---@class lt.Service: lt.ServiceOptions
---@field engine { start: function, advance: function } for the library only
---@field created integer for the library only
---@field new_number fun(): integer for the library only
---@field package running lt.Exchange[]
---@field package waiting lt.Exchange[]
local Service = { __name = "service" }
Service.__index = Service

-- It takes the same time wherever the first difference is.
local function is_same_secret(given, secret)
  local difference = math.abs(#given - #secret)
  given = given .. ("\0"):rep(#secret)
  for i = 1, #secret do
    difference = difference + math.abs(given:byte(i) - secret:byte(i))
  end
  return difference == 0
end

local function fail(status, code, message, headers)
  error({ status = status, code = code, message = message, headers = headers }, 0)
end

local function forget_finished(list)
  for i = #list, 1, -1 do
    if list[i]:done() then table.remove(list, i) end
  end
end

local function enqueue(self, exchange, work, body)
  if #body > serve.MAX_BODY then error(serve.TOO_LARGE, 0) end
  forget_finished(self.running)
  forget_finished(self.waiting)
  if #self.running + #self.waiting >= self.parallel + self.queue then
    fail(429, "queue_full", "too many requests are waiting", { ["Retry-After"] = "1" })
  end
  exchanges.begin(exchange, function()
    work(self, exchange, json.decode(body, "the body", { ordered = true, keep_null = true }))
  end)
  table.insert(self.waiting, exchange)
end

local function route(self, exchange, request)
  local path = request.path:match("^[^?]*")
  local token = (request.authorization or ""):match("^[Bb]earer +(.*)") or ""
  if self.api_key and path ~= "/health" and not is_same_secret(token, self.api_key) then
    fail(401, "invalid_api_key", "the API key is missing or wrong", { ["WWW-Authenticate"] = "Bearer" })
  end
  local name = path:match("^/v1/models/(.+)")
  local method = WORK[path] and "POST" or (name or path == "/v1/models" or path == "/health") and "GET"
  if not method then fail(404, "unknown_url", "there is no route " .. errors.describe(path)) end
  if request.method ~= method and not (request.method == "HEAD" and method == "GET") then
    fail(405, "method_not_allowed", "this route takes " .. method, { Allow = method })
  end
  if WORK[path] then return enqueue(self, exchange, WORK[path], request.body) end
  exchanges.respond(exchange, 200, path == "/health" and '{"status":"ok"}' or catalog.describe(self, name))
end

---@class lt.RequestOptions
---@field method string such as "POST"
---@field path string such as "/v1/chat/completions"
---@field authorization? string the header of that name
---@field body? string the whole body

local REQUEST = {
  method = check.required(check.string),
  path = check.required(check.string),
  authorization = check.string,
  body = check.default(check.string, ""),
}

--- Takes an HTTP request, and returns at once. Whatever is wrong with it becomes a response in OpenAI's form.
---@param request lt.RequestOptions
---@return lt.Exchange
function Service:request(request)
  check.self("request", self, Service)
  local exchange = exchanges.new()
  local ok, problem = pcall(route, self, exchange, check.options("request", request, REQUEST))
  if not ok then exchanges.fail(exchange, requests.failure_of(problem)) end
  return exchange
end

local function step_requests(self, finish)
  for _, exchange in ipairs(self.running) do
    exchanges.step(exchange, math.max(finish - core.clock(), LEAST_SLICE))
  end
  forget_finished(self.running)
end

local SECONDS = requests.between(0, math.huge)

--- Works for about that long on all the requests, together. True when none is left.
---@param seconds number how long
---@return boolean
function Service:advance(seconds)
  check.self("advance", self, Service)
  local start = core.clock()
  check.argument("advance", "the time in seconds", seconds, SECONDS)
  forget_finished(self.waiting)
  while self.waiting[1] and #self.running < self.parallel do
    table.insert(self.running, table.remove(self.waiting, 1))
  end
  step_requests(self, start + seconds / 2)
  if self.engine then self.engine:advance(math.max(start + seconds - core.clock(), 0)) end
  step_requests(self, start + seconds)
  return #self.running + #self.waiting == 0
end

function Service:__tostring()
  return ("service of %s (%d running, %d waiting)"):format(
    table.concat(catalog.names(self), ", "),
    #self.running,
    #self.waiting
  )
end

stray_options.guard_all(Service)

--- An exchange that has failed already, for what a transport refuses by itself.
---@param failure lt.Failure
---@return lt.Exchange
function serve.refusal(failure)
  local exchange = exchanges.new()
  exchanges.fail(exchange, failure)
  return exchange
end

-- For ids and seeds: it gives no number twice in 2^31 calls, and leaves the host's `math.random` alone.
local function number_source()
  local modulus = 2147483647
  local state = (os.time() + math.floor(core.clock() * 1e6)) % (modulus - 1) + 1
  return function()
    state = state * 48271 % modulus
    return state
  end
end

--- Raises now for what would make each request fail, or reach another model than it names.
local function check_models(options)
  local heads = { model = { "causal_lm", "seq2seq_lm" }, embedding = {}, reranker = { "sequence_classification" } }
  for role, allowed in tables.sorted_pairs(heads) do
    local model = options[role]
    if model then
      expect.model("openai", model, compat.unpack(allowed))
      if next(models.source_inputs(model)) then
        errors.raise("openai: needs a model that reads text, which %s does not", model.config.model_type)
      end
      if role == "model" then expect.tokenizer("openai", model) end
    end
  end
  if options.reranker and #options.reranker.labels > 2 then
    errors.raise(
      "openai: a classifier is served as a reranker, which has one or two labels, not %d",
      #options.reranker.labels
    )
  end
  local name = options.model and (options.name or options.model.name)
  if name ~= "default" and name and tables.find(options.model:list_adapters(), name) then
    errors.raise("openai: the model and one of its adapters are both called '%s'", name)
  end
end

--- Makes a service that answers OpenAI's routes with these models. A web server hands it requests, and lends it time.
---@param options lt.ServiceOptions
---@return lt.Service
function serve.new(options)
  options = check.options("openai", options, OPTIONS)
  if not (options.model or options.embedding or options.reranker) then
    errors.raise("openai: give a 'model', an 'embedding' or a 'reranker'")
  end
  check_models(options)
  local self = tables.merge(options, { running = {}, waiting = {}, created = os.time(), new_number = number_source() })
  self.name, self.engine = options.name or options.model and options.model.name, options.model
  return setmetatable(self, Service)
end

return serve
