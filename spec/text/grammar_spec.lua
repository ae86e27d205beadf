local lt = require("lunatensor")
local support = require("spec.support.grammars")
local tables = require("lunatensor.util.tables")
local tokenizers = require("spec.support.tokenizers")

local gpt2 = lt.tokenizer(tokenizers.FOLDER .. "gpt2")

local function check_texts(option, given, matching, others)
  for _, text in ipairs(matching) do
    assert.is_true(support.matches(gpt2, option, given, text), given .. " refuses " .. text)
  end
  for _, text in ipairs(others) do
    assert.is_false(support.matches(gpt2, option, given, text), given .. " takes " .. text)
  end
end

local function check_refusals(option, cases)
  for given, message in pairs(cases) do
    assert.error_matches(function()
      support.cursor(gpt2, option, given)
    end, message, 1, true)
  end
end

describe("a regex", function()
  it("matches the whole text", function()
    check_texts("regex", "[0-9]{4}", { "1984" }, { "198", "19845", " 1984" })
    check_texts("regex", "^(?:ab|c)*?d+$|x{,2}", { "d", "abcdd", "", "xx" }, { "ad", "xxx", "dx" })
    check_texts("regex", [[\w+\s\D\.{a}]], { "a_1\tx.{a}" }, { "é x.{a}", "a 1.{a}" })
    check_texts("regex", [[[^\d\]a-c-]{2,}]], { "é剣", "xyz" }, { "x", "x]", "x-", "x1", "xb" })
    check_texts(
      "regex",
      [[\p{Lu}\P{L}\x41\u00e9\ud83d\udde1.]],
      { "Ж1Aé🗡🗡" },
      { "ж1Aé🗡x", "ЖxAé🗡x", "Ж1Aé🗡\n" }
    )
  end)

  it("takes only valid UTF-8", function()
    local edges = { "\127", "\194\128", "\224\160\128", "\237\159\191", "\238\128\128", "\244\143\191\191" }
    check_texts("regex", ".", edges, { "\128", "\193\129", "\224\159\191", "\237\160\128", "\244\144\128\128", "\195" })
  end)

  it("says what it cannot do, and where", function()
    check_refusals("regex", {
      ["ab(?=c)"] = "the regex, character 4: lookahead",
      ["(a)\\1"] = "backreferences are not supported",
      ["é[z-a]"] = "character 6: a range must go",
      ["(a"] = "a closing ) is missing",
      ["a)"] = "this ) closes nothing",
      ["a**"] = "nothing to repeat",
      ["\\bword"] = "\\b is not supported",
      ["(?i)a"] = "flags and special groups",
      ["a^b"] = "^ is supported only at the pattern's start",
      ["a{3,2}"] = "wrong order",
      ["\\p{Greek}"] = "not a general category",
      ["[^\\s\\S]"] = "allows no text",
      [("("):rep(101)] = "nested more than 100 deep",
    })
  end)
end)

describe("a GBNF grammar", function()
  it("may be recursive, and spread over lines", function()
    local sums = 'root ::= term ( # more\r\n  ("+" | "-") term\r\n)*\r\nterm ::= [0-9]{1,3}\r\n  | "(" root ")"\r\n'
    check_texts("grammar", sums, { "1", "(1+(22-3))+4" }, { "", "1+", "(1", "1234" })
    check_texts(
      "grammar",
      'root ::= "\\x41\\u00e9\\"" . tail-1?\ntail-1 ::= [^a]+ |',
      { 'Aé"\n', 'Aé"xyz' },
      { 'Aé"xa' }
    )
  end)

  it("stays small where it is ambiguous at every level", function()
    local grammar = 'root ::= "a" root "b" | "a" root "c" | ""'
    check_texts("grammar", grammar, { ("a"):rep(100) .. ("bc"):rep(50) }, { ("a"):rep(100) .. ("bc"):rep(49) })
  end)

  it("says what is wrong, and where", function()
    check_refusals("grammar", {
      ['root ::= "a"\nitem ::= iten'] = "line 2, character 10: there is no rule 'iten' (did you mean 'item'?)",
      ['start ::= "a"'] = "has no rule named 'root'",
      ['root ::= "a"\nroot ::= "b"'] = "defined twice",
      ['root ::= sum\nsum ::= "x"? sum "+" | "1"'] = "the rule 'sum': it is left-recursive",
      ['root ::= "a" root'] = "allows no text",
      ['root ::= "a'] = 'a closing " is missing',
      ['root = "a"'] = "expected a rule",
    })
  end)
end)

describe("a mask", function()
  local GRAMMARS = {
    { "regex", "[^\n]{3,40}" },
    { "regex", ".{2}[a-z ]*" },
    { "regex", "( ?[a-z]+){2,5}\\.?" },
    { "regex", "[^é]*" },
    { "grammar", 'root ::= "yes" | "no" | "(" root ")"' },
    { "schema", support.SCHEMAS.open_object },
    { "schema", support.SCHEMAS.quest },
    { "schema", support.SCHEMAS.contains_word },
  }

  local function one_by_one(tokenizer, cursor, remaining)
    local allowed = {}
    for id = 0, tokenizer.vocab_size - 1 do
      local ahead = cursor:fork()
      if ahead:accept(id) and (ahead:tokens_needed() or math.huge) < remaining then allowed[#allowed + 1] = id end
    end
    return allowed
  end

  for _, family in ipairs({ "gpt2", "llama2", "t5", "bert", "xlm" }) do
    it("holds just the tokens that leave room to finish, and the text is the decoder's: " .. family, function()
      local tokenizer, walks = lt.tokenizer(tokenizers.FOLDER .. family), 0
      for seed, case in ipairs(GRAMMARS) do
        local roll, ok, cursor = support.dice(seed), pcall(support.cursor, tokenizer, case[1], case[2])
        if ok and cursor:tokens_needed() then
          local ids = support.walk(cursor, cursor:tokens_needed() + 1 + roll(6), roll, function(mask, remaining)
            assert.equal(
              table.concat(one_by_one(tokenizer, cursor, remaining), " "),
              table.concat(support.ids(mask), " ")
            )
          end)
          assert.is_true(cursor.may_end)
          assert.is_true(support.matches(gpt2, case[1], case[2], tokenizer:decode(ids)), tokenizer:decode(ids))
          walks = walks + 1
        end
      end
      assert.is_true(walks >= 4)
    end)
  end

  it("never holds a special token", function()
    local allowed = support.ids(support.cursor(gpt2, "regex", "[\\s\\S]*"):mask())
    assert.is_true(#allowed > 200)
    assert.is_nil(tables.find(allowed, gpt2:token_to_id("<|endoftext|>")))
  end)

  it("stays right after the automaton has been dropped for its size", function()
    local cursor, id = support.cursor(gpt2, "regex", "a{9000}b"), gpt2:token_to_id("a")
    for _ = 1, 9000 do
      cursor:accept(id)
    end
    assert.same({ gpt2:token_to_id("b") }, support.ids(cursor:mask()))
  end)
end)

describe("forced text", function()
  it("is cut as the tokenizer would, and stops where a longer token could start", function()
    assert.same(
      { "Ġthe", "Ġth" },
      { gpt2:id_to_token(gpt2:encode(" the")[1]), gpt2:id_to_token(gpt2:encode(" th")[1]) }
    )
    assert.same(gpt2:encode("one and the"), support.cursor(gpt2, "regex", "one and the"):forced(100))
    assert.same(gpt2:encode("one and"), support.cursor(gpt2, "regex", "one and th[ex]"):forced(100))
    assert.is_nil(support.cursor(gpt2, "regex", "yes|no"):forced(100))
  end)

  it("gets no space before it from a tokenizer that starts texts with one", function()
    local llama = lt.tokenizer(tokenizers.FOLDER .. "llama2")
    local cursor, first =
      support.cursor(llama, "regex", "[0-9]: the end"), llama:encode("7", { add_special_tokens = false })
    for _, id in ipairs(first) do
      assert.is_true(cursor:accept(id))
    end
    assert.equal("7: the end", llama:decode(tables.extend(first, cursor:forced(100))))
  end)
end)

describe("compiling", function()
  it("pauses in a job, and two jobs share the building of a vocabulary", function()
    local tokenizer = lt.tokenizer(tokenizers.FOLDER .. "gpt2")
    local function first_mask()
      return support.cursor(tokenizer, "schema", support.SCHEMAS.tree):mask()
    end
    local masks, rounds = require("spec.support.tasks").interleave(first_mask, first_mask)
    assert.is_true(rounds > 10)
    assert.equal(support.cursor(gpt2, "schema", support.SCHEMAS.tree):mask(), masks[1])
    assert.equal(masks[1], masks[2])
  end)

  it("raises at the memory limit, and works afterwards", function()
    local expected, failures = support.cursor(gpt2, "schema", support.SCHEMAS.slug):mask(), 0
    local tokenizer, mask = lt.tokenizer(tokenizers.FOLDER .. "gpt2"), nil
    finally(lt.set_memory_limit)
    for spare = 0, math.huge, 4096 do
      collectgarbage()
      lt.set_memory_limit(lt.memory().used + spare)
      local ok, result = pcall(function()
        mask = support.cursor(tokenizer, "schema", support.SCHEMAS.slug):mask()
      end)
      if ok then break end
      assert.matches("memory", result)
      failures = failures + 1
    end
    assert.is_true(failures > 3)
    assert.equal(expected, mask)
  end)
end)
