-- Our cases for the rows of structure.py.
local core = require("lunatensor.util.core")
local grammars = require("lunatensor.text.grammar")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local support = require("spec.support.grammars")

local cases = {}

--- A random reply under each schema.
function cases.walks(given)
  local tokenizer = lt.tokenizer(given.tokenizer)
  return function()
    local walks = {}
    for seed, name in ipairs(json.keys(support.SCHEMAS)) do
      local schema = json.encode(support.SCHEMAS[name])
      walks[seed] =
        { schema = schema, ids = support.walk(support.cursor(tokenizer, "schema", schema), 40, support.dice(seed)) }
    end
    return walks
  end
end

--- The seconds of each compiling, and of each mask with its token's accepting. No schema has been seen before.
function cases.masks(given)
  local tokenizer, clock = lt.tokenizer(given.tokenizer), given.cpu_time and os.clock or core.clock
  support.cursor(tokenizer, "schema", "true")
  return function()
    local times = { compiling = {}, masks = {} }
    for _, walk in ipairs(given.walks) do
      local start = clock()
      local cursor =
        grammars.cursor(tokenizer, grammars.compile(tokenizer, grammars.source("bench", "schema", walk.schema)), true)
      table.insert(times.compiling, clock() - start)
      for place, id in ipairs(walk.ids) do
        start = clock()
        cursor:mask(257 - place)
        assert(cursor:accept(id))
        table.insert(times.masks, clock() - start)
      end
    end
    return times
  end
end

--- A reply under a schema; or with `free`, one of as many tokens.
function cases.reply(given)
  local model, prompt =
    lt.load(given.model, { precision = "int8" }), { messages = { { role = "user", content = given.question } } }
  local options = { schema = support.SCHEMAS[given.schema], max_new_tokens = 64 }
  local count = #model:generate(prompt, options).ids
  if given.free then options = { min_new_tokens = count, max_new_tokens = count } end
  return function()
    return #model:generate(prompt, options).ids
  end
end

return cases
