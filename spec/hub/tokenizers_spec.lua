-- Bugs reported against other tokenizers, on the real vocabularies. spec/text has those that need none.
local lt = require("lunatensor")
local tables = require("lunatensor.util.tables")

local BERT, GPT2 = "google-bert/bert-base-uncased", "openai-community/gpt2"

local REPORTS = {
  {
    "keeps accented letters (ggml-org/llama.cpp#5496)",
    BERT,
    "Gospić Hyūga",
    "101 2175 13102 2594 1044 10513 3654 102",
  },
  { "splits ideographs (skeskinen/bert.cpp#1, #35)", BERT, "你好，世界", "101 100 100 1989 1745 100 102" },
  { "makes one unknown of a word (explosion/curated-transformers#209)", BERT, "ab🦙cd", "101 100 102" },
  { "has one-letter pieces (NMZivkovic/BertTokenizers#12)", BERT, "eiffel", "101 1041 13355 2884 102" },
  { "keeps the mask whole (keras-team/keras-hub#1395)", BERT, "a [MASK].", "101 1037 103 1012 102" },
  { "matches the mask's case (keras-team/keras-hub#1395)", BERT, "a [mask]", "101 1037 1031 7308 1033 102" },
  {
    "lowers case (iyulab/lm-supply#12)",
    BERT,
    "The QUICK brown fox — didn't",
    "101 1996 4248 2829 4419 1517 2134 1005 1056 102",
  },
  { "loads the merges (JustVugg/colibri#1319)", GPT2, "The capital of France is", "464 3139 286 4881 318" },
  { "merges by rank (ztxz16/fastllm#715)", GPT2, "brutalist", "1671 315 49845" },
  { "looks ahead (tensorflow/tfhub.dev#90)", GPT2, "  token", "220 11241" },
  { "infers the model (huggingface/transformers.js#959)", "google-t5/t5-small", "test", "794 1" },
  {
    "strips before the mask (NVIDIA/TensorRT-Model-Connect#1322)",
    "FacebookAI/roberta-base",
    "The capital of France is <mask>.",
    "0 133 812 9 1470 16 50264 4 2",
  },
  { "follows the file (huggingface/transformers#45920)", "HuggingFaceTB/SmolLM2-135M-Instruct", "a  1", "81 256 33" },
  { "drops bytes that it has no token for", "HuggingFaceTB/SmolLM2-135M-Instruct", "a\4b", "81 82" },
}

describe("a real tokenizer #hub", function()
  local loaded = {}
  local function load(name)
    loaded[name] = loaded[name] or lt.tokenizer(name)
    return loaded[name]
  end

  for _, report in ipairs(REPORTS) do
    it(report[1], function()
      assert.equal(report[4], table.concat(load(report[2]):encode(report[3]), " "))
    end)
  end

  it("streams whole characters (antonellof/ferrox#124)", function()
    local decoder = load(GPT2):decoder()
    assert.same({ "", "😃" }, { decoder:push(47249), decoder:push(225) })
  end)

  it("reads vocab.txt as its tokenizer.json would", function()
    local text = "Wolfgang lives in Köln, 你好 [MASK]!"
    assert.same(load("google-bert/bert-base-cased"):encode(text), load("dslim/bert-base-NER"):encode(text))
  end)

  it("cuts MiniLM at 256 (martin-conur/quackformers#83, huggingface/text-embeddings-inference#146)", function()
    local tensorizer = lt.tensorizer("sentence-transformers/all-MiniLM-L6-v2")
    local widths = tables.map({ "hello", ("word "):rep(300) }, function(text)
      return tensorizer({ text }).input_ids:size(2)
    end)
    assert.same({ 3, 256 }, widths)
  end)

  it("counts XLM-R's positions from 2", function()
    assert.same({ { 2, 3, 4 } }, lt.tensorizer("FacebookAI/xlm-roberta-base")({ "Hello" }).position_ids:totable())
  end)
end)
