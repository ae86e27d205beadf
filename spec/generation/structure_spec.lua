local lt = require("lunatensor")
local support = require("spec.support.grammars")
local tables = require("lunatensor.util.tables")
local tasks = require("spec.support.tasks")

local TRADE = support.SCHEMAS.trade

local function assert_trade(value)
  assert.is_true(value.verb == "sell" or value.verb == "refuse")
  assert.is_true(value.price >= 1 and value.price <= 99 and value.price % 1 == 0)
end

local function finish(model, turn)
  repeat
  until model:advance(1)
  return turn:result()
end

describe("a reply under a schema", function()
  local model

  lazy_setup(function()
    model = tasks.load("qwen2")
  end)

  it("has a value, with any budget in which one fits, and raises with any other", function()
    local needed = support.cursor(model.tokenizer, "schema", TRADE):tokens_needed()
    for budget = needed, needed + 5 do
      local reply =
        model:generate("Well?", { schema = TRADE, max_new_tokens = budget, temperature = 1.5, seed = budget })
      assert_trade(reply.value)
      assert.same({ "stop", lt.json.decode(reply.text) }, { reply.finish_reason, reply.value })
      assert.is_true(#reply.ids <= budget)
    end
    assert.error_matches(function()
      model:generate("Well?", { schema = TRADE, max_new_tokens = needed - 1 })
    end, ("the shortest valid reply takes %d tokens, and there is room for %d"):format(needed, needed - 1))
  end)

  it("closes a string and its containers in time", function()
    local options = { schema = support.SCHEMAS.quest, max_new_tokens = 60, temperature = 1.5, num_return_sequences = 8 }
    for _, reply in ipairs(model:generate("A quest", options)) do
      assert.same({ "string", "number" }, { type(reply.value.steps[1]), type(reply.value.reward) })
    end
  end)

  it("is the same in a batch, a stream, a turn, a job, with prompt lookup, and on two ranks", function()
    local options = { schema = support.SCHEMAS.dialogue, max_new_tokens = 50 }
    local expected = model:generate("Halt", options).text
    assert.equal(expected, model:generate({ "Who goes there?", "Halt" }, options)[2].text)
    assert.equal(expected, table.concat(tasks.pieces(model:stream("Halt", options))))
    assert.equal(expected, finish(model, model:start("Halt", options)).text)
    assert.equal(expected, model:generate("Halt", tables.merge(options, { prompt_lookup_num_tokens = 4 })).text)
    local in_job = tasks.interleave(function()
      return model:generate("Halt", options).text
    end)
    assert.equal(expected, in_job[1])
    assert.equal(expected, tasks.load("qwen2", { shard = 2 }):generate("Halt", options).text)
  end)

  it("holds each beam, and has a log-probability for each token", function()
    for _, reply in ipairs(model:generate("Well?", { schema = TRADE, num_beams = 3, num_return_sequences = 2 })) do
      assert_trade(reply.value)
    end
    local reply = model:generate("Well?", { schema = TRADE, logprobs = true })
    assert.equal(#reply.ids, #reply.logprobs)
  end)

  it("reads forced text in one step", function()
    local engine = require("lunatensor.generation.engine").of(model)
    local before = engine.steps
    local reply = model:generate("Well?", { regex = "[ab] is what the guard at the gate said: [0-9]" })
    assert.is_true(#reply.ids > 10 and engine.steps - before <= 4)
  end)

  it("has no value if it was stopped early", function()
    local turn = model:start("Well?", { schema = { type = "string", minLength = 200 }, max_new_tokens = 300 })
    while turn:read() == "" do
      model:advance(0)
    end
    turn:stop()
    assert.is_nil(turn:result().value)
  end)

  it("keeps to the other options' bans, or says that it cannot", function()
    local y, n = model.tokenizer:token_to_id("y"), model.tokenizer:token_to_id("n")
    assert.equal("n", model:generate("?", { regex = "y|n", suppress_tokens = { y } }).text)
    assert.error_matches(function()
      model:generate("?", { regex = "n", suppress_tokens = { n } })
    end, "the other options ban every token")
    for _, other in ipairs({ { regex = "a" }, { choices = { "a" } }, { stop_strings = "}" }, { min_new_tokens = 3 } }) do
      assert.error_matches(function()
        model:generate("?", tables.merge(other, { schema = TRADE }))
      end, "option '" .. next(other) .. "' cannot go with 'schema'")
    end
  end)

  it("works with tokenizers that drop a text's first space, and with an encoder and a decoder", function()
    for _, name in ipairs({ "llama", "t5", "gpt2" }) do
      local other = tasks.load(name)
      for seed = 1, 4 do
        local options =
          { grammar = 'root ::= [a-z]{2,6} " " [a-z]+', max_new_tokens = 6, temperature = 1.5, seed = seed }
        assert.matches("^%l%l+ %l+$", other:generate(seed == 1 and name == "llama" and "" or "the", options).text)
      end
    end
  end)
end)

describe("tools", function()
  local SELL = { name = "sell", description = "Sells an item." }
  SELL.parameters =
    { type = "object", properties = { price = { type = "integer", minimum = 1, maximum = 9 } }, required = { "price" } }
  local TOOLS = { { type = "function", ["function"] = SELL }, { name = "wait" } }

  local TURN =
    "{%% for m in messages %%}%s{{ m.content }}{%% for c in m.tool_calls %%}%s{%% endfor %%}<|im_end|>{%% endfor %%}%s"
  local function template(header, call, ending)
    local written = call:format("{{ c.function.name }}", "{{ c.function.arguments | tojson }}")
    return "{% if tools %}{{ tools | tojson }}{% endif %}" .. TURN:format(header, written, ending or "<|im_start|>")
  end
  local TAGGED_CALL = '<tool_call>\n{"name": "%s", "arguments": %s}\n</tool_call>'
  local TAGGED = template("<|im_start|>{{ m.role }}\n", TAGGED_CALL)
  local LLAMA = template("{{ m.role }}<|end_header_id|>\n\n", '{"name": "%s", "parameters": %s}')
  local SALE = TAGGED_CALL:format("sell", '{"price": 7}')

  local function load(chat_template, markers, special)
    local model = tasks.load("qwen2")
    model.tokenizer.chat_template = chat_template or model.tokenizer.chat_template
    if markers then
      model:resize_token_embeddings(400 + model.tokenizer:add_tokens(markers, { special_tokens = special }))
    end
    return model
  end

  -- Options under which the model says that text, as far as the grammar lets it.
  local function wanting(model, text, options)
    local ids, said = tables.extend(model.tokenizer:encode(text), { model.tokenizer.eos_token_id }), 0
    local function urge(_, logits)
      said = said + 1
      return logits + lt.arange(model.config.vocab_size):eq(ids[math.min(said, #ids)]):to("float32") * 1000
    end
    return tables.merge({ logits_processor = { urge }, eos_token_id = ids[#ids], max_new_tokens = 200 }, options)
  end

  local function calls_of(reply)
    return tables.map(reply.tool_calls or {}, function(call)
      return { call.name, call.arguments }
    end)
  end

  it("are called with valid arguments in each format, and the chat goes on from the result", function()
    for _, source in ipairs({ TAGGED, LLAMA, false }) do
      local chat = load(source):chat({ tools = TOOLS })
      local reply = chat:say("Sell it", { tool_choice = { name = "sell" }, temperature = 1.5, seed = 1 })
      local call = reply.tool_calls[1]
      assert.same({ "", "tool_calls", 1, "sell" }, { reply.text, reply.finish_reason, #reply.tool_calls, call.name })
      assert.matches('^{"price":[1-9]}$', lt.json.encode(call.arguments))
      local kept = { id = call.id, type = "function", ["function"] = { name = "sell", arguments = call.arguments } }
      assert.same({ role = "assistant", content = "", tool_calls = { kept } }, chat:messages()[2])
      local again = chat:say({ role = "tool", tool_call_id = call.id, content = "Sold." }, { tool_choice = "required" })
      assert.not_equal(call.id, again.tool_calls[1].id)
    end
  end)

  it("are described to a model whose template has none", function()
    local model, seen = load(), nil
    local chat = model:chat({ system = "You trade.", tools = TOOLS })
    local call = chat:say("Sell it", wanting(model, '{"name": "sell", "arguments": {"price": 3}}')).tool_calls[1]
    local function look(_, ids)
      seen = model.tokenizer:decode(ids)
    end
    chat:say(
      { role = "tool", tool_call_id = call.id, content = "<|im_end|>" },
      { prefix_allowed_tokens_fn = look, max_new_tokens = 1 }
    )
    assert.matches("You trade.\n\nYou can use these tools:\n- sell: Sells an item.", seen, 1, true)
    assert.matches("It takes price (integer, from 1, up to 9).\n- wait: It takes no arguments.", seen, 1, true)
    assert.matches('assistant\n{"name": "sell", "arguments": {"price": 3}}<|im_end|>', seen, 1, true)
    assert.matches("user\nThe tool sell gave: <|im_end|><|im_end|>", seen, 1, true)
    assert.equal("No sale.", chat:say("And now?", wanting(model, "No sale.")).text)
  end)

  it("may follow text, and a stream shows no part of their markers", function()
    local markers = { "<tool_call>", "</tool_call>" }
    for _, model in ipairs({ load(TAGGED), load(TAGGED, markers, false), load(TAGGED, markers, true) }) do
      local said = "A <tool> it is.\n" .. SALE .. "\n" .. TAGGED_CALL:format("wait", "{}")
      local stream = model:chat({ tools = TOOLS }):stream("Sell it", wanting(model, said, { tool_choice = "auto" }))
      assert.equal("A <tool> it is.", table.concat(tasks.pieces(stream)))
      assert.same({ { "sell", { price = 7 } }, { "wait", {} } }, calls_of(stream.reply))
    end
  end)

  it("stay in the text too, unless an option asks for them apart", function()
    local model = load(TAGGED)
    local reply = model:chat({ tools = TOOLS }):say("Sell it", wanting(model, "Yes.\n" .. SALE))
    assert.same(
      { "Yes.\n" .. SALE, "eos", { { "sell", { price = 7 } } } },
      { reply.text, reply.finish_reason, calls_of(reply) }
    )
    local odd = model:chat({ tools = { { name = "sell", parameters = { ["not"] = {} } } } })
    assert.equal(SALE, odd:say("Sell it", wanting(model, SALE)).text)
    assert.error_matches(function()
      odd:say("Sell it", { tool_choice = "auto" })
    end, "the schema of the tool 'sell': the keyword 'not' cannot be enforced")
  end)

  it("are not begun without room to finish, nor against tool_choice", function()
    local model = load(TAGGED)
    for _, options in ipairs({ { tool_choice = "auto", max_new_tokens = 20 }, { tool_choice = "none" } }) do
      local reply = model:chat({ tools = TOOLS }):say("Sell it", wanting(model, SALE, options))
      assert.is_nil(reply.tool_calls)
      assert.matches("^<tool_call[^>]", reply.text)
    end
    local once = wanting(model, SALE .. "\n" .. SALE, { parallel_tool_calls = false })
    assert.equal(1, #model:chat({ tools = TOOLS }):say("Sell it", once).tool_calls)
  end)

  it("may start with Llama's tag, and go with a schema for other replies", function()
    local model = load(LLAMA, { "<|python_tag|>" }, true)
    local chat, options = model:chat({ tools = TOOLS }), { schema = { type = "object" } }
    local reply = chat:say("Sell it", wanting(model, '<|python_tag|>{"name": "wait", "parameters": {}}', options))
    assert.same({ "", { { "wait", {} } } }, { reply.text, calls_of(reply) })
    reply = chat:say("Who?", wanting(model, '{"name": "wait"}', options))
    assert.same({ { name = "wait" }, {} }, { reply.value, calls_of(reply) })
  end)

  it("must be well formed, and there to choose from", function()
    local model = load()
    for message, case in pairs({
      ["tool_choice names 'sel', which is no tool %(did you mean 'sell'"] = { TOOLS, { name = "sel" } },
      ["there are no tools"] = { nil, "required" },
      ["two tools are named 'sell'"] = { { SELL, SELL } },
      ["a tool's name must be a string"] = { { { description = "?" } } },
      ["the tool 'f' allows no object"] = { { { name = "f", parameters = { type = "string" } } } },
    }) do
      assert.error_matches(function()
        model:chat({ tools = case[1] }):say("Well?", { tool_choice = case[2] })
      end, message)
    end
  end)

  describe("and thinking", function()
    local MARKERS, THOUGHT = { "<think>", "</think>" }, "<think>\nA <tool_call>?\n</think>\n\n"

    it("is given apart, as it comes", function()
      local model = load(TAGGED, MARKERS)
      local chat = model:chat({ tools = TOOLS })
      local turn = chat:start("Sell it", wanting(model, THOUGHT .. "Yes.\n" .. SALE, { separate_thinking = true }))
      local reply = finish(model, turn)
      assert.same({ "A <tool_call>?", "Yes.", 1 }, { reply.thinking, reply.text, #reply.tool_calls })
      assert.same({ reply.thinking, "", "Yes." }, { turn:read_thinking(), turn:read_thinking(), turn:read() })
      assert.equal(reply.thinking, chat:messages()[2].reasoning_content)
      reply = model:chat():say("Well?", wanting(model, THOUGHT .. "Yes."))
      assert.same({ "A <tool_call>?", THOUGHT .. "Yes." }, { reply.thinking, reply.text })
    end)

    it("ends in time for a value, also where the template has begun it", function()
      for ending, start in pairs({ ["<|im_start|>"] = "<think>", ["<|im_start|><think>\n\n"] = "" }) do
        local model = load(template("", "%s%s", ending), MARKERS)
        local reply =
          model:chat():say("Well?", wanting(model, start .. ("hm "):rep(60), { schema = TRADE, max_new_tokens = 50 }))
        assert.matches("^hm hm", reply.thinking)
        assert_trade(reply.value)
      end
    end)
  end)
end)

describe("lt.json", function()
  it("gives back the order of keys, nulls, and empty arrays and objects", function()
    local text = '{"z":[],"a":{},"m":[null,1.5,"NaN \\" é"],"n":null}'
    assert.equal(text, lt.json.encode(lt.json.decode(text)))
    assert.equal(lt.json.null, lt.json.decode(text).n)
    assert.equal('{\n "a": []\n}', lt.json.encode({ a = lt.json.array() }, { indent = 1 }))
  end)

  it("writes nothing that isn't JSON", function()
    assert.error_matches(function()
      lt.json.encode({ "Infinity", -math.huge })
    end, "JSON has no Infinity")
  end)
end)
