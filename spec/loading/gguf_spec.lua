-- The files and what is expected of them come from spec/oracle/gguf_files.py.

local core = require("lunatensor.util.core")
local files = require("lunatensor.util.files")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local ops = require("lunatensor.tensor.ops")
local packing = require("lunatensor.tensor.packing")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")

local assert_close, raises = tensors.assert_close, tensors.assert_raises

local FOLDER = "./spec/fixtures/gguf"
local EXPECTED, TOKENS = lt.safetensors.load(FOLDER .. "/expected.safetensors"), json.read(FOLDER .. "/expected.json")
local LLAMA = FOLDER .. "/llama.gguf"

local function logits(model)
  return model({ input_ids = EXPECTED.ids:unsqueeze(1) }).logits:select(1, 1):slice(2, 1, 48)
end

local function relative_error(actual, expected)
  return math.sqrt(((actual - expected) ^ 2):sum():item() / (expected ^ 2):sum():item())
end

local function formats_of(model)
  local formats = {}
  for name, x in model:named_parameters() do
    formats[name] = packing.of(x) and packing.of(x).format
  end
  return formats
end

describe("GGUF's type", function()
  for id, kind in tables.sorted_pairs(core.weights.gguf_types) do
    -- Three columns of tiles and two panels, the second partly filled.
    local blocks, values =
      EXPECTED[kind.name .. ".blocks"]:tile({ 9, 5 }), EXPECTED[kind.name .. ".values"]:tile({ 9, 5 })
    local function decoded(format)
      local result = ops.decode_gguf(blocks, { type = id, columns = values:size(2), format = format })
      return format and packing.from_bytes(result, values:shape(), { format = format, transposed = false }) or result
    end

    it(kind.name .. " decodes to the values of the gguf package", function()
      assert.equal(0, decoded():ne(values):sum():item())
    end)

    it(kind.name .. (kind.affine and " keeps its levels in 4 bits" or " is widened to int8"), function()
      -- Q4_K's scales are rounded to float16. int8 loses most, sqrt(32 / 12) / 127, where a block is nearly constant.
      local bound = kind.name == "Q4_K" and 1e-3 or kind.affine and 0 or 0.013
      assert.is_true(relative_error(decoded(kind.affine and "int4_affine" or "int8"), values) <= bound)
    end)
  end
end)

describe("a GGUF file", function()
  for name, ids in tables.sorted_pairs(TOKENS.ids) do
    local path = ("%s/%s.gguf"):format(FOLDER, name)

    it("of " .. name .. " gives llama.cpp's logits", function()
      -- llama.cpp looks GELU up in a table of float16.
      assert_close(
        logits(lt.load(path, { precision = "float32" })),
        EXPECTED[name .. ".logits"],
        name == "gemma3" and 5e-3 or 1e-4
      )
      assert.is_true(relative_error(logits(lt.load(path)), EXPECTED[name .. ".logits"]) < 0.05)
    end)

    it("of " .. name .. " gives llama.cpp's token ids", function()
      local tokenizer = lt.load(path).tokenizer
      for i, text in ipairs(TOKENS.texts) do
        assert.same(ids[i], tokenizer:encode(text), text)
      end
      assert.equal(TOKENS.texts[3], tokenizer:decode(ids[3], { skip_special_tokens = true }))
    end)
  end

  it("chats by the template inside it, and stops at the end of a turn too", function()
    local model = lt.load(FOLDER .. "/qwen2.gguf")
    local tokenizer, messages = model.tokenizer, { { role = "user", content = "Hi" } }
    assert.equal("<|im_start|>user\nHi<|im_end|>\n", tokenizer:apply_chat_template(messages, { tokenize = false }))
    assert.same(tokenizer:encode("<|endoftext|><|im_end|>"), model.generation_config.eos_token_id)
    assert.equal(3, #model:chat():say("Hi", { max_new_tokens = 3, min_new_tokens = 3 }).ids)
  end)

  it("loads by gguf_file from a folder, a string or a host's buffer", function()
    local bytes, expected = files.read(LLAMA), logits(lt.load(LLAMA))
    for _, origin in ipairs({
      FOLDER,
      { ["llama.gguf"] = bytes },
      { ["llama.gguf"] = lt.from_bytes(bytes, { #bytes }, "uint8") },
    }) do
      assert_close(logits(lt.load(origin, { gguf_file = "llama.gguf" })), expected, 0)
    end
  end)

  it("never has 4 bits rounded to 4 bits again", function()
    local stored, narrowed = lt.load(LLAMA), formats_of(lt.load(LLAMA, { precision = "int4" }))
    local seen = {}
    for name, format in pairs(formats_of(stored)) do
      seen[format .. " to " .. narrowed[name]] = true
    end
    assert.is_true(seen["int4_affine to int4_affine"] and seen["int8 to int4_uneven"])
    assert.is_nil(seen["int4_affine to int4_uneven"])
    assert.same({ "int4", "int8" }, { stored.precision, lt.load(FOLDER .. "/qwen3.gguf").precision })
  end)

  it("can be saved in either of our formats, sharded, estimated and loaded in a job", function()
    local model, plain, packed = lt.load(LLAMA), scratch.path(), scratch.path()
    model:save(packed, { packed = true })
    assert_close(logits(lt.load(packed)), logits(model), 0)
    assert.same(TOKENS.ids.llama[2], lt.load(packed).tokenizer:encode(TOKENS.texts[2]))
    lt.load(LLAMA, { precision = "float32" }):save(plain)
    assert_close(logits(lt.load(plain)), EXPECTED["llama.logits"], 1e-4)
    assert.is_true(relative_error(logits(lt.load(LLAMA, { shard = 2 })), logits(model)) < 0.05)
    assert.equal(lt.estimate(packed).weights, lt.estimate(LLAMA).weights)
    local job = lt.job(function()
      return lt.load(LLAMA)
    end)
    repeat
    until job:step(0)
    assert_close(logits(job:result()), logits(model), 0)
  end)

  it("is named as the base of an adapter that was made on it", function()
    local model, folder = lt.load(LLAMA), scratch.path()
    model:add_adapter("voice", { rank = 2 })
    for _, x in model:trainable_parameters() do
      x:fill_(0.05)
    end
    model:save_adapter("voice", folder)
    assert_close(logits(lt.load(folder)), logits(model), 0)
  end)
end)

describe("a bad GGUF file", function()
  local good = files.read(FOLDER .. "/qwen3.gguf")

  --- The file with other bytes at `skip` past the end of the first `marker`.
  local function patched(marker, skip, bytes)
    local at = select(2, good:find(marker, 1, true)) + skip
    return good:sub(1, at) .. bytes .. good:sub(at + #bytes + 1)
  end

  local function renamed(old, new)
    return patched(old, -#old, new)
  end

  local function refused(bytes, ...)
    raises(function()
      lt.load({ ["m.gguf"] = bytes }, { gguf_file = "m.gguf" })
    end, "m.gguf", ...)
  end

  it("is refused wherever it is cut", function()
    for length = 4, #good - 33, 331 do
      refused(good:sub(1, length), "cut short")
    end
  end)

  -- After a tensor's name come its count of axes (4 bytes), two sizes (8 each), its type (4) and its offset (8).
  local HUGE = ("\255"):rep(8)
  for _, case in ipairs({
    { "another kind of file", "PK\3\4" .. good, "does not start with 'GGUF'" },
    { "a Git LFS pointer", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer" },
    { "an old version", patched("GGUF", 0, "\1"), "its version is 1" },
    { "a count of tensors that overflows", patched("GGUF", 4, HUGE), "its tensors", "overflows" },
    {
      "a list longer than the file",
      patched("tokenizer.ggml.tokens", 8, "\0\0\0\1"),
      "tokenizer.ggml.tokens",
      "count",
    },
    { "a value of no type", patched("qwen3.block_count", 0, "\99"), "qwen3.block_count", "unknown type 99" },
    { "a value of the wrong type", patched("qwen3.block_count", 0, "\6"), "qwen3.block_count must be" },
    { "sizes that overflow", patched("token_embd.weight", 4, ("\0\0\0\0\1\0\0\0"):rep(2)), "token_embd", "overflow" },
    { "rows that are not whole blocks", patched("token_embd.weight", 4, "\33"), "multiple of 32" },
    { "an unsupported type", patched("token_embd.weight", 20, "\10"), "token_embd", "the type Q2_K" },
    { "an unknown type", patched("token_embd.weight", 20, "\200"), "the type 200" },
    { "an offset that overflows", patched("token_embd.weight", 24, HUGE), "overflows" },
    { "tensors that overlap", patched("token_embd.weight", 24, "\64"), "overlaps" },
    { "an unknown architecture", renamed("qwen3", "mamba"), "general.architecture = 'mamba'" },
    { "an unknown pre-tokenizer", renamed("smollm", "falcon"), "tokenizer.ggml.pre = 'falcon'" },
    { "an unknown tokenizer", renamed("gpt2", "bert"), "tokenizer.ggml.model = 'bert'" },
    { "an unknown tensor", renamed("ffn_gate.", "ssm_conv."), "blk.0.ssm_conv.weight" },
    { "an unknown setting", renamed("rope.freq_base", "rope.freq_bass"), "rope.freq_bass" },
    { "an end token that it lacks", patched("eos_token_id", 4, "\0\0\1"), "eos_token_id is 65536" },
    { "sizes that its tensors don't have", patched("feed_forward_length", 4, "\96"), "the config needs [96, 32]" },
  }) do
    it("is refused by name for " .. case[1], function()
      refused(table.unpack(case, 2))
    end)
  end

  it("must be named among those of a folder", function()
    raises(function()
      lt.load(FOLDER)
    end, "gguf_file")
  end)

  it("is not looked for on the Hub if its path is wrong", function()
    raises(function()
      lt.load("absent.gguf")
    end, "there is no file 'absent.gguf'")
  end)
end)
