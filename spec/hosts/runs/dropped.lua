-- Dropped objects must be freed, though LuaJIT never collects a weak key that its own value reaches:
--   lua5.4 spec/hosts/runs/dropped.lua COUNT

local core = require("lunatensor.util.core")
local lt = require("lunatensor")
local tiny = require("spec.support.tiny")

local count, REPLY = tonumber(arg[1]), { max_new_tokens = 2 }
local kept = lt.load(tiny.folder("chat"))

local function paused(work)
  local job = lt.job(work)
  for _ = 1, 12 do
    job:step(0)
  end
  return job
end

local MAKERS = {
  models = function()
    local model = lt.load(tiny.folder("chat")):add_adapter("voice", { rank = 2 })
    model:chat():say("a", REPLY)
    lt.trainer({ model = model, train = { { text = "a b" } }, max_steps = 1 }):train()
    return model
  end,
  encoders = function()
    local model = lt.load(tiny.folder("encoder"))
    model:embed("a")
    return model
  end,
  chats = function()
    local chat = kept:chat()
    chat:say("a", REPLY)
    return chat
  end,
  jobs = function()
    local model = lt.load(tiny.folder("chat"))
    return paused(function()
      return model:generate("a", REPLY)
    end)
  end,
  graphs = function()
    local layer = lt.nn.Linear(64, 64)
    local graph = lt.trace(layer, lt.input({ "n", 64 }))
    lt.compile(layer)(graph(lt.ones({ 2, 64 })))
    return graph
  end,
}

local function settle()
  for _ = 1, 4 do
    collectgarbage()
  end
  core.reclaim()
  return lt.memory().used
end

for name, make in require("lunatensor.util.tables").sorted_pairs(MAKERS) do
  make()
  local before, survivors, alive = settle(), setmetatable({}, { __mode = "k" }), 0
  for _ = 1, count do
    survivors[make()] = true
  end
  local grown = settle() - before
  for _ in pairs(survivors) do
    alive = alive + 1
  end
  print(("%d %s: %d alive, %d bytes more"):format(count, name, alive, grown))
  assert(alive == 0 and grown <= 0, name .. " were kept")
end
