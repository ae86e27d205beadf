local checkpoints = require("spec.support.checkpoints")
local divergence = require("lunatensor.loading.divergence")
local error_feedback = require("lunatensor.tensor.error_feedback")
local files = require("lunatensor.util.files")
local lt = require("lunatensor")
local packing = require("lunatensor.tensor.packing")
local programs = require("lunatensor.models.programs")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")
local tiny = require("spec.support.tiny")

local assert_close, raises = tensors.assert_close, tensors.assert_raises

local SMALL = { num_hidden_layers = 1, hidden_size = 64, num_attention_heads = 2, num_key_value_heads = 2 }
local TEXT = files.read("LICENSE")

--- Inputs that lie mostly in 8 directions, as a layer's do.
local function correlated(count, width)
  return lt.randn({ count, 8 }):matmul(lt.randn({ 8, width })) + 0.3 * lt.randn({ count, width })
end

describe("error feedback", function()
  before_each(function()
    lt.seed(1)
  end)

  it("has a factor whose square is the inputs' second moments, with a larger diagonal", function()
    local x = correlated(50, 600)
    local factor, moments = assert(error_feedback.factor(x)):triu(), x:transpose(1, 2):matmul(x)
    local square = factor:transpose(1, 2):matmul(factor):slice(1, 1, 600):slice(2, 1, 600)
    assert.is_true((square - moments):triu(1):abs():max():item() < 1e-5 * square:max():item())
    assert.is_true((square - moments):triu():tril():sum(1):min():item() > 0)
  end)

  it("loses under a third as much on further inputs of the same kind, at any size and either way round", function()
    for _, case in ipairs({ { 16, 64 }, { 21, 300 }, { 40, 70, true } }) do
      local x, weight, transposed = correlated(4000, case[2]), lt.randn({ case[1], case[2] }), case[3]
      local function loss(factor)
        local rounded = transposed and weight:transpose(1, 2):clone() or weight:clone()
        packing.pack(rounded, "int4", { factor = factor, transposed = transposed })
        local errors = (transposed and rounded:transpose(1, 2) or rounded) - weight
        return (x:slice(1, 3001):linear(errors) ^ 2):mean():item()
      end
      assert.is_true(loss(error_feedback.factor(x:slice(1, 1, 3000))) < loss() / 3)
    end
  end)

  it("has no factor for inputs that tell nothing", function()
    assert.is_nil(error_feedback.factor(lt.zeros({ 3, 40 })))
    assert.is_nil(error_feedback.factor(lt.full({ 3, 40 }, math.huge)))
  end)
end)

describe("calibration", function()
  local function calibrated(folder, options)
    options = options or {}
    options.precision, options.calibration = "int4", { TEXT, "The end." }
    return lt.load(folder, options)
  end

  local function folder_of(config, tokenizer_name)
    local folder, tokenizer = scratch.path(), lt.tokenizer("./spec/fixtures/tokenizers/" .. tokenizer_name)
    config.vocab_size = tokenizer.vocab_size
    lt.seed(1)
    lt.new(config, { tokenizer = tokenizer }):save(folder)
    return folder
  end

  it("lessens the divergence of decoders, encoders and both together, and changes no size", function()
    for _, folder in ipairs({
      tiny.folder("chat"),
      tiny.folder("classifier"),
      folder_of({ model_type = "gpt2", n_layer = 1, n_embd = 40, n_head = 2, n_positions = 64 }, "gpt2"),
      folder_of(
        tables.merge(SMALL, {
          model_type = "qwen3_moe",
          num_experts = 2,
          num_experts_per_tok = 1,
          moe_intermediate_size = 32,
          initializer_range = 0.1,
        }),
        "qwen2"
      ),
      folder_of({ model_type = "t5", num_layers = 1, d_model = 32, d_kv = 8, num_heads = 2, d_ff = 64 }, "t5"),
    }) do
      local original, plain, fitted = lt.load(folder), lt.load(folder, { precision = "int4" }), calibrated(folder)
      assert.is_true(divergence.measure(original, fitted, TEXT).value < divergence.measure(original, plain, TEXT).value)
      for name, x in fitted:named_parameters() do
        assert.same(packing.of(plain:parameters()[name]), packing.of(x))
      end
    end
  end)

  it("gives the same weights in a job and when sharded, and leaves nothing mapped", function()
    local config = { model_type = "llama", num_hidden_layers = 1, hidden_size = 64, num_attention_heads = 2 }
    config.intermediate_size, config.max_position_embeddings = 128, 64
    local folder = folder_of(config, "qwen2")
    local expected, steps = calibrated(folder):parameters(), 0
    local job = lt.job(function()
      return calibrated(folder, { shard = 2 })
    end)
    while not job:step(0) do
      steps = steps + 1
    end
    assert.is_true(steps > 100)
    assert(io.open(folder .. "/model.safetensors", "wb")):close()
    assert_close(job:result():unshard():parameters(), expected, 0)
  end)

  it("leaves a model that tasks can trace", function()
    local model = calibrated(tiny.folder("classifier"))
    model:classify("a fine film")
    assert.equal(1, programs.trace_count(model))
  end)

  it("is refused where it could do nothing", function()
    local packed = scratch.path()
    lt.load(tiny.folder("chat"), { precision = "int4" }):save(packed, { packed = true })
    for _, case in ipairs({
      { tiny.folder("chat"), { calibration = TEXT, precision = "int8" }, "needs the precision int4" },
      { tiny.folder("chat"), { calibration = { " " }, precision = "int4" }, "there is no text" },
      { checkpoints.folder("whisper", "seq2seq_lm"), { calibration = TEXT, precision = "int4" }, "reads text" },
      { packed, { calibration = TEXT, precision = "int4" }, "already" },
    }) do
      raises(function()
        lt.load(case[1], case[2])
      end, "calibration", case[3])
    end
  end)
end)
