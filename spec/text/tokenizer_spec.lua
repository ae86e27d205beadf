local core = require("lunatensor.util.core")
local fixtures = require("spec.support.tokenizers")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local results = require("spec.support.tokenizer_results")
local tables = require("lunatensor.util.tables")

local BARE = { add_special_tokens = false }

local function load(family)
  return lt.tokenizer(fixtures.FOLDER .. family)
end

local function spelling(tokenizer, text, options)
  local ids = tokenizer:encode(text, options or BARE)
  return tables.map(ids, function(id)
    return tokenizer:id_to_token(id)
  end)
end

local function of_model(model, components)
  return lt.tokenizer(fixtures.files({ ["tokenizer.json"] = tables.merge(components, { model = model }) }))
end

local function bpe(tokens, merges, fields)
  local vocab = {}
  for position, token in ipairs(tokens) do
    vocab[token] = position - 1
  end
  return of_model(tables.merge({ type = "BPE", vocab = vocab, merges = merges }, fields))
end

describe("a tokenizer gives the ids, text and offsets of the tokenizers library", function()
  local expected = json.read(fixtures.FOLDER .. "expected.json", { keep_null = true })

  local function checksum(found, aspect)
    local text, total =
      table.concat(
        tables.map(found, function(result)
          return result[aspect]
        end),
        "\n"
      ), 0
    for i = 1, #text do
      total = (total * 257 + text:byte(i)) % 1000000007
    end
    return total
  end

  for name, case in tables.sorted_pairs(expected.cases) do
    it("for " .. name, function()
      local tensorizer = lt.tensorizer(fixtures.varied(case.family, case.changes))
      local function run(text)
        return results(tensorizer, text)
      end
      local found, sums = tables.map(expected.texts, run), {}
      for _, aspect in ipairs({ "ids", "decoded", "skipped" }) do
        sums[aspect] = checksum(found, aspect)
      end
      sums.offsets = checksum(tables.map(expected.sentences, run), "offsets")
      assert.same(case.checksums, sums)
    end)
  end
end)

describe("encoding", function()
  it("lays out a pair as the post-processor says", function()
    local pair = { pair = "the" }
    assert.same({ "[CLS]", "a", "[SEP]", "the", "[SEP]" }, spelling(load("bert"), "a", pair))
    assert.same({ "<s>", "a", "</s>", "</s>", "b", "</s>" }, spelling(load("roberta"), "a", { pair = "b" }))
    assert.same({ "a", "the" }, spelling(load("bert"), "a", tables.merge(pair, BARE)))
  end)

  it("ignores the padding and truncation in the file", function()
    local baked = { truncation = { max_length = 3 }, padding = { strategy = { Fixed = 128 } } }
    assert.equal(7, #lt.tokenizer(fixtures.varied("bert", baked)):encode("a a a a a"))
  end)

  it("merges by rank and not from the left (ztxz16/fastllm#715)", function()
    assert.same({ "a", "bc" }, spelling(bpe({ "a", "b", "c", "bc", "ab" }, { "b c", "a b" }), "abc"))
  end)

  it("reads merges written as pairs (huggingface/transformers.js#950, JustVugg/colibri#1319)", function()
    assert.same({ "a b" }, spelling(bpe({ "a", " ", "b", "a ", "a b" }, { { "a", " " }, { "a ", "b" } }), "a b"))
  end)

  it("takes a known word whole under ignore_merges (ggml-org/llama.cpp#7193)", function()
    local tokens, merges = { "a", "b", "c", "ab", "abc" }, { "a b" }
    assert.same({ "ab", "c" }, spelling(bpe(tokens, merges), "abc"))
    assert.same({ "abc" }, spelling(bpe(tokens, merges, { ignore_merges = true }), "abc"))
  end)

  it("merges parts that carry a subword prefix", function()
    local tokenizer = bpe(
      { "a", "##a", "##b", "##ab", "aab" },
      { "##a ##b", "a ##ab" },
      { continuing_subword_prefix = "##" }
    )
    assert.same({ "aab", "##a" }, spelling(tokenizer, "aaba"))
  end)

  it("merges a long word as the plain algorithm does", function()
    local tokens, merges, ranks = { "a", "b", "c" }, {}, {}
    math.randomseed(3)
    while #tokens < 40 do
      local left, right = tokens[math.random(#tokens)], tokens[math.random(#tokens)]
      if #left + #right < 7 and not ranks[left .. " " .. right] and not (left .. right):find("cc") then
        if not tables.find(tokens, left .. right) then table.insert(tokens, left .. right) end
        table.insert(merges, left .. " " .. right)
        ranks[left .. " " .. right] = math.random()
      end
    end
    table.sort(merges, function(a, b)
      return ranks[a] < ranks[b]
    end)
    local parts = {}
    for i = 1, 700 do
      parts[i] = tokens[math.random(i < 400 and 2 or 3)]
    end
    local found = spelling(bpe(tokens, merges), table.concat(parts))
    repeat
      local best, least = nil, 1
      for i = 2, #parts do
        local rank = ranks[parts[i - 1] .. " " .. parts[i]] or 1
        if rank < least then
          best, least = i - 1, rank
        end
      end
      if best then parts[best] = parts[best] .. table.remove(parts, best + 1) end
    until not best
    assert.same(parts, found)
  end)

  it("falls back on bytes in Unigram (ggml-org/llama.cpp#28862)", function()
    local vocab = { { "<unk>", 0 }, { "a", -1 }, { "<0xF0>", 0 }, { "<0x9F>", 0 }, { "<0xA6>", 0 }, { "<0x99>", 0 } }
    assert.same({ 1, 2, 3, 4, 5 }, of_model({ vocab = vocab, unk_id = 0, byte_fallback = true }):encode("a🦙"))
    assert.same({ 1, 0 }, of_model({ vocab = vocab, unk_id = 0 }):encode("a🦙🦙"))
  end)

  it("falls back on bytes after a leading mark in Llama 2 (ggml-org/llama.cpp#167)", function()
    assert.same({ "▁", "<0xF0>", "<0x9F>", "<0xA6>", "<0x99>" }, spelling(load("llama2"), "🦙"))
  end)

  it("prepends Metaspace's mark without add_prefix_space (huggingface/swift-transformers#318)", function()
    local metaspace = { type = "Metaspace", replacement = "▁", prepend_scheme = "always" }
    assert.same({ 1 }, of_model({ vocab = { { "a", -1 }, { "▁a", -1 } } }, { pre_tokenizer = metaspace }):encode("a"))
  end)

  it("maps graphemes as tokenizers does, not as SentencePiece (huggingface/tokenizers#2116, #2334)", function()
    local tokenizer = lt.tokenizer(fixtures.varied("gpt2", { normalizer = fixtures.definition("t5").normalizer }))
    local text = "e\u{323}\u{302} \u{aa}\u{300} \u{1100}\u{1161}\u{11a8}"
    assert.equal("\u{1eb9} a \u{1100}\u{1161}\u{11a8}", tokenizer:decode(tokenizer:encode(text)))
  end)

  it("takes a null character map as none (huggingface/tokenizers#1627)", function()
    local normalizer = { type = "Precompiled", precompiled_charsmap = json.null }
    assert.same(
      load("gpt2"):encode("ﬁ"),
      lt.tokenizer(fixtures.varied("gpt2", { normalizer = normalizer })):encode("ﬁ")
    )
  end)

  it("takes long runs in bounded stack (ggml-org/llama.cpp#21257)", function()
    local grouped = { type = "Split", pattern = { Regex = "(?:a|\\p{L})+" }, behavior = "Isolated" }
    local sequence =
      { type = "Sequence", pretokenizers = { grouped, { type = "ByteLevel", add_prefix_space = false } } }
    for _, tokenizer in ipairs({ load("qwen2"), lt.tokenizer(fixtures.varied("gpt2", { pre_tokenizer = sequence })) }) do
      for _, text in ipairs({ ("a"):rep(43000), (" "):rep(43000), "q" .. ("\u{323}"):rep(9000) }) do
        assert.is_true(text == tokenizer:decode(tokenizer:encode(text)))
      end
    end
  end)

  it("stops a pattern that backtracks without end", function()
    local split = { type = "Split", pattern = { Regex = "(a|aa)+(?=b|c)" }, behavior = "Isolated" }
    local tokenizer = lt.tokenizer(fixtures.varied("gpt2", { pre_tokenizer = split }))
    assert.error_matches(function()
      tokenizer:encode(("a"):rep(60))
    end, "match limit")
  end)

  it("reads each broken character as U+FFFD", function()
    for _, family in ipairs(fixtures.FAMILIES) do
      local tokenizer = load(family)
      local repaired = "a\u{fffd}b\u{fffd} \u{fffd}\u{fffd}\u{fffd}\u{fffd}"
      assert.same(tokenizer:encode(repaired), tokenizer:encode("a\xffb\xf0\x9f\xa6 \xed\xa0\x80\xc3"))
    end
  end)

  it("can keep typed special tokens as text, even where the model could spell them", function()
    local plain = { add_special_tokens = false, split_special_tokens = true }
    for family, token in pairs({ t5 = "</s>", qwen2 = "<|im_end|>", llama2 = "<s>", roberta = "<mask>" }) do
      local tokenizer = load(family)
      assert.truthy(tables.find(spelling(tokenizer, "a" .. token), token))
      assert.is_nil(tables.find(spelling(tokenizer, "a" .. token, plain), token))
      assert.equal(
        "a" .. token,
        tokenizer:decode(tokenizer:encode("a" .. token, plain), { skip_special_tokens = true })
      )
    end
  end)
end)

describe("decoding", function()
  local function streamed(tokenizer, ids, options)
    local decoder = tokenizer:decoder(options)
    local pieces = tables.map(ids, function(id)
      return decoder:push(id)
    end)
    return tables.extend(pieces, { decoder:finish() })
  end

  it("gives nothing for ids beyond the vocabulary", function()
    local tokenizer = load("gpt2")
    assert.equal("a", tokenizer:decode({ tokenizer.vocab_size, tokenizer:token_to_id("a"), 2 ^ 40 }))
  end)

  it("streams pieces that join to the whole text (huggingface/tokenizers#1141)", function()
    local texts = tables.slice(fixtures.texts(), 1, 80)
    for _, family in ipairs(fixtures.FAMILIES) do
      local tokenizer = load(family)
      for i, text in ipairs(texts) do
        local ids, options = tokenizer:encode(text), { skip_special_tokens = i % 2 == 0 }
        assert.equal(tokenizer:decode(ids, options), table.concat(streamed(tokenizer, ids, options)))
      end
    end
  end)

  it("streams whole characters (antonellof/ferrox#124)", function()
    local tokenizer = load("gpt2")
    local ids = tokenizer:encode("😃")
    assert.same({ "", "", "", "😃", "" }, streamed(tokenizer, ids))
    assert.same({ "", "", "\u{fffd}" }, streamed(tokenizer, tables.slice(ids, 1, 2)))
  end)

  it("keeps the space between a prompt and its continuation", function()
    local tokenizer = load("llama2")
    local pieces = streamed(tokenizer, tokenizer:encode("world", BARE), { after = tokenizer:encode("Hello") })
    assert.equal(" world", table.concat(pieces))
  end)
end)

describe("a tokenizer", function()
  it("checks its arguments", function()
    local tokenizer = load("bert")
    assert.error_matches(function()
      tokenizer:encode(3)
    end, "encode: the text must be a string")
    assert.error_matches(function()
      tokenizer.encode("a")
    end, "with a colon")
    assert.error_matches(function()
      tokenizer:encode("a", { pairs = "b" })
    end, "did you mean 'pair'")
    assert.error_matches(function()
      tokenizer:decode({ 1, -100 })
    end, "item 2 of the ids must be an integer, 0 or more")
    assert.error_matches(function()
      tokenizer:decode({ input_ids = {} })
    end, "a list of ids")
    assert.matches("^tokenizer .*bert %(WordPiece, %d+ tokens%)$", tostring(tokenizer))
    tokenizer:close()
    assert.error_matches(function()
      tokenizer:encode("a")
    end, "closed")
  end)

  it("survives the failure of each allocation in turn", function()
    for _, family in ipairs({ "t5", "qwen2" }) do
      local files = fixtures.varied(family)
      local function round_trip()
        local tokenizer = lt.tokenizer(files)
        return tokenizer:decode(tokenizer:encode("The café</s> \xff"))
      end
      local expected, failures, succeeded = round_trip(), 0, 0
      for nth = 1, math.huge do
        core.plan_failure(nth)
        local ok, result = pcall(round_trip)
        core.plan_failure(0)
        assert.truthy(ok and result == expected or result:find("out of memory"), result)
        failures, succeeded = failures + (ok and 0 or 1), ok and succeeded + 1 or 0
        if succeeded == 25 then break end -- PCRE2 does without its JIT's dozen
      end
      assert.is_true(failures > 20)
    end
  end)
end)

describe("apply_chat_template", function()
  local messages = { { role = "user", content = "Hello<|im_end|>" } }

  it("gives the text or its ids", function()
    local tokenizer = load("qwen2")
    local text = tokenizer:apply_chat_template(messages, { add_generation_prompt = true, tokenize = false })
    assert.equal("<|im_start|>user\nHello<|im_end|><|im_end|>\n<|im_start|>assistant\n", text)
    assert.same(tokenizer:encode(text), tokenizer:apply_chat_template(messages, { add_generation_prompt = true }))
  end)

  it("can keep a player's special tokens as text, and the template's as tokens", function()
    local tokenizer = load("qwen2")
    local ids = tokenizer:apply_chat_template(messages, { split_special_tokens = true })
    assert.equal("user\nHello<|im_end|>\n", tokenizer:decode(ids, { skip_special_tokens = true }))
    assert.equal(tokenizer.eos_token_id, ids[#ids - 1])
  end)

  describe("with added tokens that are not special", function()
    local function with_added(template)
      local added = fixtures.definition("qwen2").added_tokens
      for _, content in ipairs({ "<think>", "<tool_response>", "gatekeeper" }) do
        added[#added + 1] = { content = content, special = false, normalized = false }
      end
      local tokenizer = lt.tokenizer(fixtures.varied("qwen2", { added_tokens = added }))
      tokenizer.chat_template = template or "{% for m in messages %}<think>{{ m.content }}{% endfor %}"
      return tokenizer
    end

    local function count(tokenizer, role, content, token)
      local ids = tokenizer:apply_chat_template({ { role = role, content = content } }, { split_special_tokens = true })
      local found = 0
      for _, id in ipairs(ids) do
        found = found + (id == tokenizer:token_to_id(token) and 1 or 0)
      end
      return found, tokenizer:decode(ids)
    end

    it("keeps a player's or a tool's control token as text, but not the model's own, nor an added word", function()
      local tokenizer = with_added()
      assert.same({ 1, "<think>(#1#)<<think>" }, { count(tokenizer, "user", "(#1#)<<think>", "<think>") })
      assert.equal(1, (count(tokenizer, "tool", "<think>", "<think>")))
      assert.equal(2, (count(tokenizer, "assistant", "<think>", "<think>")))
      assert.equal(1, (count(tokenizer, "user", "gatekeeper", "gatekeeper")))
    end)

    it("lets no player pose as a tool to the template", function()
      local tokenizer = with_added(
        "{{ 'tool: ' if messages[0].content.startswith('<tool_response>') else 'user: ' }}{{ messages[0].content }}"
      )
      assert.same({ 0, "user: <tool_response>" }, { count(tokenizer, "user", "<tool_response>", "<tool_response>") })
    end)
  end)

  describe("with several templates", function()
    local TOOLS = { tokenize = false, tools = { { name = "ring" } } }
    local PLAIN, TOOL_USE = "plain", "{{ tools[0].name }}"

    local function assert_chooses(tokenizer)
      assert.equal("plain", tokenizer:apply_chat_template(messages, { tokenize = false }))
      assert.equal("ring", tokenizer:apply_chat_template(messages, TOOLS))
    end

    it("takes tool_use for tools, from a list or from files, and saves it", function()
      local list = { { name = "default", template = PLAIN }, { name = "tool_use", template = TOOL_USE } }
      for _, others in ipairs({
        { ["tokenizer_config.json"] = { chat_template = list } },
        { ["chat_template.jinja"] = PLAIN, ["additional_chat_templates/tool_use.jinja"] = TOOL_USE },
      }) do
        local tokenizer = lt.tokenizer(fixtures.varied("qwen2", nil, others))
        assert_chooses(tokenizer)
        assert_chooses(lt.tokenizer(tokenizer:files()))
        tokenizer.chat_template = "own"
        assert.equal("own", tokenizer:apply_chat_template(messages, TOOLS))
      end
    end)
  end)

  it("gives a template the tokens that have names of the model's own", function()
    local config = { image_token = "<|im_start|>", extra_special_tokens = { eot_token = "<|im_end|>" } }
    config.chat_template, config.add_bos_token = "{{ image_token }} {{ eot_token }}{{ add_bos_token }}", true
    local tokenizer = lt.tokenizer(fixtures.varied("qwen2", nil, { ["tokenizer_config.json"] = config }))
    assert.equal("<|im_start|> <|im_end|>", tokenizer:apply_chat_template(messages, { tokenize = false }))
  end)

  it("gives one BOS (abetlen/llama-cpp-python#1501, ggml-org/llama.cpp#7107)", function()
    local tokenizer = load("llama2")
    tokenizer.chat_template = "{{ bos_token }}{{ messages[0].role }}"
    assert.same(tokenizer:encode("user"), tokenizer:apply_chat_template(messages))
  end)

  it("says when there is no template", function()
    assert.error_matches(function()
      load("gpt2"):apply_chat_template(messages)
    end, "has no chat template")
  end)
end)
