-- Our cases for the rows of chats.py.
local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")

local cases = {}

local function load(given, options)
  return lt.load(given.model, tables.merge({ precision = "int8", cache_precision = given.cache_precision }, options))
end

-- Adapters of rank 8 on all linear layers, which change the tokens little, held as `given.adapter_precision` says.
local function add_voices(model, given)
  for i = 1, given.adapters or 0 do
    local name, folder = "voice" .. i, scratch.folder({})
    model:add_adapter(name, { rank = 8, activate = false })
    for path, weight in model:named_parameters() do
      if path:find(name .. ".lora_B", 1, true) then weight:copy_(lt.randn(weight:shape()) * 1e-4) end
    end
    model:save_adapter(name, folder)
    model:remove_adapter(name)
    model:load_adapter(name, folder, { activate = false, precision = given.adapter_precision })
  end
end

-- All the prompts are continued at once. They stay in the prefix cache, so only decoding is timed.
function cases.speak(given)
  local model = load(given, { prefix_cache = 2 ^ 30 })
  add_voices(model, given)
  return function()
    local turns = tables.map(given.prompts, function(ids, i)
      local adapter = given.adapters and "voice" .. i
      return model:start({ input_ids = ids }, { max_new_tokens = given.count, eos_token_id = {}, adapter = adapter })
    end)
    model:advance(math.huge)
    return tables.map(turns, function(turn)
      return turn:result().ids
    end)
  end
end

local function cast(model, given)
  local chats = {}
  for i = 1, given.characters do
    chats[i] = model:chat({ system = ("%s You are villager number %d."):format(given.lore, i) }):prefill()
  end
  return chats
end

local function close_all(chats)
  for _, chat in ipairs(chats) do
    chat:close()
  end
end

-- Gives the native bytes that the characters hold.
function cases.read_lore(given)
  local model = load(given)
  return function()
    local chats = cast(model, given)
    local used = lt.memory().used
    close_all(chats)
    return used - lt.memory().used
  end
end

-- Gives the sizes of a saved chat, whole and without the lore, and how many tokens its next turn reads.
function cases.restore(given)
  local model = load(given)
  local lore, chat = model:chat({ system = given.lore }):prefill(), cast(model, given)[1]
  local whole, own = chat:save(), chat:save({ without = lore })
  close_all({ lore, chat })
  return function()
    model:chat({ state = whole }):close()
  end, function()
    local usage = model:chat({ state = whole }):say("Hi", { max_new_tokens = 1 }).usage
    return { whole = #whole, own = #own, cached = usage.cached_tokens }
  end
end

function cases.short_turn(given)
  local model = load(given)
  add_voices(model, given)
  local chat = model:chat({ system = "You guard the north gate." }):prefill()
  return function()
    local twin = chat:fork()
    local ids = twin:say("Hello", { max_new_tokens = 1 }).ids
    twin:close()
    return ids
  end
end

function cases.lookup(given)
  local model = load(given, { prefix_cache = 2 ^ 30 })
  local options = { max_new_tokens = given.count, prompt_lookup_num_tokens = given.guesses }
  local messages = { { role = "user", content = given.request } }
  if given.opening then
    messages[2], options.continue_final_message = { role = "assistant", content = given.opening }, true
  end
  return function()
    return model:generate({ messages = messages }, options).ids
  end
end

function cases.perplexity(given)
  local model = load(given, { precision = given.precision })
  return function()
    return model:perplexity({ input_ids = given.ids }, { max_length = given.window })
  end
end

return cases
