local checkpoints = require("spec.support.checkpoints")
local files = require("lunatensor.util.files")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local models = require("lunatensor.models.model")
local packing = require("lunatensor.tensor.packing")
local paths = require("lunatensor.models.paths")
local process = require("spec.support.process")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")

local function load(case, options)
  return lt.load(checkpoints.write(case), options)
end

local function assert_matches(case, options)
  local model, compared = load(case, options), {}
  local outputs = model(case.inputs)
  for name in pairs(case.outputs) do
    compared[name] = outputs[name]
  end
  tensors.assert_close(compared, case.outputs, 3e-5)
  return model
end

local function refuses(case, options, ...)
  tensors.assert_raises(function()
    load(case, options)
  end, ...)
end

local function changed(variant, head, fields)
  local case = checkpoints.case(variant, head)
  case.config = tables.merge(case.config, fields)
  return case
end

local function map_weights(case, transform)
  local weights = {}
  for name, x in pairs(case.weights) do
    local new_name, value = transform(name, x)
    weights[new_name] = value or x
  end
  case.weights = weights
  return case
end

describe("a checkpoint's weights", function()
  for _, prefix in ipairs({ "", "bert." }) do
    it("may be gamma and beta, with the prefix '" .. prefix .. "' (huggingface/candle#1888)", function()
      local function old(name)
        return prefix .. name:gsub("Norm%.weight", "Norm.gamma"):gsub("Norm%.bias", "Norm.beta")
      end
      assert_matches(map_weights(checkpoints.case("bert", "base"), old))
    end)
  end

  it("may lack the prefix, and hold buffers of any dtype (ml-explore/mlx-examples#798)", function()
    local case = map_weights(checkpoints.case("gpt2", "causal_lm"), function(name)
      return (name:gsub("^transformer%.", ""))
    end)
    case.weights["h.0.attn.bias"], case.weights["h.0.attn.masked_bias"] =
      lt.ones({ 1, 1, 4, 4 }, "bool"), lt.tensor(-1e4)
    assert_matches(case)
  end)

  it("may have either name of a tied pair, or both (huggingface/candle#2516, vllm-project/vllm#6758)", function()
    local case = checkpoints.case("qwen2", "causal_lm")
    for _, names in ipairs({
      { "model.embed_tokens.weight" },
      { "lm_head.weight", "model.embed_tokens.weight" },
      { "lm_head.weight" },
    }) do
      local words = case.weights["model.embed_tokens.weight"] or case.weights["lm_head.weight"]
      case.weights["model.embed_tokens.weight"] = nil
      for _, name in ipairs(names) do
        case.weights[name] = words
      end
      local model = assert_matches(case)
      assert.equal(model.model.embed_tokens.weight, model.lm_head.weight)
    end
  end)

  it("are kept apart, and saved so, where a tied pair differs", function()
    local case, folder = changed("llama", "causal_lm", { tie_word_embeddings = true }), scratch.path()
    assert_matches(case):save(folder)
    assert.is_false(json.read(folder .. "/config.json").tie_word_embeddings)
    tensors.assert_close(lt.load(folder)(case.inputs), case.outputs)
  end)

  for _, dtype in ipairs({ "float16", "bfloat16" }) do
    it("stay " .. dtype .. ", with arithmetic in float32 (OpenNMT/CTranslate2#1074)", function()
      local function stored_as(wide)
        return map_weights(checkpoints.case("t5-flan", "seq2seq_lm"), function(name, x)
          x = (x * (name:find("DenseRelu") and 300 or 1)):to(dtype) -- The MLP's result is then beyond float16.
          return name, wide and x:to("float32") or x
        end)
      end
      local model, batch, folder = load(stored_as(false)), stored_as(false).inputs, scratch.path()
      assert.is_true(model(batch).logits:isfinite():all():item())
      tensors.assert_close(model(batch), load(stored_as(true))(batch), 1e-4)
      model:save(folder)
      assert.equal(dtype, lt.safetensors.load(folder .. "/model.safetensors")["lm_head.weight"]:dtype())
      assert.equal(dtype, json.read(folder .. "/config.json").dtype)
    end)
  end

  it("are named when they are missing, misshapen, not floats or beyond the config", function()
    local name = "bert.encoder.layer.1.output.dense.bias"
    local function with(value)
      local case = checkpoints.case("bert", "masked_lm")
      case.weights[name] = value
      return case
    end
    refuses(with(nil), nil, "has no weight '" .. name .. "'")
    refuses(with(lt.zeros({ 5 })), nil, "'" .. name .. "' has the shape [5], but the config needs [12]")
    refuses(with(lt.zeros({ 12 }, "uint8")), nil, "must hold floats, not uint8")
    refuses(changed("bert", "base", { num_hidden_layers = 1 }), nil, "'encoder.layer.1.", "leaves no place")
    refuses(changed("llama-biases", "causal_lm", { mlp_bias = false }), nil, "down_proj.bias")
  end)

  it("must be safetensors, beside a config", function()
    local config = json.document(checkpoints.case("bert", "base").config)
    tensors.assert_raises(function()
      lt.load({ ["config.json"] = config, ["pytorch_model.bin"] = "PK" })
    end, "save_pretrained")
    tensors.assert_raises(function()
      lt.load(scratch.folder())
    end, "has no config.json")
  end)
end)

describe("a checkpoint's config", function()
  it("may have its theta only in rope_parameters (vllm-project/vllm#42624)", function()
    local case = checkpoints.case("llama-llama3", "base")
    case.config.rope_parameters = tables.merge(case.config.rope_scaling, { rope_theta = 500 })
    case.config.rope_scaling, case.config.rope_theta = nil, nil
    assert_matches(case)
    case.config.rope_parameters = { full_attention = case.config.rope_parameters }
    assert_matches(case)
  end)

  it("may be Flan-T5's as transformers 5 saves it again (huggingface/candle#903)", function()
    assert_matches(changed("t5-flan", "seq2seq_lm", { tie_word_embeddings = true, scale_decoder_outputs = false }))
  end)

  it("may leave fields out, and is read by common names", function()
    local config = lt.new({ model_type = "gpt2", hidden_size = 8, n_head = 2, n_layer = 1, vocab_size = 5 }).config
    assert.same(
      { 8, 32, 4, 1024 },
      { config.n_embd, config.intermediate_size, config.head_dim, config.max_position_embeddings }
    )
    assert.matches('"n_embd": 8', tostring(config))
  end)

  it("may hold other families' fields, which are saved again but not read", function()
    local strays, folder = { intermediate_size = 37, hidden_act = "relu", head_dim = 2 }, scratch.path()
    for _, family in ipairs({ "distilbert", "xlnet", "bloom", "gpt2" }) do
      assert_matches(changed(family, "base", strays)):save(folder)
      assert.equal(37, json.read(folder .. "/config.json").intermediate_size)
    end
  end)

  it("keeps a null that means other than the default", function()
    local folder = scratch.path()
    load(changed("mistral", "base", { sliding_window = json.null })):save(folder)
    assert.is_nil(lt.load(folder).config.sliding_window)
  end)

  it("is refused where it would change the arithmetic", function()
    for _, bad in ipairs({
      { "bert", { model_type = "mamba" }, "the model_type 'mamba' is not supported" },
      { "bert", { position_embedding_type = "relative_key" }, "= 'relative_key' is not supported, only 'absolute'" },
      { "bert", { hidden_act = "mish" }, "hidden_act must be one of" },
      { "bert", { add_cross_attention = true }, "add_cross_attention" },
      { "bert", { pruned_heads = { ["0"] = { 1 } } }, "pruned_heads is not supported" },
      { "bert", { num_attention_heads = 5 }, "12 is not a multiple of the 5 attention heads" },
      { "bert", { hidden_size = "12" }, "hidden_size must be a positive integer, not '12'" },
      { "bert", { id2label = { ["0"] = "a", ["2"] = "b" } }, "none for the id 1" },
      { "llama", { quantization_config = { bits = 4 } }, "quantization_config" },
      { "llama", { rope_scaling = { rope_type = "proportional" } }, "rope_type = 'proportional' is not supported" },
      { "phi3", { rope_parameters = { rope_type = "longrope" } }, "short_factor must be a list of 2 positive numbers" },
      { "gemma3_text", { attn_logit_softcapping = 50 }, "attn_logit_softcapping" },
      { "gemma3_text", { layer_types = { "full_attention" } }, "layer_types has 1 items for 2 layers" },
      { "qwen3_moe", { output_router_logits = true }, "output_router_logits" },
      { "qwen3_moe", { num_experts_per_tok = 5 }, "num_experts_per_tok = 5" },
      { "bart", { encoder_layerdrop = 0.1 }, "encoder_layerdrop" },
      { "whisper", { decoder_attention_heads = 2 }, "decoder_attention_heads" },
      { "llama", { rope_scaling = { rope_type = "linear" } }, "factor must be a positive number" },
      { "llama", { partial_rotary_factor = 0.5 }, "partial_rotary_factor" },
      { "llama", { num_key_value_heads = 4 }, "cannot share 4 key heads" },
      { "gpt_neo", { attention_layers = { "local" } }, "must describe 2 layers" },
      { "xlm", { asm = true }, "asm" },
      { "gpt2", { is_causal = false }, "is_causal" },
      { "gptj", { is_causal = false }, "is_causal" },
      { "gpt_neo", { is_causal = false }, "is_causal" },
      { "bloom", { is_causal = false }, "is_causal" },
      { "xlnet", { attn_type = "uni" }, "attn_type" },
    }) do
      refuses(changed(bad[1], "base", bad[2]), nil, "config.json", bad[3])
    end
  end)

  it("cannot keep a load busy with a huge number in any field", function()
    for _, model_type in ipairs(require("lunatensor.models").TYPES) do
      local schema = require("lunatensor.models").family(model_type, "spec").config
      local sizes = tables.merge(checkpoints.case(model_type, "base").config, { sinusoidal_embeddings = true })
      sizes.sinusoidal_pos_embds = true
      for name, field in tables.sorted_pairs(schema.fields) do
        if type(field) == "number" and field >= 1 or type(field) == "table" and field.accept(2 ^ 40) then
          local checks = 0
          debug.sethook(function()
            checks = checks + 1
            assert(checks < 30, "busy")
          end, "", 100000)
          local config = json.encode(tables.merge(sizes, { [name] = 1099511627776 }))
          pcall(lt.estimate, { ["config.json"] = config })
          debug.sethook()
          assert(checks < 30, model_type .. " is busy with " .. name)
        end
      end
    end
  end)

  it("gives its token ids under generation_config.json's (turboderp-org/exllamav2#566)", function()
    local case, folder = changed("llama", "causal_lm", { eos_token_id = { 2, 3 } }), scratch.path()
    assert.same({ 2, 3 }, tables.slice(load(case).generation_config.eos_token_id, 1))
    lt.load(checkpoints.write(case, { ["generation_config.json"] = '{"eos_token_id": 4, "top_k": 3}' })):save(folder)
    assert.same({ bos_token_id = 1, eos_token_id = 4, pad_token_id = 0, top_k = 3 }, lt.load(folder).generation_config)
  end)
end)

describe("the head", function()
  local function keeps(model, case, name)
    return not tensors.difference(model:parameters()[name], case.weights[name], 0)
  end

  it("is found from the weights when the config names no known class", function()
    assert.equal("seq2seq_lm", load(changed("t5", "seq2seq_lm", { architectures = { "T5WithLMHeadModel" } })).head)
    assert.equal("masked_lm", load(changed("bert", "masked_lm", { architectures = { "BertForPreTraining" } })).head)
    assert.equal("base", load(changed("bert", "base", { architectures = json.null })).head)
  end)

  it("must be there, unless it was asked for or the model is a sentence embedder", function()
    local case = changed("mpnet", "base", { architectures = { "MPNetForMaskedLM" } })
    refuses(case, nil, "has no weight 'lm_head.bias'", 'head = "base"')
    assert.equal("base", lt.load(checkpoints.write(case, { ["modules.json"] = "[]" })).head)
  end)

  it("starts fresh and seeded when it is new, on the stored backbone", function()
    local case = checkpoints.case("bert", "token_classification")
    local function fresh()
      lt.seed(3)
      return load(case, { head = "sequence_classification", labels = { "a", "b", "c" } })
    end
    local model = fresh()
    assert.same({ "a", "b", "c" }, model.labels)
    assert.is_true(keeps(model, case, "bert.embeddings.LayerNorm.bias"))
    assert.same({ 0, 0, 0 }, model.classifier.bias:totable())
    assert.near(0.02, model.bert.pooler.dense.weight:std():item(), 0.005)
    tensors.assert_close(model:parameters(), fresh():parameters(), 0)
  end)

  it("keeps the layers that all of ModernBERT's heads begin with", function()
    local case = checkpoints.case("modernbert", "masked_lm")
    local model = load(case, { head = "sequence_classification", labels = { "a", "b" } })
    assert.same({ true, true }, { keeps(model, case, "head.dense.weight"), keeps(model, case, "head.norm.weight") })
  end)

  it("keeps all but its last layer when only the labels are new", function()
    local case = checkpoints.case("distilbert", "sequence_classification")
    local model = load(case, { labels = { 0, 1, 2 } })
    assert.same({ true, false }, { keeps(model, case, "pre_classifier.bias"), keeps(model, case, "classifier.bias") })
    assert_matches(case, { head = case.head, labels = { "LABEL_0", "LABEL_1", "LABEL_2" } })
  end)

  it("can be left off, or be the tied one of a bare decoder", function()
    local case = checkpoints.case("gpt2", "causal_lm")
    tensors.assert_close(load(case, { head = "base" })(case.inputs), checkpoints.case("gpt2", "base").outputs)
    tensors.assert_close(lt.load(checkpoints.folder("gpt2", "base"), { head = "causal_lm" })(case.inputs), case.outputs)
  end)

  it("makes an encoder causal only when asked", function()
    local case = changed("bert", "causal_lm", { is_decoder = false })
    refuses(case, nil, "would see later tokens")
    assert_matches(case, { head = "causal_lm" })
  end)

  it("is refused with a clear error", function()
    local case = checkpoints.case("gpt2", "causal_lm")
    refuses(case, { head = "masked_lm" }, "gpt2 has no masked_lm head")
    refuses(case, { labels = { "a" } }, "not causal_lm")
    refuses(case, { head = "token_classification", labels = { "a", "a" } }, "'a' is there twice")
    refuses(case, { head = "token_classification", labels = { 1, 2 } }, "count from 0")
    refuses(case, { label = { "a" } }, "did you mean 'labels'")
  end)
end)

describe("lt.load", function()
  it("packs for each precision, sharded or not, and saves what it computes with", function()
    local case = checkpoints.case("gpt2", "causal_lm")
    -- The error's deviation, as a share of the logits'. Each range also shows that the precision took effect.
    local ranges = { float32 = { 0, 1e-5 }, bfloat16 = { 1e-4, 0.01 }, int8 = { 1e-3, 0.05 }, int4 = { 0.05, 0.2 } }
    for precision, range in pairs(ranges) do
      for _, ranks in ipairs({ 1, 2 }) do
        local model, folder = load(case, { precision = precision, shard = ranks }), scratch.path()
        assert.truthy(packing.of(model.transformer.h[1].mlp.c_fc.weight))
        local share = ((model(case.inputs).logits - case.outputs.logits):std() / case.outputs.logits:std()):item()
        assert.is_true(share >= range[1] and share <= range[2], precision .. ": " .. share)
        model:save(folder)
        tensors.assert_close(lt.load(folder):parameters(), model:parameters(), 0)
      end
    end
  end)

  it("needs little more memory than the weights, even where it must copy each", function()
    local folder = scratch.path()
    lt.new({ model_type = "gpt2", n_embd = 64, n_head = 2, n_layer = 8, vocab_size = 512, n_positions = 8 })
      :save(folder)
    local code = [[
      local lt, files = require("lunatensor"), require("lunatensor.util.files")
      local function file(name) return files.read(%q .. "/" .. name) end
      collectgarbage("stop")
      lt.load({ ["config.json"] = file("config.json"), ["model.safetensors"] = file("model.safetensors") }, { shard = 2 })
      io.write(lt.memory().peak / #file("model.safetensors"))
    ]]
    assert.near(1.1, tonumber((process.run(code:format(folder)))), 0.15)
  end)

  it("takes a host's buffers, and works in slices of a job", function()
    local case, buffers = checkpoints.case("llama", "causal_lm"), {}
    local folder = checkpoints.write(case)
    for _, name in ipairs(files.list(folder)) do
      buffers[name] = files.read(files.join(folder, name))
    end
    local job, steps = lt.job(function()
      return lt.load(buffers)
    end), 1
    while not job:step(1e-6) do
      steps = steps + 1
      assert.same({ 0 }, lt.nn.LayerNorm(1).bias:totable())
    end
    assert.is_true(steps > 10)
    tensors.assert_close(job:result()(case.inputs), case.outputs)
  end)
end)

describe("lt.new", function()
  for _, family in ipairs(require("lunatensor.models").TYPES) do
    it("starts " .. family .. " with the spread that its config asks for", function()
      local case = checkpoints.first_case(family, { "sequence_classification", "causal_lm", "seq2seq_lm" })
      lt.seed(0)
      local model = lt.new(case.config)
      assert.is_false(model.training)
      assert.is_true(model(case.inputs).loss:isfinite():item())
      local words = paths.get(model, models.assembly("spec", model).words).weight
      assert.near(1, words:std():item() / (family == "t5" and 1 or case.config.embed_init_std or 0.02), 0.2)
    end)
  end

  it("gives a decoder its language head, and takes a tokenizer", function()
    local tokenizer = lt.tokenizer("spec/fixtures/tokenizers/gpt2")
    local config = { model_type = "gpt2", n_embd = 8, n_head = 2, n_layer = 1, vocab_size = tokenizer.vocab_size }
    local model, folder = lt.new(config, { tokenizer = tokenizer }), scratch.path()
    model:save(folder)
    local loaded = lt.load(folder)
    tensors.assert_close(loaded(loaded.tensorizer({ "a sword" })).logits, model(model.tensorizer({ "a sword" })).logits)
  end)
end)

describe("model:save", function()
  local SENTENCE_FILES = {
    ["modules.json"] = '[{"path": ""}, {"path": "1_Pooling"}]',
    ["1_Pooling/config.json"] = '{"pooling_mode_cls_token": true}',
  }

  it("writes changed weights and settings over the folder that they came from (ml-explore/mlx#743)", function()
    local case = checkpoints.case("bert", "sequence_classification")
    local folder = checkpoints.write(case, { ["model-00001-of-00002.safetensors"] = "stale", ["notes.txt"] = "mine" })
    local model = lt.load(folder)
    model.classifier.weight:mul_(2)
    model.config.problem_type = "single_label_classification"
    local before = model(case.inputs)
    model:save(folder)
    assert.same({ "config.json", "model.safetensors", "notes.txt" }, files.list(folder))
    assert.equal("pt", select(2, lt.safetensors.load(folder .. "/model.safetensors")).format)
    assert.equal(model.config.problem_type, lt.load(folder).config.problem_type)
    tensors.assert_close(model(case.inputs), before, 0)
    tensors.assert_close(lt.load(folder)(case.inputs), before)
  end)

  it("leaves the old files whole when it fails", function()
    local case = checkpoints.case("bert", "masked_lm")
    local folder, model = checkpoints.write(case), lt.load(checkpoints.folder("gpt2", "base"))
    model.ln_f.weight:close()
    tensors.assert_raises(function()
      model:save(folder)
    end, "closed")
    tensors.assert_close(lt.load(folder)(case.inputs), case.outputs)
  end)

  it("keeps a sentence embedder's files, until it has a head", function()
    local folder, copy = checkpoints.write(checkpoints.case("bert", "base"), SENTENCE_FILES), scratch.path()
    lt.load(folder):save(copy)
    assert.same(SENTENCE_FILES, lt.load(copy).files)
    lt.load(copy, { head = "masked_lm" }):save(copy)
    assert.equal("masked_lm", lt.load(copy).head)
  end)
end)
