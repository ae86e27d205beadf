-- Jobs that go wrong must end, with a message and a status that is not 0.
local checkpoints = require("spec.support.checkpoints")
local mpi = require("spec.support.mpi")
local process = require("spec.support.process")
local tables = require("lunatensor.util.tables")

local JOIN =
  'local state = lt.state.configure({ backend = "mpi", tensor_parallel = 2 }) local second = state.rank == 1 '

-- Far longer than spec.support.mpi waits.
local BUSY = 'require("lunatensor.util.files").wait(1000)'

local function assert_fails(code, text, environment)
  local output, succeeded = mpi.run(2, code, environment)
  assert(output:find(text), output)
  assert(not succeeded, output)
end

describe("a job ends when one rank", function()
  local ENDINGS = {
    ["raises while the other waits"] = { 'if second then error("no sword") end state:barrier()', "no sword" },
    ["raises while the other is busy"] = {
      'if second then error("no sword") end ' .. BUSY,
      "no sword.*rank 1 ends the job",
    },
    ["raises after the other has finished"] = {
      'if second then require("lunatensor.util.files").wait(0.1) error("late") end',
      "late",
    },
    ["exits with a status"] = {
      "if second then os.exit(3) end " .. BUSY,
      "rank 1 ends the job: it exited with status 3",
    },
    ["exits early with status 0"] = { "if second then os.exit(0) end state:barrier()", "rank 1 has ended" },
    ["returns early"] = { "if second then return end state:barrier()", "rank 1 has ended" },
    ["returns early, though the other catches the error"] = {
      "if second then return end pcall(state.barrier, state) " .. BUSY,
      "rank 1 has ended",
    },
    ["has no memory left even for a message"] = {
      "if second then lt.set_memory_limit(1) end state:gather({})",
      "gather: .*out of memory",
    },
    ["is killed"] = { 'if second then os.execute("kill -9 $PPID") end state:barrier()', "[Kk]illed" },
  }
  for name, case in tables.sorted_pairs(ENDINGS) do
    it(name, function()
      assert_fails(JOIN .. case[1], case[2])
    end)
  end

  it("ends before it has joined", function()
    local code = 'if (os.getenv("PMI_RANK") or os.getenv("PMIX_RANK")) == "1" then return end ' .. JOIN
    local output, succeeded = mpi.run(2, code, { LUNATENSOR_MPI_TIMEOUT = "1" })
    assert(
      not succeeded and (output:find("after 1 s, the ranks have not all joined") or output:find("mpiexec")),
      output
    )
  end)
end)

describe("ranks that disagree", function()
  local folder = checkpoints.folder("gpt2", "causal_lm")
  local LOAD = JOIN .. ("local folder = %q local model = lt.load(folder, { shard = state }) "):format(folder)

  it("on the options, the model, the plan or a method all get an error, and can go on", function()
    local output, succeeded = mpi.run(2, LOAD .. [[
      local assert_raises = require("spec.support.tensors").assert_raises
      local function net(seed, width)
        lt.seed(seed)
        return lt.nn.Linear(4, width)
      end
      assert_raises(function() lt.state.new({ backend = "mpi", seed = state.rank }) end, "rank 0 has seed 0, and rank 1 has seed 1")
      assert_raises(function() net(1, second and 6 or 4):shard(state) end, "disagree on the model", "[6]")
      assert_raises(function() net(state.rank, 4):shard(state) end, "disagree on the model", "starting 0x")
      assert_raises(function() lt.load(folder, { shard = state, precision = second and "int8" or nil }) end, "the precision int8")
      assert_raises(function() lt.new({ model_type = "gpt2", n_layer = state.rank + 1 }, { shard = state }) end, "n_layer")
      local rules = { { pattern = "weight", axis = state.rank + 1 } }
      assert_raises(function() net(1, 4):shard(state, { plan = rules }) end, "disagree on the plan", "axis 2")
      assert_raises(function() return second and state:gather({}) or state:barrier() end, "disagree on the call")

      local short = net(1, 2 ^ 16)
      collectgarbage()
      require("lunatensor.util.core").reclaim()
      if second then lt.set_memory_limit(lt.memory().used + 2 ^ 16) end -- Room for messages, but not for a piece.
      assert_raises(function() short:shard(state, { plan = { { pattern = "weight", axis = 1 } } }) end, "memory")
      lt.set_memory_limit(nil)
      assert(short:shard_plan().ranks == 1)
      assert(#model:generate({ input_ids = { 3 } }, { max_new_tokens = 2, eos_token_id = {} }).ids == 2)
    ]])
    assert(succeeded, output)
  end)

  local CALLS = {
    ["the length of a prompt"] = {
      "model:generate({ input_ids = { 3, second and 4 or nil } })",
      "disagree on the call",
    },
    ["the tokens of a prompt"] = { "model:generate({ input_ids = { second and 3 or 4 } })", "different tokens" },
    ["whether to run the model"] = {
      "if second then model:generate({ input_ids = { 3 } }) end state:barrier()",
      "the ranks disagree on the call",
    },
    ["whether to save"] = { "if not second then model:save(folder) end", "rank 1 has ended" },
  }
  for name, case in tables.sorted_pairs(CALLS) do
    it("on " .. name .. " end the job", function()
      assert_fails(LOAD .. case[1], case[2])
    end)
  end

  local READS = {
    parameters = "all[name]:totable()",
    ["sums of parameters"] = "(all[name] * 2):sum():item()",
    ["a compiled function's gradients"] = "select(2, lt.compile(differentiate)(net))[name]:totable()",
    ["a compiled function's arguments"] = "lt.compile(function(x) return x:sum() end)(all[name])",
  }
  for what, read in tables.sorted_pairs(READS) do
    it("on which of two " .. what .. " to read end the job", function()
      assert_fails(JOIN .. [[
        local net = lt.nn.Sequential(lt.nn.Linear(4, 4), lt.nn.Linear(4, 4))
        net:shard(state, { plan = { { pattern = "weight", axis = 1 } } })
        local differentiate = lt.value_and_grad(function() return net(lt.ones({ 4 })):sum() end)
        local all, name = net:parameters(), second and "0.weight" or "1.weight"
        local _ = ]] .. read, "disagree on the call.*different t")
    end)
  end

  it("on a collective stay failed, and so does the job, even if they catch it", function()
    assert_fails(LOAD .. [[
      assert(not pcall(model, { input_ids = lt.tensor({ { state.rank } }, "int64") }))
      print(select(2, pcall(state.barrier, state)))
    ]], "barrier: the job cannot go on after its earlier failure")
  end)

  it("because one cancelled a job inside a collective end the job", function()
    assert_fails(JOIN .. [[
      if second then require("lunatensor.util.files").wait(0.3) end
      local job = lt.job(function() state:barrier() end)
      if not second then job:step(0.01) job:cancel() end
      state:barrier()
    ]], "rank 0 left a collective unfinished")
  end)
end)

describe("joining raises", function()
  local function join(environment, before)
    local code = (before or "") .. ' require("lunatensor").state.new({ backend = "mpi" })'
    local output, succeeded = process.run(code, tables.merge(environment, { LSAN_OPTIONS = "detect_leaks=0" }))
    assert(not succeeded, output)
    return output
  end

  it("under the launcher of another MPI (JuliaParallel/MPI.jl#430)", function()
    local variable = process.start("mpiexec --version")():find("HYDRA") and "OMPI_COMM_WORLD_SIZE" or "PMI_SIZE"
    assert.matches("the launcher started 2 processes .* but MPI sees only this one", join({ [variable] = "2" }))
  end)

  it("without the module", function()
    assert.matches("needs lunatensor.mpi", join({}, 'require("lunatensor.core") package.cpath = ""'))
  end)

  it("with a timeout that is not a number", function()
    assert.matches("not 'soon'", join({ LUNATENSOR_MPI_TIMEOUT = "soon" }))
  end)
end)
