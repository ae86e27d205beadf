-- Jobs that go well. Each script asserts for itself, so a failure shows as the job's output.
local checkpoints = require("spec.support.checkpoints")
local files = require("lunatensor.util.files")
local lt = require("lunatensor")
local mpi = require("spec.support.mpi")
local process = require("spec.support.process")
local scratch = require("spec.support.scratch")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")
local tiny = require("spec.support.tiny")

local PRELUDE = [[
  local tensors = require("spec.support.tensors")
  local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises
  local state, given = lt.state.configure({ backend = "mpi", tensor_parallel = %d }), { %s }
]]

--- A function that runs a script on that grid, and gives its output. The script has the further values as `given`.
local function on(processes, tensor_parallel, ...)
  local given = table.concat(
    tables.map({ ... }, function(value)
      return ("%q"):format(value)
    end),
    ", "
  )
  return function(code)
    local output, succeeded = mpi.run(processes, PRELUDE:format(tensor_parallel, given) .. code)
    assert(succeeded, output)
    return output
  end
end

describe("a state under MPI", function()
  it("lays the processes out as a grid, and shares Lua values among them", function()
    local output = on(4, 2)([[
      local groups = require("lunatensor.tensor.sharding.groups")
      local rank = state.rank
      assert_close({ state.world_size, state.replicas, state.replica }, { 4, 2, math.floor(rank / 2) }, 0)
      assert(state.is_main == (rank == 0) and lt.state.new({ backend = "mpi" }).replicas == 4)
      assert_close(groups.exchange("model", require("lunatensor.parallel.state").groups(state).model, rank), { 2 * state.replica, 2 * state.replica + 1 }, 0)
      assert_close(groups.sum(lt.tensor({ rank }), require("lunatensor.parallel.state").groups(state).data), lt.tensor({ 2 + 2 * (rank % 2) }), 0)

      assert(#state:split({ "a", "b", "c" }) == (rank < 3 and 1 or 0))
      assert(table.concat(state:gather(state:split({ "a", "b", "c" }))) == "abc")
      local by_replica = { by = "replica" }
      assert(table.concat(state:split({ "a", "b", "c" }, by_replica)) == (rank < 2 and "ab" or "c"))
      assert(table.concat(state:gather(state:split({ "a", "b", "c" }, by_replica), by_replica)) == "abc")

      local long = ("\0\255"):rep(600000 * rank)
      local last = state:gather({ { 0.1 + rank, math.mininteger, [false] = long, x = lt.tensor({ rank }, "int32") } })[4]
      assert(last[1] == 3.1 and last[2] == math.mininteger and #last[false] == 3600000 and last.x:item() == 3)
      assert_raises(function() state:gather({ rank == 2 and print }) end, "rank 2 failed: a function cannot be sent")
      state:barrier()
      state:print("once")
    ]])
    assert.equal("once\n", output)
  end)

  it("deals each item out once, with more ranks than items too (huggingface/accelerate#2750)", function()
    for ranks, count in pairs({ [8] = 17, [4] = 2 }) do
      local items = table.concat(require("lunatensor").arange(count):totable(), ",")
      local code = 'state:print(table.concat(state:gather(state:split({ %s })), ","))'
      assert.equal(items .. "\n", on(ranks, 1)(code:format(items)))
    end
  end)

  it("runs a function on the main process first, and passes its error to all", function()
    on(3, 1, scratch.path())([[
      local files, path = require("lunatensor.util.files"), given[1]
      local found, passed = state:main_first(function(text)
        local found = files.exists(path)
        if not found then files.wait(0.05) files.write(path, "") end
        return found, text
      end, "text")
      assert(found == not state.is_main and passed == "text")
      assert_raises(function() state:main_first(error, "no data") end, "no data")
      assert_raises(function() state:main_first(state.barrier, state) end, "from inside main_first")
      state:barrier()
    ]])
  end)

  it("divides a machine's cores among its processes, unless told how many to use", function()
    local code = 'local before = lt.info().threads %s lt.state.new({ backend = "mpi" }) assert(lt.info().threads %s)'
    for _, script in ipairs({ code:format("", "<= math.max(1, before / 2)"), code:format("lt.set_threads(3)", "== 3") }) do
      local output, succeeded = mpi.run(2, script, { LUNATENSOR_THREADS = "" })
      assert(succeeded, output)
    end
  end)

  it("is one process without a launcher, and the only thing that loads MPI", function()
    local output, succeeded = process.run(
      [[
      local lt = require("lunatensor")
      lt.nn.Linear(4, 4):shard(lt.state.new({ tensor_parallel = 2 }))
      assert(not io.open("/proc/self/maps"):read("a"):find("libmpi"))
      local state = lt.state.new({ backend = "mpi" })
      state:print(state.world_size, state:gather({ 5 })[1], select(2, pcall(lt.state.new, { backend = "mpi", tensor_parallel = 2 })))
    ]],
      { LSAN_OPTIONS = "detect_leaks=0" }
    )
    assert(succeeded, output)
    assert.matches("^1\t5\t.*tensor_parallel is 2, which does not divide the number of processes, 1", output)
  end)
end)

describe("collectives under MPI", function()
  it("refuse operands that would reach outside a tensor or the job", function()
    on(2, 2)([[
      local core, x = require("lunatensor.util.core"), lt.zeros({ 2, 3 })._native
      local function refuses(name, shape, integers)
        assert_raises(function() core.start_op(name, { x }, { lt.zeros(shape)._native }, integers, {}) end, "fail the check")
      end
      core.start_op("all_gather", { x }, { lt.zeros({ 4, 3 })._native }, { 0, 1, 2, 0, 0, 2, 1, 2 }, {}):close()
      for _, group in ipairs({ { 0, 1 }, { 0, 1, 3 }, { -1, 1, 2 }, { 0, 0, 2 }, { 0, 2, 2 }, { 1 - state.rank, 1, 1 } }) do
        refuses("all_reduce", { 2, 3 }, group)
      end
      refuses("all_reduce", { 2, 2 }, { 0, 1, 2 })
      refuses("witness", { 2, 3 }, { 0, 1, 2 })
      for _, ranges in ipairs({ { 2, 0, 2, 1, 2 }, { 0, 0, 2, 2, 2 }, { 0, 0, 3, 1, 1 }, { 0, 0, -1, 1, 5 } }) do
        refuses("all_gather", { 4, 3 }, { 0, 1, 2, table.unpack(ranges) })
      end
    ]])
  end)

  it("give the bytes that threads do, for any shape, ranges and dtype", function()
    on(3, 3)([[
      local placement, sharding = require("lunatensor.tensor.sharding.placement"), require("lunatensor.tensor.sharding")
      local function both(x, axis, unit, groups, use)
        local bytes = {}
        for i, group in ipairs({ require("lunatensor.parallel.state").groups(state).model, placement.threads(3) }) do
          local where = require("lunatensor.parallel.plan").place("x", x:shape(), { axis = axis, unit = unit, groups = groups }, group)
          bytes[i] = use(sharding.place(x, where)):to_bytes()
        end
        assert(bytes[1] == bytes[2], table.concat(x:shape(), " "))
      end
      math.randomseed(1)
      local shapes = { { 6, 300001 }, { 2, 16384 }, { 4, 0 }, { 100003, 10 } }
      for i = 1, 20 do shapes[4 + i] = { 2 * math.random(4), 2 * math.random(4), 2 * math.random(4) } end
      for i, shape in ipairs(shapes) do
        local axis, x = i <= 3 and 1 or i == 4 and 2 or math.random(3), lt.randn(shape) * 100
        local dtype = ({ "float32", "int64", "bfloat16", "int32" })[i <= 4 and 1 or math.random(4)]
        both(x:to(dtype), axis, math.random(2), math.random(2), function(y) return y end)
        both(x:to(dtype), axis, 1, 1, function(y) return y:sum(axis) end)
      end
    ]])
  end)

  it("let a job keep to its budget while it waits, also in the background", function()
    on(2, 2, scratch.path())([[
      local core, files = require("lunatensor.util.core"), require("lunatensor.util.files")
      local net, x = lt.nn.Sequential(lt.nn.Linear(4, 8), lt.nn.Linear(8, 4)):shard(state), lt.randn({ 3, 4 })
      local fast = lt.compile(net)
      local expected = fast(x)
      for i, background in ipairs({ false, true }) do
        local path = given[1] .. i
        local job = lt.job(function() return fast(x) end, { background = background })
        if state.is_main then -- The other rank starts only after these steps have returned.
          for _ = 1, 20 do assert(not job:step(0.001)) end
          files.write(path, "")
        end
        while not files.exists(path) do files.wait(0.002) end
        repeat until job:step(0.001)
        assert_close(job:result(), expected, 0)
      end
    ]])
  end)
end)

describe("a model under MPI", function()
  it("does every task, and samples alike on all ranks without being given a seed", function()
    on(2, 2, tiny.folder("chat"))([[
      local tables, tasks = require("lunatensor.util.tables"), require("spec.support.tasks")
      for name, described in tables.sorted_pairs(tasks.TINY) do
        local model, seen = tasks.load(name, { shard = state }), {}
        for _, case in ipairs(described.cases) do
          if not seen[case.task] then tasks.check(model, case, 1e-4) end
          seen[case.task] = true
        end
      end
      local chat = lt.load(given[1], { shard = state }):chat()
      local replies = state:gather({ chat:say("Who goes there?", { max_new_tokens = 6, temperature = 2 }).ids })
      assert_close(replies[1], replies[2], 0)
    ]])
  end)

  it("gives the bytes of thread ranks, in every family (BlackSamorez/tensor_parallel#69)", function()
    on(2, 2)([[
      local checkpoints, seen = require("spec.support.checkpoints"), {}
      local differentiate = lt.value_and_grad(function(model, batch)
        local outputs = model(batch)
        return outputs.loss, outputs.logits
      end)
      for _, entry in ipairs(checkpoints.all()) do
        local case = entry.head:find("_lm$") and checkpoints.case(entry.variant, entry.head)
        if case and not seen[case.config.model_type] then
          seen[case.config.model_type] = true
          local folder = checkpoints.write(case)
          local function bytes(ranks)
            lt.seed(1)
            local _, gradients, logits = differentiate(lt.load(folder, { shard = ranks }):train(), case.inputs)
            return logits:to_bytes() .. checkpoints.joined(gradients):to_bytes()
          end
          assert(bytes(state) == bytes(2), entry.variant)
        end
      end
    ]])
  end)

  it("generates, in any precision, with a rank that has no head", function()
    on(3, 3)([[
      local config = { model_type = "llama", num_hidden_layers = 1, hidden_size = 64, num_attention_heads = 2 }
      config.intermediate_size, config.vocab_size, config.initializer_range = 96, 100, 0.3
      for _, precision in ipairs({ "float32", "int4" }) do
        local function results(ranks)
          lt.seed(1)
          local model, prompt = lt.new(config, { precision = precision, shard = ranks }), { input_ids = { 4, 99 } }
          local sampled = model:generate(prompt, { max_new_tokens = 5, temperature = 1, seed = 3 }).ids
          local searched = model:generate(prompt, { max_new_tokens = 3, num_beams = 2 }).ids
          return { sampled, searched, model:shard_plan().bytes, model:unshard():parameters() }
        end
        assert_close(results(state), results(3), 0)
      end
    ]])
  end)

  it("saves its shards packed, and loads a packed or calibrated model in shards", function()
    local folder = scratch.path()
    on(2, 2, folder, scratch.path())([[
      local tokenizer = lt.tokenizer("./spec/fixtures/tokenizers/qwen2")
      local config = { model_type = "llama", num_hidden_layers = 1, hidden_size = 64, num_attention_heads = 2 }
      config.intermediate_size, config.vocab_size = 128, tokenizer.vocab_size
      lt.seed(1)
      lt.new(config, { tokenizer = tokenizer }):save(given[2])
      local options = { precision = "int4", calibration = "Hello there, and welcome" }
      local expected = lt.load(given[2], options):parameters()
      options.shard = state
      lt.load(given[2], options):save(given[1], { packed = true })
      assert_close(lt.load(given[1], { shard = state }):unshard():parameters(), expected, 0)
    ]])
    assert.equal("int4", lt.load(folder).precision)
  end)

  it("returns results that one rank may read alone", function()
    local output = on(2, 2, checkpoints.folder("gpt2", "causal_lm"))([[
      local model, ids = lt.load(given[1], { shard = state }), lt.tensor({ { 3, 4, 5 } }, "int64")
      local cache = model:new_cache(1, 8)
      local logits, entries = model({ input_ids = ids, cache = cache }).logits, cache.entries
      local net = lt.nn.Sequential(lt.nn.Linear(4, 8), lt.nn.Linear(8, 4)):shard(state)
      local y, loss, gradients = net(lt.ones({ 4 })), lt.value_and_grad(function(subject) return subject(lt.ones({ 4 })):sum() end)(net)
      assert_raises(function() model({ input_ids = ids + 1000 }) end, "1003")
      if state.is_main then
        assert(logits:argmax(-1):totable() and cache.entries == entries)
        assert_close(loss, y:sum())
        print(gradients["0.weight"])
      end
      state:barrier()
    ]])
    assert.matches("sharded over processes", output)
  end)

  it("is saved by all and written by the main process, which the others wait for", function()
    local case, folder = checkpoints.case("gpt2", "causal_lm"), scratch.folder({ file = "" })
    on(4, 2, folder, checkpoints.write(case))([[
      local files, folder = require("lunatensor.util.files"), given[1]
      local model = lt.load(given[2], { shard = state })
      assert_raises(function() model:save(folder .. "/file/model") end, "file")
      model:save(folder .. (state.is_main and "/model" or "/unused"))
      assert(files.exists(folder .. "/model/model.safetensors"))
      lt.trace(model, { "input_ids", "attention_mask" }):save(folder .. "/graph")
      model:unshard():save(folder .. "/whole")
    ]])
    assert.same({ "file", "graph", "model", "whole" }, files.list(folder))
    for _, name in ipairs({ "model", "whole" }) do
      tensors.assert_close(lt.safetensors.load(files.join(folder, name .. "/model.safetensors")), case.weights, 0)
    end
    tensors.assert_close(
      lt.load_graph(folder .. "/graph")(case.inputs).logits,
      lt.load(folder .. "/model")({
        input_ids = case.inputs.input_ids,
        attention_mask = case.inputs.attention_mask,
      }).logits
    )
  end)

  it("holds little more than its own share while it loads (BlackSamorez/tensor_parallel#71)", function()
    local folder = scratch.path()
    lt.new({ model_type = "gpt2", n_layer = 6, n_embd = 128, n_head = 2, vocab_size = 1024, n_positions = 8 })
      :save(folder)
    on(2, 2, folder, files.size(folder .. "/model.safetensors"))([[
      local plan = lt.load(given[1], { shard = state }):shard_plan()
      assert(lt.memory().peak < 1.1 * plan.bytes[state.rank + 1], lt.memory().peak / plan.bytes[state.rank + 1])
      assert(plan.bytes[1] < 0.51 * given[2])
    ]])
  end)
end)
