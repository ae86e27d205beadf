-- Four states on four threads, each with a pool and a background job of its own: host spec/hosts/runs/threads.lua

local work = require("spec.hosts.work")

local chunk = work.chunk()
local results = { host.guests(chunk, 4) }
local alone = host.guest(chunk)
assert(alone:find("^[%d ]+; 32768000;"), alone)
for _, result in ipairs(results) do
  assert(result == alone, result)
end
for _, result in ipairs({ host.guests(work.chunk("leave a job"), 4) }) do
  assert(result == "left", result)
end
print("4 states agree")
