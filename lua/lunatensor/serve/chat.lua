--- POST /v1/chat/completions.

local check = require("lunatensor.util.check")
local generating = require("lunatensor.serve.generating")
local jobs = require("lunatensor.util.jobs")
local json = require("lunatensor.util.json")
local requests = require("lunatensor.serve.requests")
local tables = require("lunatensor.util.tables")

local OBJECT, ARRAY, required = requests.OBJECT, requests.ARRAY, check.required

local FIELDS = tables.merge(generating.FIELDS, {
  messages = required(ARRAY),
  max_completion_tokens = check.positive_integer,
  tools = ARRAY,
  tool_choice = check.either(check.one_of({ "auto", "none", "required" }), OBJECT),
  parallel_tool_calls = check.boolean,
  response_format = OBJECT,
  logprobs = check.boolean,
  top_logprobs = generating.TOP_LOGPROBS,
  chat_template_kwargs = OBJECT,
  -- These are for a provider's records, and ask nothing of the reply.
  metadata = OBJECT,
  prompt_cache_key = check.string,
  safety_identifier = check.string,
  store = check.kind("false, since nothing is stored", function(value)
    return value == false
  end),
})

local MESSAGE = {
  role = required(check.one_of({ "system", "developer", "user", "assistant", "tool" })),
  content = check.either(check.string, ARRAY),
  name = check.string,
  tool_calls = ARRAY,
  tool_call_id = check.string,
  reasoning_content = check.string,
  -- Clients send back the messages that they got, with what they have added to them.
  annotations = ARRAY,
  parsed = check.any,
  refusal = check.string,
}

local TEXT_PART = { type = required(check.one_of({ "text" })), text = required(check.string) }
local CALL =
  { id = check.string, type = check.one_of({ "function" }), ["function"] = required(OBJECT), index = check.count }
local CALLED = { name = required(check.string), arguments = required(check.string), parsed_arguments = check.any }

local function joined_parts(parts, path)
  local texts = tables.map(parts, function(part, i)
    local place = ("%s.content[%d]"):format(path, i - 1)
    if json.is_object(part) and part.type ~= "text" then
      requests.refuse(place, "%s: only parts of text are supported", place)
    end
    return requests.fields(part, TEXT_PART, place).text
  end)
  return table.concat(texts, "\n")
end

-- Arguments are a string on the wire, and an object in templates.
local function read_call(given, path)
  local call = requests.fields(given, CALL, path)
  local called = requests.fields(call["function"], CALLED, path .. ".function")
  local text = called.arguments:find("%S") and called.arguments or "{}"
  local arguments = json.decode(text, path .. ".function.arguments", { ordered = true, keep_null = true })
  return { id = call.id, type = "function", ["function"] = { name = called.name, arguments = arguments } }
end

local function read_message(given, position)
  jobs.pause()
  local path = ("messages[%d]"):format(position - 1)
  local message = requests.fields(given, MESSAGE, path)
  if message.role == "developer" then message.role = "system" end
  if type(message.content) == "table" then message.content = joined_parts(message.content, path) end
  if not message.content and message.role ~= "assistant" then requests.refuse(path, "'%s.content' is missing", path) end
  local calls = tables.map(message.tool_calls or {}, function(call, i)
    return read_call(call, ("%s.tool_calls[%d]"):format(path, i - 1))
  end)
  message.content, message.tool_calls = message.content or message.refusal or "", calls[1] and calls
  message.annotations, message.parsed, message.refusal = nil, nil, nil
  return message
end

local FORMAT = { type = required(check.one_of({ "text", "json_object", "json_schema" })), json_schema = OBJECT }
local NAMED_SCHEMA = { name = check.string, description = check.string, strict = check.boolean }
NAMED_SCHEMA.schema = required(check.either(OBJECT, check.boolean))

local function schema_of(given)
  local format = requests.fields(given or { type = "text" }, FORMAT, "response_format")
  if format.type ~= "json_schema" then return format.type == "json_object" and '{"type": "object"}' or nil end
  return json.encode(requests.fields(format.json_schema, NAMED_SCHEMA, "response_format.json_schema").schema)
end

local function wire_calls(service, calls)
  return calls
    and tables.map(calls, function(call)
      local called = { name = call.name, arguments = json.encode(call.arguments, { spaces = true }) }
      return { id = ("call_%d"):format(service.new_number()), type = "function", ["function"] = called }
    end)
end

local function add_bytes(entry)
  entry.bytes = json.array({ entry.token:byte(1, -1) })
  tables.map(entry.top_logprobs or {}, add_bytes)
  return entry
end

local function ending(service, served)
  local reply = served.reply
  local logprobs = reply.logprobs
    and { content = json.array(tables.map(generating.logprobs(service.model.tokenizer, served), add_bytes)) }
  return { index = served.index, finish_reason = generating.finish_reason(reply), logprobs = logprobs or json.null }
end

local function whole_choice(service, served)
  local reply = served.reply
  local message =
    { role = "assistant", reasoning_content = reply.thinking, tool_calls = wire_calls(service, reply.tool_calls) }
  message.content = reply.tool_calls and reply.text == "" and json.null or reply.text
  return tables.merge(ending(service, served), { message = message })
end

-- A call is sent whole, once it is finished.
local function deltas(service, served)
  local thinking, text, choices = served.turn:read_thinking(), served.turn:read(), {}
  local delta = { reasoning_content = thinking ~= "" and thinking or nil, content = text ~= "" and text or nil }
  delta.tool_calls = served.reply and wire_calls(service, served.reply.tool_calls)
  for position, call in ipairs(delta.tool_calls or {}) do
    call.index = position - 1
  end
  if not served.begun and (next(delta) or served.reply) then
    served.begun, delta.role = true, "assistant"
  end
  if next(delta) then choices[1] = { index = served.index, delta = delta, finish_reason = json.null } end
  if served.reply then choices[#choices + 1] = tables.merge(ending(service, served), { delta = {} }) end
  return choices
end

---@param service lt.Service
---@param exchange lt.Exchange
---@param body any
return function(service, exchange, body)
  local fields = requests.fields(body, FIELDS)
  local options = generating.options(service, fields, fields.max_completion_tokens or fields.max_tokens)
  local row = { messages = tables.map(fields.messages, read_message), variables = fields.chat_template_kwargs }
  if not row.messages[1] then requests.refuse("messages", "'messages' is empty") end
  if fields.top_logprobs and not fields.logprobs then
    requests.refuse("top_logprobs", "'top_logprobs' needs 'logprobs'")
  end
  row.tools = fields.tools and fields.tools[1] and json.encode(fields.tools)
  options.schema, options.separate_thinking = schema_of(fields.response_format), true
  options.tool_choice, options.parallel_tool_calls =
    fields.tool_choice or row.tools and "auto", fields.parallel_tool_calls
  generating.answer(service, exchange, {
    fields = fields,
    rows = { row },
    options = options,
    top_logprobs = fields.logprobs and (fields.top_logprobs or 0) or nil,
    id_prefix = "chatcmpl",
    object = "chat.completion",
    chunk_object = "chat.completion.chunk",
    choice = function(served)
      return whole_choice(service, served)
    end,
    deltas = function(served)
      return deltas(service, served)
    end,
  })
end
