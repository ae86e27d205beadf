--- POST /v1/completions.

local check = require("lunatensor.util.check")
local compat = require("lunatensor.util.compat")
local generating = require("lunatensor.serve.generating")
local json = require("lunatensor.util.json")
local requests = require("lunatensor.serve.requests")
local tables = require("lunatensor.util.tables")

local FIELDS = tables.merge(generating.FIELDS, {
  prompt = check.required(check.any),
  echo = check.boolean,
  logprobs = generating.TOP_LOGPROBS,
  best_of = requests.between(1, 1, check.integer),
})

-- OpenAI's, for this route.
local DEFAULT_TOKENS = 16

local function prompt_text(tokenizer, row)
  return type(row) == "string" and row or tokenizer:decode(row.input_ids)
end

local function logprobs_of(tokenizer, served)
  local columns =
    { tokens = json.array(), token_logprobs = json.array(), top_logprobs = json.array(), text_offset = json.array() }
  local offset = compat.utf8.len(prompt_text(tokenizer, served.row))
  for i, entry in ipairs(generating.logprobs(tokenizer, served)) do
    local top = { [entry.token] = entry.logprob }
    for _, alternative in ipairs(entry.top_logprobs) do
      top[alternative.token] = top[alternative.token] or alternative.logprob
    end
    columns.tokens[i], columns.token_logprobs[i], columns.top_logprobs[i] = entry.token, entry.logprob, top
    columns.text_offset[i], offset = offset, offset + compat.utf8.len(entry.token)
  end
  return columns
end

---@param service lt.Service
---@param exchange lt.Exchange
---@param body any
return function(service, exchange, body)
  local fields = requests.fields(body, FIELDS)
  local options, tokenizer =
    generating.options(service, fields, fields.max_tokens or DEFAULT_TOKENS), service.model.tokenizer
  if fields.echo and fields.logprobs then
    requests.refuse("echo", "the log-probabilities of a prompt are not supported")
  end

  -- The text since the last call, which for a response that isn't streamed is all of it.
  local function choice(served)
    local text, reply = served.turn:read(), served.reply
    if text == "" and not reply then return nil end
    if fields.echo and not served.begun then text = prompt_text(tokenizer, served.row) .. text end
    served.begun = true
    local ending = { finish_reason = reply and generating.finish_reason(reply) or json.null }
    ending.logprobs = reply and reply.logprobs and logprobs_of(tokenizer, served) or json.null
    return tables.merge(ending, { index = served.index, text = text })
  end

  generating.answer(service, exchange, {
    fields = fields,
    rows = requests.rows("prompt", fields.prompt, service.model, generating.MOST_REPLIES),
    options = options,
    top_logprobs = fields.logprobs,
    id_prefix = "cmpl",
    object = "text_completion",
    chunk_object = "text_completion",
    choice = choice,
    deltas = function(served)
      return { choice(served) }
    end,
  })
end
