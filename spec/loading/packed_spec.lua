local core = require("lunatensor.util.core")
local files = require("lunatensor.util.files")
local lt = require("lunatensor")
local packing = require("lunatensor.tensor.packing")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")
local tiny = require("spec.support.tiny")

local assert_close, raises = tensors.assert_close, tensors.assert_raises

local FROZEN = "./spec/fixtures/packed-v1"
local IDS = lt.tensor({ { 5, 40, 7, 9, 33 } }, "int64")
local WIDE = { model_type = "llama", num_hidden_layers = 1, hidden_size = 128, num_attention_heads = 4 }
WIDE.intermediate_size, WIDE.vocab_size = 192, 200

local function logits(model)
  return model({ input_ids = IDS, decoder_input_ids = model.config.is_encoder_decoder and IDS or nil }).logits
end

local function saved(model)
  local folder = scratch.path()
  model:save(folder, { packed = true })
  return folder
end

local function wide_model(options)
  lt.seed(1)
  return lt.new(WIDE, options)
end

local function contents_of(folder, convert)
  local contents = {}
  for _, name in ipairs(files.list(folder)) do
    contents[name] = files.read(files.join(folder, name))
  end
  contents["model.safetensors"] = convert and convert(contents["model.safetensors"]) or contents["model.safetensors"]
  return contents
end

local function as_buffer(bytes)
  return lt.from_bytes(bytes, { #bytes }, "uint8")
end

describe("a packed model", function()
  local FAMILIES = {
    WIDE,
    { model_type = "gpt2", n_layer = 1, n_embd = 36, n_head = 2, vocab_size = 51, n_positions = 8 },
    { model_type = "t5", num_layers = 1, d_model = 24, d_kv = 8, num_heads = 2, d_ff = 40, vocab_size = 50 },
  }
  for _, precision in ipairs({ "float32", "bfloat16", "int8", "int4" }) do
    it("gives the bits that it gave before saving, in " .. precision, function()
      for _, config in ipairs(FAMILIES) do
        local model = lt.new(config, { precision = precision })
        local loaded = lt.load(saved(model))
        assert_close(logits(loaded), logits(model), 0)
        assert.equal(precision, loaded.precision)
      end
    end)
  end

  it("of version 1 opens, with a weight in every format", function()
    local model, expected = lt.load(FROZEN), lt.safetensors.load(FROZEN .. "/expected.safetensors")
    local unseen = tables.merge(core.weights.formats)
    for name, x in model:named_parameters() do
      if packing.of(x) then
        unseen[packing.of(x).format] = nil
        assert_close(x, expected[name], 0)
      end
    end
    assert.same({}, unseen, "a new format needs a further sample")
    assert_close(logits(model), expected.logits, 0.02) -- Processors round the inputs of products differently.
  end)

  it("loads from a string, and with no copy from a mapping or a host's buffer", function()
    local model = wide_model({ precision = "int4", quantize_embeddings = true })
    local folder = saved(model)
    local size = files.size(folder .. "/model.safetensors")
    for _, case in ipairs({
      { folder, {}, true },
      { contents_of(folder), {}, true },
      { folder, { mmap = true } },
      { contents_of(folder, as_buffer) },
    }) do
      collectgarbage()
      core.reclaim()
      local before, loaded = lt.memory().used, lt.load(case[1], case[2])
      core.reclaim()
      assert.near(case[3] and 1 or 0, (lt.memory().used - before) / size, 0.1)
      assert.near(case[3] and 1 or 0, lt.estimate(case[1], case[2]).weights / size, 0.1)
      assert_close(logits(loaded), logits(model), 0)
      loaded:close()
    end
  end)

  it("quantizes a table that is only looked up when it is asked to", function()
    local plain, small =
      wide_model({ precision = "int4" }), wide_model({ precision = "int4", quantize_embeddings = true })
    assert.is_nil(packing.of(plain.model.embed_tokens.weight))
    assert.equal("int8", packing.of(small.model.embed_tokens.weight).format)
    assert_close(small.model.embed_tokens.weight, plain.model.embed_tokens.weight, 0.002)
    raises(function()
      wide_model({ quantize_embeddings = true })
    end, "quantize_embeddings", "int8 or int4")
  end)

  it("loads at another precision, and saves in transformers' format, from its rounded values", function()
    local model, plain = wide_model({ precision = "int4" }), scratch.path()
    local folder = saved(model)
    local wide = lt.load(folder, { precision = "float32" })
    assert.equal("float32", packing.of(wide.lm_head.weight).format)
    assert_close(wide:parameters(), model:parameters(), 0)
    assert_close(logits(lt.load(folder, { precision = "int4" })), logits(model), 0)
    lt.load(folder):save(plain)
    assert_close(logits(lt.load(plain)), logits(wide), 0)
  end)

  it("shards as it loads, and saves the same file from its shards", function()
    local folder = saved(wide_model({ precision = "int4" }))
    local sharded = lt.load(folder, { shard = 2, mmap = true })
    assert_close(logits(sharded), logits(lt.load(folder)), 1e-2)
    assert.same(contents_of(folder), contents_of(saved(sharded)))
  end)

  it("trains an adapter, which is saved with it", function()
    local model = lt.load(saved(lt.load(tiny.folder("chat"), { precision = "int4" })), { mmap = true })
    local before, text = logits(model), "the owl and the owl and the owl"
    local surprise = model:perplexity(text)
    model:add_adapter("voice", { rank = 2 })
    lt.trainer({ model = model, train = { { text = text } }, max_steps = 5, learning_rate = 0.02 }):train()
    assert.is_true(model:perplexity(text) < surprise)
    local loaded = lt.load(saved(model))
    assert_close(logits(loaded), logits(model), 0)
    loaded:remove_adapter("default")
    assert_close(logits(loaded), before, 0)
  end)

  it("is refused if it is cut, of a later version, or not what its metadata says", function()
    local function refused(file, old, new, ...)
      local contents = contents_of(FROZEN)
      contents[file] = contents[file]:gsub(old, new, 1)
      raises(function()
        lt.load(contents)
      end, file, ...)
    end
    refused("model.safetensors", ".$", "", "cut short")
    refused("config.json", '"version": 1', '"version": 2', "version 2")
    refused("model.safetensors", "int4_uneven", "int4_affine", "is not a packed int4_affine weight")
    refused("model.safetensors", "int4_uneven", "int3_uneven", "int3_uneven")
    refused("model.safetensors", '"packed"', '"picked"', "is not packed")
  end)

  it("gives numbers whatever bytes its weights hold", function()
    for _, byte in ipairs({ "\0", "\127", "\255" }) do
      local contents = contents_of(FROZEN, function(bytes)
        return as_buffer(bytes:sub(1, -8001) .. byte:rep(8000))
      end)
      assert.same({ 1, 5, 48 }, logits(lt.load(contents)):shape())
    end
  end)
end)
