local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tasks = require("spec.support.tasks")
local tensors = require("spec.support.tensors")

local json = lt.json
local CHAT, HELLO = "/v1/chat/completions", { { role = "user", content = "Hello" } }

local function begin(service, path, body, authorization)
  body = type(body) == "table" and json.encode(body) or body
  return service:request({ method = body and "POST" or "GET", path = path, body = body, authorization = authorization })
end

local function finish(service, exchange)
  while not exchange:done() do
    service:advance(0.01)
  end
  local bytes, events = exchange:read(), {}
  if exchange.headers["Content-Type"] == "application/json" then return json.decode(bytes), exchange.status end
  for data in bytes:gmatch("data: (.-)\n\n") do
    events[#events + 1] = data == "[DONE]" and data or json.decode(data)
  end
  return events, exchange.status
end

local function ask(service, ...)
  return finish(service, begin(service, ...))
end

local function chat(fields)
  return tables.merge({ messages = HELLO, max_tokens = 6 }, fields)
end

describe("OpenAI's protocol", function()
  local model, embedding, service

  lazy_setup(function()
    model, embedding = tasks.load("qwen2"), tasks.load("embedder")
    model:add_adapter("pirate", { rank = 2 })
    for name, weight in model:named_parameters() do
      if name:find("pirate") then weight:fill_(0.3) end
    end
    service = lt.openai({ model = model, name = "tiny", embedding = embedding })
  end)

  local function expected(options)
    return model:generate({ messages = HELLO }, tables.merge({ max_new_tokens = 6, adapter = false }, options))
  end

  it("gives what the library gives, with an adapter as a model's name", function()
    local plain, voiced =
      begin(service, CHAT, chat({ model = "tiny" })), begin(service, CHAT, chat({ model = "pirate" }))
    local response, reply = finish(service, plain), expected()
    assert.same({ role = "assistant", content = reply.text }, response.choices[1].message)
    assert.same(
      { "length", reply.usage.prompt_tokens + 6 },
      { response.choices[1].finish_reason, response.usage.total_tokens }
    )
    assert.equal(expected({ adapter = "pirate" }).text, finish(service, voiced).choices[1].message.content)
    assert.not_equal(reply.text, expected({ adapter = "pirate" }).text)
    assert.equal("pirate", ask(service, "/v1/models").data[2].id)
  end)

  it("answers for a model with the adapter that it was saved with", function()
    local folder = scratch.path()
    model:save(folder)
    local reopened = lt.openai({ model = lt.load(folder), name = "voiced" })
    for _, fields in ipairs({ {}, { model = "voiced" } }) do
      assert.equal(expected({ adapter = "pirate" }).text, ask(reopened, CHAT, chat(fields)).choices[1].message.content)
    end
  end)

  it("refuses at the start what no request could use", function()
    local whisper = { model_type = "whisper", d_model = 12, encoder_ffn_dim = 8, decoder_ffn_dim = 8 }
    local bert = { model_type = "bert", hidden_size = 12, num_hidden_layers = 1, intermediate_size = 8 }
    local listener = lt.new(whisper)
    local classifier = lt.new(bert, { head = "sequence_classification", labels = { "a", "b", "c" } })
    for _, case in ipairs({
      { { model = model, name = "pirate" }, "both called 'pirate'" },
      { { model = listener }, "reads text" },
      { { embedding = listener }, "reads text" },
      { { reranker = classifier }, "one or two labels, not 3" },
    }) do
      assert.error_matches(function()
        lt.openai(case[1])
      end, case[2])
    end
  end)

  it("streams several seeded choices, from content in parts", function()
    local messages = { { role = "user", content = { { type = "text", text = "Hello" } } } }
    local events = ask(
      service,
      CHAT,
      chat({ messages = messages, stream = true, n = 2, seed = 5, temperature = 1, stop = json.null })
    )
    assert.equal("[DONE]", table.remove(events))
    local texts = { "", "" }
    for _, event in ipairs(events) do
      local choice = event.choices[1]
      texts[choice.index + 1] = texts[choice.index + 1] .. (choice.delta.content or "")
    end
    assert.same({ expected({ seed = 5, temperature = 1 }).text, expected({ seed = 6, temperature = 1 }).text }, texts)
  end)

  it("embeds and reranks", function()
    local response = ask(service, "/v1/embeddings", { input = { "one", "the other" } })
    tensors.assert_close(response.data[2].embedding, embedding:embed("the other"):totable())
    local request =
      { query = "the other", documents = { "one", { text = "the other" } }, top_n = 1, return_documents = true }
    local results = ask(service, "/v1/rerank", request).results
    tensors.assert_close(results, { { index = 1, relevance_score = 1, document = { text = "the other" } } })
    local reranker = tasks.load("reranker")
    local best = reranker:rerank("the other", { "one", "the other" })[1]
    results = ask(lt.openai({ reranker = reranker }), "/v1/rerank", request).results
    assert.same({ best.index - 1, best.score }, { results[1].index, results[1].relevance_score })
  end)

  it("refuses in OpenAI's form, with the right status", function()
    local schema = { type = "json_schema", json_schema = { schema = { ["$ref"] = "other.json" } } }
    for _, case in ipairs({
      { 400, "not valid JSON", CHAT, '{"messages": [' },
      { 400, "not valid JSON", CHAT, '"\255"' },
      { 400, "the body must be an object", CHAT, "[]" },
      { 400, "'messages' is missing", CHAT, {} },
      { 400, "'max_token' is not supported (did you mean 'max_tokens'?)", CHAT, chat({ max_token = 1 }) },
      { 400, "is not supported", CHAT, chat({ [("é"):rep(40)] = 1 }) },
      { 400, "'messages[0].role' must be one of", CHAT, chat({ messages = { { role = "king", content = "" } } }) },
      {
        400,
        "only parts of text",
        CHAT,
        chat({ messages = { { role = "user", content = { { type = "image_url" } } } } }),
      },
      {
        400,
        "the prompt has",
        CHAT,
        chat({ messages = { { role = "user", content = ("x1"):rep(1100) } }, stream = true }),
      },
      { 400, "the prompt has 200000 bytes", "/v1/completions", { prompt = ("x"):rep(200000) } },
      { 400, "'$ref' must point into this schema", CHAT, chat({ response_format = schema }) },
      { 400, "logit_bias", CHAT, chat({ logit_bias = { ["400"] = 1 } }) },
      { 400, "a tool's name must be a string", CHAT, chat({ tools = { { type = "function", ["function"] = {} } } }) },
      { 400, "token ids from 0 to 399", "/v1/completions", { prompt = { 1, 400 } } },
      { 400, "set 'truncate' to cut it", "/v1/embeddings", { input = ("a "):rep(100) } },
      { 404, "the model './folder' does not exist", CHAT, chat({ model = "./folder" }) },
      { 404, "there is no route", "/v1/files" },
      { 405, "this route takes POST", CHAT },
      { 413, "the body may have", CHAT, (" "):rep(2 ^ 23 + 1) },
    }) do
      local response, status = ask(service, case[3], case[4])
      assert.matches(case[2], response.error.message, 1, true)
      assert.same({ case[1], "invalid_request_error" }, { status, response.error.type })
    end
  end)

  it("blames no wrong field on itself", function()
    local valid =
      chat({ max_tokens = 30, tools = { { type = "function", ["function"] = { name = "f", parameters = {} } } } })
    valid.tool_choice, valid.stream_options, valid.logit_bias = { ["function"] = { name = "f" } }, {}, { ["1"] = 1 }
    local call = { id = "1", ["function"] = { name = "f", arguments = "{}" } }
    valid.messages =
      { { role = "assistant", tool_calls = { call } }, { role = "tool", tool_call_id = "1", content = "!" } }
    local function spoil(container)
      for key, value in tables.sorted_pairs(container) do
        for _, wrong in ipairs({ true, 1.5, "x", json.array(), { 1 }, json.null }) do
          container[key] = wrong
          local exchange = begin(service, CHAT, tables.merge(valid, { max_tokens = 1 }))
          local response, status = finish(service, exchange)
          assert.is_true(status < 500, response.error and response.error.message)
        end
        container[key] = value
        if type(value) == "table" then spoil(value) end
      end
    end
    spoil(valid)
  end)

  it("asks for its key on every route but /health", function()
    local locked = lt.openai({ model = model, api_key = "secret" })
    for header, status in pairs({
      ["Bearer secret"] = 200,
      ["Bearer secre"] = 401,
      ["Bearer secret\0"] = 401,
      secret = 401,
    }) do
      assert.equal(status, begin(locked, "/v1/models", nil, header).status)
    end
    assert.same({ 401, 200 }, { begin(locked, CHAT, chat()).status, begin(locked, "/health").status })
  end)

  it("refuses at once beyond its queue, and frees the turn of a client that leaves", function()
    local small = lt.openai({ model = model, parallel = 1, queue = 1 })
    local endless =
      chat({ max_tokens = 1900, stream = true, logit_bias = { [tostring(model.tokenizer.eos_token_id)] = -100 } })
    local first, second = begin(small, CHAT, endless), begin(small, CHAT, chat())
    assert.equal(429, begin(small, CHAT, chat()).status)
    while not first.status do
      small:advance(0.001)
    end
    assert.is_nil(second.status)
    first:cancel()
    assert.is_true(model:advance(0))
    assert.equal(200, select(2, finish(small, second)))
  end)

  it("answers 503 at the memory limit, and goes on", function()
    finally(lt.set_memory_limit)
    collectgarbage()
    lt.set_memory_limit(1)
    assert.equal(503, select(2, ask(service, CHAT, chat())))
    lt.set_memory_limit()
    assert.equal(expected().text, ask(service, CHAT, chat()).choices[1].message.content)
  end)
end)
