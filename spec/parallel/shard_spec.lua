local checkpoints = require("spec.support.checkpoints")
local core = require("lunatensor.util.core")
local graph_calls = require("lunatensor.graph.call")
local lt = require("lunatensor")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")

local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

local function module_of(fields, forward)
  local Class = lt.nn.module("Custom")
  function Class:init()
    for name, value in tables.sorted_pairs(fields) do
      self[name] = value
    end
  end
  Class.forward = forward
  return Class()
end

local function mlp()
  local fields = { up = lt.nn.Linear(6, 10), down = lt.nn.Linear(10, 6) }
  return module_of(fields, function(self, x)
    return x + self.down(self.up(x):gelu())
  end)
end

--- A transformer block as a user would write it, with three heads of four; `project` gives the query, key and value.
local function block(fields, project)
  fields = tables.merge(fields, { norm = lt.nn.LayerNorm(12), out = lt.nn.Linear(12, 12) })
  fields.gate, fields.up, fields.down = lt.nn.Linear(12, 10), lt.nn.Linear(12, 10), lt.nn.Linear(10, 12)
  return module_of(fields, function(self, x)
    local query, key, value = project(self, self.norm(x))
    x = x
      + self.out(
        lt.attention(query, key, value, { causal = true }):transpose(2, 3):reshape({ x:axis(1), x:axis(2), 12 })
      )
    return x + self.down(self.gate(x):silu() * self.up(x))
  end)
end

local function heads(x)
  return x:reshape({ x:axis(1), x:axis(2), 3, 4 }):transpose(2, 3)
end

local function axes_of(module)
  local axes = {}
  for _, entry in ipairs(module:shard_plan().parameters) do
    axes[entry.name] = entry.axis
  end
  return axes
end

local function assert_unchanged_by(change, module, ...)
  local differentiate = lt.value_and_grad(function(subject, ...)
    return subject(...):tanh():sum()
  end)
  local expected = { module(...), differentiate(module, ...) }
  change(module)
  assert_close({ module(...), differentiate(module, ...) }, expected, 1e-4)
  assert_close({ lt.compile(module)(...), lt.compile(differentiate)(module, ...) }, expected, 1e-4)
end

local function on(ranks, options)
  return function(module)
    return module:shard(ranks, options)
  end
end

before_each(function()
  lt.seed(1)
end)

describe("the automatic plan", function()
  it("splits one layer by columns and the next by rows, for one sum", function()
    local net = mlp()
    assert_unchanged_by(on(3), net, lt.randn({ 5, 6 }))
    assert.same({ ["up.weight"] = 1, ["up.bias"] = 1, ["down.weight"] = 2 }, axes_of(net))
    assert.equal(1, net:shard_plan().collectives)
  end)

  local ATTENTIONS = {
    ["separate layers"] = function()
      local fields = { q = lt.nn.Linear(12, 12), k = lt.nn.Linear(12, 12), v = lt.nn.Linear(12, 12) }
      return block(fields, function(self, x)
        return heads(self.q(x) * 0.5), heads(self.k(x)), heads(self.v(x))
      end)
    end,
    ["one layer that is sliced"] = function()
      return block({ qkv = lt.nn.Linear(12, 36) }, function(self, x)
        local all = self.qkv(x)
        return heads(all:slice(3, 1, 12)), heads(all:slice(3, 13, 24)), heads(all:slice(3, 25, 36))
      end)
    end,
    ["one layer that is viewed"] = function()
      return block({ qkv = lt.nn.Linear(12, 36) }, function(self, x)
        local all = self.qkv(x):view({ x:axis(1), x:axis(2), 3, 3, 4 }):transpose(2, 4)
        return all:select(3, 1), all:select(3, 2), all:select(3, 3)
      end)
    end,
  }
  for name, make in tables.sorted_pairs(ATTENTIONS) do
    it("finds the heads of " .. name .. ", for two sums a block", function()
      for _, ranks in ipairs({ 2, 5 }) do
        local net = make()
        assert_unchanged_by(on(ranks), net, lt.randn({ 2, 5, 12 }))
        assert.equal(2, net:shard_plan().collectives)
      end
    end)
  end

  it("splits a table of words by id, and the head that is tied to it alike", function()
    local net = module_of({ words = lt.nn.Embedding(11, 6), mlp = mlp() }, function(self, ids)
      return self.mlp(self.words(ids)):linear(self.words.weight)
    end)
    assert_unchanged_by(on(3), net, lt.tensor({ { 0, 10, 4 } }, "int64"))
    assert.equal(1, axes_of(net)["words.weight"])
    assert.equal(3, net:shard_plan().collectives)
  end)

  it("pairs plain matrices too", function()
    local fields = { a = lt.randn({ 4, 6 }), b = lt.randn({ 6, 3 }) }
    local net = module_of(fields, function(self, x)
      return x:matmul(self.a):relu():matmul(self.b)
    end)
    assert_unchanged_by(on(2), net, lt.randn({ 5, 4 }))
    assert.same({ a = 2, b = 1 }, axes_of(net))
  end)

  it("is right without knowing the inputs, and pairs layers once it is told them", function()
    local net = module_of({ mlp = mlp() }, function(self, x, y)
      return self.mlp(x) * y
    end)
    local x, y = lt.randn({ 5, 6 }), lt.randn({ 5, 1 })
    assert_unchanged_by(on(2), net, x, y)
    assert.same({ ["mlp.up.weight"] = 1, ["mlp.down.weight"] = 1 }, axes_of(net))
    assert.is_nil(net:shard_plan().collectives)
    assert_unchanged_by(on(2, { inputs = { lt.input({ "rows", 6 }), lt.input({ "rows", 1 }) } }), net, x, y)
    assert.equal(1, net:shard_plan().collectives)
    assert_raises(function()
      net:shard(2, { inputs = { lt.input({ "rows", 7 }) } })
    end, "cannot be traced", "6 features")
  end)

  it("is right for a forward that no graph can hold", function()
    local net = module_of({ mlp = mlp() }, function(self, x)
      return self.mlp(x) * x:max():item()
    end)
    local x = lt.randn({ 5, 6 })
    local expected = net(x)
    assert_close(net:shard(3)(x), expected)
  end)

  it("keeps the predefined plan of a model inside the module", function()
    local bert = lt.load(checkpoints.folder("bert", "base"))
    local fields = { bert = bert, head = lt.nn.Linear(bert.config.hidden_size, 4) }
    local net = module_of(fields, function(self, ids)
      return self.head(self.bert({ input_ids = ids }).last_hidden_state)
    end)
    assert_unchanged_by(on(2), net, lt.tensor({ { 3, 4, 5 } }, "int64"))
    assert.equal(bert:shard_plan().collectives + 1, net:shard_plan().collectives)
  end)
end)

describe("a user's plan", function()
  it("takes the first rule that matches, and replicates the rest", function()
    local net = mlp()
    local rules = { { pattern = "^up%.weight", axis = -1 }, { pattern = "weight", axis = 1, unit = 2 } }
    assert_unchanged_by(on(2, { plan = rules }), net, lt.randn({ 5, 6 }))
    assert.same({ ["up.weight"] = 2, ["down.weight"] = 1 }, axes_of(net))
  end)

  it("gives the unsharded answer whatever it splits", function()
    math.randomseed(7)
    local case = checkpoints.case("llama-biases", "causal_lm")
    local model = lt.load(checkpoints.write(case))
    local differentiate = lt.value_and_grad(function(subject)
      return subject(case.inputs).loss
    end)
    for round = 1, 4 do
      local rules = {}
      for name, x in tables.sorted_pairs(model:parameters()) do
        local rule = { pattern = "^" .. name .. "$", axis = math.random(x:rank()), unit = math.random(3) }
        rule.groups = x:size(rule.axis) % 2 == 0 and math.random(2) or 1
        if math.random(4) > 1 then table.insert(rules, rule) end
      end
      local run = round % 2 == 0 and lt.compile(differentiate) or differentiate
      local loss, gradients = run(model:shard(round + 1, { plan = rules }))
      assert_close({ loss, checkpoints.joined(gradients) }, { case.outputs.loss, case.gradients }, 3e-5)
    end
  end)

  it("is refused, before anything moves, if a rule is wrong", function()
    local net = mlp()
    local function refuses(rule, ...)
      assert_raises(function()
        net:shard(2, { plan = { { pattern = "up", axis = 1 }, rule } })
      end, ...)
      assert.same({}, axes_of(net))
    end
    refuses({ pattern = "dwon", axis = 1 }, "'dwon' matches no parameter")
    refuses({ pattern = "down%", axis = 1 }, "not a Lua pattern")
    refuses({ pattern = "down", axis = 2 }, "down.bias")
    refuses({ pattern = "down", axis = 1, groups = 4 }, "not 4 equal groups")
    refuses({ pattern = "down", axis = 1, units = 2 }, "did you mean 'unit'")
    refuses({ pattern = "down" }, "'axis'")
  end)
end)

describe("shard_plan", function()
  it("prints each parameter's ranges, the bytes of each rank and the collectives", function()
    local expected = {
      "shard plan: ranks 3, collectives in a forward 1, bytes by rank 232 | 180 | 180",
      "  down.bias [6] replicated",
      "  down.weight [6, 10] axis 2: 1-4 | 5-7 | 8-10",
      "  up.bias [10] axis 1: 1-4 | 5-7 | 8-10",
      "  up.weight [10, 6] axis 1: 1-4 | 5-7 | 8-10",
    }
    assert.equal(table.concat(expected, "\n"), tostring(mlp():shard(3):shard_plan()))
  end)

  it("describes a whole module as one rank", function()
    for _, net in ipairs({ mlp(), mlp():shard(1), mlp():shard(4):unshard() }) do
      local plan = net:shard_plan()
      assert.same({ 1, { 4 * 136 }, 0 }, { plan.ranks, plan.bytes, plan.collectives })
    end
  end)

  it("counts packed weights as they are held", function()
    local config = { model_type = "gpt2", n_layer = 1, n_embd = 128, n_head = 2, vocab_size = 256, n_positions = 8 }
    core.reclaim()
    local before = lt.memory().used
    local model = lt.new(config, { precision = "int4", shard = 1 })
    core.reclaim()
    local held = lt.memory().used - before
    assert.near(held, model:shard_plan().bytes[1], 0.05 * held)
    assert.near(held / 2, model:shard(2):shard_plan().bytes[2], 0.05 * held)
  end)
end)

describe("a training step", function()
  -- Beside the layers' sums there is one for the words, one for the loss, and one in the backward of the head.
  -- Qwen3 also sums the gradients of its two per-head norms, and GPT-J's attention and MLP share their sums.
  local EXTRA = { qwen3 = 4, gptj = -4 }
  for _, variant in ipairs({ "albert", "bert", "bloom", "electra", "gpt2", "gptj", "llama", "qwen3", "xlnet" }) do
    it("of " .. variant .. " has two sums a layer each way", function()
      local is_masked = tables.find({ "albert", "bert", "electra" }, variant)
      local case = checkpoints.case(variant, is_masked and "masked_lm" or "causal_lm")
      local model = lt.load(checkpoints.write(case), { shard = 3 }):train()
      local differentiate = lt.value_and_grad(function(subject, batch)
        return subject(batch).loss
      end)
      local graph = lt.trace(function(batch)
        return differentiate(model, batch)
      end, case.inputs)
      local inputs = tables.map(tables.sorted_keys(case.inputs), function(name)
        return case.inputs[name]
      end)
      assert.equal(
        4 * model.config.num_hidden_layers + 3 + (EXTRA[variant] or 0),
        graph_calls.program(graph, inputs).collectives
      )
    end)
  end
end)

describe("shard", function()
  local WIDE = { model_type = "llama", num_hidden_layers = 1, hidden_size = 96, num_attention_heads = 3 }
  WIDE.intermediate_size, WIDE.vocab_size = 160, 200

  local function wide_model(options)
    lt.seed(3)
    return lt.new(WIDE, options)
  end

  for _, precision in ipairs({ "float32", "bfloat16", "int8", "int4" }) do
    it("keeps every " .. precision .. " weight as it is, through any numbers of ranks", function()
      local batch, model = { input_ids = lt.tensor({ { 5, 199, 77 } }, "int64") }, wide_model({ precision = precision })
      local expected = { model(batch).logits, wide_model({ precision = precision }):parameters() }
      for _, sharded in ipairs({ wide_model({ precision = precision, shard = 3 }), model:shard(5):shard(2) }) do
        assert_close(sharded(batch).logits, expected[1], precision == "float32" and 1e-5 or 1e-2)
        assert_close(sharded:unshard():parameters(), expected[2], 0)
        assert_close(sharded(batch).logits, expected[1], 0)
      end
    end)
  end

  it("changes nothing if memory runs out at any point", function()
    local net, x = mlp():shard(2), lt.randn({ 5, 6 })
    local before, expected, failures = tostring(net:shard_plan()), net(x), 0
    while true do
      core.plan_failure(failures + 1)
      local finished = pcall(net.shard, net, 3)
      core.plan_failure(0)
      if finished then break end
      failures = failures + 1
      assert.equal(before, tostring(net:shard_plan()))
      assert_close(net(x), expected, 0)
    end
    assert.is_true(failures > 0)
    assert.equal(3, net:shard_plan().ranks)
  end)

  it("is done wholly or not at all, wherever its job is cancelled", function()
    local x, seen = lt.randn({ 5, 6 }), {}
    for steps = 1, math.huge, 7 do
      local net = mlp()
      local expected, job, finished = net(x), lt.job(function()
        net:shard(3)
      end), false
      for _ = 1, steps do
        finished = job:step(0)
      end
      job:cancel()
      seen[#tables.sorted_keys(axes_of(net))] = true
      assert_close(net(x), expected)
      if finished then break end
    end
    assert.same({ [0] = true, [3] = true }, seen)
  end)

  it("never writes to the checkpoint, though it uses its rows in place", function()
    local folder = checkpoints.folder("bert", "base")
    local name, model = "embeddings.word_embeddings.weight", lt.load(folder, { shard = 2 })
    local expected = model:parameters()[name] * 1
    model:parameters()[name]:mul_(2)
    assert_close(model:parameters()[name], expected * 2, 0)
    assert_close(lt.load(folder):parameters()[name], expected, 0)
  end)

  it("checks its arguments", function()
    local net = mlp()
    for _, ranks in ipairs({ 0, 1.5, "2", 1025, 2 ^ 40 }) do
      assert_raises(function()
        net:shard(ranks)
      end, "the ranks must be an integer from 1 to 1024 or a state")
    end
    assert_raises(function()
      lt.new(WIDE, { shard = 10 ^ 9 })
    end, "from 1 to 1024")
    assert_raises(function()
      net.shard(2)
    end, "must be a module")
    assert_raises(function()
      net:shard(2, { plans = {} })
    end, "did you mean 'plan'")
    assert_raises(function()
      lt.trace(function()
        net:shard(2)
      end)
    end, "while tracing")
    net:close()
    assert_raises(function()
      net:shard(2)
    end, "down.bias is closed")
  end)
end)
