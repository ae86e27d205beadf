local core = require("lunatensor.util.core")
local lt = require("lunatensor")
local shuffle = require("lunatensor.util.shuffle")
local speakers = require("spec.support.speakers")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")
local training = require("spec.support.training")

local IGNORED = -100

--- Rows of 2 to 13 tokens. Where the head labels each token, about half have no label.
local function random_rows(head, seed)
  local random, rows = shuffle.generator(seed), {}
  for i = 1, 7 do
    local ids, labels = {}, {}
    for j = 1, i == 1 and 13 or 1 + random(8) do
      ids[j] = 4 + random(20)
      labels[j] = (j == 2 or random(2) == 1) and (head == "token_classification" and ids[j] % 2 or ids[j]) or IGNORED
    end
    local by_row = head == "sequence_classification"
    rows[i] = { input_ids = ids, label = by_row and i % 2 or nil, labels = not by_row and labels or nil }
  end
  return rows
end

local function new_model(family, head, config)
  local labels = head:find("classification") and { "no", "yes" } or nil
  return training.reader(family, { head = head, labels = labels }, config)
end

-- The last batch of an epoch is a single row.
local function new_trainer(model, options)
  local settings = { model = model, train = random_rows(model.head, 1), batch_size = 3, max_steps = 4 }
  return lt.trainer(tables.merge(settings, { optim = "sgd", learning_rate = 0.1, logging_steps = 1 }, options))
end

local function outcome(model, options)
  local progress = new_trainer(model, options):train()
  return { losses = training.logged(progress, "loss"), weights = training.weights(model) }
end

local function flops(model, options)
  local trainer = new_trainer(model, tables.merge({ batch_size = 7, max_steps = 1 }, options))
  local profile, sum = lt.profile(function()
    trainer:train()
  end), 0
  for _, row in ipairs(profile.ops) do
    sum = sum + row.flops
  end
  return sum
end

describe("a training step that skips padding and unlabelled logits", function()
  local CASES = {
    { "bert", "sequence_classification" },
    { "bert", "token_classification" },
    { "bert", "masked_lm" },
    { "qwen2", "causal_lm" },
    { "qwen2", "sequence_classification" },
  }
  for _, case in ipairs(CASES) do
    local family, head = case[1], case[2]
    it(("equals the uncompiled step, which skips nothing, for %s as %s"):format(family, head), function()
      tensors.assert_close(outcome(new_model(family, head)), outcome(new_model(family, head), { compile = false }))
    end)
  end

  local WAYS = {
    ["on 2 tensor ranks"] = { tensor_parallel = 2 },
    ["with the logits in pieces"] = { gradient_checkpointing = true },
    ["in pieces on 2 ranks, accumulated"] = {
      gradient_checkpointing = true,
      tensor_parallel = 2,
      gradient_accumulation_steps = 2,
    },
  }
  for way, options in tables.sorted_pairs(WAYS) do
    it("equals it with a tied embedding " .. way, function()
      local function run(given)
        return outcome(new_model("qwen2", "causal_lm", { tie_word_embeddings = true }), given)
      end
      local plain = { compile = false, gradient_accumulation_steps = options.gradient_accumulation_steps }
      tensors.assert_close(run(options), run(plain))
    end)
  end

  it("equals it with an adapter that has dropout", function()
    local function run(options)
      return outcome(new_model("qwen2", "causal_lm"):add_adapter("voice", { rank = 2, dropout = 0.3 }), options)
    end
    tensors.assert_close(run(), run({ compile = false }))
  end)

  it("equals it with padding on the left, where the classifier reads a masked position", function()
    local function run(options)
      local model = new_model("bert", "sequence_classification")
      model.tensorizer = model.tensorizer:with({ padding_side = "left" })
      return outcome(model, options)
    end
    tensors.assert_close(run(), run({ compile = false }))
  end)

  local function mixed(y)
    return y + y:mean(2):unsqueeze(2)
  end
  local Mixer = lt.nn.module("Mixer")
  function Mixer:init(inner)
    self.inner = inner
  end
  function Mixer:forward(x)
    return mixed(self.inner(x))
  end
  local CHANGES = {
    ["a hook that reads the padding"] = function(model)
      model:hook("model.layers.0.mlp.up_proj", mixed, { traceable = true })
    end,
    ["a module that reads it"] = function(_, mlp)
      mlp.up_proj = Mixer(mlp.up_proj)
    end,
    ["a forward that reads it"] = function(_, mlp)
      mlp.up_proj.forward = function(self, x)
        return mixed(x:linear(self.weight))
      end
    end,
    ["a rewrite that reads it"] = function(model)
      return model:rewrite(function(node, _, y)
        return node.op == "linear" and node.module:find("up_proj") and mixed(y) or nil
      end)
    end,
    ["a hook that writes to the logits without a gradient"] = function(model)
      model:hook("lm_head", function(y)
        lt.no_grad(function()
          y:slice(3, 1, 3):fill_(5)
        end)
      end, { traceable = true })
    end,
  }
  for name, change in tables.sorted_pairs(CHANGES) do
    it("equals it with " .. name, function()
      local function run(options)
        local model = new_model("qwen2", "causal_lm")
        return outcome(change(model, model.model.layers[1].mlp) or model, options)
      end
      tensors.assert_close(run(), run({ compile = false }))
    end)
  end

  it("equals it for a batch that has no label, but a weight from count_labels", function()
    local function run(options)
      local rows =
        { { input_ids = { 4, 5 }, labels = { 4, 5 } }, { input_ids = { 6, 7 }, labels = { IGNORED, IGNORED } } }
      local function one()
        return 1
      end
      local settings = { train = rows, batch_size = 1, count_labels = one }
      return outcome(new_model("qwen2", "causal_lm"), tables.merge(settings, options))
    end
    tensors.assert_close(run(), run({ compile = false }))
  end)

  it("does less arithmetic than the same loss as the user's own, for which nothing is skipped", function()
    local function own_loss(model, batch)
      return model(batch).loss
    end
    for _, case in ipairs({ CASES[1], CASES[4], CASES[5] }) do
      for _, adapted in ipairs({ false, true }) do
        local function made()
          local model = new_model(case[1], case[2])
          return adapted and model:add_adapter("voice", { rank = 2 }) or model
        end
        assert.is_true(flops(made()) < 0.7 * flops(made(), { loss = own_loss }))
      end
    end
  end)
end)

describe("the working memory of a training step", function()
  local VOCABULARY = 16384

  local function working_bytes(length, options)
    local ids, before, bytes = {}, nil, nil
    for i = 1, length do
      ids[i] = i
    end
    local measure = {
      on_step_begin = function()
        before = speakers.memory()
        core.reset_peak()
      end,
      on_step_end = function()
        bytes = lt.memory().peak - before
      end,
    }
    local model = new_model("qwen2", "causal_lm", { vocab_size = VOCABULARY, tie_word_embeddings = true })
    local settings = { train = { { input_ids = ids } }, max_steps = 2, callbacks = { measure } }
    new_trainer(model, tables.merge(settings, options)):train()
    return bytes, 4 * VOCABULARY * model.config.hidden_size
  end

  it("has no second gradient of a tied embedding", function()
    local bytes, embedding = working_bytes(2)
    assert.is_true(bytes < embedding / 2)
  end)

  it("holds a part of the logits at a time under gradient checkpointing", function()
    local logits = 4 * VOCABULARY * 128
    assert.is_true(working_bytes(128) > logits)
    assert.is_true(working_bytes(128, { gradient_checkpointing = true }) < logits / 2)
  end)
end)
