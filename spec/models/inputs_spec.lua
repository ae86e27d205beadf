local checkpoints = require("spec.support.checkpoints")
local families = require("lunatensor.models")
local lt = require("lunatensor")
local models = require("lunatensor.models.model")
local paths = require("lunatensor.models.paths")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")

local function ids(rows)
  return lt.tensor(rows, "int64")
end

local function load(variant, head)
  return lt.load(checkpoints.folder(variant, head))
end

local HEADS, SCALES_WORDS = { "question_answering", "causal_lm", "seq2seq_lm" }, { bart = true, gemma3_text = true }

describe("each family", function()
  for _, family in ipairs(families.TYPES) do
    if family ~= "whisper" then
      it(
        family .. " traces with ids or embeddings, with and without a mask (huggingface/transformers#31200)",
        function()
          local model = lt.load(checkpoints.write(checkpoints.first_case(family, HEADS)))
          local tokens = ids({ { 7, 8, 9 }, { 10, 11, 12 } })
          local words = paths.get(model, models.assembly("spec", model).words)
          local vectors = words(tokens) * (SCALES_WORDS[family] and model.config.hidden_size ^ 0.5 or 1)
          local others = { decoder_input_ids = model.config.is_encoder_decoder and tokens or nil }
          local expected = model(tables.merge(others, { input_ids = tokens }))
          for _, given in ipairs({
            { input_ids = tokens },
            { inputs_embeds = vectors },
            { inputs_embeds = vectors, attention_mask = lt.ones({ 2, 3 }, "int64") },
          }) do
            local batch = tables.merge(others, given)
            tensors.assert_close(lt.trace(model, tables.sorted_keys(batch))(batch), expected)
          end
        end
      )
    end

    it(family .. " drops out only in training mode, the same eagerly, compiled and sharded", function()
      local case = checkpoints.first_case(family, HEADS)
      case.config.attention_dropout, case.config.attn_pdrop, case.config.attention_probs_dropout_prob = 0.2, 0.2, 0.2
      local model = lt.load(checkpoints.write(case)):train()
      local function seeded_loss(f)
        lt.seed(1)
        return f(case.inputs).loss:item()
      end
      local loss = seeded_loss(model)
      assert.equal(family ~= "lfm2", math.abs(loss - case.outputs.loss:item()) > 1e-4) -- LFM2 has no dropout.
      assert.near(loss, seeded_loss(lt.compile(model:shard(2))), 1e-5)
      assert.near(case.outputs.loss:item(), seeded_loss(model:eval()), 1e-5)
    end)
  end
end)

describe("packed rows", function()
  local packed =
    { input_ids = ids({ { 7, 8, 9, 10, 11 } }), segments = ids({ { 1, 1, 1, 2, 2 } }), cls_positions = ids({ 0, 3 }) }

  for family, first in pairs({ bert = 0, distilbert = 0, roberta = 2, mpnet = 2, albert = 0, xlm = 0, modernbert = 0 }) do
    it("give each text of " .. family .. " what it gives alone", function()
      local model = load(family, "sequence_classification")
      local alone = lt.cat({
        model({ input_ids = ids({ { 7, 8, 9 } }) }).logits,
        model({ input_ids = ids({ { 10, 11 } }) }).logits,
      })
      tensors.assert_close(
        model(tables.merge(packed, { position_ids = ids({ { 0, 1, 2, 0, 1 } }) + first })).logits,
        alone
      )
    end)
  end

  it("are refused where one text would see another", function()
    tensors.assert_raises(function()
      load("mobilebert", "base")(packed)
    end, "takes no segments")
    tensors.assert_raises(function()
      load("bert", "base")(packed)
    end, "segments need position_ids")
  end)
end)

describe("a model's inputs", function()
  local bert, tokens = load("bert", "sequence_classification"), ids({ { 7, 8, 9 }, { 10, 11, 12 } })

  local function refuses(given, ...)
    tensors.assert_raises(function()
      bert(given)
    end, "inputs_spec.lua", ...)
  end

  it("may have a float mask, positions for all rows at once, and fields that it doesn't know", function()
    local given =
      { input_ids = tokens, attention_mask = lt.ones({ 2, 3 }), position_ids = ids({ { 0, 1, 2 } }), id = 3 }
    tensors.assert_close(bert(given), bert({ input_ids = tokens }))
  end)

  it("raise errors that name the input", function()
    refuses(tokens, "a table of inputs", "not a tensor")
    refuses({}, "give either input_ids or inputs_embeds")
    refuses({ input_ids = { { 1, 2 } } }, "input_ids must be a tensor")
    refuses({ input_ids = tokens:to("float32") }, "input_ids must be integers [batch, length], not float32 [2, 3]")
    refuses({ input_ids = ids({ 1, 2 }) }, "not int64 [2]")
    refuses({ input_ids = ids({ {} }) }, "at least one token")
    refuses({ input_ids = ids({ { 23 } }) }, "23")
    refuses({ input_ids = lt.ones({ 1, 49 }, "int64") }, "49 tokens are more than the 48 positions")
    refuses({ input_ids = tokens, attention_mask = lt.ones({ 2, 4 }) }, "attention_mask must be a tensor [2, 3]")
    refuses({ input_ids = tokens, labels = ids({ 1 }) }, "labels must be integers [2]")
    refuses({ input_ids = tokens, head_mask = tokens }, "'head_mask' is not supported")
    tensors.assert_raises(function()
      lt.trace(bert, { "input_id" })
    end, "did you mean 'input_ids'")
    tensors.assert_raises(function()
      load("t5", "seq2seq_lm")({ input_ids = tokens })
    end, "needs decoder_input_ids")
  end)

  it("place RoBERTa's tokens past its padding id (sbryngelson/ANEForge#257)", function()
    local roberta, row = load("roberta", "base"), ids({ { 0, 14, 2, 1 } })
    tensors.assert_close(
      roberta({ input_ids = row }),
      roberta({ input_ids = row, position_ids = ids({ { 2, 3, 4, 1 } }) }),
      0
    )
  end)

  it("give a text the same states alone and beside a longer one (huggingface/candle#1798)", function()
    local batched =
      bert({ input_ids = ids({ { 7, 8, 0 }, { 9, 10, 11 } }), attention_mask = ids({ { 1, 1, 0 }, { 1, 1, 1 } }) })
    tensors.assert_close(batched.logits:slice(1, 1, 1), bert({ input_ids = ids({ { 7, 8 } }) }).logits)
  end)

  it("are padded on the left for XLNet, which classifies at the last position", function()
    local xlnet, short = load("xlnet", "sequence_classification"), { input_ids = { 7, 8 } }
    local batched = xlnet(xlnet.tensorizer({ short, { input_ids = { 9, 10, 11 } } }))
    tensors.assert_close(batched.logits:slice(1, 1, 1), xlnet(xlnet.tensorizer({ short })).logits)
  end)

  it("let a decoder without a padding id classify at the last unmasked token", function()
    local case = checkpoints.case("gpt2", "sequence_classification")
    case.config.pad_token_id = nil
    tensors.assert_close(lt.load(checkpoints.write(case))(case.inputs), case.outputs)
  end)
end)

describe("count_labels", function()
  local expected =
    { causal_lm = 15, masked_lm = 18, token_classification = 18, question_answering = 2, multiple_choice = 3 }

  for head, count in tables.sorted_pairs(expected) do
    it("weights the " .. head .. " losses of rows so that they add up to the batch's", function()
      local case, total = checkpoints.case("bert", head), 0
      local model = lt.load(checkpoints.write(case))
      for row = 1, 3 do
        local batch = {}
        for name, x in pairs(case.inputs) do
          batch[name] = x:slice(1, row, row)
        end
        total = total + model(batch).loss:item() * model:count_labels(batch)
      end
      assert.equal(count, model:count_labels(case.inputs))
      assert.near(case.outputs.loss:item(), total / count, 1e-5)
    end)
  end

  it("counts rows for scores", function()
    local case = checkpoints.case("bert-multi-label", "sequence_classification")
    assert.equal(3, lt.load(checkpoints.write(case)):count_labels(case.inputs))
  end)
end)
