-- Six characters on one model. They share what it has read of their lore, can all speak at once, and get 4 ms of each frame.

local lt = require("lunatensor")

local engine, model_name, is_demo = ...

collectgarbage("incremental", 200, 4) -- Small steps, which fit in a frame.

local BUDGET = 0.004
local SAVE_FILE = is_demo and os.tmpname() or "hollowmere.save"
local INK, FAINT, PANEL, NIGHT, ALARM = 0xe8e4d8, 0x8a8f9c, 0x222735, 0x14171f, 0xe06050
local HELP = "Type, and buy from Odo. Tab: whom you ask. Escape: interrupt. F5: save. F9: load."

local LORE = "Hollowmere is a village under the north gate. Wolves come down from the hills in winter. Its inn is the "
  .. "Red Lantern. Answer in one short sentence. "

local function character(name, color, role, greeting)
  return { name = name, color = color, role = role, greeting = greeting }
end

local cast = {
  character("Brann", 0x7fb4e8, "who guards the gate against wolves", "Halt, for the gate is shut at night!"),
  character("Mirel", 0x9fd48a, "a kind herbalist", "Welcome, dear, I sell herbs and healing potions."),
  character("Odo", 0xe8a05f, "the smith", "I work iron at my forge all day."),
  character("Tilda", 0xe88fb4, "who keeps the inn", "Come in, I have warm beds and hot stew."),
  character("Wick", 0xc9b4f0, "a young shepherd", "I watch my sheep up in the hills."),
  character("Ansel", 0xe8d87f, "an old priest", "Bless you, I pray for all in the chapel."),
}
local EVERYONE = #cast + 1

-- The smith sells through a tool, so the game gets an item and a price that it can trust.
local SALE = {
  type = "object",
  properties = { item = { enum = { "sword", "shield", "horseshoe" } }, price = { type = "integer", minimum = 5, maximum = 40 } },
  required = { "item", "price" },
}
cast[3].tools = { { name = "sell", description = "Sells an item for a price in gold.", parameters = SALE } }
local EARLIER_SALE = {
  { role = "user", content = "I want to buy a horseshoe." },
  { role = "assistant", content = "", tool_calls = { { ["function"] = { name = "sell", arguments = { item = "horseshoe", price = 6 } } } } },
  { role = "tool", content = "Sold a horseshoe for 6 gold." },
  { role = "assistant", content = "Here is your horseshoe, friend." },
}
local gold = 50

local listener, typed, lines, frames, status = 1, "", {}, 0, "Loading the model..."
local model, lore

-- Loading and saving are jobs. A small model keeps to a role better once it has seen itself play it.
local job = lt.job(function()
  model = lt.load(model_name, { precision = "int8" })
  lore = model:chat({ system = LORE }):prefill()
  for _, member in ipairs(cast) do
    member.chat = model:chat({ system = ("%sYou are %s, %s."):format(LORE, member.name, member.role), tools = member.tools })
    member.chat:append({ { role = "user", content = "Hello." }, { role = "assistant", content = member.greeting } })
    if member.tools then member.chat:append(EARLIER_SALE) end
  end
  status = HELP
end)

local function add_line(text, color)
  lines[#lines + 1] = { text = text, color = color }
  if is_demo and color == INK then print(text) end
  return lines[#lines]
end

local function start_turn(member, input, tool_choice)
  local options = { tool_choice = tool_choice, max_new_tokens = 64, temperature = 0.2, stop_strings = "\n" }
  member.turn, member.line = member.chat:start(input, options), add_line(member.name .. ": ", member.color)
end

-- Whoever is still speaking doesn't hear it. A model this small cannot judge when a sale is due, so the game does.
local function say(text)
  add_line("You: " .. text, INK)
  for i, member in ipairs(cast) do
    if (listener == i or listener == EVERYONE) and not member.turn then
      start_turn(member, text, member.tools and (text:lower():find("buy") and { name = "sell" } or "none"))
    end
  end
end

local function sell(member, call)
  local item, price = call.arguments.item, call.arguments.price
  local is_sold = price <= gold
  gold = is_sold and gold - price or gold
  local outcome = (is_sold and "Sold a %s for %d gold." or "The buyer cannot pay for a %s at %d gold."):format(item, price)
  member.line.text = ("(%s You have %d left.)"):format(outcome, gold)
  if is_demo then print(member.line.text) end
  start_turn(member, { role = "tool", tool_call_id = call.id, content = outcome }, "none")
end

local function show_replies()
  for _, member in ipairs(cast) do
    local turn = member.turn
    if turn then member.line.text = member.line.text .. turn:read() end
    if turn and turn:done() then
      member.turn = nil
      local calls = turn:result().tool_calls -- Raises if the turn has failed.
      if calls then
        sell(member, calls[1])
      elseif is_demo then
        print(member.line.text)
      end
    end
  end
end

local function is_anyone_speaking()
  for _, member in ipairs(cast) do
    if member.turn then return true end
  end
end

local function interrupt()
  for _, member in ipairs(cast) do
    if member.turn then member.turn:stop() end -- The character remembers what it had said.
  end
  show_replies()
end

-- Each character's part leaves out the lore, which the game reads anyway when it starts.
local function save_game()
  local file <close> = assert(io.open(SAVE_FILE .. ".new", "wb"))
  assert(file:write(string.pack("<i4", gold)))
  for _, member in ipairs(cast) do
    assert(file:write(string.pack("<s4", member.chat:save({ without = lore }))))
  end
  assert(file:flush())
  assert(os.rename(SAVE_FILE .. ".new", SAVE_FILE))
  return "(Saved.)"
end

local function load_game()
  local file <close> = assert(io.open(SAVE_FILE, "rb"))
  local bytes, chats = file:read("a"), {}
  local saved_gold, position = string.unpack("<i4", bytes)
  for i = 1, #cast do
    local state
    state, position = string.unpack("<s4", bytes, position)
    chats[i] = model:chat({ state = state })
  end
  for i, member in ipairs(cast) do
    member.chat:close()
    member.chat = chats[i]
  end
  gold = saved_gold
  return "(Loaded.)"
end

local function begin_job(work)
  interrupt()
  job = lt.job(function()
    add_line(select(2, pcall(work)), INK)
  end)
end

local game = {}

function game.type(text)
  typed = typed .. text
end

function game.press(key)
  if key == "Tab" then
    listener = listener % EVERYONE + 1
  elseif key == "Backspace" then
    typed = typed:sub(1, (utf8.offset(typed, -1) or 1) - 1)
  elseif key == "Return" and typed ~= "" and not job then
    say(typed)
    typed = ""
  elseif key == "Escape" then
    interrupt()
  elseif (key == "F5" or key == "F9") and not job then
    begin_job(key == "F5" and save_game or load_game)
  end
end

local demo = {
  { listener = 1, text = "Who are you?" },
  { key = "F5" },
  { listener = 2, text = "What do you sell?" },
  { listener = 3, text = "I want to buy a shield." },
  { key = "F9" },
  { listener = EVERYONE, text = "What is your work?" },
}

-- Returns true when the game is over.
function game.update()
  frames = frames + 1
  if job then
    job = not job:step(BUDGET) and job or nil
    return false
  end
  model:advance(BUDGET)
  show_replies()
  if not is_demo or is_anyone_speaking() then return false end
  local move = table.remove(demo, 1)
  if not move then
    os.remove(SAVE_FILE)
    print(frames .. " frames")
    return true
  end
  listener, typed = move.listener or listener, move.text or ""
  game.press(move.key or "Return")
end

-- Only what was drawn in the last frame keeps its label.
local labels, last_labels = {}, {}

local function label(text, color, width)
  local key = color .. ":" .. text
  labels[key] = labels[key] or last_labels[key] or { engine.label(text, color, width or 760) }
  return table.unpack(labels[key])
end

local function write(text, color, x, y)
  engine.show(label(text, color), x, y)
end

local function draw_character(member, x, is_listening)
  engine.fill(x, 16, 123, 56, is_listening and member.color or PANEL)
  engine.fill(x + 2, 18, 119, 52, PANEL)
  engine.fill(x + 18, 26, 16, 16, 0xe8c39e)
  engine.fill(x + 12, 44, 28, 22, member.color)
  write(member.name, member.color, x + 52, 34)
end

local function draw_conversation(top, bottom)
  for i = #lines, 1, -1 do
    local text, height = label(lines[i].text, lines[i].color)
    bottom = bottom - height - 6
    if bottom < top then return end
    engine.show(text, 20, bottom)
  end
end

-- The graph's full height is one frame.
local function draw_frame_times(top, height)
  local function pixels(seconds)
    return math.min(seconds * 60, 1) * height
  end
  engine.fill(16, top, 768, height, PANEL)
  for i, seconds in ipairs(engine.work_times:totable()) do
    local bar = pixels(seconds)
    engine.fill(16 + (i - 1) * 3.2, top + height - bar, 2, bar, seconds > 1.25 * BUDGET and ALARM or 0x5f8fb8)
  end
  engine.fill(16, top + height - pixels(BUDGET), 768, 1, INK)
  local longest = engine.work_times:max():item() * 1000
  write(("The model's time in each frame of 16.7 ms. Budget: 4 ms. Longest: %.1f ms"):format(longest), INK, 24, top + 4)
end

function game.draw()
  labels, last_labels = {}, labels
  engine.fill(0, 0, 800, 480, NIGHT)
  for i, member in ipairs(cast) do
    draw_character(member, 16 + (i - 1) * 129, i == listener or listener == EVERYONE)
  end
  draw_conversation(80, 342)
  engine.fill(16, 346, 768, 30, PANEL)
  write(typed == "" and status or typed .. "_", typed == "" and FAINT or INK, 24, 351)
  draw_frame_times(386, 80)
end

return game
