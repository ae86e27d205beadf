-- An input is a tokenizer.json, a NUL and a text; or only a text, for one of the fixtures. A file loads or is
-- refused plainly. Any text gives offsets inside it, and ids that decode to valid UTF-8.
local core = require("lunatensor.util.core")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local tables = require("lunatensor.util.tables")

local FIXTURES = "spec/fixtures/tokenizers/"
local FAMILIES = { "bert", "gpt2", "llama2", "qwen2", "roberta", "t5", "xlm" }
local TEXT = "The ab<s> aab's e\u{323}\u{302} 你🦙 12\n\255[MASK]"

local target = {}

core.set_memory_limit(2 ^ 28)
local fixed = tables.map(FAMILIES, function(family)
  return lt.tensorizer(FIXTURES .. family)
end)

-- Small files keep the mutations on the structure.
local function shrink(model)
  if model.type == "Unigram" then return tables.merge(model, { vocab = tables.slice(model.vocab, 1, 12) }) end
  local vocab, prefix = {}, model.continuing_subword_prefix or ""
  for id, token in ipairs({ model.unk_token or "?", "a", prefix .. "b", "ab", "aab", "Ġ", "▁", "<0x0A>", "b</w>" }) do
    vocab[token] = id - 1
  end
  return tables.merge(model, { vocab = vocab, merges = model.merges and { { "a", "b" }, "a ab" } })
end

function target.seeds()
  local expected = json.read(FIXTURES .. "expected.json")
  local seeds = tables.slice(expected.texts, 1, 60)
  for _, case in tables.sorted_pairs(expected.cases) do
    local base = json.read(FIXTURES .. case.family .. "/tokenizer.json")
    local definition =
      tables.merge(base, case.changes, { model = shrink(tables.merge(base.model, case.changes.model)) })
    seeds[#seeds + 1] = json.encode(definition) .. "\0" .. TEXT
  end
  return seeds
end

-- Lua's own errors name a line of the library; ours name the caller's.
local function attempt(action, ...)
  local ok, result = pcall(action, ...)
  if ok then return result end
  assert(not result:find("^[^\n]-lunatensor/[%w_/]+%.lua:%d+:") and not result:find("attempt to %l+ a"), result)
end

local function exercise(tensorizer, text)
  local tokenizer, options = tensorizer.tokenizer, { add_special_tokens = false, split_special_tokens = #text % 2 == 0 }
  local ids = attempt(tokenizer.encode, tokenizer, text, options)
  local tokens = ids and attempt(tensorizer.tokenize, tensorizer, text, options)
  for i, token in ipairs(tokens or {}) do
    assert(token.id == ids[i], "asking for offsets changed the ids")
    assert(token.first >= 1 and token.first <= token.last + 1 and token.last <= #text, "an offset is outside the text")
  end
  for _, list in ipairs({ ids or {}, { text:byte(1, 40) } }) do
    assert(utf8.len(attempt(tokenizer.decode, tokenizer, list) or ""), "the decoded text is not UTF-8")
  end
end

function target.run(input)
  local definition, text = input:match("^({[^\0]*)\0?(.*)$")
  if not definition then return exercise(fixed[#input % #fixed + 1], input) end
  local tensorizer = attempt(lt.tensorizer, { ["tokenizer.json"] = definition })
  if not tensorizer then return end
  exercise(tensorizer, text)
  attempt(tensorizer.numberize, tensorizer, { text = text, pair = TEXT }, { max_length = 9, offsets = true })
  tensorizer.tokenizer:close()
end

return target
