-- Every family and head against transformers. One table drives it all: the cases of spec/oracle/models.py.
-- Its t5-flan starts decoding from another id than the padding (OpenNMT/CTranslate2#1552), has an output layer of its
-- own (huggingface/candle#903), and like every case runs on two ranks (OpenNMT/CTranslate2#1708).
local checkpoints = require("spec.support.checkpoints")
local graph_calls = require("lunatensor.graph.call")
local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")

local TOLERANCE = 3e-5

local loss_and_gradients = lt.value_and_grad(function(model, batch)
  return model(batch).loss
end)

local function assert_outputs(outputs, expected)
  local compared = {}
  for name in pairs(expected) do
    compared[name] = outputs[name]
  end
  tensors.assert_close(compared, expected, TOLERANCE)
end

local function assert_gradients(differentiate, model, case)
  local loss, gradients = differentiate(model, case.inputs)
  local trained = tables.merge(case.weights)
  for _, name in ipairs(case.buffers) do
    trained[name] = nil
  end
  assert.same(tables.sorted_keys(trained), tables.sorted_keys(gradients))
  tensors.assert_close(loss, case.outputs.loss, TOLERANCE)
  tensors.assert_close(checkpoints.joined(gradients), case.gradients, TOLERANCE)
end

--- The batch with fewer rows and tokens, and three choices in place of two.
local function reshaped(case, rows, tokens)
  local batch, length = {}, case.inputs.input_ids and case.inputs.input_ids:size(-1)
  for name, x in pairs(case.inputs) do
    x = x:slice(1, 1, rows)
    if case.head == "multiple_choice" and x:rank() == 3 then x = lt.cat({ x, x:slice(2, 1, 1) }, 2) end
    for axis = 2, x:rank() do
      if x:size(axis) == length then x = x:slice(axis, 1, tokens) end
    end
    batch[name] = x
  end
  return batch
end

-- The sums of a forward pass: one for the words and two a layer, so 5 where this table has nothing. T5 has two tables
-- of words and three sums a decoder layer, and so has BART; Whisper has one table. GPT-J and GPT-NeoX have one a layer,
-- MobileBERT one for each feed-forward network, and LFM2 none for its two convolutions.
local SUMS = { bart = 10, gpt_neox = 3, gptj = 3, mobilebert = 9, t5 = 12, whisper = 9, ["xlm-roberta"] = 3 }

--- A language head adds a gather of the loss's summaries and one of the logits, which are split by vocabulary.
local function expected_collectives(case)
  return (SUMS[case.variant] or 5) + (case.variant == "mobilebert" and 0 or 2)
end

local function collectives(graph, batch)
  return graph_calls.program(
    graph,
    tables.map(tables.sorted_keys(batch), function(name)
      return batch[name]
    end)
  ).collectives
end

local function is_main_head(case)
  local head = case.config.is_encoder_decoder and "seq2seq_lm" or "masked_lm"
  local _, metadata = lt.safetensors.load("spec/fixtures/models/" .. case.variant .. ".safetensors")
  return case.variant == case.config.model_type and case.head == (metadata[head] and head or "causal_lm")
end

for _, entry in ipairs(checkpoints.all()) do
  describe(entry.variant .. " with the head " .. entry.head, function()
    local case = checkpoints.case(entry.variant, entry.head)
    local names, model = tables.sorted_keys(case.inputs), nil

    lazy_setup(function()
      model = lt.load(checkpoints.write(case))
    end)

    it("gives transformers' outputs, loss and gradients", function()
      assert.equal(case.head, model.head)
      assert_outputs(model(case.inputs), case.outputs)
      if case.gradients then assert_gradients(loss_and_gradients, model, case) end
    end)

    it("serves several shapes with one trace", function()
      local graph = lt.trace(model, names)
      assert_outputs(graph(case.inputs), case.outputs)
      for _, batch in ipairs({ reshaped(case, 2, 5), reshaped(case, 1, 1) }) do
        tensors.assert_close(graph(batch), model(batch), TOLERANCE)
      end
    end)

    if tables.find({ "bert", "gpt2", "llama", "qwen3_moe", "t5" }, case.variant) and case.gradients then
      it("gives those gradients compiled, whole and on two ranks", function()
        local compiled = lt.compile(loss_and_gradients)
        assert_gradients(compiled, model, case)
        assert_gradients(compiled, model:shard(2), case)
      end)
    end

    for _, ranks in ipairs(is_main_head(case) and { 2, 3, 7 } or {}) do
      it("gives the same on " .. ranks .. " ranks, with two sums a layer", function()
        local graph = lt.trace(model:shard(ranks), names)
        assert_outputs(graph(case.inputs), case.outputs)
        assert.equal(expected_collectives(case), collectives(graph, case.inputs))
        assert_gradients(loss_and_gradients, model, case)
      end)
    end

    it("saves, from two ranks, the tensors and the class that transformers saved", function()
      local folder = scratch.path()
      assert_outputs(model:shard(2)(case.inputs), case.outputs)
      model:save(folder)
      tensors.assert_close(lt.safetensors.load(folder .. "/model.safetensors"), case.weights, 0)
      local saved = lt.load(folder)
      assert.same(case.config.architectures[1], saved.config.architectures[1])
      assert_outputs(saved(case.inputs), case.outputs)
    end)
  end)
end
