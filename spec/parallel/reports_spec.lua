-- What users of other tensor-parallel libraries reported. Those about processes are in mpi_spec.lua and
-- faults_spec.lua, those about training in spec/train, and the slowdowns are rows of the benchmark.
local checkpoints = require("spec.support.checkpoints")
local host = require("spec.support.host")
local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")

local assert_close = tensors.assert_close

local IDS = lt.tensor({ { 3, 17, 0, 36, 9 }, { 8, 8, 21, 1, 30 } }, "int64")

local loss_and_gradients = lt.value_and_grad(function(model)
  local outputs = model({ input_ids = IDS, labels = IDS })
  return outputs.loss, outputs.logits
end)

local function llama(fields, ranks)
  lt.seed(5)
  local config = { model_type = "llama", num_hidden_layers = 1, vocab_size = 37, intermediate_size = 13, head_dim = 4 }
  return lt.new(tables.merge(config, { initializer_range = 0.3 }, fields), { shard = ranks })
end

local function assert_as_unsharded(fields, ranks)
  local whole, sharded = llama(fields), llama(fields, ranks)
  assert_close({ loss_and_gradients(sharded) }, { loss_and_gradients(whole) }, 3e-5)
  for _, options in ipairs({ { temperature = 0 }, { num_beams = 3 }, { temperature = 1, top_p = 0.9, seed = 1 } }) do
    options.max_new_tokens = 4
    assert.same(
      whole:generate({ input_ids = { 3, 17 } }, options).ids,
      sharded:generate({ input_ids = { 3, 17 } }, options).ids
    )
  end
  assert.equal(4, sharded:shard_plan().collectives)
end

describe("a sharded model", function()
  it("takes heads, an MLP and a vocabulary that six doesn't divide (BlackSamorez/tensor_parallel#51)", function()
    assert_as_unsharded({ hidden_size = 28, num_attention_heads = 7 }, 6)
  end)

  it("takes more ranks than key heads (b4rtaz/distributed-llama#270, BlackSamorez/tensor_parallel#98)", function()
    assert_as_unsharded({ hidden_size = 16, num_attention_heads = 4, num_key_value_heads = 2 }, 5)
  end)

  it("takes more ranks than words", function()
    local fields = { hidden_size = 8, num_attention_heads = 2 }
    assert_close({ loss_and_gradients(llama(fields, 40)) }, { loss_and_gradients(llama(fields)) }, 3e-5)
  end)

  it("saves eleven ranks and more in their order, for any other number to load", function()
    local fields, folder = { hidden_size = 48, num_attention_heads = 12 }, scratch.path()
    llama(fields, 12):save(folder)
    assert_close(lt.load(folder, { shard = 5 }):parameters(), llama(fields):parameters(), 0)
  end)

  it("draws the same weights and dropout on any number of ranks (pytorch/pytorch#168058)", function()
    local config =
      { model_type = "gpt2", n_layer = 1, n_embd = 12, n_head = 3, vocab_size = 37, initializer_range = 0.3 }
    config.attn_pdrop, config.resid_pdrop, config.embd_pdrop = 0.5, 0.5, 0.5
    local function drawn(ranks, differentiate)
      lt.seed(9)
      local model = lt.new(config, { shard = ranks }):train()
      return { model:parameters(), differentiate(model) }
    end
    local expected = drawn(1, loss_and_gradients)
    for ranks = 2, 3 do
      assert_close(drawn(ranks, loss_and_gradients)[1], expected[1], 0)
      assert_close(drawn(ranks, loss_and_gradients), expected, 3e-5)
      assert_close(drawn(ranks, lt.compile(loss_and_gradients)), expected, 3e-5)
    end
  end)

  it("adds each bias once, in every architecture (Lightning-AI/litgpt#1663)", function()
    local seen = {}
    for _, entry in ipairs(checkpoints.all()) do
      if not seen[entry.variant] then
        seen[entry.variant] = true
        local case = checkpoints.case(entry.variant, entry.head)
        local model = lt.load(checkpoints.write(case))
        for name, x in tables.sorted_pairs(model:parameters()) do
          if name:find("bias$") then x:copy_(lt.randn(x:shape())) end
        end
        local expected = model(case.inputs)
        assert_close(model:shard(3)(case.inputs), expected, 1e-4)
      end
    end
  end)

  it("can be opened, made to raise and closed a hundred times in one process (torch/threads#39)", function()
    host.run([=[
      for _ = 1, 100 do
        local message = host.guest([[
          local lt = require("lunatensor")
          lt.set_threads(2)
          local net = lt.nn.Linear(64, 512):shard(3, { plan = { { pattern = "", axis = 1 } } })
          net(lt.ones({ 64, 64 }))
          net(lt.ones({ 64, 63 }))
        ]])
        assert(message:find("takes 64 features"), message)
      end
    ]=])
  end)
end)
