-- Grammars without a model: their masks as lists, and random walks through them.

local grammars = require("lunatensor.text.grammar")
local json = require("lunatensor.util.json")

local support = {}

--- Schemas of the kinds that programs ask for, by name.
support.SCHEMAS = json.read("spec/fixtures/schemas.json", { ordered = true, keep_null = true })

--- The start of a reply under the option `schema`, `regex` or `grammar`.
function support.cursor(tokenizer, option, given)
  return grammars.cursor(tokenizer, grammars.compile(tokenizer, grammars.source("test", option, given)), true)
end

--- Whether the whole text matches.
function support.matches(tokenizer, option, given, text)
  local grammar = grammars.compile(tokenizer, grammars.source("test", option, given))
  return select(2, grammar.matcher:read(grammar.start, text)) or false
end

--- The ids that a mask allows.
function support.ids(mask)
  local ids = {}
  for position, character in mask:gmatch("()([^%z])") do
    local bits = character:byte()
    for bit = 0, 7 do
      if bits % 2 == 1 then ids[#ids + 1] = 8 * (position - 1) + bit end
      bits = math.floor(bits / 2)
    end
  end
  return ids
end

--- A function that gives seeded integers from 1 to its argument, the same on every Lua.
function support.dice(seed)
  local state = seed * 7919 + 1
  return function(sides)
    state = state * 48271 % 2147483647
    return state % sides + 1
  end
end

-- The first ids are mostly punctuation and digits, which a fair pick would hardly ever meet.
local function pick(mask, roll)
  local position = mask:find("[^%z]", roll(roll(2) == 1 and #mask or 16)) or mask:find("[^%z]")
  local near = position and support.ids(mask:sub(position, position + 3))
  return near and 8 * (position - 1) + near[roll(#near)]
end

--- Picks allowed tokens at random until the text ends, and gives them. `visit` sees each mask before its pick.
function support.walk(cursor, budget, roll, visit)
  local picked = {}
  while #picked < budget and not cursor:done() and not (cursor.may_end and roll(4) == 1) do
    local mask = cursor:mask(budget - #picked)
    if visit then visit(mask, budget - #picked) end
    local id = pick(mask, roll)
    if not id then break end
    picked[#picked + 1] = id
    assert(cursor:accept(id))
  end
  return picked
end

return support
