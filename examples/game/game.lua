-- Two characters on one model. Loading and talking are jobs, which get 4 ms of each frame.

local lt = require("lunatensor")

local engine, model_name, is_demo = ...

collectgarbage("incremental", 200, 4) -- Small steps, which fit in a frame.

local BUDGET = 0.004
local REPLY = { max_new_tokens = 64, temperature = 0.2, stop_strings = "\n" }
local INK, FAINT, PANEL, NIGHT, ALARM = 0xe8e4d8, 0x8a8f9c, 0x222735, 0x14171f, 0xe06050

-- A small model keeps to a role better once it has seen itself play it.
local function history(role, question, answer)
  return {
    { role = "system", content = role .. " Answer in one short sentence." },
    { role = "user", content = question },
    { role = "assistant", content = answer },
  }
end

local characters = {
  {
    name = "Brann, the guard",
    color = 0x7fb4e8,
    messages = history(
      "You are Brann, who guards the north gate against wolves.",
      "Hello.",
      "Halt, for the gate is shut at night!"
    ),
  },
  {
    name = "Mirel, the herbalist",
    color = 0x9fd48a,
    messages = history(
      "You are Mirel, a kind herbalist in a village.",
      "Hello.",
      "Welcome, dear, I sell herbs and healing potions."
    ),
  },
}
local demo_lines = {
  { 1, "Who are you?" },
  { 1, "What do you guard against?" },
  { 2, "What do you sell?" },
  { 2, "Name a good herb for sleep." },
}

local listener, typed, lines, frames = 1, "", {}, 0
local status = "Loading the model..."

local job = lt.job(function()
  local model = lt.load(model_name, { precision = "int8" })
  for _, character in ipairs(characters) do
    character.chat = model:chat({ messages = character.messages })
  end
  status = "Type and press Enter. Tab turns to the other one, and Escape interrupts."
end)

local function say(text)
  local character = characters[listener]
  local question, answer = { text = "You: " .. text, color = INK }, { text = "", color = character.color }
  table.move({ question, answer }, 1, 2, #lines + 1, lines)
  job = lt.job(function()
    answer.text = character.name:match("%a+") .. ": "
    for piece in character.chat:stream(text, REPLY) do
      answer.text = answer.text .. piece
    end
    if is_demo then print(question.text .. "\n" .. answer.text) end
  end)
end

local game = {}

function game.type(text)
  typed = typed .. text
end

function game.press(key)
  if key == "Tab" then
    listener = listener % #characters + 1
  elseif key == "Backspace" then
    typed = typed:sub(1, (utf8.offset(typed, -1) or 1) - 1)
  elseif key == "Return" and typed ~= "" and not job then
    say(typed)
    typed = ""
  elseif key == "Escape" and job and characters[1].chat then
    job:cancel() -- The character forgets the turn.
  end
end

-- Returns true when the game is over.
function game.update()
  frames = frames + 1
  if job and job:step(BUDGET) then job = nil end
  if job or not is_demo then return false end
  local line = table.remove(demo_lines, 1)
  if not line then
    print(frames .. " frames")
    return true
  end
  listener = line[1]
  say(line[2])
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

local function draw_character(character, x, is_listening)
  engine.fill(x, 16, 376, 56, is_listening and character.color or PANEL)
  engine.fill(x + 2, 18, 372, 52, PANEL)
  engine.fill(x + 22, 26, 16, 16, 0xe8c39e)
  engine.fill(x + 16, 44, 28, 22, character.color)
  write(character.name, character.color, x + 60, 34)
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
  for i, character in ipairs(characters) do
    draw_character(character, 16 + (i - 1) * 392, i == listener)
  end
  draw_conversation(80, 342)
  engine.fill(16, 346, 768, 30, PANEL)
  write(typed == "" and status or typed .. "_", typed == "" and FAINT or INK, 24, 351)
  draw_frame_times(386, 80)
end

return game
