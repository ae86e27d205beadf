-- Our side of a row: a process that sets up one case and runs it on request. sides.py describes the messages.
local core = require("lunatensor.util.core")
local groups = require("lunatensor.tensor.sharding.groups")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")

-- Under mpiexec the main process does the talking and keeps the time, and the others follow it.
local state = lt.state.new({ backend = arg[1] or "threads" })

local function from_main(f)
  return groups.on_main("worker", groups.world, f)
end

local function read_line()
  return from_main(function()
    return io.read("*l")
  end)
end

local function reply(message)
  if not state.is_main then return end
  io.write(json.encode(message), "\n")
  io.flush()
end

local function time_runs(run, seconds, clock)
  local times, start = {}, clock()
  repeat
    local before = clock()
    run()
    times[#times + 1] = clock() - before
  until from_main(function()
    return clock() - start >= seconds
  end)
  return times
end

local setup = json.decode(read_line())
lt.set_threads(setup.threads)
local run, describe = require("spec.bench.rows." .. setup.module)[setup.case](setup.arguments)
local result = run()
reply({ output = describe and describe(result) or result })
local clock = setup.cpu_time and os.clock or core.clock
for line in read_line do
  reply({ times = time_runs(run, json.decode(line).seconds, clock) })
end
