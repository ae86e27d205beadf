-- Work whose results must not depend on the Lua: same_bytes.lua CHAT_MODEL ENCODER OUTPUT [ANOTHER_LUA'S_OUTPUT]
-- It saves into OUTPUT, and prints its results, then those that it gets from the other folder's files.

local files = require("lunatensor.util.files")
local lt = require("lunatensor")

local output, other = arg[3], arg[4] or arg[3]
local REPLY = { max_new_tokens = 12, temperature = 0.9, top_p = 0.95, seed = 7 }

local function show(x)
  print((x:to_bytes():gsub(".", function(byte)
    return ("%02x"):format(byte:byte())
  end)))
end

lt.seed(1)
local model = lt.load(arg[1])
local chat = model:chat({ system = "Be brief." })
print(table.concat(chat:say("Who goes there?", REPLY).ids, " "))
show(lt.load(arg[2]):embed("größer 日本語"))

local rows = { { text = "the gate is shut" }, { text = "wolves come at night" }, { text = "open up" } }
local trainer = lt.trainer({ model = model, train = rows, batch_size = 2, max_steps = 10, learning_rate = 0.01 })
trainer:train()
trainer:close()
model:save(output .. "/model")
files.write(output .. "/chat", chat:save({ cache = false }))
lt.trace(function(x)
  return (x * 2.0 + 1):softmax(2)
end, lt.input({ "n", 3 })):save(output .. "/graph")

local reopened = lt.load(other .. "/model"):chat({ state = files.read(other .. "/chat") })
print(table.concat(reopened:say("And now?", REPLY).ids, " "))
show(lt.load_graph(other .. "/graph")(lt.tensor({ { 0.5, 1, 2 } })))
