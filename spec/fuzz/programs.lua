-- Compares random programs, eager against every way of running their graphs. Arguments: seconds, first seed, and
-- optionally the most programs to try.

local differential = require("spec.support.differential")
local lt = require("lunatensor")
local scratch = require("spec.support.scratch")

local seconds, first, most = tonumber(arg[1]), tonumber(arg[2]), tonumber(arg[3]) or math.huge
local folder, start, programs, comparisons = scratch.folder(), os.time(), 0, 0
lt.set_threads(1)
if _VERSION == "Lua 5.4" then collectgarbage("incremental", 400) end
while os.time() - start < seconds and programs < most do
  comparisons = comparisons + differential(first + programs, folder)
  programs = programs + 1
end
print(("%d programs, %d comparisons, no difference"):format(programs, comparisons))
