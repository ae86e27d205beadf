-- Our side of a row: a process that sets up one case and runs it on request. sides.py describes the messages.
local core = require("lunatensor.util.core")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")

local function reply(message)
  io.write(json.encode(message), "\n")
  io.flush()
end

local function time_runs(run, seconds, clock)
  local times, start = {}, clock()
  repeat
    local before = clock()
    run()
    times[#times + 1] = clock() - before
  until clock() - start >= seconds
  return times
end

local setup = json.decode(io.read("*l"))
lt.set_threads(setup.threads)
local run, describe = require("spec.bench.rows." .. setup.module)[setup.case](setup.arguments)
local result = run()
reply({ output = describe and describe(result) or result })
local clock = setup.cpu_time and os.clock or core.clock
for line in io.lines() do
  reply({ times = time_runs(run, json.decode(line).seconds, clock) })
end
