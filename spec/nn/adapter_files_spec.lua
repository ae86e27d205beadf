local checkpoints = require("spec.support.checkpoints")
local files = require("lunatensor.util.files")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")
local tiny = require("spec.support.tiny")
local training = require("spec.support.training")

local STORED, FORMS = lt.safetensors.load(training.FIXTURES .. "adapters/forms.safetensors")

--- A folder as PEFT wrote it for one form, the case of its base, and PEFT's logits.
local function peft_folder(form)
  local described, weights, folder = json.decode(FORMS[form], form, { ordered = true }), {}, scratch.path()
  local case = checkpoints.case(described.variant, described.head)
  for key, x in pairs(STORED) do
    if key:find(form .. "/base_model", 1, true) == 1 then weights[key:sub(#form + 2)] = x end
  end
  described.config.base_model_name_or_path = checkpoints.write(case)
  files.make_folder(folder)
  json.write(folder .. "/adapter_config.json", described.config)
  lt.safetensors.save(folder .. "/adapter_model.safetensors", weights)
  return folder, case, STORED[form .. "/logits"]
end

local function unpadded(logits, case)
  return logits:rank() == 3 and logits * case.inputs.attention_mask:unsqueeze(3) or logits
end

local function keys_in(folder)
  local keys = {}
  for key in pairs((lt.safetensors.load(folder .. "/adapter_model.safetensors"))) do
    keys[key] = not (key:find("modules_to_save") or key:find("original_module")) or nil
  end
  return keys
end

local function shake(model)
  for name, x in tables.sorted_pairs(model:parameters()) do
    if name:find("%.adapter%.") then x:copy_(lt.randn(x:shape()) * 0.3) end
  end
  return model
end

describe("PEFT's form", function()
  for form in tables.sorted_pairs(FORMS) do
    it(form .. " gives its logits: compiled, sharded, saved again and merged", function()
      local folder, case, expected = peft_folder(form)
      local function check(model)
        tensors.assert_close(unpadded(model(case.inputs).logits, case), unpadded(expected, case))
      end
      local model, again = lt.load(folder), scratch.path()
      check(model)
      check(lt.compile(model))
      check(model:shard(2))
      model:save_adapter("default", again)
      assert.same(keys_in(folder), keys_in(again))
      check(lt.load(again))
      check(model:merge_adapter())
    end)
  end

  it("is trained further over a quantized base, whose copy in the file stays as it is", function()
    for _, form in ipairs({ "dora", "words_and_head" }) do
      local model = lt.load(peft_folder(form), { precision = "int8" })
      for name in pairs(model:parameters()) do
        assert.is_nil(name:find("base_layer.weight", 1, true))
      end
      local trainer = training.trainer("llama", { model = model, max_steps = 6, eval = training.stored("llama") })
      local loss = trainer:evaluate().loss
      trainer:train()
      assert.is_true(trainer:evaluate().loss < loss)
    end
  end)
end)

describe("a model whose adapter is gone", function()
  it("prints as it did", function()
    local model = training.checkpoint("llama")
    assert.equal(tostring(model), tostring(model:add_adapter("a"):merge_adapter()))
  end)
end)

describe("an adapter's folder", function()
  local LABELS, TEXTS = { "friendly", "hostile", "bored" }, { "a fine film", "no" }

  local function classifier(base, options)
    local model = lt.load(base, { head = "sequence_classification", labels = LABELS })
    return shake(model:add_adapter("a", options))
  end

  it("opens with the head, the labels and the fresh layers that it was trained with", function()
    local without_pooler = scratch.path()
    lt.load(tiny.folder("encoder"), { head = "masked_lm" }):save(without_pooler)
    for _, base in ipairs({ tiny.folder("chat"), without_pooler }) do
      for _, options in ipairs({ {}, { modules_to_save = {} } }) do
        local model, folder = classifier(base, options), scratch.path()
        model:save_adapter("a", folder)
        local opened = lt.load(folder)
        assert.same(LABELS, opened.labels)
        tensors.assert_close(opened:classify(TEXTS), model:classify(TEXTS))
      end
    end
  end)

  it("opens on a base whose checkpoint leaves out a buffer", function()
    local case, folder = checkpoints.case("bart", "seq2seq_lm"), scratch.path()
    case.weights.final_logits_bias = nil
    local model = shake(lt.load(checkpoints.write(case)):add_adapter("a"))
    model:save_adapter("a", folder)
    tensors.assert_close(lt.load(folder)(case.inputs).logits, model(case.inputs).logits)
  end)

  it("from PEFT has as many labels as BART's classifier has", function()
    local base, folder = checkpoints.folder("bart", "seq2seq_lm"), scratch.path()
    classifier(base, { modules_to_save = { "classification_head" } }):save_adapter("a", folder)
    local path = folder .. "/adapter_model.safetensors"
    lt.safetensors.save(path, (lt.safetensors.load(path)))
    assert.equal(#LABELS, #lt.load(folder).labels)
  end)

  it("from PEFT opens with the head of its task_type, and as many labels as its classifier has", function()
    local model, folder = classifier(tiny.folder("chat")), scratch.path()
    model:save_adapter("a", folder)
    local path = folder .. "/adapter_model.safetensors"
    lt.safetensors.save(path, (lt.safetensors.load(path)))
    assert.same({ "LABEL_0", "LABEL_1", "LABEL_2" }, lt.load(folder).labels)
    assert.same({ "x", "y", "z" }, lt.load(folder, { labels = { "x", "y", "z" } }).labels)
  end)

  it("wins over an older model in it, but uses one that is its base", function()
    local folder = scratch.path()
    lt.load(tiny.folder("classifier")):save(folder)
    local model = classifier(tiny.folder("chat"))
    model:save_adapter("a", folder)
    tensors.assert_close(lt.load(folder):classify(TEXTS), model:classify(TEXTS))

    local net, case = training.checkpoint("llama")
    net.name = "./nowhere"
    net:save(folder)
    shake(net:add_adapter("a")):save_adapter("a", folder)
    tensors.assert_close(lt.load(folder)(case.inputs).logits, net(case.inputs).logits)
  end)

  it("has files that win over the base's", function()
    local model, folder = lt.load(tiny.folder("chat")):add_adapter("a"), scratch.path()
    model:save_adapter("a", folder)
    files.write(folder .. "/generation_config.json", '{"max_new_tokens":2}')
    model.tokenizer.chat_template = "{{ messages[0].content }}!"
    model.tokenizer:save(folder)
    local opened = lt.load(folder)
    assert.same(
      { 2, model.tokenizer.chat_template },
      { opened.generation_config.max_new_tokens, opened.tokenizer.chat_template }
    )
  end)

  it("of a later version is refused", function()
    local folder = peft_folder("dora")
    local path = folder .. "/adapter_model.safetensors"
    lt.safetensors.save(path, (lt.safetensors.load(path)), { metadata = { lunatensor = '{"version":2}' } })
    tensors.assert_raises(function()
      lt.load(folder)
    end, "newer lunatensor")
  end)
end)
