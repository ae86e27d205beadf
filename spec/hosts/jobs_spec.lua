local core = require("lunatensor.util.core")
local jobs = require("lunatensor.util.jobs")
local lt = require("lunatensor")
local tiny = require("spec.support.tiny")

local function finish(job)
  local steps = 1
  while not job:step(0) do
    steps = steps + 1
  end
  return steps
end

local function set_multiplier(value)
  if _VERSION == "Lua 5.5" then return collectgarbage("param", "stepmul", value) end
  return collectgarbage("setstepmul", value)
end

local function in_use()
  collectgarbage()
  core.reclaim()
  return lt.memory().used
end

-- Loads, generates, trains an adapter and generates again.
local function everything()
  local model = lt.load(tiny.folder("chat"))
  local options = { max_new_tokens = 4, temperature = 0.9, seed = 3, logprobs = true }
  local before = model:generate("Hello", options)
  lt.seed(2)
  model:add_adapter("new", { rank = 2 })
  lt.trainer({ model = model, train = { { text = "Hello there" } }, max_steps = 2, learning_rate = 0.1 }):train()
  return before.logprobs, model:generate("Hello", options).logprobs
end

describe("a job", function()
  setup(function()
    tiny.folder("chat")
  end)

  it("gives all of its function's values, and only once it has finished", function()
    local job = lt.job(function()
      jobs.pause()
      return 1, nil, 3
    end)
    assert.is_false(job:step(0))
    assert.error_matches(function()
      job:result()
    end, "unfinished")
    assert.is_true(job:step(0))
    assert.same({ n = 3, 1, nil, 3 }, table.pack(job:result()))
  end)

  it("raises its function's error at each step and for its result", function()
    local job = lt.job(function()
      lt.ones({ -1 })
    end)
    assert.error_matches(function()
      job:step(1)
    end, "^ones: ")
    assert.error_matches(function()
      job:step(1)
    end, "ones: ")
    assert.error_matches(function()
      job:result()
    end, "ones: ")
  end)

  it("reports each stage of its work, and how far that has come", function()
    local chat, encoder = tiny.folder("chat"), tiny.folder("encoder")
    local job = lt.job(function()
      local model = lt.load(chat)
      model:generate(("a b "):rep(40), { max_new_tokens = 3, min_new_tokens = 3 })
      lt.trainer({ model = model, train = { { text = "a b c" } }, max_steps = 4 }):train()
      lt.load(encoder):embed({ "a", "b", "c", "d" }, { batch_size = 1 })
    end)
    assert.same({ 0 }, { job:progress() })
    local stages, seen = {}, {}
    while not job:step(0) do
      local fraction, stage = job:progress()
      if stage ~= stages[#stages] then stages[#stages + 1] = stage end
      seen[tostring(stage) .. " " .. fraction] = assert(fraction >= 0 and fraction <= 1)
    end
    assert.same({ "load", "read", "generate", "train", "load", "read" }, stages)
    assert.same({ true, true, 1 }, { seen["train 0.5"], seen["read 0.75"], (job:progress()) })
  end)

  it("collects within short steps, and leaves the collector's parameters, or a stopped one, alone", function()
    local function churn()
      local dropped = setmetatable({ {} }, { __mode = "v" })
      local job = lt.job(function()
        for i = 1, 2 * collectgarbage("count") / 64 + 2000 do
          if dropped[1] == nil then return end
          local _ = ("x"):rep(65536) .. i
          coroutine.yield()
        end
      end)
      repeat
      until job:step(0.004)
      return dropped[1] == nil
    end
    local multiplier = set_multiplier(200)
    finally(function()
      collectgarbage("restart")
      set_multiplier(multiplier)
    end)
    assert.is_true(churn())
    assert.equal(200, set_multiplier(200))
    collectgarbage("stop")
    local dropped = setmetatable({ {} }, { __mode = "v" })
    finish(lt.job(function()
      return ("x"):rep(2 * 1024 * math.floor(collectgarbage("count"))), coroutine.yield()
    end))
    assert.same({ false, { {} } }, { collectgarbage("isrunning"), dropped })
  end)

  it("closes its function's variables when it is cancelled #needs_close", function()
    local closed = false
    local work = load("local _ <close>, pause = ...; pause()")
    local job = lt.job(function()
      work(
        setmetatable({}, {
          __close = function()
            closed = true
          end,
        }),
        jobs.pause
      )
    end)
    job:step(0)
    job:cancel()
    assert.is_true(closed)
  end)

  it("uses the whole of a long step, but ends it at the user's own yield", function()
    local job = lt.job(function()
      require("lunatensor.util.files").wait(0.12)
      coroutine.yield()
    end)
    assert.same({ false, true }, { job:step(math.huge), job:step(math.huge) })
  end)

  for _, background in ipairs({ false, true }) do
    it("gives the results of unsliced work" .. (background and " in the background" or ""), function()
      local job = lt.job(everything, { background = background })
      assert.is_true(finish(job) > 100)
      assert.same({ everything() }, { job:result() })
    end)
  end

  it("can be cancelled at any step, and then holds no memory", function()
    local total = finish(lt.job(everything))
    local before = in_use()
    for last = 1, total - 1, math.ceil(total / 9) do
      local job = lt.job(everything)
      for _ = 1, last do
        job:step(0)
      end
      job:cancel()
      assert.is_true(job:step(0))
      assert.error_matches(function()
        job:result()
      end, "cancelled")
      assert.equal(before, in_use())
    end
  end)

  it("frees what a cancelled op, program or copy from a file had taken, without the collector", function()
    local x = lt.ones({ 2 ^ 21 })
    local function work(y)
      return y:cumsum(1):tanh():softmax(1)
    end
    local compiled = lt.compile(work)
    compiled(x)
    local function copy_unaligned(y)
      return require("lunatensor.tensor.memory").from_mapping(y._native, 1, { y:size(1) - 1 }, "float32")
    end
    for _, f in ipairs({ compiled, x.tanh, copy_unaligned }) do
      local before, job = in_use(), lt.job(function()
        return f(x)
      end)
      job:step(0)
      assert.is_true(lt.memory().used > before + 2 ^ 22)
      job:cancel()
      assert.equal(before, lt.memory().used)
    end
  end)

  for _, background in ipairs({ false, true }) do
    it(
      "keeps what is in new memory while it touches the pages" .. (background and " in the background" or ""),
      function()
        local bytes = ("\1\2\3\4\5\6\7"):rep(2 ^ 20)
        local job = lt.job(function()
          return lt.from_bytes(bytes, { #bytes }, "uint8"):to("int32"):to("uint8"):to_bytes()
        end, { background = background })
        finish(job)
        assert.is_true(job:result() == bytes)
      end
    )
  end

  it("is cancelled at once while it traces an optimizer's update", function()
    local weights = { lt.ones({ 3 }), lt.ones({ 2 }) }
    local optimizer = lt.optim.sgd(weights, { learning_rate = 0.5 })
    local job = lt.job(function()
      optimizer:step({ lt.ones({ 3 }), lt.ones({ 2 }) })
    end)
    repeat
      assert.is_false(job:step(0))
    until debug.traceback(job.thread):find("algorithms.lua", 1, true)
    job:cancel()
    assert.same({ { 1, 1, 1 }, { 1, 1 } }, { weights[1]:totable(), weights[2]:totable() })
  end)
end)

describe("the memory limit", function()
  after_each(function()
    lt.set_memory_limit(nil)
  end)

  it("raises, and what fits still works", function()
    lt.set_memory_limit(in_use() + 2 ^ 20)
    assert.error_matches(function()
      lt.zeros({ 2 ^ 20 })
    end, "^out of memory.* limit")
    for _ = 1, 20 do
      assert.equal(2 ^ 16, lt.ones({ 2 ^ 16 }):sum():item())
    end
  end)
end)

describe("lt.estimate", function()
  for _, precision in ipairs({ "float32", "int8", "int4" }) do
    it("gives the bytes of " .. precision .. " weights, and a limit that is enough", function()
      local files = tiny.buffers("chat")
      local estimate = lt.estimate({ ["config.json"] = files["config.json"] }, { precision = precision })
      local model, count = lt.load(tiny.folder("chat"), { precision = precision, mmap = true }), 0
      for _, x in pairs(model:parameters()) do
        count = count + x:reshape({ -1 }):size(1)
      end
      local loaded = in_use()
      model:close()
      assert.equal(count, estimate.parameters)
      assert.near(loaded - in_use(), estimate.weights, 1024)
      assert.equal(model.config.vocab_size * model.config.hidden_size * 4, estimate.mapped)
      assert.equal(
        estimate.weights + estimate.mapped,
        lt.estimate(tiny.folder("chat"), { precision = precision }).weights
      )

      lt.set_memory_limit(in_use() + lt.estimate(files, { precision = precision }).total)
      finally(function()
        lt.set_memory_limit(nil)
      end)
      assert.equal(
        20,
        #lt.load(files, { precision = precision }):generate("a", { max_new_tokens = 20, min_new_tokens = 20 }).ids
      )
    end)
  end

  it("counts a cache for the length that is asked for, and none for an encoder", function()
    assert.equal(2 * 32 * 100 * 4, lt.estimate(tiny.folder("chat"), { max_length = 100 }).cache)
    assert.equal(0, lt.estimate(tiny.folder("classifier")).cache)
    assert.error_matches(function()
      lt.estimate(tiny.folder("chat"), { length = 1 })
    end, "did you mean 'max_length'")
  end)
end)
