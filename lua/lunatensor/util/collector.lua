--- Paces Lua's collector for jobs with short steps, so that its work is paid for inside their budgets.
---
--- A generational collection cannot be divided, and Lua 5.4's default incremental step takes milliseconds. So a short
--- step puts the collector in incremental mode, begins each cycle earlier than Lua would, and works on it in small
--- steps against the clock.

local core = require("lunatensor.util.core")

local collector = {}

-- A cycle begins when Lua's heap has grown by this factor. Lua's own pause is 2.
local GROWTH = 1.5
-- The share of a step that a cycle may take. More ends it sooner, with less garbage made meanwhile.
local SHARE = 0.5

local HAS_MODES, HAS_LONG_STEPS = _VERSION ~= "Lua 5.1", _VERSION == "Lua 5.4"

-- The type checker does not know this older option, which alone tells the value that it replaces.
local set_option = collectgarbage --[[@as function]]

local live_kilobytes, in_cycle = math.huge, false

local function work_on_cycle(deadline, tensors_have_grown)
  local kilobytes, now = collectgarbage("count"), core.clock()
  live_kilobytes = math.min(live_kilobytes, kilobytes)
  in_cycle = in_cycle or tensors_have_grown or kilobytes > GROWTH * live_kilobytes
  local finish = now + SHARE * (deadline - now)
  while in_cycle do
    in_cycle = not collectgarbage("step", 0)
    core.merge_freed()
    if not in_cycle then
      live_kilobytes = collectgarbage("count")
      core.note_collection()
    end
    if core.clock() >= finish then return end
  end
end

--- Calls `work(subject)`, which must not raise, as a step that should end at the deadline.
---@param deadline number on `core.clock`
---@param tensors_have_grown boolean native memory calls for a collection
---@param work function
---@param subject any
function collector.pace(deadline, tensors_have_grown, work, subject)
  if not collectgarbage("isrunning") then return work(subject) end
  if HAS_MODES then collectgarbage("incremental") end
  -- The least multiplier, with which a step takes microseconds and the collector still keeps up with any garbage.
  local hosts_multiplier = HAS_LONG_STEPS and set_option("setstepmul", 1)
  work_on_cycle(deadline, tensors_have_grown)
  work(subject)
  if hosts_multiplier then set_option("setstepmul", hosts_multiplier) end
end

return collector
