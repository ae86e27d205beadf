-- A village of talking characters, for LÖVE 11. `make love` packs it with the library and a model, and starts it.
--   love village.love [--demo] [--headless] [--screenshot FILE]

local utf8 = require("utf8")
local view = require("view")
local village = require("village")

local BUDGET, FRAMES_SHOWN = 0.004, 232

local player, work_times = { listener = 1, typed = "" }, {}
local demo, screenshot

function love.load(words)
  for i, word in ipairs(words) do
    if word == "--screenshot" then screenshot = words[i + 1] end
    if word == "--demo" or word == "--headless" then demo = require("demo") end
  end
  if love.graphics then view.open() end
  village.open()
end

local function leave()
  if not (screenshot and love.graphics) then return love.event.quit() end
  love.graphics.captureScreenshot(function(image)
    local file = assert(io.open(screenshot, "wb"))
    file:write(image:encode("png"):getString())
    file:close()
    love.event.quit()
  end)
end

function love.update()
  local start = love.timer.getTime()
  village.update(BUDGET)
  table.insert(work_times, love.timer.getTime() - start)
  if #work_times > FRAMES_SHOWN then table.remove(work_times, 1) end
  if demo and demo() then
    demo = nil
    leave()
  end
end

function love.draw()
  view.draw(village, player, work_times, BUDGET)
end

function love.textinput(text)
  player.typed = player.typed .. text
end

local KEYS = { f5 = village.save, f9 = village.restore }

function KEYS.tab()
  player.listener = player.listener % #village.villagers + 1
end

function KEYS.backspace()
  player.typed = player.typed:sub(1, (utf8.offset(player.typed, -1) or 1) - 1)
end

KEYS["return"] = function()
  if player.typed == "" or village.job then return end
  if love.keyboard.isDown("lshift", "rshift") then
    village.shout(player.typed)
  else
    village.say(village.villagers[player.listener], player.typed)
  end
  player.typed = ""
end

function love.keypressed(key)
  if KEYS[key] then KEYS[key]() end
end
