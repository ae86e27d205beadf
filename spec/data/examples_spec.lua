local Order = require("lunatensor.data.order")
local lt = require("lunatensor")
local options = require("lunatensor.train.options")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")
local training = require("spec.support.training")

local CLASSIFIER = { head = "sequence_classification", labels = { "buy", "greet", "leave" } }

local batch_of, counted = training.batch_of, training.counted

--- Each input's values over all the batches that `work` has the model's tensorizer make. Padding is left out, since
--- `classify` avoids it by packing rows or by sorting them.
local function tokens_seen(model, work)
  local seen, tensorizer = {}, model.tensorizer
  local function note(batch)
    local mask = batch.attention_mask and batch.attention_mask:view({ -1 }):totable()
    for _, name in ipairs({ "input_ids", "token_type_ids", "position_ids", "langs" }) do
      for i, value in ipairs(batch[name] and batch[name]:view({ -1 }):totable() or {}) do
        if not mask or mask[i] == 1 then seen[name] = tables.extend(seen[name] or {}, { value }) end
      end
    end
    return batch
  end
  for _, method in ipairs({ "tensorize", "pack" }) do
    tensorizer[method] = function(...)
      return note(getmetatable(tensorizer)[method](...))
    end
  end
  work(model)
  tensorizer.tensorize, tensorizer.pack = nil, nil
  return seen
end

describe("a trainer's batch", function()
  for _, family in ipairs({ "bert", "roberta", "xlm" }) do
    it("holds what classify builds for " .. family .. ", before and after saving", function()
      local config = family == "xlm" and { n_langs = 2, lang2id = { en = 0, fr = 1 }, emb_dim = 16 } or nil
      local model, folder = training.reader(family, CLASSIFIER, config), scratch.path()
      model.tensorizer = model.tensorizer:with({ max_length = 12 })
      model:save(folder)
      local rows = {
        { text = ("the long road "):rep(9) },
        { text = "a b", pair = "b", language = config and "fr" },
        { text = "a" },
      }
      local labelled = tables.map(rows, function(row)
        return tables.merge(row, { label = "buy" })
      end)
      local function train(each)
        lt.trainer({ model = each, train = labelled, max_steps = 1, shuffle = false }):train()
      end
      local expected = tokens_seen(model, train)
      assert.same({ 12, family == "xlm" }, { #model.tensorizer:numberize(rows[1]).input_ids, expected.langs ~= nil })
      for _, each in ipairs({ model, lt.load(folder) }) do
        assert.same(expected, tokens_seen(each, train))
        assert.same(
          expected,
          tokens_seen(each, function()
            each:classify(rows)
          end)
        )
      end
    end)
  end

  it("has a class for a name or an id, marks for a list of names, and a score for a numeral", function()
    local model = training.reader("bert", CLASSIFIER)
    local function labels(of, first, second)
      return batch_of(of, { { text = "a", label = first }, { text = "b", label = second } }).labels:totable()
    end
    assert.same({ 2, 1 }, labels(model, "leave", 1))
    assert.same({ { 1, 0, 1 }, { 0, 0, 0 } }, labels(model, { "leave", "buy" }, {}))
    assert.same({ 2.5, 3 }, labels(training.reader("bert", { head = CLASSIFIER.head, labels = { "score" } }), "2.5", 3))
  end)

  it("labels only the assistant's tokens of a chat", function()
    local model = training.reader("qwen2")
    local messages = { { role = "user", content = "Who goes?" }, { role = "assistant", content = "A friend." } }
    local labels = batch_of(model, { { messages = messages } }).labels:totable()[1]
    assert.matches("^A friend%.<|im_end|>%s*$", model.tokenizer:decode(counted(labels)))
  end)

  it("packs text into blocks without losing a token", function()
    local model, lines = training.reader("gpt2"), { "The old wizard", "walked north,", ("and on "):rep(12) }
    local labels = batch_of(model, lines, { block_size = 9 }).labels
    assert.equal(9, labels:size(2))
    assert.equal(table.concat(lines, "\n") .. "\n", model.tokenizer:decode(counted(labels:view({ -1 }):totable())))
  end)

  it("masks ordinary tokens at about the given rate, anew in each epoch", function()
    local model, rows = training.reader("bert", { head = "masked_lm" }), { ("the road "):rep(100) }
    local plain, first = model.tensorizer(rows).input_ids, batch_of(model, rows, { mlm_probability = 0.4 })
    local chosen = first.labels:ne(-100)
    assert.near(0.4, chosen:to("float32"):mean():item(), 0.1)
    assert.near(0.32, first.input_ids:eq(model.tokenizer.mask_token_id):to("float32"):mean():item(), 0.1)
    assert.same(plain:totable(), lt.where(chosen, first.labels, first.input_ids):totable())
    assert.same({ false, false }, { chosen:totable()[1][1], chosen:totable()[1][plain:size(2)] })
    assert.not_same(first.labels:totable(), batch_of(model, rows, { mlm_probability = 0.4 }, 1).labels:totable())
  end)

  it("points at an answer in the windows that hold it", function()
    local model = training.reader("bert", { head = "question_answering" })
    model.tensorizer = model.tensorizer:with({ max_length = 32 })
    local batch, found =
      batch_of(model, { { text = "who", pair = ("on and "):rep(20) .. "the king sat", answer = "king" } }), {}
    for row, ids in ipairs(batch.input_ids:totable()) do
      local first, last = batch.start_positions:totable()[row], batch.end_positions:totable()[row]
      found[row] = model.tokenizer:decode(tables.slice(ids, first + 1, last + 1))
    end
    assert.same({ "[CLS]", "king" }, { found[1], found[#found] })
  end)

  it("stacks other fields for a user's loss, and pads those that go with the tokens", function()
    local rows = {
      { input_ids = { 5, 6, 7 }, marks = { 1, 2, 3 }, weight = 1, point = lt.ones({ 2 }), note = "kept out" },
      { input_ids = { 8 }, marks = { 4 }, weight = 0.5, point = lt.zeros({ 2 }) },
    }
    local batch = batch_of(training.reader("gpt2"), rows, { loss = print })
    local expected = { { { 1, 2, 3 }, { 4, 0, 0 } }, { 1, 0.5 }, { { 1, 1 }, { 0, 0 } } }
    tensors.assert_close({ batch.marks, batch.weight, batch.point, batch.note }, expected, 0)
  end)

  it("is refused before training, with the row and the cause", function()
    local model = training.reader("bert", CLASSIFIER)
    local function refuses(of, rows, ...)
      tensors.assert_raises(function()
        lt.trainer({ model = of, train = rows })
      end, ...)
    end
    local good = { text = "a", label = "buy" }
    refuses(model, { good, { text = "b", label = "sell" } }, "row 2 of train", "'sell'", "buy, greet, leave")
    refuses(model, { good, { text = "b", label = 3 } }, "row 2", "from 0 to 2")
    refuses(model, { good, { text = "b", lable = "buy" } }, "row 2", "has no label")
    refuses(model, { good, { label = "buy" } }, "row 2", "must have text")
    refuses(training.reader("gpt2"), { "a", "" }, "no row of train has a token")
    refuses(model, { good, 7 }, "row 2", "a string or a table")
    refuses(training.reader("gpt2"), { { input_ids = { 1, 2 } }, { input_ids = { 1, 99999 } } }, "row 2", "99999")
    refuses(
      training.reader("qwen2"),
      { { messages = { { role = "user", content = "hi" } } } },
      "no row of train has a token"
    )
    refuses(
      training.net(),
      { { x = { 1, 2 } }, { x = { 1 } } },
      "'x' has the shape [2] in row 1 of train, but [1] in row 2"
    )
    refuses(training.net(), { { x = 1, y = 2 }, { x = 1 } }, "row 2 of train has nil for 'y'")
  end)
end)

describe("the order of examples", function()
  local lengths = {}
  for i = 1, 203 do
    lengths[i] = i * 37 % 50
  end

  local function epoch(given, number)
    local order = Order.new(lengths, options.read(tables.merge({ model = training.net() }, given)), 0)
    local seen, padded = {}, 0
    for step = number * order.steps_per_epoch, (number + 1) * order.steps_per_epoch - 1 do
      local window = order:window(step)
      tables.extend(seen, window)
      padded = padded + #window * lengths[Order.longest_first(lengths, window)[1]]
    end
    return seen, padded
  end

  it("has each once an epoch, differs by epoch, and pads less when grouped by length", function()
    local shuffled, loose = epoch({}, 0)
    local grouped, tight = epoch({ group_by_length = true }, 0)
    assert.not_same(shuffled, (epoch({}, 1)))
    assert.is_true(tight < 0.7 * loose)
    table.sort(shuffled)
    table.sort(grouped)
    assert.same({ shuffled, shuffled }, { grouped, (epoch({ shuffle = false }, 0)) })
    assert.equal(200, #epoch({ dataloader_drop_last = true }, 0))
  end)
end)
