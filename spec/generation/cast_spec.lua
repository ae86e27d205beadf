-- Several chats on one model: what they share, their edits, and their saves.
local core = require("lunatensor.util.core")
local files = require("lunatensor.util.files")
local lt = require("lunatensor")
local shuffle = require("lunatensor.util.shuffle")
local speakers = require("spec.support.speakers")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")

local LORE, said = speakers.LORE, speakers.said
local SHORT = { max_new_tokens = 4, eos_token_id = {}, logprobs = true }

local function user(text)
  return { role = "user", content = text }
end

describe("a cast of chats", function()
  local model, reference, lore, guard
  lazy_setup(function()
    model, reference = speakers.model(), speakers.model()
  end)
  before_each(function()
    lore = model:chat({ system = LORE }):prefill()
    guard = model:chat({ system = LORE .. "You guard the gate." })
  end)
  after_each(function()
    lore:close()
    guard:close()
  end)

  -- Takes a turn, which must be what a model that has read nothing says. Gives the share of its prompt that was cached.
  local function says_afresh(chat, text)
    local expected = reference:generate({ messages = tables.extend(chat:messages(), { user(text) }) }, SHORT)
    local reply = chat:say(text, SHORT)
    assert.same(said(expected), said(reply))
    return reply.usage.cached_tokens / reply.usage.prompt_tokens
  end

  it("shares what one has read ahead", function()
    assert.is_true(says_afresh(guard, "Hello") > 0.6)
  end)

  it("reads ahead what has been read already", function()
    local twin = model:chat({ system = LORE }):prefill():prefill()
    local restored = model:chat({ state = twin:save() }):prefill()
    assert.is_true(says_afresh(restored, "Hello") > 0.6)
    twin:close()
    restored:close()
  end)

  it("forks at no cost, and the twins go their own ways", function()
    guard:say("Hello", SHORT)
    local before = speakers.memory()
    local twin, other = guard:fork(), guard:fork({ system = "You sell herbs." })
    assert.equal(before, speakers.memory())
    assert.same({ "You sell herbs.", "Hello" }, { other:messages()[1].content, other:messages()[2].content })
    says_afresh(guard, "Who goes there?")
    guard:close()
    assert.is_true(says_afresh(twin, "Open") > 0.8)
    twin:close()
    other:close()
  end)

  it("appends, takes messages with any role, and undoes each addition whole", function()
    local start = guard:messages()
    guard:append("(The bell rings.)"):say({ user("Hello"), { role = "system", content = "Be brief." } }, SHORT)
    assert.equal(5, #guard:messages())
    assert.equal(3, #guard:undo())
    assert.is_true(says_afresh(guard, "Well?") > 0.8)
    guard:undo()
    assert.same({ { user("(The bell rings.)") }, {}, start }, { guard:undo(), guard:undo(), guard:messages() })
  end)

  it("shows a turn its context, and doesn't keep it", function()
    local expected = guard:fork():say("It rains.\n\nHello", SHORT)
    assert.same(said(expected), said(guard:say("Hello", tables.merge(SHORT, { context = "It rains." }))))
    assert.same(user("Hello"), guard:messages()[2])
    says_afresh(guard, "Well?")
  end)

  it("is busy with a started turn, which enters the history unless it is cancelled", function()
    local turn = guard:start("Hello", SHORT)
    tensors.assert_raises(function()
      guard:undo()
    end, "undo: the chat is busy")
    turn:cancel()
    guard:start("Who goes there?", SHORT)
    collectgarbage()
    model:advance(math.huge)
    guard:start("Well?", SHORT):stop()
    local messages = guard:messages()
    assert.same({ 5, user("Who goes there?"), "" }, { #messages, messages[2], messages[5].content })
  end)

  describe("when saved", function()
    local function restored_elsewhere(bytes, options, prepare)
      local other = speakers.model(nil, options)
      local kept = prepare and prepare(other)
      return other:chat({ state = bytes }), kept
    end

    it("comes back with its options, and reads only what is new", function()
      local tuned = model:chat({ system = LORE, max_length = 900, adapter = false, variables = { mood = "grim" } })
      tuned:append({ user("a"), user("b") }):say("Hello", SHORT)
      local later = restored_elsewhere(tuned:save())
      assert.equal(tuned:save(), later:save())
      tuned:close()
      assert.is_true(says_afresh(later, "Well?") > 0.8)
      assert.same({ 2, 2, 2, false }, { #later:undo(), #later:undo(), #later:undo(), later.adapter })
    end)

    it("keeps text that is not UTF-8", function()
      guard:append({ user("caf\233"), user("\0ab") })
      assert.same(guard:messages(), model:chat({ state = guard:save() }):messages())
    end)

    it("leaves out what the lore has, and reads it again only if that is missing", function()
      guard:say("Hello", SHORT)
      local whole, own = guard:save(), guard:save({ without = lore })
      assert.is_true(#own < #whole / 2 and #guard:save({ cache = false }) < 1000)
      local with_lore, other_lore = restored_elsewhere(own, nil, function(other)
        return other:chat({ system = LORE }):prefill()
      end)
      other_lore:close()
      assert.is_true(says_afresh(with_lore, "Well?") > 0.8)
      assert.equal(0, says_afresh(restored_elsewhere(own), "Well?"))
    end)

    it("is read again from its text under other weights, fields or another cache", function()
      local function change_a_word(other)
        other:parameters()["model.embed_tokens.weight"]:select(1, 50):add_(1)
      end
      local function change_a_field(other)
        other.model.layers[1].input_layernorm.eps = 0.5
      end
      for _, case in ipairs({ { nil, change_a_word }, { nil, change_a_field }, { { cache_precision = "int8" } } }) do
        assert.equal(0, restored_elsewhere(lore:save(), case[1], case[2]):say("a", SHORT).usage.cached_tokens)
      end
    end)

    it("holds nothing of a chat with which it shares a block", function()
      local function save_after(secret)
        local own = speakers.model()
        local teller = own:chat({ system = "The word is " .. secret }):prefill()
        local listener = own:chat({ system = "The word is " }):prefill()
        return listener:save(), teller
      end
      assert.equal(save_after("wizard"), (save_after("fox")))
    end)

    it("raises if it is cut, changed, newer or something else", function()
      local bytes = lore:save()
      local function changed(position)
        return bytes:sub(1, position - 1) .. string.char((bytes:byte(position) + 1) % 256) .. bytes:sub(position + 1)
      end
      local cases = { [changed(17)] = "has version 2", [changed(1)] = "not a string that chat:save gave" }
      for _, damaged in ipairs({ bytes:sub(1, 20), bytes:sub(1, -2), bytes .. "\n", changed(24), changed(40) }) do
        cases[damaged] = "damaged"
      end
      cases[changed(#bytes - 100)] = "damaged"
      for state, message in pairs(cases) do
        tensors.assert_raises(function()
          model:chat({ state = state })
        end, message)
      end
    end)

    it("opens the first version of the format", function()
      local chat = model:chat({ state = files.read("spec/fixtures/chat-v1.bin") })
      assert.same({ "You guard the gate.", "Grüße" }, { chat:messages()[1].content, chat:messages()[2].content })
      says_afresh(chat, "Well?")
      assert.same({ 2, 2, 0 }, { #chat:undo(), #chat:undo(), #chat:undo() })
      chat:close()
    end)
  end)
end)

describe("turns at random", function()
  local ADAPTERS, TEXTS = { false, "pirate", "monk" }, { "Hello", "Who goes there?", "the sword", LORE:sub(1, 70) }
  local ROUNDS = tonumber(os.getenv("ENGINE_ROUNDS")) or 120

  local function with_voices(config, options)
    local model = speakers.add_voice(speakers.model(config, options), "pirate")
    return speakers.add_voice(model, "monk", { rank = 3 })
  end

  local function play(model, reference, seed)
    local draw, chats, turns, finished = shuffle.generator(seed), {}, {}, {}
    local function any(list)
      return list[draw(#list)]
    end
    local function settle(slot)
      local begun = turns[slot]
      local succeeded, reply = pcall(begun.turn.result, begun.turn)
      turns[slot] = nil
      if not succeeded then
        assert.matches(begun.cancelled and "cancelled" or "out of memory", reply)
        return assert.same(begun.before, chats[slot]:messages())
      end
      finished[#finished + 1] = { begun, reply }
      assert.equal(reply.text, chats[slot]:messages()[#begun.before + 2].content)
    end
    local function replace(slot, chat)
      chats[slot]:close()
      chats[slot] = chat
    end
    local idle_actions = {
      function(slot)
        chats[slot]:undo()
      end,
      function(slot)
        replace(slot, any(chats):fork({ adapter = any(ADAPTERS) }))
      end,
      function(slot)
        replace(slot, model:chat({ state = any(chats):save({ without = draw(2) == 1 and any(chats) or nil }) }))
      end,
    }
    local function start(slot)
      local options = { seed = draw(99), temperature = draw(2) - 1, prompt_lookup_num_tokens = 4 * (draw(2) - 1) }
      local begun = { before = chats[slot]:messages(), text = any(TEXTS), adapter = chats[slot].adapter }
      begun.options = tables.merge(SHORT, options, { max_new_tokens = draw(12) })
      begun.turn, turns[slot] = chats[slot]:start(begun.text, begun.options), begun
    end
    for slot = 1, 5 do
      chats[slot] = model:chat({ system = LORE .. slot, adapter = any(ADAPTERS) })
    end
    for _ = 1, ROUNDS do
      local slot, action = draw(#chats), draw(8)
      local begun = turns[slot]
      if draw(10) == 1 then core.plan_failure(draw(40)) end
      local succeeded, problem = pcall(function()
        if not begun then return (idle_actions[action] or start)(slot) end
        if action == 1 then begun.turn:stop() end
        if action == 2 and not begun.turn:done() then
          begun.cancelled = true
          begun.turn:cancel()
        end
      end)
      assert(succeeded or problem:find("out of memory"), problem)
      for _ = 1, draw(60) do
        model:advance(0)
      end
      core.plan_failure(0)
      if turns[slot] and turns[slot].turn:done() then settle(slot) end
    end
    model:advance(math.huge)
    lt.set_memory_limit(nil)
    for slot, chat in ipairs(chats) do
      if turns[slot] then settle(slot) end
      chat:close()
    end
    for _, done in ipairs(finished) do
      local begun, reply = done[1], done[2]
      local options = tables.merge(begun.options, { adapter = begun.adapter, prompt_lookup_num_tokens = 0 })
      local alone = reference:generate({ messages = tables.extend(begun.before, { user(begun.text) }) }, options)
      local count = reply.finish_reason == "stop" and #reply.ids or #alone.ids
      assert.same(
        { tables.slice(alone.ids, 1, count), tables.slice(alone.logprobs, 1, count) },
        { reply.ids, reply.logprobs }
      )
    end
    return #finished
  end

  -- Every block that is made meanwhile is kept from the collector, and must have been closed at the end.
  local function with_blocks_watched(body)
    local layouts, sequences, made = require("lunatensor.nn.state.layout"), require("lunatensor.nn.state.sequence"), {}
    local originals = { layouts.zeros, sequences.splice }
    local function noting(make)
      return function(...)
        made[#made + 1] = make(...)
        return made[#made]
      end
    end
    layouts.zeros, sequences.splice = noting(layouts.zeros), noting(sequences.splice)
    finally(function()
      layouts.zeros, sequences.splice = originals[1], originals[2]
      lt.set_memory_limit(nil)
      core.plan_failure(0)
    end)
    body()
    for _, block in ipairs(made) do
      assert.is_true(block._closed)
    end
  end

  for seed, case in ipairs({
    { "in float32" },
    {
      "in int8, with windows",
      { model_type = "mistral", sliding_window = 40 },
      { precision = "int8", cache_precision = "int8" },
    },
    { "on two ranks", nil, { shard = 2, cache_precision = "float16" } },
  }) do
    it("gives each reply the bits that it has alone, and leaves no block, " .. case[1], function()
      local model, reference = with_voices(case[2], case[3]), with_voices(case[2], case[3])
      with_blocks_watched(function()
        model.tokenizer:encode(LORE) -- Its first call takes memory for a cache of words.
        lt.set_memory_limit(speakers.memory() + 900000)
        local replies = play(model, reference, seed + (tonumber(os.getenv("ENGINE_SEED")) or 0))
        assert.is_true(replies >= 10)
      end)
    end)
  end
end)
