local Engine = require("lunatensor.generation.engine")
local lt = require("lunatensor")
local programs = require("lunatensor.models.programs")
local scratch = require("spec.support.scratch")
local speakers = require("spec.support.speakers")
local tables = require("lunatensor.util.tables")
local tasks = require("spec.support.tasks")
local tensors = require("spec.support.tensors")

local said = speakers.said
local SHORT = { max_new_tokens = 6, eos_token_id = {}, logprobs = true }

local function short(options)
  return tables.merge(SHORT, options)
end

local function prompt(length, seed)
  local ids = {}
  for i = 1, length do
    ids[i] = (i * i * 7 + (seed or 0) * 13) % 101
  end
  return { input_ids = ids }
end

local function next_logprobs(model, ids)
  return model({ input_ids = lt.tensor({ ids }, "int64"), logits_to_keep = 1 }).logits:view({ -1 }):log_softmax()
end

describe("the engine", function()
  local slow_task = Engine.SLOW_TASK
  local model
  lazy_setup(function()
    model, Engine.SLOW_TASK = speakers.model(), math.huge -- The counts of steps must not depend on the clock.
  end)
  lazy_teardown(function()
    Engine.SLOW_TASK = slow_task
  end)

  local function steps_for(work)
    local before = Engine.of(model).steps
    work()
    return Engine.of(model).steps - before
  end

  it("keeps the options that a turn was started with", function()
    local bias = { [5] = 100 }
    local turn = model:start(prompt(3), { max_new_tokens = 2, logit_bias = bias })
    bias[5], bias[7] = nil, 100
    model:advance(math.huge)
    assert.same({ 5, 5 }, turn:result().ids)
  end)

  it("takes turns that join and leave in the same steps, and gives each the bits that it has alone", function()
    local plans = { { prompt(3), SHORT }, { prompt(150), short({ temperature = 1, seed = 3, max_new_tokens = 9 }) } }
    plans[3], plans[4] = { prompt(40, 1), short({ num_beams = 2 }) }, { "a", { choices = { " the gate", " fox" } } }
    local turns = {}
    local steps = steps_for(function()
      turns = tables.map(plans, function(plan)
        return model:start(plan[1], plan[2])
      end)
      assert.is_true(model:advance(math.huge))
    end)
    assert.equal(9, steps)
    for i, plan in ipairs(plans) do
      assert.same(said(model:generate(plan[1], plan[2])), said(turns[i]:result()))
    end
  end)

  it("shares steps among jobs", function()
    local function speaking(seed)
      return function()
        return tasks.pieces(model:stream(prompt(5, seed), short({ max_new_tokens = 20 })))
      end
    end
    local alone = { speaking(1)(), speaking(2)(), speaking(3)() }
    local steps = steps_for(function()
      assert.same(alone, (tasks.interleave(speaking(1), speaking(2), speaking(3))))
    end)
    assert.is_true(steps < 30)
  end)

  it("lets no long prompt hold up one who speaks, or a short prompt", function()
    local speaker = model:start(prompt(2), short({ max_new_tokens = 8 }))
    repeat
      model:advance(0)
    until speaker:read() ~= ""
    local reader, brief = model:start(prompt(900, 1), SHORT), model:start(prompt(5, 2), SHORT)
    repeat
      model:advance(0)
    until speaker:done() and brief:done()
    assert.equal("turn (unfinished, 0 tokens)", tostring(reader))
    reader:cancel()
    assert.is_true(model:advance(0))
  end)

  it("reads once what prompts that arrive together have in common", function()
    local prompts = { prompt(300), prompt(300), prompt(300) }
    prompts[2].input_ids[290], prompts[3].input_ids[40] = 0, 0
    local replies = model:generate(prompts, SHORT)
    for i, cached in ipairs({ 0, 289, 39 }) do
      assert.same({ prompt_tokens = 300, cached_tokens = cached, completion_tokens = 6 }, replies[i].usage)
      assert.same(said(model:generate(prompts[i], SHORT)), said(replies[i]))
    end
  end)

  it("fails one turn alone, for its hook or for its tokens", function()
    local function fail(_, _, generated)
      return #generated == 2 and error({ "its own" }) or nil
    end
    local good, hooked = model:start(prompt(4), SHORT), model:start("a", { prefix_allowed_tokens_fn = fail })
    local bad, long = model:start({ input_ids = { 1, 9999 } }), model:start(prompt(2048))
    model:advance(math.huge)
    assert.same(model:generate(prompt(4), SHORT), good:result())
    assert.same({ false, { "its own" } }, { pcall(hooked.result, hooked) })
    tensors.assert_raises(function()
      bad:result()
    end, "engine_spec.lua:", "9999")
    tensors.assert_raises(function()
      long:result()
    end, "leaves none of the model's 2048 positions")
  end)

  it("lets a hook generate, and yield", function()
    local inner
    local function hook(_, _, generated)
      inner = #generated == 1 and model:generate(prompt(3), SHORT) or inner
      coroutine.yield()
    end
    local job, steps =
      lt.job(function()
        return model:generate(prompt(9), short({ prefix_allowed_tokens_fn = hook }))
      end), 1
    while not job:step(math.huge) do
      steps = steps + 1
    end
    assert.equal(7, steps)
    assert.same({ said(model:generate(prompt(9), SHORT)), said(model:generate(prompt(3), SHORT)) }, {
      said(job:result()),
      said(inner),
    })
  end)

  it("generates inside a function that is being differentiated", function()
    local fresh = speakers.model()
    local loss = lt.value_and_grad(function(subject)
      local ids = lt.tensor({ subject:generate(prompt(3), SHORT).ids }, "int64")
      return subject({ input_ids = ids, labels = ids }).loss
    end)(fresh)
    assert.is_true(loss:item() > 0)
  end)

  describe("for a turn", function()
    it("gives the text as it comes, and keeps it when it is stopped", function()
      local options = short({ max_new_tokens = 50 })
      local turn, text = model:start("The fox", options), ""
      tensors.assert_raises(function()
        turn:result()
      end, "unfinished")
      while #text < 5 do
        model:advance(0)
        text = text .. turn:read()
      end
      turn:stop()
      local reply = turn:result()
      assert.same({ text .. turn:read(), "stop", true }, { reply.text, reply.finish_reason, turn:done() })
      assert.same(tables.slice(model:generate("The fox", options).ids, 1, #reply.ids), reply.ids)
    end)

    it("can be stopped or cancelled before it has begun", function()
      local stopped, cancelled = model:start("a"), model:start("a")
      stopped:stop()
      cancelled:cancel()
      assert.same({ "", true }, { stopped:result().text, model:advance(0) })
      tensors.assert_raises(function()
        cancelled:result()
      end, "was cancelled")
    end)
  end)

  describe("with prompt lookup", function()
    it("gives the same bits in fewer steps", function()
      local cycle = {}
      for i = 1, 20 do
        cycle[i] = 10 + i % 5
      end
      local function follow(_, ids, generated)
        return #generated ~= 17 and { 10 + (#ids + 1) % 5 } or nil
      end
      for _, options in ipairs({ {}, { temperature = 1, seed = 2, repetition_penalty = 1.1 } }) do
        options = short(tables.merge(options, { max_new_tokens = 40, prefix_allowed_tokens_fn = follow }))
        local plain = model:generate({ input_ids = cycle }, options)
        assert.is_true(20 > steps_for(function()
          assert.same(
            plain,
            model:generate({ input_ids = cycle }, tables.merge(options, { prompt_lookup_num_tokens = 8 }))
          )
        end))
      end
    end)
  end)

  describe("with adapters", function()
    local voiced
    lazy_setup(function()
      voiced = speakers.add_voice(speakers.add_voice(speakers.model(), "pirate"), "monk", { rank = 5, alpha = 3 })
    end)

    it("gives each turn its own in one step and one trace, as the model gives it", function()
      local names, turns = { "pirate", false, "monk", "pirate" }, {}
      for i, name in ipairs(names) do
        turns[i] = voiced:start(prompt(9, i), short({ adapter = name }))
      end
      voiced:advance(math.huge)
      assert.same({ 6, 1 }, { Engine.of(voiced).steps, programs.trace_count(voiced) })
      for i, name in ipairs(names) do
        assert.same(voiced:generate(prompt(9, i), short({ adapter = name })), turns[i]:result())
        local expected = next_logprobs(voiced:use_adapter(name), prompt(9, i).input_ids):max():item()
        tensors.assert_close(turns[i]:result().logprobs[1], expected)
      end
      voiced:use_adapter(nil)
    end)

    it("disturbs no chat by loading, choosing or removing another", function()
      local fresh = speakers.model()
      local chat = fresh:chat({ system = speakers.LORE, adapter = false }):prefill()
      speakers.add_voice(speakers.add_voice(fresh, "pirate"), "monk"):use_adapter("monk"):remove_adapter("pirate")
      assert.is_true(chat:say("Hello", SHORT).usage.cached_tokens > 100)
      assert.equal(1, programs.trace_count(fresh))
    end)

    for name, options in pairs({
      operand = {},
      ["part of the trace"] = { target_modules = { "embed_tokens", "q_proj" } },
    }) do
      it("ends a paused reply with the one that it began with, as an " .. name, function()
        speakers.add_voice(voiced, "bard", options):use_adapter("bard")
        local expected, stream = voiced:generate("The fox", SHORT), voiced:stream("The fox", SHORT)
        local waiting = voiced:start("The fox", SHORT)
        stream()
        voiced:use_adapter("monk"):remove_adapter("bard"):use_adapter(nil)
        tasks.pieces(stream)
        voiced:advance(math.huge)
        assert.same({ said(expected), said(expected) }, { said(stream.reply), said(waiting:result()) })
        assert.not_same(said(expected), said(voiced:generate("The fox", SHORT)))
      end)
    end

    it("holds and saves one in 16 bits", function()
      local expected = voiced:generate(prompt(9), short({ adapter = "monk" })).logprobs[1]
      for _, precision in ipairs({ "float16", "bfloat16" }) do
        local folder = scratch.folder({})
        voiced:save_adapter("monk", folder, { precision = precision })
        assert.equal(precision, select(2, next((lt.safetensors.load(folder .. "/adapter_model.safetensors")))):dtype())
        voiced:load_adapter("narrow", folder, { precision = precision })
        local weight = voiced:parameters()["model.layers.0.mlp.up_proj.adapter.named.narrow.lora_B.weight"]
        assert.equal(precision, weight:dtype())
        local found = voiced:generate(prompt(9), SHORT).logprobs[1]
        tensors.assert_close(found, next_logprobs(voiced, prompt(9).input_ids):max():item())
        tensors.assert_close(found, expected, 0.1)
        voiced:remove_adapter("narrow")
      end
    end)
  end)

  describe("with a prefix cache", function()
    local BLOCK_BYTES = 32 * 2 * 2 * 2 * 8 * 4

    local function cached(keeper, seed)
      return keeper:generate(prompt(90, seed), SHORT).usage.cached_tokens
    end

    it("keeps the latest prompts that fit, and gives way at the memory limit", function()
      local keeper = speakers.model(nil, { prefix_cache = 7 * BLOCK_BYTES })
      local found = tables.map({ 1, 2, 1, 3, 1, 2 }, function(seed)
        return cached(keeper, seed)
      end)
      assert.same({ 0, 0, 89, 0, 89, 0 }, found)
      lt.set_memory_limit(speakers.memory() + BLOCK_BYTES)
      local fits = pcall(lt.zeros, { 5 * BLOCK_BYTES }, "uint8")
      lt.set_memory_limit(nil)
      assert.same({ true, 0 }, { fits, cached(keeper, 2) })
    end)

    it("reuses nothing after a weight, a field or a hook has changed", function()
      local keeper = speakers.model(nil, { prefix_cache = 2 ^ 20 })
      cached(keeper)
      keeper:parameters()["model.layers.0.mlp.up_proj.weight"]:mul_(2)
      assert.same({ 0, 89 }, { cached(keeper), cached(keeper) })
      keeper.model.layers[1].input_layernorm.eps = 0.5
      assert.same({ 0, 89 }, { cached(keeper), cached(keeper) })
      keeper:hook("model.layers.0", function(x)
        return x * 2
      end)
      assert.same({ 0, 0 }, { cached(keeper), cached(keeper) })
    end)
  end)

  for precision, tolerance in pairs({ float32 = 2e-5, float16 = 5e-3, int8 = 8e-2 }) do
    it("reads a cache in " .. precision .. " with the same bits, however the text was cut", function()
      local config = { model_type = "mistral", head_dim = 20, sliding_window = 150 }
      local narrow = speakers.model(config, { cache_precision = precision })
      local reply = narrow:generate(prompt(250), short({ max_new_tokens = 40 }))
      local ids = tables.extend(prompt(250).input_ids, tables.slice(reply.ids, 1, 39))
      assert.equal(reply.logprobs[40], narrow:generate({ input_ids = ids }, SHORT).logprobs[1])
      tensors.assert_close(reply.logprobs[40], next_logprobs(narrow, ids):totable()[reply.ids[40] + 1], tolerance)
    end)

    it("reads a long cache in " .. precision .. ", several segments a tile, with the bits of a prompt", function()
      for _, window in ipairs({ 4096, 700 }) do
        local long = speakers.model(
          { model_type = "mistral", sliding_window = window },
          { cache_precision = precision }
        )
        local reply = long:generate(prompt(1400), short({ max_new_tokens = 5 }))
        local ids = tables.extend(prompt(1400).input_ids, tables.slice(reply.ids, 1, 4))
        assert.equal(reply.logprobs[5], long:generate({ input_ids = ids }, SHORT).logprobs[1])
      end
    end)
  end

  it("leaves a function that a hook has compiled its guards on plain tables", function()
    local hooked, holder, seen = speakers.model(), lt.nn.module("Holder")(), {}
    holder.list = {}
    local read = lt.compile(function()
      return holder.list[1] * 1
    end)
    hooked:hook("model.norm", function()
      holder.list[1] = lt.tensor(#seen + 1)
      table.insert(seen, read():item())
    end)
    hooked:generate(prompt(3), short({ max_new_tokens = 4 }))
    assert.same({ 1, 2, 3, 4 }, seen)
  end)

  it("keeps only the window of a windowed layer", function()
    local windowed = speakers.model({ model_type = "mistral", sliding_window = 8 })
    local chat = windowed:chat()
    windowed:generate("a", SHORT)
    local before = speakers.memory()
    chat:say(speakers.LORE:rep(4), SHORT)
    assert.is_true(speakers.memory() - before < 4 * 9000)
    assert.is_true(chat:say("Hello", SHORT).usage.cached_tokens > 400)
  end)

  it("goes on with a reply after the model is sharded", function()
    local moved = speakers.model()
    local stream = moved:stream(prompt(40), SHORT)
    stream()
    moved:shard(3)
    tasks.pieces(stream)
    tensors.assert_close(said(stream.reply), said(model:generate(prompt(40), SHORT)))
  end)
end)
