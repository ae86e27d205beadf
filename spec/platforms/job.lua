-- The main job, for a module of `make dist` on any platform: job.lua FOLDER STEPS
-- FOLDER holds a chat model under a name that is not ASCII, which therefore stands here and not on the command line.

local lt = require("lunatensor")

local files = require("lunatensor.util.files")

local root, steps = arg[1] .. "/größe 模型", tonumber(arg[2])
local REPLY = { max_new_tokens = 8, do_sample = false }

local function say(model)
  return model:chat():say("Who goes there?", REPLY)
end

local function check_products()
  -- Sides that fill no vector or panel, a sum that is longer than a piece, and factors in either order of strides.
  local a, b = lt.randn({ 205, 401 }), lt.randn({ 401, 141 })
  local expected = a:linear(b:transpose(1, 2))
  for _, left in ipairs({ a, a:transpose(1, 2):clone():transpose(1, 2) }) do
    for _, right in ipairs({ b, b:transpose(1, 2):clone():transpose(1, 2) }) do
      assert((left:matmul(right) - expected):abs():max():item() < 1e-3)
    end
  end
  assert(
    math.abs(expected:select(1, 205):select(1, 141):item() - (a:select(1, 205) * b:select(2, 141)):sum():item()) < 1e-3
  )
end

local function check_files()
  local path = root .. "/" .. ("déjà/"):rep(60) .. "données.csv"
  files.make_folder((files.split(path)))
  for _, bytes in ipairs({ "text\ncaf\233\n", "\255\254t\0e\0x\0t\0\n\0c\0a\0f\0\233\0", "text\r\ncafé\r\n" }) do
    files.write(path, bytes)
    assert(files.read(path) == bytes and lt.dataset(path)[1].text == "café")
  end
  assert(table.concat(files.list((files.split(path)))) == "données.csv")
  assert(not pcall(files.write, path, function(write)
    write("half")
    error("interrupted")
  end))
  assert(files.read(path) == "text\r\ncafé\r\n" and #files.list((files.split(path))) == 1)
  files.lock(root .. "/lock", function()
    local other = require("lunatensor.core").open_file(root .. "/lock", "append")
    assert(other:try_lock() == false)
    other:close()
  end)
  files.remove(root .. "/déjà")
  files.remove(files.temporary_folder())
end

lt.set_threads(2)
lt.seed(1)
print(lt.info())
check_products()
check_files()

local model = lt.load(root .. "/base")
local job = lt.job(function()
  return say(model)
end, { background = true })
repeat
until job:step(0.02)
print("reply: " .. table.concat(job:result().ids, " "))
print("text: " .. job:result().text)

local turns = { { role = "user", content = "Who goes there?" }, { role = "assistant", content = "A friend." } }
model:add_adapter("voice", { rank = 4 })
local settings = { model = model, train = { { messages = turns } }, max_steps = steps, learning_rate = 0.003 }
settings.output_dir, settings.overwrite_output_dir, settings.save_steps = root .. "/run", true, 1
settings.batch_size, settings.logging_steps = 1, 1
local trainer = lt.trainer(settings)
trainer:train()
trainer:close()
local tuned = table.concat(say(model).ids, " ")
for _ = 1, 2 do -- The second replaces the first.
  model:save_adapter("voice", root .. "/voix é")
end
model:close()

for _, precision in ipairs({ "float32", "int8" }) do
  local again = lt.load(root .. "/base", { precision = precision })
  again:load_adapter("voice", root .. "/voix é")
  local reply = say(again)
  assert(precision ~= "float32" or table.concat(reply.ids, " ") == tuned)
  print(("tuned, %s: %s"):format(precision, reply.text))
  again:close()
end
print("done")
