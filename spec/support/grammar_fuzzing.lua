-- What the fuzz targets for schemas, regular expressions and GBNF share. An input is either refused with a message of
-- ours, or gives a grammar in which a reply with little room to spare always finishes.
local lt = require("lunatensor")
local support = require("spec.support.grammars")

local LONGEST_REPLY = 24

local tokenizer

--- Gives the text of a random reply, if the input has a short one.
return function(option, input)
  tokenizer = tokenizer or lt.tokenizer("spec/fixtures/tokenizers/gpt2")
  local roll = support.dice(#input)
  local ok, result = pcall(function()
    local cursor = support.cursor(tokenizer, option, input)
    local budget = cursor:tokens_needed() + roll(8) - 1
    if budget > LONGEST_REPLY then return nil end
    local ahead = cursor:fork()
    for _, id in ipairs(cursor:forced(budget) or {}) do
      assert(ahead:accept(id), "a forced token is refused")
    end
    local ids = support.walk(cursor, budget, roll)
    assert(cursor.may_end, "the reply is unfinished")
    return tokenizer:decode(ids)
  end)
  if ok then return result end
  assert(result:find("test: the " .. option, 1, true) or result:find("cannot follow the grammar: it is"), result)
end
