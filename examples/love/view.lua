-- Draws the villagers, the player's line, and the model's share of each frame.

local shop = require("shop")

local graphics = love.graphics

local INK, FAINT, PANEL = { 0.91, 0.89, 0.85 }, { 0.56, 0.58, 0.63 }, { 0.13, 0.15, 0.21 }
local NIGHT, SKIN, CALM, ALARM = { 0.08, 0.09, 0.12 }, { 0.91, 0.76, 0.62 }, { 0.37, 0.56, 0.72 }, { 0.88, 0.38, 0.31 }
local HELP = "Type and press Enter; Shift+Enter shouts to all. Tab turns to the next villager. F5 saves, F9 restores."
local MARGIN, WIDTH, CARD_WIDTH, CARD_HEIGHT = 16, 928, 300, 206

local view = {}

local function fill(color, x, y, width, height)
  graphics.setColor(color)
  graphics.rectangle("fill", x, y, width, height)
end

local function write(color, text, x, y, width)
  graphics.setColor(color)
  graphics.printf(text, x, y, width)
end

local function draw_villager(villager, x, y, is_listening)
  fill(is_listening and villager.color or PANEL, x, y, CARD_WIDTH, CARD_HEIGHT)
  fill(PANEL, x + 2, y + 2, CARD_WIDTH - 4, CARD_HEIGHT - 4)
  fill(SKIN, x + 20, y + 12, 16, 16)
  fill(villager.color, x + 14, y + 30, 28, 20)
  write(villager.color, villager.name .. ", the " .. villager.role, x + 56, y + 22, CARD_WIDTH - 60)
  if villager.role == "smith" then
    write(FAINT, ("Ask to buy. You have %d gold."):format(shop.gold), x + 56, y + 40, CARD_WIDTH - 60)
  end
  graphics.setScissor(x, y, CARD_WIDTH, CARD_HEIGHT - 6)
  write(FAINT, villager.heard and "You: " .. villager.heard or "", x + 14, y + 60, CARD_WIDTH - 28)
  write(INK, (villager.says or "") .. (villager.turn and "_" or ""), x + 14, y + 100, CARD_WIDTH - 28)
  graphics.setScissor()
end

local function draw_line(village, typed, top)
  fill(PANEL, MARGIN, top, WIDTH, 32)
  if village.job then
    local fraction = village.job:progress()
    fill(CALM, MARGIN, top, WIDTH * fraction, 32)
    write(INK, ("%s... %d%%"):format(village.status, 100 * fraction), MARGIN + 8, top + 8, WIDTH)
  else
    write(typed == "" and FAINT or INK, typed == "" and HELP or typed .. "_", MARGIN + 8, top + 8, WIDTH)
  end
end

-- The graph's full height is one frame at 60 Hz.
local function draw_work(times, budget, top, height)
  fill(PANEL, MARGIN, top, WIDTH, height)
  for i, seconds in ipairs(times) do
    local bar = math.min(seconds * 60, 1) * height
    fill(seconds > 1.25 * budget and ALARM or CALM, MARGIN + (i - 1) * 4, top + height - bar, 3, bar)
  end
  fill(INK, MARGIN, top + height - budget * 60 * height, WIDTH, 1)
  write(FAINT, ("The model's time in each frame, against its %g ms"):format(budget * 1000), MARGIN + 8, top + 6, WIDTH)
end

function view.open()
  graphics.setNewFont(15)
  graphics.setBackgroundColor(NIGHT)
end

function view.draw(village, player, times, budget)
  for i, villager in ipairs(village.villagers) do
    local column, row = (i - 1) % 3, math.floor((i - 1) / 3)
    draw_villager(villager, MARGIN + column * 314, MARGIN + row * 220, i == player.listener)
  end
  draw_line(village, player.typed, 456)
  draw_work(times, budget, 502, 82)
end

return view
