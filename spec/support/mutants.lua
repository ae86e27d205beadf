--- What the seeded fuzzers share.

local lt = require("lunatensor")

local mutants = {}

function mutants.pick(list)
  return list[math.random(#list)]
end

--- The text with at most one match of the pattern replaced by one of the choices.
function mutants.replace_one(text, pattern, choices)
  local chosen, count = math.random(0, select(2, text:gsub(pattern, ""))), 0
  return (
    text:gsub(pattern, function()
      count = count + 1
      return count == chosen and mutants.pick(choices)
    end)
  )
end

local function exercise(load, bytes)
  local model = load(bytes)
  model({ input_ids = lt.tensor({ { 1, 0, 2, 1, 2 } }, "int64") })
  if model.tokenizer then model.tokenizer:decode(model.tokenizer:encode("It's 12 naïve 🦉\n")) end
  model:close()
end

--- Loads and runs mutants for the seconds, and with the seed, that the command line gives.
---@param mutant fun(): string
---@param load fun(bytes: string): lt.Model
function mutants.run(mutant, load)
  local seconds, seed, count, accepted = tonumber(arg[1] or 10), math.floor(tonumber(arg[2] or 1)), 0, 0
  math.randomseed(seed)
  lt.set_threads(1)
  lt.set_memory_limit(2 ^ 28)
  local finish = os.time() + seconds
  while os.time() < finish do
    local ok, message = pcall(exercise, load, mutant())
    count, accepted = count + 1, accepted + (ok and 1 or 0)
    -- Lua's own errors name a line of the library, and C's checks are the last resort. Ours name the caller's line.
    if not ok and (message:find("^[^\n]-lunatensor/[%w_/]+%.lua:%d+:") or message:find("fail the check")) then
      error(("seed %d, mutant %d: %s"):format(seed, count, message))
    end
  end
  print(("%d mutants, %d accepted"):format(count, accepted))
end

return mutants
