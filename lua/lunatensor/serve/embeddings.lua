--- POST /v1/embeddings, and /v1/rerank in the form that Cohere, Jina and llama.cpp share.

local catalog = require("lunatensor.serve.catalog")
local check = require("lunatensor.util.check")
local exchanges = require("lunatensor.serve.exchange")
local jobs = require("lunatensor.util.jobs")
local json = require("lunatensor.util.json")
local requests = require("lunatensor.serve.requests")
local tables = require("lunatensor.util.tables")

local embeddings = {}

-- OpenAI's limit.
local MOST_TEXTS = 2048

local BASE64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

local function base64(bytes)
  return (
    bytes:gsub("..?.?", function(group)
      local a, b, c = group:byte(1, 3)
      local bits, digits = a * 65536 + (b or 0) * 256 + (c or 0), ""
      for place = 0, #group do
        local digit = math.floor(bits / 64 ^ (3 - place)) % 64 + 1
        digits = digits .. BASE64:sub(digit, digit)
      end
      return digits .. ("="):rep(3 - #group)
    end)
  )
end

local function count_tokens(model, rows, may_cut)
  local total, limit = 0, model.tensorizer.settings.max_length or math.huge
  for i, row in ipairs(rows) do
    if not may_cut then requests.refuse_huge(row, limit) end
    local count = #model.tensorizer:numberize(row, not may_cut and { truncation = false } or nil).input_ids
    if count > limit then
      local message = ("input %d has %d tokens, and the model reads %d: set 'truncate' to cut it"):format(
        i - 1,
        count,
        limit
      )
      error({ status = 400, param = "input", code = "context_length_exceeded", message = message }, 0)
    end
    total = total + count
    jobs.pause()
  end
  return { prompt_tokens = total, total_tokens = total }
end

local EMBEDDING_FIELDS = {
  input = check.required(check.any),
  model = check.string,
  encoding_format = check.one_of({ "float", "base64" }),
  dimensions = check.positive_integer,
  truncate = check.boolean,
  user = check.string,
}

---@param service lt.Service
---@param exchange lt.Exchange
---@param body any
function embeddings.embed(service, exchange, body)
  local fields = requests.fields(body, EMBEDDING_FIELDS)
  local model = catalog.encoder(service, "embedding", fields.model)
  local rows = requests.rows("input", fields.input, model, MOST_TEXTS)
  local usage, vectors = count_tokens(model, rows, fields.truncate), model:embed(rows)
  if (fields.dimensions or vectors:size(2)) ~= vectors:size(2) then
    requests.refuse("dimensions", "this model's vectors have %d dimensions", vectors:size(2))
  end
  local data = tables.map(rows, function(_, i)
    jobs.pause()
    local vector = vectors:slice(1, i, i):squeeze(1)
    local written = fields.encoding_format == "base64" and base64(vector:to_bytes()) or vector:totable()
    return { object = "embedding", index = i - 1, embedding = written }
  end)
  exchanges.respond(
    exchange,
    200,
    json.encode({ object = "list", data = data, model = fields.model or model.name, usage = usage })
  )
end

local function by_similarity(model, query, texts)
  local vectors = model:embed(tables.extend({ query }, texts), { normalize = true })
  local scores = (vectors:slice(1, 2, #texts + 1) * vectors:slice(1, 1, 1)):sum(2):totable()
  local ranked = tables.map(scores, function(score, index)
    return { index = index, score = score }
  end)
  table.sort(ranked, function(a, b)
    return a.score > b.score or (a.score == b.score and a.index < b.index)
  end)
  return ranked
end

local RERANK_FIELDS = {
  query = check.required(check.string),
  documents = check.required(requests.ARRAY),
  model = check.string,
  top_n = check.positive_integer,
  return_documents = check.boolean,
}

--- Scores are a cross-encoder's logits if there is one, and otherwise the cosines of embeddings.
---@param service lt.Service
---@param exchange lt.Exchange
---@param body any
function embeddings.rerank(service, exchange, body)
  local fields = requests.fields(body, RERANK_FIELDS)
  local model = catalog.encoder(service, service.reranker and "reranker" or "embedding", fields.model)
  if #fields.documents == 0 or #fields.documents > MOST_TEXTS then
    requests.refuse("documents", "'documents' must have from 1 to %d items", MOST_TEXTS)
  end
  local texts = tables.map(fields.documents, function(document)
    local text = json.is_object(document) and document.text or document
    return check.string.accept(text)
      or requests.refuse("documents", "each document must be a text, or an object with one")
  end)
  local ranked = service.reranker and model:rerank(fields.query, texts) or by_similarity(model, fields.query, texts)
  local results = tables.map(tables.slice(ranked, 1, fields.top_n), function(found)
    local document = fields.return_documents and { text = texts[found.index] } or nil
    return { index = found.index - 1, relevance_score = found.score, document = document }
  end)
  exchanges.respond(
    exchange,
    200,
    json.encode({ object = "list", model = fields.model or model.name, results = results })
  )
end

return embeddings
