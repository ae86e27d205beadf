local files = require("lunatensor.util.files")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local packing = require("lunatensor.tensor.packing")
local programs = require("lunatensor.models.programs")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")
local training = require("spec.support.training")

local function stored(variant)
  return training.FIXTURES .. "adapters/" .. variant
end

local function peft_logits(variant)
  return lt.safetensors.load(stored(variant) .. "/expected.safetensors").logits
end

local function real_logits(model, case)
  local logits = model(case.inputs).logits
  return logits:rank() == 3 and logits * case.inputs.attention_mask:unsqueeze(3) or logits
end

local function assert_peft_logits(model, case)
  local expected = real_logits(function()
    return { logits = peft_logits(case.variant) }
  end, case)
  tensors.assert_close(real_logits(model, case), expected)
end

local function base_bytes(model)
  local bytes = {}
  for name, x in pairs(model:parameters()) do
    bytes[name] = not name:find("adapter") and x:to_bytes() or nil
  end
  return bytes
end

describe("an adapter", function()
  for _, variant in ipairs({ "bert", "gpt2", "llama" }) do
    it(
      "from PEFT gives its logits for " .. variant .. ", sharded and merged too, and is saved as PEFT saved it",
      function()
        local model, case = training.checkpoint(variant)
        local folder = scratch.path()
        assert_peft_logits(model:load_adapter("theirs", stored(variant)), case)
        assert_peft_logits(model:shard(2), case)
        model:save_adapter("theirs", folder)
        local function weights(path)
          return (lt.safetensors.load(path .. "/adapter_model.safetensors"))
        end
        tensors.assert_close(weights(folder), weights(stored(variant)), 0)
        local ours, theirs =
          json.read(folder .. "/adapter_config.json"), json.read(stored(variant) .. "/adapter_config.json")
        for _, name in ipairs({
          "peft_type",
          "task_type",
          "r",
          "lora_alpha",
          "use_rslora",
          "fan_in_fan_out",
          "modules_to_save",
        }) do
          assert.same(theirs[name], ours[name])
        end
        assert_peft_logits(model:merge_adapter("theirs"), case)
        assert.same({}, (model:list_adapters()))
      end
    )
  end

  for _, precision in ipairs({ "float32", "int4" }) do
    it("starts as no change, and is all that is trained over a base in " .. precision, function()
      local model, case = training.checkpoint("llama", 0, { precision = precision })
      local logits, before = model(case.inputs).logits, base_bytes(model)
      tensors.assert_close(model:add_adapter("idle"):add_adapter("pirate", { rank = 2 })(case.inputs).logits, logits)
      local trainer =
        training.trainer("llama", { model = model, learning_rate = 0.05, eval = training.stored("llama") })
      local loss = trainer:evaluate().loss
      trainer:train()
      assert.is_true(trainer:evaluate().loss < loss - 0.1)
      assert.same(before, base_bytes(model))
      assert.same(
        { precision, precision },
        { model.precision, packing.format(model.model.layers[1].mlp.up_proj.weight).precision }
      )
      tensors.assert_close(model:use_adapter("idle")(case.inputs).logits, logits)
    end)
  end

  it("trained sharded loads unsharded, and the reverse (tensor_parallel#129)", function()
    for trained, loaded in pairs({ [1] = 3, [3] = 1 }) do
      local model, case = training.checkpoint("gpt2", 0, { shard = trained })
      local folder = scratch.path()
      training
        .trainer("gpt2", { model = model:add_adapter("a", { dropout = 0.1 }), max_steps = 6, learning_rate = 0.05 })
        :train()
      model:save_adapter("a", folder)
      local other = training.checkpoint("gpt2", 0, { shard = loaded }):load_adapter("b", folder)
      tensors.assert_close(real_logits(other, case), real_logits(model, case))
    end
  end)

  it("trains a classifier's head with it, and resumes from a checkpoint that opens as the adapted model", function()
    local function trainer(options)
      lt.seed(1)
      local model = training.checkpoint("bert", 0.1):add_adapter("a", { target_modules = { "query" } })
      return training.trainer("bert", tables.merge({ model = model, max_steps = 6 }, options))
    end
    local folder, whole, inputs = scratch.path(), trainer(), select(2, training.checkpoint("bert")).inputs
    whole:train()
    assert.truthy(
      tensors.difference(whole.model.classifier.adapter.named.a.weight, whole.model.classifier.weight, 1e-4)
    )
    trainer({ output_dir = folder, callbacks = training.stop_at(3) }):train()
    local resumed = trainer({ output_dir = folder })
    resumed:train({ resume = true })
    tensors.assert_close(training.weights(resumed.model), training.weights(whole.model), 0)
    tensors.assert_close(lt.load(folder .. "/checkpoint-6")(inputs).logits, whole.model(inputs).logits)
  end)

  it("is saved with its model while it is active, and alone opens by its base's name", function()
    local model, case = training.checkpoint("llama")
    local whole, alone = scratch.path(), scratch.path()
    model:load_adapter("a", stored("llama")):save(whole)
    model:save_adapter("a", alone)
    assert_peft_logits(lt.load(whole), case)
    assert_peft_logits(lt.load(alone), case)
    model:merge_adapter():save(whole)
    assert_peft_logits(lt.load(whole), case)
  end)

  it("attached or removed after tracing takes effect or raises (llama.cpp#19644)", function()
    local model, case = training.checkpoint("llama")
    local compiled, graph = lt.compile(model), lt.trace(model, { "input_ids", "attention_mask" })
    local plain = real_logits(compiled, case)
    model:load_adapter("a", stored("llama"))
    assert_peft_logits(compiled, case)
    tensors.assert_raises(function()
      graph(case.inputs)
    end, "has changed since the trace")
    local adapted = lt.trace(model, { "input_ids", "attention_mask" })
    for _, undo in ipairs({ "use_adapter", "remove_adapter" }) do
      model:use_adapter("a")[undo](model, undo == "remove_adapter" and "a" or nil)
      tensors.assert_close(real_logits(compiled, case), plain)
      tensors.assert_raises(function()
        adapted(case.inputs)
      end, "has changed since the trace")
    end
  end)

  it("belongs to its chat, while others and a trainer interleave, with no trace at a switch", function()
    local model, options =
      training.reader("qwen2", nil, { initializer_range = 0.5 }), { max_new_tokens = 5, temperature = 0 }
    for _, name in ipairs({ "a", "b" }) do
      for path, x in pairs(model:add_adapter(name):parameters()) do
        if path:find(name .. "%.lora_B") then x:copy_(lt.randn(x:shape())) end
      end
    end
    model:add_adapter("learning")
    local function say(adapter)
      return model:chat({ adapter = adapter }):say("Who goes?", options).ids
    end
    local expected, traces = { say("a"), say("b"), say(false) }, programs.trace_count(model)
    assert.same(
      { false, false },
      { not tensors.difference(expected[1], expected[2], 0), not tensors.difference(expected[1], expected[3], 0) }
    )
    local jobs = tables.map({ "a", "b", false }, function(name)
      return lt.job(function()
        return say(name)
      end)
    end)
    jobs[4] = lt.job(function()
      lt.trainer({ model = model, train = { "the king sat" }, learning_rate = 0.1 }):train()
    end)
    repeat
      local running = tables.map(jobs, function(job)
        return not job:step(0)
      end)
    until not tables.find(running, true)
    assert.same(expected, { jobs[1]:result(), jobs[2]:result(), jobs[3]:result() })
    assert.equal(traces, programs.trace_count(model))
  end)

  it("works on a user's module", function()
    local model = training.net():add_adapter("a", { rank = 2 })
    local before = base_bytes(model)
    local losses =
      training.logged(training.net_trainer({ model = model, epochs = 10, logging_steps = 4 }):train(), "loss")
    assert.is_true(losses[10] < 0.7 * losses[1])
    assert.same(before, base_bytes(model))
  end)

  it("that is unknown, doubled, of another kind or for another model is refused, and changes nothing", function()
    local model = training.checkpoint("llama"):add_adapter("a")
    local function refuses(method, name, argument, ...)
      tensors.assert_raises(function()
        model[method](model, name, argument)
      end, ...)
    end
    refuses("use_adapter", "b", nil, "no adapter 'b'; it has a")
    refuses("add_adapter", "a", nil, "already")
    refuses("add_adapter", "b", { target_modules = { "q_prj" } }, "did you mean 'q_proj'")
    refuses("load_adapter", "b", stored("gpt2"), "is for no linear layer")
    local config = json.read(stored("llama") .. "/adapter_config.json")
    local function varied(changes)
      local weights = files.read(stored("llama") .. "/adapter_model.safetensors")
      return {
        ["adapter_config.json"] = json.encode(tables.merge(config, changes)),
        ["adapter_model.safetensors"] = weights,
      }
    end
    refuses("load_adapter", "b", varied({ use_qalora = true }), "use_qalora")
    refuses("load_adapter", "b", varied({ use_dora = true }), "lora_magnitude_vector")
    refuses("load_adapter", "b", varied({ rank_pattern = { ["("] = 1 } }), "regular expression")
    refuses("load_adapter", "b", varied({ r = 1000000000 }), "rank")
    assert.same({ { "a" }, "a" }, { model:list_adapters() })
    local tied = training.checkpoint("gpt2"):add_adapter("a", { target_modules = { "lm_head" } })
    tensors.assert_raises(function()
      tied:merge_adapter()
    end, "tied weights")
  end)
end)
