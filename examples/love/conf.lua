-- With --headless the game needs no display, and plays its demo.

function love.conf(t)
  t.identity = "lunatensor-village"
  t.window.title, t.window.width, t.window.height = "The village", 960, 600
  for _, name in ipairs({ "audio", "sound", "joystick", "physics", "video" }) do
    t.modules[name] = false
  end
  for _, word in ipairs(arg) do
    if word == "--headless" then
      t.modules.window, t.modules.graphics = false, false
    end
  end
end
