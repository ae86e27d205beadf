-- Six villagers on one model. Loading, saving and restoring are jobs; the replies advance together.

local assets = require("assets")
local cast = require("cast")
local lt = assets.require_library()
local shop = require("shop")

local village = { villagers = cast.villagers, status = "Loading" }

local model, lore

local function begin(status, work)
  village.status, village.job = status, lt.job(work)
end

local function first_messages(villager)
  return {
    { role = "system", content = ("%sYou are %s, the %s."):format(cast.world, villager.name, villager.role) },
    { role = "user", content = "Hello." },
    { role = "assistant", content = villager.greeting },
  }
end

function village.open()
  begin("Loading", function()
    model = lt.load(assets.model_files("model"), { precision = "int8" })
    lore = model:chat({ system = cast.world }):prefill()
    for _, villager in ipairs(village.villagers) do
      local tools = villager.role == "smith" and shop.TOOLS or nil
      villager.chat, villager.says =
        lore:fork({ messages = first_messages(villager), tools = tools }), villager.greeting
      if tools then villager.chat:append(shop.EARLIER_SALE) end
    end
  end)
end

local function start_turn(villager, input, tool_choice)
  local options = { max_new_tokens = 48, temperature = 0.3, stop_strings = "\n", tool_choice = tool_choice }
  villager.says, villager.turn = "", villager.chat:start(input, options)
end

--- Starts a villager's reply. One who is still talking stops, and remembers what was said so far.
function village.say(villager, text)
  if village.job then return end
  if villager.turn then villager.turn:stop() end
  villager.heard = text
  start_turn(villager, text, villager.role == "smith" and shop.tool_choice(text) or nil)
end

function village.shout(text)
  for _, villager in ipairs(village.villagers) do
    village.say(villager, text)
  end
end

function village.is_busy()
  for _, villager in ipairs(village.villagers) do
    if villager.turn then return true end
  end
  return village.job ~= nil
end

local function save_name(villager)
  return villager.name:lower() .. ".chat"
end

--- Each file holds a villager's history, and what the model has read of it beyond the shared lore.
function village.save()
  if village.is_busy() then return end
  begin("Saving", function()
    assert(love.filesystem.write("gold", tostring(shop.gold)))
    for _, villager in ipairs(village.villagers) do
      assert(love.filesystem.write(save_name(villager), villager.chat:save({ without = lore })))
    end
  end)
end

function village.restore()
  if village.is_busy() then return end
  begin("Restoring", function()
    shop.gold = tonumber(love.filesystem.read("gold") or "") or shop.gold
    for _, villager in ipairs(village.villagers) do
      local state = love.filesystem.read(save_name(villager))
      if state then
        villager.chat:close()
        villager.chat = model:chat({ state = state })
        local messages = villager.chat:messages()
        villager.heard, villager.says = messages[#messages - 1].content, messages[#messages].content
      end
    end
  end)
end

local function end_turn(villager)
  local reply = villager.turn:result()
  villager.says, villager.turn = reply.text, nil
  if reply.tool_calls then start_turn(villager, shop.sell(reply.tool_calls[1]), "none") end
end

--- Works for about that many seconds.
function village.update(seconds)
  if village.job then
    if village.job:step(seconds) then village.job = nil end
    return
  end
  model:advance(seconds)
  for _, villager in ipairs(village.villagers) do
    if villager.turn then
      villager.says = villager.says .. villager.turn:read()
      if villager.turn:done() then end_turn(villager) end
    end
  end
end

return village
