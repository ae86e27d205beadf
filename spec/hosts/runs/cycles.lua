-- Opening, using and closing Lua states must leave memory and threads flat: host spec/hosts/runs/cycles.lua CYCLES
-- Every other state is closed in the middle of two jobs, and the collector's modes take turns.

local usage = require("spec.support.usage")
local work = require("spec.hosts.work")

local cycles = tonumber((...))
local chunks = {}
for _, mode in ipairs({ "incremental", "generational" }) do
  local prelude = ("if not jit then collectgarbage(%q) end"):format(mode)
  table.insert(chunks, work.chunk(nil, prelude))
  table.insert(chunks, work.chunk("leave a job", prelude))
end

local expected = { host.guest(chunks[1]), "left" }
assert(expected[1]:find("^[%d ]+; 32768000;"), expected[1])

-- Runs each chunk once, and gives the bytes that are allocated afterwards.
local function round()
  for i, chunk in ipairs(chunks) do
    local result = host.guest(chunk)
    assert(result == expected[(i - 1) % 2 + 1], result)
  end
  collectgarbage()
  return host.allocated()
end

local function report(done, allocated)
  local form = "%d cycles: %d B allocated, %d kB resident, %d threads"
  print(form:format(done, allocated, usage.status("VmRSS"), usage.status("Threads")))
end

-- The process keeps a second set of buffers for BLIS from the first time that two threads are in it at once. A long
-- product makes that happen now.
local long_product = [[
  local lt = require("lunatensor")
  lt.set_threads(2)
  return tostring(lt.ones({ 2000, 2000 }):matmul(lt.ones({ 2000, 2000 })):select(1, 1):sum():item() == 4e6)
]]
assert(host.guest(long_product) == "true")
io.stdout:setvbuf("no") -- or its buffer would count as growth

local first, rounds, growths = round(), math.floor(cycles / #chunks), {}
local last = first
report(#chunks, first)
for i = 2, rounds do
  local allocated = round()
  growths[i - 1], last = allocated - last, allocated
end
report(rounds * #chunks, last)

table.sort(growths)
assert(growths[math.ceil(#growths / 2)] < 4096 and last - first < 2 ^ 16, "memory has grown")
assert(usage.status("Threads") == 1, "threads were left behind")
