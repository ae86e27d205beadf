local lt = require("lunatensor")
local metrics = require("lunatensor.train.evaluation.metrics")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")
local training = require("spec.support.training")

local function pair(first, second)
  return { first, second }
end

local function labelled(first, second)
  return pair({ text = "the king", label = first }, { text = "a long road", label = second })
end

local function classifier(head, labels)
  return { head = head, labels = labels }
end

local CHOICES = { "north", "south" }
local TASKS = {
  { "classes", "bert", classifier("sequence_classification", { "a", "b" }), labelled("a", "b") },
  { "several labels", "bert", classifier("sequence_classification", { "a", "b" }), labelled({ "a", "b" }, { "b" }) },
  { "a score", "bert", classifier("sequence_classification", { "score" }), labelled(0.5, -0.5), "pearson" },
  {
    "tags",
    "bert",
    classifier("token_classification", { "O", "PER" }),
    pair({ words = { "ask", "Merlin" }, labels = { "O", "PER" } }, { words = { "go" }, labels = { 0 } }),
  },
  { "next tokens", "gpt2", {}, pair("the king sat", "a long road north") },
  {
    "masked tokens",
    "bert",
    { head = "masked_lm" },
    pair({ input_ids = { 9, 4, 7 }, labels = { -100, 8, -100 } }, { input_ids = { 4, 5 }, labels = { 6, -100 } }),
  },
  { "targets", "t5", {}, pair({ text = "king", target = "the" }, { text = "a long road", target = "go north" }) },
  {
    "answers",
    "bert",
    { head = "question_answering" },
    pair(
      { text = "who", pair = "the king sat", answer = "king" },
      { text = "where", pair = "north", answer = "north" }
    ),
  },
  {
    "choices",
    "bert",
    { head = "multiple_choice" },
    pair({ text = "ice", choices = CHOICES, label = "north" }, { text = "the sun", choices = CHOICES, label = 1 }),
  },
}

describe("evaluation", function()
  for _, task in ipairs(TASKS) do
    local what, family, options, rows, metric = table.unpack(task)
    it("shows that a model has learnt " .. what .. ", whatever its batch size", function()
      local model = training.reader(family, options, family == "bert" and { initializer_range = 0.2 } or nil)
      local trainer = lt.trainer({ model = model, train = rows, eval = rows, max_steps = 100, learning_rate = 0.02 })
      trainer:train()
      local found = trainer:evaluate()
      assert.near(1, found[metric or "accuracy"], 1e-9)
      assert.is_true(found.loss < 0.2)
      tensors.assert_close(lt.trainer({ model = model, eval = rows, batch_size = 1 }):evaluate(), found)
    end)
  end

  it("gives a language model's perplexity over its predicted tokens", function()
    local model, text = training.reader("gpt2"), "the king sat on a long road"
    local ids = model.tensorizer({ text }).input_ids
    local expected = math.exp(model({ input_ids = ids, labels = ids }).loss:item())
    tensors.assert_close(lt.trainer({ model = model, eval = { text } }):evaluate().perplexity, expected)
  end)

  it("gives compute_metrics every row once, in order, with a custom loss too", function()
    local model, rows, given = training.checkpoint("bert"), training.stored("bert"), nil
    local function compute_metrics(predictions)
      given = predictions
      return { count = #predictions.labels }
    end
    local function loss(m, batch)
      return m(batch).loss * 2
    end
    local found = lt.trainer({ model = model, eval = rows, compute_metrics = compute_metrics, loss = loss }):evaluate()
    local logits = model(model.tensorizer(tables.map(rows, function(row)
      return { input_ids = row.input_ids }
    end))).logits
    local labels = tables.map(rows, function(row)
      return row.labels
    end)
    tensors.assert_close(given, { logits = logits, predictions = logits:argmax(-1), labels = labels })
    tensors.assert_close(
      { found.count, found.loss },
      { 22, 2 * lt.cross_entropy(logits, lt.tensor(labels, "int64")):item() }
    )
  end)

  it("saves that a classifier was trained on several labels a row", function()
    local model, folder = training.reader("bert", TASKS[2][3]), scratch.path()
    lt.trainer({ model = model, train = TASKS[2][4], max_steps = 1 }):train()
    model:save(folder)
    assert.equal("multi_label_classification", lt.load(folder).config.problem_type)
  end)

  it("scores as scikit-learn does", function()
    local expected = training.stored("metrics")
    tensors.assert_close(
      metrics.classes(expected.predictions, expected.labels, { "a", "b", "c", "d" }),
      expected.classes,
      1e-12
    )
    tensors.assert_close(metrics.scores(expected.predictions, expected.labels), expected.scores, 1e-12)
  end)
end)
