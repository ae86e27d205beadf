-- The parts of a trainer that a user can replace, and what it predicts.
local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")
local training = require("spec.support.training")

local function column(rows, name)
  return tables.map(rows, function(row)
    return row[name]
  end)
end

local function weights_after(trainer, resume)
  trainer:train({ resume = resume })
  return training.weights(trainer.model)
end

local function refuses(options, ...)
  tensors.assert_raises(function()
    training.net_trainer(options):train()
  end, ...)
end

describe("a trainer's collate", function()
  local function collate(rows)
    local labels = tables.map(rows, function(row)
      return row.label == "above" and 0 or 1
    end)
    return { x = lt.tensor(column(rows, "x")), labels = lt.tensor(labels, "int64") }
  end

  it("makes the batches, to the same bits as the trainer's own, and resumes only on the same rows", function()
    local options = { collate = collate, output_dir = scratch.path(), eval = training.points(9) }
    training.net_trainer(tables.merge(options, { callbacks = training.stop_at(5) })):train()
    local own, plain = training.net_trainer(options), training.net_trainer({ eval = options.eval })
    tensors.assert_close(weights_after(own, true), weights_after(plain), 0)
    assert.equal(plain:evaluate().accuracy, own:evaluate().accuracy)
    local rows = training.points(14)
    rows[3].label = "other"
    tensors.assert_raises(function()
      training.net_trainer(tables.merge(options, { train = rows })):train({ resume = true })
    end, "train was")
  end)

  it("must give a table, and leaves no place for the trainer's own ways", function()
    refuses({ collate = function() end }, "what collate returns")
    refuses({ collate = collate, block_size = 4 }, "'block_size' does not go with 'collate'")
  end)
end)

describe("rows with several texts", function()
  it("give each text's tensors under its name, beside the other fields", function()
    local model, rows =
      training.reader("bert"),
      { { a = "the king", b = "go", score = 0.5 }, { a = "a", b = "the long road", score = 1 } }
    local batch = training.batch_of(model, rows, { text_fields = { "a", "b" }, loss = print })
    local expected =
      { a = model.tensorizer(column(rows, "a")), b = model.tensorizer(column(rows, "b")), score = { 0.5, 1 } }
    tensors.assert_close(batch, expected, 0)
    tensors.assert_raises(function()
      training.batch_of(model, rows, { text_fields = { "a", "c" }, loss = print })
    end, "row 1 of train has no 'c'")
  end)

  it("train alike on one rank and on two", function()
    local function run(ranks)
      local rows = { { good = { text = "the", target = " king" }, bad = { text = "the", target = " long road" } } }
      local function loss(model, batch)
        return model(batch.good).loss - model(batch.bad).loss
      end
      local options = { model = training.reader("gpt2"), train = rows, text_fields = { "good", "bad" }, loss = loss }
      options.tensor_parallel, options.logging_steps, options.learning_rate = ranks, 1, 0.01
      return training.logged(lt.trainer(options):train(), "loss")
    end
    local losses = run(1)
    assert.is_true(losses[3] < losses[1])
    tensors.assert_close(run(2), losses, 1e-4)
  end)
end)

describe("a trainer with the user's optimizer", function()
  local function with(optimizer, options, model)
    local given =
      { model = model or training.net(), train = training.points(14), batch_size = 4, optimizer = optimizer }
    return lt.trainer(tables.merge(given, options))
  end

  local function grouped(rate)
    return function(net)
      return lt.optim.adamw(
        { { params = net.up, learning_rate = rate }, { params = net.down } },
        { learning_rate = 0.05 }
      )
    end
  end

  it("schedules each group's own rate", function()
    local frozen = training.net_trainer({ freeze = { "^up" }, max_grad_norm = 0 })
    tensors.assert_close(weights_after(with(grouped(0), { max_grad_norm = 0 })), weights_after(frozen), 0)
    tensors.assert_close(weights_after(with(grouped(0.05))), weights_after(training.net_trainer()), 1e-6)
  end)

  it("resumes to the very bits, and not with other rates", function()
    local folder = scratch.path()
    with(grouped(0.01), { output_dir = folder, callbacks = training.stop_at(5) }):train()
    tensors.assert_raises(function()
      with(grouped(0.02), { output_dir = folder }):train({ resume = true })
    end, "group 1 learning_rate was 0.01 and is now 0.02")
    tensors.assert_close(
      weights_after(with(grouped(0.01), { output_dir = folder }), true),
      weights_after(with(grouped(0.01))),
      0
    )
  end)

  it("shards its state with the model, and leaves it open", function()
    local function run(ranks)
      local model = training.checkpoint("gpt2")
      local optimizer = lt.optim.adamw(model, { epsilon = 1e-4 })
      local weights = weights_after(
        with(optimizer, { train = training.stored("gpt2"), max_steps = 3, tensor_parallel = ranks }, model)
      )
      optimizer:save(scratch.path())
      return weights
    end
    tensors.assert_close(run(2), run(1), 2e-5)
  end)

  it("refuses options that it would ignore, and tensors that no checkpoint would hold", function()
    refuses({ optimizer = grouped(1) }, "'learning_rate' does not go with 'optimizer'")
    tensors.assert_raises(function()
      with(lt.optim.sgd(lt.ones({ 3 }))):train()
    end, "[3] that is not in the model")
  end)
end)

describe("predict", function()
  it("gives what classify does for rows without labels, and the metrics for rows with them", function()
    local model = training.reader(
      "bert",
      { head = "sequence_classification", labels = { "a", "b", "c" } },
      { initializer_range = 0.5 }
    )
    local rows =
      { { text = "go", label = "a" }, { text = "the long road", label = "b" }, { text = "a king", label = "c" } }
    local trainer = lt.trainer({ model = model, eval = rows })
    local found, labelled = trainer:predict(column(rows, "text")), trainer:predict(rows)
    for i, result in ipairs(model:classify(column(rows, "text"))) do
      assert.equal(result.label, model.labels[found.predictions[i] + 1])
    end
    assert.same({ predictions = labelled.predictions, logits = labelled.logits }, found)
    assert.same({ { 0, 1, 2 }, trainer:evaluate() }, { labelled.labels, labelled.metrics })
  end)

  it("gives a tag for each word, and a user's module's classes", function()
    local tagger = training.reader("bert", { head = "token_classification", labels = { "O", "PER" } })
    local trainer = lt.trainer({ model = tagger, eval = { { words = { "go" }, labels = { "O" } } } })
    assert.equal(2, #trainer:predict({ { words = { "ask", "Merlin" } } }).predictions[1])
    trainer = training.net_trainer({ epochs = 20 })
    trainer:train()
    assert.same({ 1, 0 }, trainer:predict({ { x = { 1, -1 } }, { x = { -1, 1 } } }).predictions)
  end)

  for _, family in ipairs({ "t5", "gpt2" }) do
    it("generates " .. family .. "'s texts, and scores them", function()
      local rows, seen = { { text = "king", target = " the" }, { text = "a long road", target = " go north" } }, nil
      local model = training.reader(family)
      model.generation_config.eos_token_id = model.tokenizer.eos_token_id
      local trainer = lt.trainer({
        model = model,
        train = rows,
        eval = rows,
        max_steps = 100,
        learning_rate = 0.02,
        predict_with_generate = true,
        generation_config = { max_new_tokens = 12 },
        compute_metrics = function(found)
          seen = found
          return {}
        end,
      })
      trainer:train()
      assert.equal(1, trainer:evaluate().exact_match)
      assert.same({ predictions = { "the", "go north" }, labels = { "the", "go north" } }, seen)
      assert.same({ predictions = { "go north" } }, trainer:predict({ "a long road" }))
    end)
  end
end)

describe("several sets for evaluation", function()
  it("each begin the names of their metrics", function()
    local sets = { few = training.points(3), many = training.points(30) }
    local trainer = training.net_trainer({ eval = sets, metric_for_best_model = "eval_many_loss" })
    local progress = trainer:train()
    local found = trainer:evaluate()
    assert.same({ trainer:evaluate(sets.few).loss, trainer:evaluate(sets.many).f1 }, { found.few_loss, found.many_f1 })
    assert.equal(progress.best_metric, math.min(table.unpack(training.logged(progress, "eval_many_loss"))))
    refuses({ eval = sets, load_best_model_at_end = true }, "such as 'few_loss'")
  end)
end)
