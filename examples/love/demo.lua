-- Plays the game: everyone answers a shout, the smith sells, the game is saved, and restoring it takes back a later turn.

local shop = require("shop")
local village = require("village")

local function wait()
  while village.is_busy() do
    coroutine.yield()
  end
end

local function report(villager)
  print(("%s (%d messages): %s"):format(villager.name, #villager.chat:messages(), villager.says))
end

--- Call it once a frame. It gives true at the end.
return coroutine.wrap(function()
  local guard = village.villagers[1]
  wait()
  village.shout("What do you do in this village?")
  wait()
  for _, villager in ipairs(village.villagers) do
    report(villager)
  end
  village.say(village.villagers[3], "I want to buy a shield.")
  wait()
  report(village.villagers[3])
  print(("%d gold left"):format(shop.gold))
  village.save()
  wait()
  village.say(guard, "Open the gate.")
  wait()
  report(guard)
  village.restore()
  wait()
  report(guard)
  return true
end)
