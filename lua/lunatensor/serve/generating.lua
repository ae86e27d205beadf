--- What the two routes that generate have in common: their sampling fields, and following turns to their end.

local catalog = require("lunatensor.serve.catalog")
local check = require("lunatensor.util.check")
local coroutines = require("lunatensor.util.coroutines")
local errors = require("lunatensor.util.errors")
local exchanges = require("lunatensor.serve.exchange")
local expect = require("lunatensor.models.expect")
local jobs = require("lunatensor.util.jobs")
local json = require("lunatensor.util.json")
local requests = require("lunatensor.serve.requests")
local tables = require("lunatensor.util.tables")

local generating = {}

--- Of one request: `n` times its prompts.
generating.MOST_REPLIES = 64

-- The fields that are the library's options of the same names.
local PASSED_ON = {
  temperature = requests.between(0, 2),
  top_p = check.fraction,
  presence_penalty = requests.between(-2, 2),
  frequency_penalty = requests.between(-2, 2),
  top_k = check.count,
  min_p = check.fraction,
  repetition_penalty = check.positive,
  regex = check.string,
  grammar = check.string,
}

generating.FIELDS = tables.merge(PASSED_ON, {
  model = check.string,
  max_tokens = check.positive_integer,
  n = requests.between(1, generating.MOST_REPLIES, check.integer),
  seed = check.integer,
  stop = check.either(check.string, check.list_of(check.string)),
  logit_bias = requests.OBJECT,
  stream = check.boolean,
  stream_options = requests.OBJECT,
  user = check.string,
})

generating.TOP_LOGPROBS = requests.between(0, 20, check.integer)

-- Each piece of a reply is searched for each stop string.
local MOST_STOPS, LONGEST_STOP = 16, 256

local function stop_strings(given)
  local stops = type(given) == "string" and { given } or given or {}
  for _, stop in ipairs(stops) do
    if #stops > MOST_STOPS or #stop == 0 or #stop > LONGEST_STOP then
      requests.refuse("stop", "'stop' may have %d strings, each of 1 to %d bytes", MOST_STOPS, LONGEST_STOP)
    end
  end
  return stops[1] and stops
end

local function logit_bias(given)
  local biases = {}
  for key, bias in pairs(given or {}) do
    if not (key:find("^%d+$") and requests.between(-100, 100).accept(bias)) then
      requests.refuse("logit_bias", "'logit_bias' must map token ids to numbers from -100 to 100")
    end
    biases[tonumber(key)] = bias
  end
  return next(biases) and biases
end

--- The library's options for a request's fields.
---@param service lt.Service
---@param fields table
---@param max_tokens? integer
---@return lt.GenerateOptions
function generating.options(service, fields, max_tokens)
  local options = { adapter = catalog.adapter(service, fields.model), seed = fields.seed or service.new_number() }
  options.max_new_tokens = math.min(max_tokens or math.huge, service.max_new_tokens)
  options.stop_strings, options.logit_bias = stop_strings(fields.stop), logit_bias(fields.logit_bias)
  for name in pairs(PASSED_ON) do
    options[name] = fields[name]
  end
  return options
end

--- A reply in the making.
---@class lt.ServedReply
---@field index integer from 0
---@field row lt.Row its prompt
---@field turn lt.Turn
---@field top { ids: integer[], logprobs: number[] }[] the likeliest tokens at each place, if they were asked for
---@field reply? lt.Reply

local function noting_likeliest(top, count)
  return function(_, logits)
    if count > 0 then
      local logprobs, ids = logits:reshape({ -1 }):log_softmax(1):topk(count)
      top[#top + 1] = { ids = ids:totable(), logprobs = logprobs:totable() }
    end
    return logits
  end
end

---@class lt.GenerationRequest
---@field fields table
---@field rows lt.Row[]
---@field options lt.GenerateOptions
---@field top_logprobs? integer how many alternatives to note for each token; nil for no log-probabilities
---@field id_prefix string
---@field object string the kind of the whole response
---@field chunk_object string
---@field choice fun(served: lt.ServedReply): table a finished reply's part of the whole response
---@field deltas fun(served: lt.ServedReply): table[] the parts of chunks that it has had since the last call

local function start_turns(service, request, served)
  local n = request.fields.n or 1
  if n * #request.rows > generating.MOST_REPLIES then
    requests.refuse("n", "a request may ask for %d replies", generating.MOST_REPLIES)
  end
  for index = 0, n * #request.rows - 1 do
    local one = { index = index, row = request.rows[math.floor(index / n) + 1], top = {} }
    requests.refuse_huge(one.row, expect.positions(service.model))
    local options = tables.merge(request.options, { seed = request.options.seed + index % n })
    if request.top_logprobs then
      options.logprobs, options.num_beams = true, 1
      options.logits_processor = { noting_likeliest(one.top, request.top_logprobs) }
    end
    one.turn = service.engine:start(one.row, options)
    served[#served + 1] = one
  end
end

-- Calls `on_progress` with each unfinished reply whenever the model has worked, and last when it is finished.
local function follow(served, on_progress)
  local left = #served
  while left > 0 do
    coroutines.yield()
    jobs.pause()
    for _, one in ipairs(served) do
      if not one.reply then
        one.reply = one.turn:done() and one.turn:result() or nil
        left = left - (one.reply and 1 or 0)
        on_progress(one)
      end
    end
  end
end

local function usage_of(served, n)
  local prompt, cached, completion = 0, 0, 0
  for _, one in ipairs(served) do
    local usage = one.reply.usage
    completion = completion + usage.completion_tokens
    if one.index % n == 0 then
      prompt, cached = prompt + usage.prompt_tokens, cached + usage.cached_tokens
    end
  end
  local usage = { prompt_tokens = prompt, completion_tokens = completion, total_tokens = prompt + completion }
  usage.prompt_tokens_details = { cached_tokens = cached }
  return usage
end

local STREAM_OPTIONS = { include_usage = check.boolean, include_obfuscation = check.boolean }

--- Runs the request's turns, and writes the response.
---@param service lt.Service
---@param exchange lt.Exchange
---@param request lt.GenerationRequest
function generating.answer(service, exchange, request)
  local fields, served = request.fields, {}
  local with_usage = requests.fields(fields.stream_options or {}, STREAM_OPTIONS, "stream_options").include_usage
  local head = { id = ("%s-%d"):format(request.id_prefix, service.new_number()), created = os.time() }
  head.model, head.object = fields.model or service.name, fields.stream and request.chunk_object or request.object
  local function send_chunks(one)
    for _, choice in ipairs(fields.stream and request.deltas(one) or {}) do
      exchanges.send_event(
        exchange,
        json.encode(tables.merge(head, { choices = { choice }, usage = with_usage and json.null or nil }))
      )
    end
  end
  errors.finally(function()
    start_turns(service, request, served)
    follow(served, send_chunks)
  end, function()
    for _, one in ipairs(served) do
      one.turn:cancel()
    end
  end)
  local usage = usage_of(served, fields.n or 1)
  if not fields.stream then
    return exchanges.respond(
      exchange,
      200,
      json.encode(tables.merge(head, { choices = tables.map(served, request.choice), usage = usage }))
    )
  end
  if with_usage then
    exchanges.send_event(exchange, json.encode(tables.merge(head, { choices = json.array(), usage = usage })))
  end
  exchanges.send_event(exchange, "[DONE]")
end

--- A reply's `finish_reason`, as OpenAI has it. A whole value is no cut reply, even if it took the last token.
---@param reply lt.Reply
---@return string
function generating.finish_reason(reply)
  if reply.tool_calls then return "tool_calls" end
  return reply.finish_reason == "length" and reply.value == nil and "length" or "stop"
end

-- JSON has no infinity, and this is what OpenAI sends for a token that cannot come.
local LEAST_LOGPROB = -9999.0

--- Each token of a finished reply as `{ token, logprob, top_logprobs }`, the last a list of such pairs.
---@param tokenizer lt.Tokenizer
---@param served lt.ServedReply
---@return table[]
function generating.logprobs(tokenizer, served)
  local ids, decoder = served.reply.ids, tokenizer:decoder()
  return jobs.map(tables.sorted_keys(ids), function(place)
    local top, before = served.top[place] or { ids = {} }, tables.slice(ids, math.max(place - 1, 1), place - 1)
    local alternatives = tables.map(top.ids, function(id, rank)
      local text = tokenizer:decoder({ after = tables.slice(before, 1) })
      return { token = text:push(id) .. text:finish(), logprob = math.max(top.logprobs[rank], LEAST_LOGPROB) }
    end)
    local logprob = math.max(served.reply.logprobs[place], LEAST_LOGPROB)
    return { token = decoder:push(ids[place]), logprob = logprob, top_logprobs = json.array(alternatives) }
  end)
end

return generating
