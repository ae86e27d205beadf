local host = require("spec.support.host")
local process = require("spec.support.process")

local function expect_success(output, succeeded)
  assert(succeeded, output)
  return output
end

local function run_script(words)
  local paths = ("LUA_PATH=%s LUA_CPATH=%s"):format(process.quote(package.path), process.quote(package.cpath))
  return expect_success(
    process.start(("env HF_HUB_OFFLINE=1 %s %s spec/hosts/runs/%s"):format(paths, process.LUA, words))()
  )
end

describe("the static library", function()
  it("works without io, os or a search path, and sets no global", function()
    local output = host.run([[
      local chunk = require("spec.hosts.work").chunk(nil, "setmetatable(_G, { __newindex = error }) assert(not (io or os))")
      print(host.guest(chunk))
    ]])
    assert.matches("^[%d ]+; 32768000; tensor float32", output)
  end)

  it("points errors at the user's line, from Lua and from C", function()
    local output = host.run([[
      print(host.guest('local lt = require("lunatensor")\nlt.ones({ 2 }):matmul(lt.ones({ 3, 3 }))'))
      print(host.guest('local lt = require("lunatensor")\n\nlt.set_threads(1000)'))
      print(host.guest('require("lunatensor").load("nobody/nothing", { local_files_only = true })'))
    ]])
    assert.matches("^guest.lua:2: matmul: [^\n]*\nguest.lua:3: set_threads: [^\n]*\nguest.lua:1: cannot get", output)
  end)

  it("has no global names but those of its header", function()
    local command = "nm --defined-only --extern-only --format=just-symbols %s/lib/liblunatensor.a"
    local names = expect_success(process.start(command:format(host.BUILD))())
    assert.equal("lunatensor_preload\nlunatensor_push_tensor\nlunatensor_share_tensor\n", names)
  end)
end)

describe("as a guest, the library", function()
  it("leaves nothing behind when states close, even in the middle of a job, in either mode of the collector", function()
    assert.matches("16 cycles", expect_success(host.run_file("spec/hosts/runs/cycles.lua 16")))
  end)

  it("gives four states on four threads the results of one", function()
    assert.matches("4 states agree", expect_success(host.run_file("spec/hosts/runs/threads.lua")))
  end)

  it("works on both sides of a fork, with threads and a model from before it", function()
    host.run([[
      lt.set_threads(2)
      local model, wide = lt.load(require("spec.support.tiny").folder("chat")), lt.ones({ 400, 400 })
      local function work() return model:generate("a", { max_new_tokens = 4 }).text .. wide:matmul(wide):sum():item() end
      local expected = work()
      assert(host.in_child(function()
        assert(work() == expected)
        assert(require("spec.support.usage").status("Threads") == 2)
      end))
      assert(work() == expected)
    ]])
  end)

  it("keeps its own loops from a LuaJIT that miscompiles them, and leaves the host's alone", function()
    local code = [[
      require("lunatensor")
      local merge, compiled = require("lunatensor.util.tables").merge, {}
      local at_risk = jit and require("lunatensor.util.luajit.interpreter").is_needed
      if at_risk then
        jit.attach(function(what, _, f)
          if what == "start" then compiled[debug.getinfo(f, "S").source:match("%w+%.lua$")] = true end
        end, "trace")
      end
      for i = 1, 1000 do merge({ a = i, b = i }) end
      assert(not at_risk or (compiled["script.lua"] and not compiled["tables.lua"]))
    ]]
    expect_success(process.run(code))
    host.run(code)
  end)

  it("takes settings in place of the environment's", function()
    local output = host.run(
      [[
      local settings = require("lunatensor.io.hub.settings")
      lt.configure({ cache_dir = "/srv/models", offline = false, token = "secret" })
      lt.configure({ disable_progress_bars = true })
      local now = settings.read()
      print(now.cache, now.offline, now.token(), now.bars, now.endpoint)
      print(pcall(lt.configure, { cache = "/srv" }))
    ]],
      "HF_HUB_CACHE=/other TRANSFORMERS_OFFLINE=1 HF_HUB_DISABLE_IMPLICIT_TOKEN=1 HF_ENDPOINT=http://127.0.0.1:1"
    )
    assert.matches("^/srv/models\tfalse\tsecret\tfalse\thttp://127.0.0.1:1\nfalse.*did you mean 'cache_dir'", output)
  end)

  it("gives the same results and files under a locale with a decimal comma", function()
    local code = [[
      assert(os.setlocale(%q) and (jit or tostring(0.5) == %q))
      print(load(require("spec.hosts.work").chunk())())
      local folder, rows = require("spec.support.scratch").path(), { { text = "Größe", label = "yes" } }
      local model = lt.load(require("spec.support.tiny").folder("classifier"))
      print(lt.trainer({ model = model, train = rows, max_steps = 1, logging_steps = 1, output_dir = folder }):train())
      model:save(folder)
      print(lt.load(folder):classify("Größe"), lt.estimate(folder), lt.trace(function(x) return x * 0.5 end, lt.input({ 1 })))
      for _, name in ipairs({ "config.json", "loss.svg" }) do
        print(require("lunatensor.util.files").read(folder .. "/" .. name))
      end
    ]]
    local function run(locale, half)
      return (
        host.run(code:format(locale, half), "LOCPATH=" .. host.BUILD .. "/hosts/locales"):gsub("%S*script.lua", "")
      )
    end
    assert.equal(run("C", "0.5"), run("comma", "0,5"))
  end)

  local TAGS = { incremental = "", generational = " #needs_generational_collector" }
  for _, mode in ipairs({ "incremental", "generational" }) do
    it("frees dropped tensors unasked under the " .. mode .. " collector" .. TAGS[mode], function()
      host.run(([[
        if not jit then collectgarbage(%q) end
        for _ = 1, 40 do
          local x = require("lunatensor.tensor.eager"):allocate({ 2 ^ 21 }, "float32")
          collectgarbage("step")
          collectgarbage("step")
          assert(x)
        end
        assert(lt.memory().peak < 100e6, lt.memory().peak)
      ]]):format(mode))
    end)
  end

  it("starts no thread before it has work, and lets idle ones sleep", function()
    host.run([[
      local files, usage = require("lunatensor.util.files"), require("spec.support.usage")
      lt.set_threads(3)
      assert(usage.status("Threads") == 1)
      lt.ones({ 400, 400 }):matmul(lt.ones({ 400, 400 }))
      local function sleepers()
        local count = 0
        for _, thread in ipairs(files.list("/proc/self/task")) do
          count = count + (files.read("/proc/self/task/" .. thread .. "/status"):find("sleeping") and 1 or 0)
        end
        return count
      end
      for _ = 1, 1000 do
        if sleepers() == 2 then return end
        files.wait(0.01)
      end
      error("the workers never slept")
    ]])
  end)

  it("raises, leaks nothing and goes on working when any allocation fails", function()
    assert.matches("train: %d+ allocations failed", run_script("allocations.lua 17"))
  end)

  it("frees twenty dropped models, chats, jobs and graphs", function()
    assert.matches("20 models: 0 alive", run_script("dropped.lua 20"))
  end)

  it("holds its memory flat through many chats", function()
    assert.matches("120 turns", run_script("chats.lua 120"))
  end)

  it("survives wrong arguments and closed objects in every public function", function()
    assert.matches("%d+ functions, 25 calls each", run_script("arguments.lua 25 1"))
  end)
end)

describe("#examples", function()
  it("the edge server answers every request, in flat memory", function()
    assert.matches("1000 requests", run_script("requests.lua 1000"))
  end)

  it("the game plays its demo without a display", function()
    local folder, picture =
      require("spec.support.tiny").folder("chat"), require("spec.support.scratch").path("game.bmp")
    local command = "env LUA_PATH= LUA_CPATH= %s/examples/game examples/game/game.lua %s --headless --screenshot %s"
    local output = expect_success(process.start(command:format(host.BUILD, folder, picture))())
    assert.matches("You: Who are you%?\nBrann: .*\nMirel: .*\n%d+ frames", output)
    local price, left = output:match("\n%(Sold a %a+ for (%d+) gold. You have (%d+) left.%)\nOdo: ")
    assert.equal(50, price + left)
    assert.is_true(require("lunatensor.util.files").size(picture) > 800 * 480 * 3)
  end)
end)
