local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local tensors = require("spec.support.tensors")
local training = require("spec.support.training")

local TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}:{{ m.content }}<|im_end|>{% endfor %}"
local PROMPT = "{% if add_generation_prompt %}<|im_start|>assistant:{% endif %}"

local function chat_model(template)
  local model = training.reader("qwen2")
  model.tokenizer.chat_template = template or TURNS .. PROMPT
  return model
end

--- The first row's whole text, with what is learnt of it in brackets.
local function shown(model, rows)
  if type(rows) == "string" then rows = lt.dataset(scratch.file("rows.jsonl", rows)) end
  local batch, text, inside = training.batch_of(model, rows), "", false
  local labels = batch.labels:totable()[1]
  for i, id in ipairs(batch.input_ids:totable()[1]) do
    if inside ~= (labels[i] ~= -100) then
      text, inside = text .. (inside and "]" or "["), not inside
    end
    text = text .. model.tokenizer:decode({ id })
  end
  return (text:gsub("<|im_start|>", "^"):gsub("<|im_end|>", "$"):gsub("<|endoftext|>", "$")) .. (inside and "]" or "")
end

local function refuses(model, row, ...)
  tensors.assert_raises(function()
    lt.trainer({ model = model, train = { row } })
  end, ...)
end

local function say(role, content, weight)
  return { role = role, content = content, weight = weight }
end

describe("a causal model learns", function()
  it("only a row's target or completion, and then the end of the text", function()
    local model = training.reader("gpt2")
    assert.equal("the king[ sat$]", shown(model, { { text = "the king", target = " sat" } }))
    assert.equal("the king[ sat$]", shown(model, '{"prompt":"the king","completion":" sat"}'))
    assert.equal("go\n\nnorth\n\n[no$]", shown(model, '{"instruction":"go","input":"north","output":"no"}'))
    assert.equal("go or no[ no$]", shown(model, '{"text":"go or no","completion":" no"}'))
    assert.equal("[go: no]", shown(model, '{"instruction":"go","output":"no","text":"go: no"}'))
    model.tensorizer = model.tensorizer:with({ max_length = #model.tokenizer:encode("the king sat") })
    assert.equal("the king[ sat]", shown(model, { { text = "the king", target = " sat on" } }))
  end)

  it("Alpaca's and ShareGPT's rows as turns of a chat", function()
    local alpaca = '{"instruction":"go","input":"","output":"no","system":"s","history":[["a","b"]]}'
    assert.equal("^system:s$^user:a$^assistant:[b$]^user:go$^assistant:[no$]", shown(chat_model(), alpaca))
    local shared = '{"conversations":[{"from":"human","value":"go"},{"from":"gpt","value":"no"}],"tools":""}'
    assert.equal("^user:go$^assistant:[no$]", shown(chat_model(), shared))
  end)

  it("no turn of weight 0, and none within a prompt", function()
    local expected, marked =
      "^user:a$^assistant:b$^user:c$^assistant:[d$]", "{% for m in messages %}<|im_start|>{{ m.role }}:"
    marked = marked
      .. "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}<|im_end|>{% endgeneration %}"
      .. "{% else %}{{ m.content }}<|im_end|>{% endif %}{% endfor %}"
    for _, template in ipairs({ TURNS .. PROMPT, marked .. PROMPT }) do
      local messages = { say("user", "a"), say("assistant", "b", 0), say("user", "c"), say("assistant", "d", 1) }
      assert.equal(expected, shown(chat_model(template), { { messages = messages } }))
    end
    local prompt = { say("user", "a"), say("assistant", "b"), say("user", "c") }
    assert.equal(expected, shown(chat_model(), { { prompt = prompt, completion = { say("assistant", "d") } } }))
  end)

  it("every assistant's turn, and nothing else, under a template that rewrites the past", function()
    local moves_system = "{% for m in messages %}<|im_start|>{{ m.role }}:{% if m.role == 'user' and "
      .. "loop.index >= messages | length - 1 %}rules {% endif %}{{ m.content }}<|im_end|>{% endfor %}"
    local messages = { say("assistant", "hi"), say("user", "a"), say("assistant", "b"), say("user", "c") }
    messages[5] = say("assistant", "d")
    assert.equal(
      "^assistant:[hi$]^user:a$^assistant:[b$]^user:rules c$^assistant:[d$]",
      shown(chat_model(moves_system .. PROMPT:gsub(":", ":think")), { { messages = messages } })
    )
  end)

  it("tool calls with their keys, nulls and empty objects as the file has them", function()
    local template = "{% for m in messages %}{{ m.role }}:{{ m.content if m.content is not none else "
      .. "m.tool_calls[0].function.arguments | tojson }}<|im_end|>{% endfor %}{{ 'assistant:' if add_generation_prompt }}"
    local row = '{"messages":[{"role":"user","content":[{"type":"text","text":"go"}]},{"role":"assistant","content":null,'
      .. '"tool_calls":[{"function":{"name":"f","arguments":{"z":null,"b":{},"a":[]}}}]}],"note":null}'
    assert.equal('user:go$assistant:[{"z": null, "b": {}, "a": []}$]', shown(chat_model(template), row))
    assert.is_nil(lt.dataset(scratch.file("rows.jsonl", row))[1].note)
  end)

  it("no token that a mask of a tokenized row leaves out", function()
    local row = { input_ids = { 5, 6, 7, 0 }, attention_mask = { 1, 1, 1, 0 }, completion_mask = { 0, 1, 1, 1 } }
    assert.same({ { -100, 6, 7, -100 } }, training.batch_of(training.reader("gpt2"), { row }).labels:totable())
  end)
end)

describe("a row", function()
  it("is refused if a field that says what to learn cannot be honoured", function()
    local model = chat_model()
    refuses(model, { text = "a", target = 1 }, "its target must be a string")
    refuses(model, { text = "a", labels = { 1 } }, "need input_ids")
    refuses(model, { text = "a", chosen = "b", rejected = "c" }, "a loss of your own")
    refuses(model, { prompt = "a", completion = "b", label = false }, "labelled false")
    refuses(model, { messages = { say("user", "a") }, target = "b" }, "cannot have a target")
    refuses(model, { messages = { say("user", "a"), say("assistant", "b", 0.5) } }, "must be 0 or 1")
    refuses(model, { messages = { say("Assistant ", "a"), say("assistant", "b") } }, "only 'assistant' is learnt")
    refuses(model, { messages = { say("user", "a"), say("model", "b") } }, "the role 'model', and no 'assistant'")
    refuses(model, { conversations = { { from = "bot", value = "a" } } }, "'bot'")
    refuses(model, { messages = { say("user", { { type = "image_url" } }) } }, "'image_url'")
    refuses(training.reader("gpt2"), { instruction = "a", output = "b", system = "c" }, "a chat template")
    refuses(training.reader("bert", { head = "masked_lm" }), { text = "a", target = "b" }, "cannot learn its target")
  end)

  it("of SQuAD points at its answer by characters, flat or nested, and at the start if it has none", function()
    local model = training.reader("bert", { head = "question_answering" })
    local function spans(name, text)
      local batch = training.batch_of(model, lt.dataset(scratch.file(name, text)))
      return { batch.start_positions:totable(), batch.end_positions:totable() }
    end
    local passage = "ééééé king and king"
    local own = spans("a.jsonl", ('{"text":"who","pair":"%s","answer":"king","answer_start":21}'):format(passage))
    local flat = '{"question":"who","context":"%s","answers":{"text":["king"],"answer_start":[15]}}'
    assert.same(own, spans("b.jsonl", flat:format(passage)))
    local nested = '{"data":[{"paragraphs":[{"context":"%s","qas":[{"question":"who",'
      .. '"answers":[{"text":"king","answer_start":15}]},{"question":"why","answers":[]}]}]}]}'
    assert.same({ { own[1][1], 0 }, { own[2][1], 0 } }, spans("c.json", nested:format(passage)))
  end)
end)

describe("examples that are held in blocks", function()
  it("come back as they went in", function()
    local Store, draw = require("lunatensor.data.store"), require("lunatensor.util.shuffle").generator(1)
    local store, expected = Store.new(), {}
    local function list(length, most)
      local items = {}
      for i = 1, length do
        items[i] = draw(most)
      end
      return items
    end
    for position = 1, 300 do
      local length = draw(position % 50 == 0 and 3000 or 30)
      local tokens = { input_ids = list(length, 50000), language = draw(2) == 1 and 0 or nil }
      tokens.token_type_ids = draw(2) == 1 and list(length, 1) or nil
      tokens.labels = ({ tokens.input_ids, list(length, 9) })[draw(3)]
      expected[position] = { tokens, draw(4) == 1 and tokens or nil }
      store:add({ tokens = tokens, choices = expected[position], fields = {} }, position)
    end
    for _ = 1, 300 do
      local position = draw(300)
      assert.same(expected[position], store:sequences(position))
    end
  end)
end)
