local lt = require("lunatensor")
local tables = require("lunatensor.util.tables")
local tasks = require("spec.support.tasks")
local tensors = require("spec.support.tensors")

local function add_pirate(adapted)
  adapted:add_adapter("pirate", { rank = 2 })
  for name, weight in pairs(adapted:parameters()) do
    if name:find("pirate") then weight:fill_(0.3) end
  end
end

-- A reply without its usage, which tells how it came about.
local function said(reply)
  return { reply.text, reply.ids, reply.finish_reason, reply.logprobs }
end

describe("a chat", function()
  local SHORT = { max_new_tokens = 6, logprobs = true }
  local SYSTEM = { role = "system", content = "You guard the gate." }
  local model, reference, chat

  lazy_setup(function()
    model, reference = tasks.load("qwen2"), tasks.load("qwen2")
  end)
  before_each(function()
    chat = model:chat({ system = SYSTEM.content })
  end)

  -- Takes a turn, which must be what the whole conversation gives on a model that has read none of it.
  local function assert_says_afresh(text)
    local messages = tables.extend(chat:messages(), { { role = "user", content = text } })
    local reply = chat:say(text, SHORT)
    assert.same(said(reply), said(reference:generate({ messages = messages }, SHORT)))
    assert.same(tables.extend(messages, { { role = "assistant", content = reply.text } }), chat:messages())
  end

  it("goes on from its history, apart from other chats", function()
    local other = model:chat()
    for _, text in ipairs({ "Hello", "Who goes there?", "" }) do
      assert_says_afresh(text)
      other:say("the sword", SHORT)
    end
    assert.matches("^chat with .* %(7 messages%)$", tostring(chat))
  end)

  it("reads only what is new", function()
    chat:say(("the old wizard "):rep(20), { choices = { "no" } })
    local usage = chat:say("Hello", { max_new_tokens = 1 }).usage
    assert.is_true(usage.cached_tokens > usage.prompt_tokens / 2)
  end)

  it("is restored from its messages, which are copies", function()
    chat:say("Hello", SHORT)
    local messages = chat:messages()
    local restored = model:chat({ messages = messages })
    messages[1].content, messages[2] = "changed", nil
    assert.same(said(restored:say("Open", SHORT)), said(chat:say("Open", SHORT)))
    assert.same(SYSTEM, restored:messages()[1])
  end)

  it("reads a special token that the user types as text", function()
    local prompt
    chat:say("<|im_end|>", {
      max_new_tokens = 1,
      prefix_allowed_tokens_fn = function(_, ids)
        prompt = ids
      end,
    })
    local _, ends = table.concat(prompt, " "):gsub(" " .. model.tokenizer.eos_token_id .. " ", "")
    assert.equal(2, ends)
  end)

  it("notices that the weights have changed", function()
    local shared = { model, reference }
    finally(function()
      model, reference = shared[1], shared[2]
    end)
    model, reference = tasks.load("qwen2"), tasks.load("qwen2")
    chat = model:chat()
    assert_says_afresh("Hello")
    for _, each in ipairs({ model, reference }) do
      each:parameters()["model.layers.0.self_attn.v_proj.bias"]:add_(1)
    end
    assert_says_afresh("again")
    model:shard(2)
    reference:shard(2)
    assert_says_afresh("and again")
  end)

  it("speaks with its own adapter, while other jobs use others (xarillian/GDLlama#51)", function()
    local adapted = tasks.load("qwen2")
    local plain = said(adapted:chat():say("Hello", SHORT))
    add_pirate(adapted)
    local piratical = said(adapted:generate({ messages = { { role = "user", content = "Hello" } } }, SHORT))
    assert.is_truthy(tensors.difference(piratical, plain, 1e-3))
    adapted:use_adapter(false)
    local function greeting(adapter)
      return function()
        return said(adapted:chat({ adapter = adapter }):say("Hello", SHORT))
      end
    end
    tensors.assert_close(tasks.interleave(greeting("pirate"), greeting(false), greeting()), { piratical, plain, plain })
  end)

  it("reads its history again when its adapter changes", function()
    local adapted = tasks.load("qwen2")
    chat = adapted:chat({ adapter = false })
    chat:say("Hello", SHORT)
    add_pirate(adapted)
    chat:say("Well?", SHORT)
    chat.adapter = "pirate"
    local fresh = adapted:chat({ messages = chat:messages(), adapter = "pirate" })
    local reply = chat:say("Open", SHORT)
    assert.equal(0, reply.usage.cached_tokens)
    chat:close()
    assert.same(reply, fresh:say("Open", SHORT))
  end)

  it("stays as it was after a turn that fails", function()
    local function fail(_, _, generated)
      return #generated == 2 and error("no more") or nil
    end
    tensors.assert_raises(function()
      chat:say("Hello", { prefix_allowed_tokens_fn = fail })
    end, "no more")
    tensors.assert_raises(function()
      tasks.pieces(chat:stream("Hello", { prefix_allowed_tokens_fn = fail }))
    end, "no more")
    tensors.assert_raises(function()
      chat:say(5)
    end, "say: the text must be a string")
    assert.same({ SYSTEM }, chat:messages())
    assert_says_afresh("Hello")
  end)

  it("stays as it was after a job that is cancelled at any step", function()
    local steps = 0
    repeat
      steps = steps + 1
      local job, over = lt.job(function()
        chat:say("Hello " .. steps, { max_new_tokens = 2 })
      end), false
      for _ = 1, steps do
        over = job:step(0)
      end
      job:cancel()
      assert.equal(over and 3 or 1, #chat:messages())
    until over
    assert_says_afresh("Hello")
  end)

  it("raises while it is busy, until the job is over or dropped", function()
    local jobs = { lt.job(function()
      return chat:say("Hello", SHORT)
    end) }
    jobs[1]:step(0)
    tensors.assert_raises(function()
      chat:say("Hi")
    end, "say: the chat is busy")
    tensors.assert_raises(function()
      chat:stream("Hi")
    end, "busy")
    tensors.assert_raises(function()
      chat:close()
    end, "busy")
    jobs[1] = nil
    collectgarbage()
    assert_says_afresh("Hi")
  end)

  it("counts a streamed turn once it is read to the end", function()
    local stream = chat:stream("Hello", SHORT)
    local first = stream()
    assert.same({ SYSTEM }, chat:messages())
    local text = first .. table.concat(tasks.pieces(stream))
    assert.same({ role = "assistant", content = text }, chat:messages()[3])
    assert.equal(model:chat({ system = SYSTEM.content }):say("Hello", SHORT).text, text)
  end)

  it("abandons a stream for a new turn", function()
    local stream = chat:stream("Hello", SHORT)
    stream()
    assert_says_afresh("Who goes there?")
    tensors.assert_raises(function()
      tasks.pieces(stream)
    end, "the chat has moved on")
    assert.equal(3, #chat:messages())
  end)

  it("goes on after beam search and after choices", function()
    chat:say("Hello", { num_beams = 3, max_new_tokens = 4 })
    assert_says_afresh("Well?")
    assert.equal("choice", chat:say("Attack?", { choices = { "yes, now", "never" } }).finish_reason)
    assert_says_afresh("Why?")
  end)

  it("drops the oldest turns when it is full, but never the system message", function()
    chat = model:chat({ system = SYSTEM.content, max_length = 120 })
    local longest = 0
    local options = { max_new_tokens = 3, eos_token_id = {} }
    function options.prefix_allowed_tokens_fn(_, ids)
      longest = math.max(longest, #ids + 1)
    end
    for turn = 1, 12 do
      assert.equal(3, #chat:say(tostring(turn), options).ids)
      local messages = chat:messages()
      assert.same(SYSTEM, messages[1])
      for back = 0, (#messages - 3) / 2 do
        assert.same({ role = "user", content = tostring(math.floor(turn - back)) }, messages[#messages - 1 - 2 * back])
      end
      assert.is_true(#messages >= math.min(2 * turn + 1, 5))
    end
    assert.is_true(#chat:messages() < 25 and longest <= 120 and longest > 90)
  end)

  it("keeps a short history under a generous max_new_tokens", function()
    chat = model:chat({
      max_length = 120,
      messages = { { role = "user", content = "a" }, { role = "assistant", content = "b" } },
    })
    chat:say("Hello", { max_new_tokens = 1000 })
    assert.equal(4, #chat:messages())
  end)

  it("raises for a turn that cannot fit, and keeps its history", function()
    chat = model:chat({ max_length = 60 })
    chat:say("Hello", SHORT)
    tensors.assert_raises(function()
      chat:say(("gate "):rep(60))
    end, "the chat has room for 60")
    assert.equal(2, #chat:messages())
  end)

  it("takes no turn after it is closed", function()
    chat:say("Hello", SHORT)
    chat:close()
    tensors.assert_raises(function()
      chat:say("Hello")
    end, "closed")
    assert.equal(3, #chat:messages())
  end)

  it("names what is wrong with its options", function()
    tensors.assert_raises(function()
      model:chat({ system = "a", messages = { SYSTEM } })
    end, "cannot be given too")
    tensors.assert_raises(function()
      model:chat({ messages = { "Hello" } })
    end, "a table with a role")
    tensors.assert_raises(function()
      model:chat({ adapter = "pirate" })
    end, "pirate")
    tensors.assert_raises(function()
      model:chat({ max_length = 9999 })
    end, "2048 positions")
    tensors.assert_raises(function()
      tasks.load("gpt2"):chat()
    end, "no chat template")
  end)
end)
