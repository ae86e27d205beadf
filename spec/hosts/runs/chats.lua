-- Chats without end must hold their memory flat: lua5.4 spec/hosts/runs/chats.lua TURNS|SECONDSs [MODEL]
-- Turns are said, streamed, abandoned and cancelled, contexts overflow, and chats are dropped without a close.

local core = require("lunatensor.util.core")
local lt = require("lunatensor")
local usage = require("spec.support.usage")

local turns, seconds = tonumber(arg[1]), tonumber(arg[1]:match("^(.*)s$"))
local model = lt.load(arg[2] or require("spec.support.tiny").folder("chat"))
local OPTIONS = { max_new_tokens = 8, min_new_tokens = 8, temperature = 0.9 }

local WAYS = {
  function(chat, text)
    chat:say(text, OPTIONS)
  end,
  function(chat, text)
    for _ in chat:stream(text, OPTIONS) do
    end
  end,
  function(chat, text)
    chat:stream(text, OPTIONS)()
  end,
  function(chat, text)
    local job = lt.job(function()
      return chat:say(text, OPTIONS)
    end, { background = true })
    for _ = 1, 5 do
      job:step(0)
    end
    job:cancel()
  end,
  function(chat, text)
    lt.job(function()
      return chat:say(text, OPTIONS)
    end):step(math.huge)
  end,
}

local chats, taken, start = {}, 0, core.clock()

local function talk_until(share)
  repeat
    taken = taken + 1
    local who = taken % 3 + 1
    if not chats[who] or taken % 31 == 0 then chats[who] = model:chat({ system = "Be brief.", max_length = 128 }) end
    WAYS[taken % #WAYS + 1](chats[who], ("Turn %d: what now?"):format(taken))
  until turns and taken >= share * turns or seconds and core.clock() - start >= share * seconds
  local resident = usage.status("VmHWM") -- The peak, since dropped chats pile up between collections.
  chats = {}
  collectgarbage()
  core.reclaim()
  local held = { native = lt.memory().used, lua = collectgarbage("count"), resident = resident }
  print(("%d turns: native %d B, Lua %.0f kB, peak RSS %d kB"):format(taken, held.native, held.lua, held.resident))
  return held
end

talk_until(0.25)
local early, _, late = talk_until(0.5), talk_until(0.75), talk_until(1)
assert(late.native <= early.native + 2 ^ 14, "native memory has grown")
assert(late.lua <= early.lua + 64, "Lua's memory has grown")
assert(turns or late.resident <= early.resident * 1.1, "resident memory has grown")
